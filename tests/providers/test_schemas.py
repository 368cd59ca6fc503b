from hypothesis import given
from hypothesis import strategies as st

from turngate.providers.model import ToolSpec
from turngate.providers.schemas import fitted

keys = st.sampled_from(["type", "properties", "items", "enum", "oneOf", "$ref", "$defs", "a"])
values = st.recursive(
    st.sampled_from([None, True, 1, "array", "#/$defs/a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(keys, values))
def test_any_schema_becomes_a_plain_object_and_the_original_stays(schema):
    before = repr(schema)
    sent = fitted(ToolSpec("tool", "", schema)).parameters
    assert (sent["type"], type(sent["properties"]), repr(schema)) == ("object", dict, before)
    assert not sent.keys() & {"oneOf", "enum"}
