"""A tool's schema in the form that every API takes. One that it refuses fails each request.

The form allows at least what the original does, and whoever runs the tool still checks each call.
"""

import re
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from msgspec.json import encode

from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec
from turngate.regex import lazy_regex

_ALTERNATIVES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = ("allOf", *_ALTERNATIVES, "enum", "not")
_DEFINITIONS = ("$defs", "definitions")
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", *_DEFINITIONS}
_INNER_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_TYPES = {
    "string": ("str", "text"),
    "integer": ("int", "long"),
    "number": ("float", "double"),
    "boolean": ("bool",),
    "array": ("list", "tuple"),
    "object": ("dict", "map"),
    "null": ("none",),
}
"""JSON's types, each with the names by which loose schemas call it."""
_LEAST = dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), 0.0)
_LEAST["multipleOf"] = sys.float_info.min
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("$schema", "$id"), ()),  # either may name a dialect that the API refuses
    **dict.fromkeys(("description", "title", "format", "pattern", "$ref"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    **dict.fromkeys(_LEAST, (int,)),
    "multipleOf": (int, float),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), (bool,)),
    **dict.fromkeys(_INNER_SCHEMAS, (dict, bool)),
    **dict.fromkeys(_NAMED_SCHEMAS, (dict,)),
    **dict.fromkeys(("allOf", *_ALTERNATIVES, "prefixItems"), (list,)),
    **dict.fromkeys(("enum", "required", "examples"), (list,)),
    "items": (dict,),
}
"""What the value of a keyword must be. Any other is left out."""
_DEEPEST = 32
_PLAIN_DEPTH = 4
_PLAIN_DESCRIPTION_CHARS = 1024
_PLAIN_NAME = lazy_regex(r"[\w.-]{1,64}", re.ASCII)
_INLINED_BYTES = 32 << 10
"""By how much a schema may grow. References to references can double it at every step."""


class _TooLargeError(Exception):
    """A schema would grow too much without its references."""


def fitted(tool: ToolSpec) -> ToolSpec:
    """The tool with a plain object at the top of its schema, as OpenAI and Anthropic demand.

    Other conditions at the top move into the description.
    """
    schema = inlined(tool.parameters)
    description = tool.description
    if conditions := {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}:
        description += f"\nThe arguments must also fit: {encode(conditions).decode()}"
    parameters = made_valid(_as_one_object(schema), root=schema)
    return ToolSpec(tool.name, description, parameters, tool.grammar)


def plainest(tool: ToolSpec) -> ToolSpec:
    """A `fitted` tool with only names, types and descriptions, for an API that has refused it."""
    schema = _plain(tool.parameters)
    description = tool.description
    if odd := [name for name in tool.parameters["properties"] if name not in schema["properties"]]:
        description = f"It also takes the arguments {encode(odd).decode()}. {description}"
    return ToolSpec(tool.name, description[:_PLAIN_DESCRIPTION_CHARS], schema)


def _plain(schema: Json, depth: int = 0) -> Json:
    forms = [(each, kind) for each in (schema, *branches_of(schema)) for kind in types_of(each)]
    untyped = (schema, "object" if "properties" in schema else "string")
    form, kind = next((each for each in forms if each[1] != "null"), untyped)
    plain: Json = {"type": kind}
    if description := schema.get("description"):
        plain["description"] = description
    if kind == "array":
        plain["items"] = _plain(form.get("items", {}), depth + 1)
    elif kind == "string" and {type(value) for value in form.get("enum", ())} == {str}:
        plain["enum"] = form["enum"]
    elif kind == "object" and depth < _PLAIN_DEPTH:
        plain["properties"] = {
            name: _plain(each, depth + 1)
            for name, each in form.get("properties", {}).items()
            if _PLAIN_NAME.fullmatch(name)
        }
        if required := [name for name in _required(form) if name in plain["properties"]]:
            plain["required"] = required
    return plain


def inlined(root: Json) -> Json:
    """The schema without references, which several model servers do not follow, if it can be."""
    room = _INLINED_BYTES + len(encode(root))

    def inline(schema: Json, inside: tuple[str, ...] = ()) -> Json:
        nonlocal room
        target = referred(schema, root)
        if target is None:
            plain = {key: value for key, value in schema.items() if key not in _DEFINITIONS}
            return with_inner(plain, lambda inner: inline(inner, inside))
        own = {key: value for key, value in schema.items() if key != "$ref"}
        if schema["$ref"] in inside:  # a type that holds itself ends here
            target = {"type": target["type"]} if "type" in target else {}
        room -= len(encode(target))
        if room < 0:
            raise _TooLargeError
        untitled = {key: value for key, value in target.items() if key != "title"}
        return inline(untitled | own, (*inside, schema["$ref"]))

    try:
        return inline(root)
    except (_TooLargeError, RecursionError):
        return opened(root)


