import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.mcp_clients import ready_thread
from turngate.mcp.schemas import parameters_of
from turngate.testing import say

TEXT = {"type": "string"}
REFUSED_ON_TOP = {"oneOf", "anyOf", "allOf", "enum", "not"}


async def test_a_schema_that_providers_refuse_does_not_reach_them(user, model, configure, stub):
    either = [{"properties": {"id": TEXT}}, {"properties": {"tags": {"type": "array"}}}]
    configure(stub=stub(env={"SCHEMA": json.dumps({"type": "object", "oneOf": either})}))
    model.reply(say("done"))
    await user.turn(await ready_thread(user), "go")
    sent = next(each for each in model.requests[0].body["tools"] if "__pid" in each["name"])
    assert sent["parameters"].keys().isdisjoint(REFUSED_ON_TOP)
    assert sent["parameters"]["properties"] == {"id": TEXT, "tags": {"type": "array", "items": {}}}


def test_alternatives_keep_every_value_and_require_only_what_all_do():
    add = {"properties": {"do": {"const": "add"}, "text": TEXT}, "required": ["do", "text"]}
    drop = {"properties": {"do": {"const": "drop"}}, "required": ["do"]}
    schema = {"anyOf": [{"$ref": "#/$defs/add"}, drop], "$defs": {"add": add}}
    made = parameters_of(schema | {"allOf": [{"required": ["id"]}], "properties": {"id": TEXT}})
    either = {"anyOf": [{"const": "add"}, {"const": "drop"}]}
    assert made["properties"] == {"id": TEXT, "do": either, "text": TEXT}
    assert made["required"] == ["id", "do"]


@pytest.mark.parametrize(
    "field",
    [
        {"type": "array", "items": {"anyOf": [TEXT, {"type": "null"}]}},
        {"type": "object", "default": {"type": "array"}, "properties": {"type": TEXT}},
    ],
)
def test_a_plain_schema_is_passed_on_as_it_is(field):
    schema = {"type": "object", "properties": {"oneOf": field}, "required": ["oneOf"]}
    assert parameters_of(schema) == schema


_WORDS = st.sampled_from(
    [*sorted(REFUSED_ON_TOP), "type", "array", "properties", "required", "$ref", "#"]
)
_JSON = st.recursive(
    st.none() | st.booleans() | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=12,
)


@given(st.dictionaries(_WORDS, _JSON))
def test_any_schema_becomes_a_plain_object(schema):
    made = parameters_of(schema)
    assert (made["type"], type(made["properties"])) == ("object", dict)
    assert made.keys().isdisjoint(REFUSED_ON_TOP)
