"""A tool's schema in the form that every API takes. One that it refuses fails each request.

The form allows at least what the original does, and whoever runs the tool still checks each call.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from msgspec.json import encode

from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec

_ALTERNATIVES = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = ("allOf", *_ALTERNATIVES, "enum", "not")
_DEFINITIONS = ("$defs", "definitions")
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", *_DEFINITIONS}
_INNER_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_INLINED_BYTES = 32 << 10
"""By how much a schema may grow. References to references can double it at every step."""


class _TooLargeError(Exception):
    """A schema would grow too much without its references."""


def fitted(tool: ToolSpec) -> ToolSpec:
    """The tool with a plain object at the top of its schema, as OpenAI and Anthropic demand.

    Other conditions at the top move into the description.
    """
    schema = _inlined(tool.parameters)
    description = tool.description
    if conditions := {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}:
        description += f"\nThe arguments must also fit: {encode(conditions).decode()}"
    return ToolSpec(tool.name, description, _completed(_as_one_object(schema)))


def _inlined(root: Json) -> Json:
    """The schema without references, which several model servers do not follow, if it can be."""
    room = _INLINED_BYTES + len(encode(root))

    def inline(schema: Json, inside: tuple[str, ...] = ()) -> Json:
        nonlocal room
        target = _referred(schema, root)
        if target is None:
            plain = {key: value for key, value in schema.items() if key not in _DEFINITIONS}
            return _with_inner(plain, lambda inner: inline(inner, inside))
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
        return (_referred(root, root) or {}) | {k: v for k, v in root.items() if k != "$ref"}


def _referred(schema: object, root: Json) -> Json | None:
    """What a schema's `$ref` points to, if that is a schema inside the root."""
    start, *steps = unquote(_member(schema, "$ref", str)).split("/")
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
        found = (_referred(each, schema) or each for each in _member(schema, key, list))
        return list({id(each): each for each in found}.values())  # many may refer to one

    always = [schema, *branches("allOf")]
    choices = [found for found in map(branches, _ALTERNATIVES) if found]
    forms: dict[str, dict[bytes, Any]] = {}
    for part in (*always, *(branch for choice in choices for branch in choice)):
        for name, form in _member(part, "properties", dict).items():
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


def _completed(schema: Json) -> Json:
    """The schema with `items` for each array, for OpenAI, and a type for each enum, for Gemini."""
    schema = _with_inner(schema, _completed)
    if {type(value) for value in _member(schema, "enum", list)} == {str}:
        schema.setdefault("type", "string")
    if "array" in (schema.get("type"), *_member(schema, "type", list)):
        schema.setdefault("items", {})
    return schema


def _with_inner(schema: Json, change: Callable[[Json], Json]) -> Json:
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
    return [name for name in _member(schema, "required", list) if isinstance(name, str)]


def _member(schema: object, key: str, kind: type) -> Any:
    """A schema's member if it is of this kind, and otherwise an empty one."""
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()
