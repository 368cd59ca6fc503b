"""The schema of an answer, in the narrower forms to which APIs can hold a model."""

import graphlib

from msgspec.json import encode

from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec
from turngate.providers.schemas import (
    branches_of,
    fitted,
    inlined,
    made_valid,
    member,
    opened,
    types_of,
    with_inner,
)

_STRUCTURE = {
    *("type", "properties", "required", "items", "anyOf", "allOf", "$ref", "$defs", "definitions"),
    *("enum", "const", "title", "description", "additionalProperties"),
}
_FORMATS = (
    *("date-time", "time", "date", "duration", "email"),
    *("hostname", "uri", "ipv4", "ipv6", "uuid"),
)


def unconstrained(schema: Json) -> Json:
    """An output schema as Anthropic takes it: closed objects, and constraints only in words.

    The agent still checks the answer against the original.
    """
    kept: Json = {}
    rest: Json = {}
    for key, value in schema.items():
        takes = {"format": _FORMATS, "minItems": (0, 1)}.get(key, ())
        if key == "oneOf" and "anyOf" not in schema:
            kept["anyOf"] = value
        else:
            (kept if key in _STRUCTURE or value in takes else rest)[key] = value
    if "properties" in kept or "object" in (kept.get("type"), *member(kept, "type", list)):
        kept = {"properties": {}} | kept | {"additionalProperties": False}
    if rest:
        said = member(kept, "description", str)
        kept["description"] = f"{said}\nIt must also fit: {encode(rest).decode()}".lstrip()
    return with_inner(kept, unconstrained)


def whole_schema(schema: Json) -> Json:
    """An output schema with an object at its top. Only a recursive one keeps its references."""
    if _refers_to_itself(schema):
        schema = opened(schema)
        return made_valid(schema, root=schema)
    return fitted(ToolSpec("", "", schema)).parameters


def _refers_to_itself(root: Json) -> bool:
    named = {f"#/$defs/{name}": each for name, each in member(root, "$defs", dict).items()}
    uses = {name: [ref for ref in named if encode(ref) in encode(named[name])] for name in named}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return True
    return False


def is_bounded(schema: Json) -> bool:
    """Whether an output schema names the type and the keys of each value, to its full depth.

    Anthropic's API expresses no others. For free keys, it would let the model write only `{}`.
    """
    return _names_all(inlined(schema))  # in which a type that holds itself ends without its keys


def _names_all(schema: Json) -> bool:
    branches = branches_of(schema)
    if not (branches or schema.keys() & {"type", "properties", "enum", "const", "$ref"}):
        return False
    fields = member(schema, "properties", dict)
    is_open = "object" in types_of(schema) and schema.get("additionalProperties") is not False
    if is_open and not (fields or branches):
        return False
    inner = [schema.get("items"), *fields.values(), *branches]
    return all(_names_all(each) for each in inner if isinstance(each, dict))


def closed(schema: Json) -> Json:
    """An output schema for OpenAI's strict mode: each object has all its fields, and no others."""
    kept = {key: value for key, value in schema.items() if key not in ("default", "discriminator")}
    if "oneOf" in kept and "anyOf" not in kept:
        kept["anyOf"] = kept.pop("oneOf")
    if "$ref" in kept:  # it takes nothing beside a reference
        kept = {"$ref": kept["$ref"]}
    if "properties" in kept:
        kept |= {"required": list(kept["properties"]), "additionalProperties": False}
    return with_inner(kept, closed)