def opened(root: Json) -> Json:
    """The schema with what a reference at its very top points to in the place of that."""
    return (referred(root, root) or {}) | {k: v for k, v in root.items() if k != "$ref"}


def referred(schema: object, root: Json) -> Json | None:
    """What a schema's `$ref` points to, if that is a schema inside the root."""
    start, *steps = unquote(member(schema, "$ref", str)).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        try:
            name = step.replace("~1", "/").replace("~0", "~")
            found = found[int(name) if isinstance(found, list) else name]
        except (LookupError, TypeError, ValueError):
            return None
    return found if isinstance(found, dict) else None


def _as_one_object(schema: Json) -> Json:
    """An object with the properties of all branches. It requires what every branch does."""

    def branches(key: str) -> list[Any]:
        found = (referred(each, schema) or each for each in member(schema, key, list))
        return list({id(each): each for each in found}.values())  # many may refer to one

    always = [schema, *branches("allOf")]
    choices = [found for found in map(branches, _ALTERNATIVES) if found]
    forms: dict[str, dict[bytes, Any]] = {}
    for part in (*always, *(branch for choice in choices for branch in choice)):
        for name, form in member(part, "properties", dict).items():
            forms.setdefault(name, {})[encode(form)] = form
    required = [name for part in always for name in _required(part)]
    for first, *others in choices:
        by_all = set(_required(first)).intersection(*map(_required, others))
        required += [name for name in _required(first) if name in by_all]

    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    flat["type"] = "object"
    flat["properties"] = {name: _any_of([*each.values()]) for name, each in forms.items()}
    if required or "required" in flat:
        flat["required"] = list(dict.fromkeys(required))
    return flat


def made_valid(schema: Json, *, root: Json, depth: int = 0) -> Json:
    """The schema without what JSON Schema 2020-12 forbids, and with what some APIs demand.

    OpenAI wants `items` for each array, Gemini a type for each enum, and llama.cpp an object
    wherever a schema stands.
    """
    if depth > _DEEPEST:
        return {}
    kept = {
        key: value
        for key, value in schema.items()
        if (key not in _KINDS or type(value) in _KINDS[key])
        and (key not in _LEAST or value >= _LEAST[key])
    }
    if referred(kept, root) is None:
        kept.pop("$ref", None)
    if types := types_of(kept):
        kept["type"] = types if isinstance(kept["type"], list) else types[0]
    else:
        kept.pop("type", None)
    if "required" in kept:
        kept["required"] = list(dict.fromkeys(_required(kept)))
    for key in kept.keys() & _NAMED_SCHEMAS:
        kept[key] = {name: _as_schema(each) for name, each in kept[key].items()}
    for key in kept.keys() & {"allOf", *_ALTERNATIVES, "prefixItems"}:
        kept[key] = [_as_schema(each) for each in kept[key]] or [{}]
    if {type(value) for value in kept.get("enum", ())} == {str}:
        kept.setdefault("type", "string")
    if "array" in types:
        kept.setdefault("items", {})
    return with_inner(kept, lambda inner: made_valid(inner, root=root, depth=depth + 1))


def _as_schema(value: object) -> Json:
    """What stands in a schema's place, as one. A bare word is taken for a type."""
    return value if isinstance(value, dict) else {"type": value}


def branches_of(schema: Json) -> list[Json]:
    return [each for key in ("allOf", *_ALTERNATIVES) for each in member(schema, key, list)]


def types_of(schema: Json) -> list[str]:
    given = member(schema, "type", list) or [schema.get("type")]
    names = [each.lower() for each in given if isinstance(each, str)]
    found = (kind for name in names for kind, others in _TYPES.items() if name in (kind, *others))
    return list(dict.fromkeys(found))


def with_inner(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy of a schema in which each schema directly inside it is changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(each) for each in value]
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for key, value in schema.items():
        if key in _INNER_SCHEMAS:
            copy[key] = changed(value)
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: changed(each) for name, each in value.items()}
    return copy


def _any_of(forms: list[Any]) -> Any:
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _required(schema: object) -> list[str]:
    return [name for name in member(schema, "required", list) if isinstance(name, str)]


def member(schema: object, key: str, kind: type) -> Any:
    """A schema's member if it is of this kind, and otherwise an empty one."""
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()
