"""A tool's schema in the form that every API takes. One that it refuses fails each request."""

from typing import Any

import msgspec

from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec

_BRANCHES = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_BRANCHES, "enum", "not")
_BY_NAME = ("properties", "$defs", "definitions")


def fitted(tool: ToolSpec) -> ToolSpec:
    """OpenAI and Anthropic want a plain object at the top, so other conditions become prose."""
    schema, description = dict(tool.parameters), tool.description
    properties = _properties(schema)
    if conditions := {key: schema.pop(key) for key in _NOT_AT_THE_TOP if key in schema}:
        description += f"\nThe arguments must also fit: {msgspec.json.encode(conditions).decode()}"
        for key in _BRANCHES:
            for branch in branches if isinstance(branches := conditions.get(key), list) else ():
                for name, shape in _properties(_resolved(branch, schema)).items():
                    known = properties.get(name, shape)
                    properties[name] = shape if known == shape else {"anyOf": [known, shape]}
    schema |= {"type": "object", "properties": properties}
    return ToolSpec(tool.name, description, _completed(schema))


def _properties(schema: object) -> Json:
    found = schema.get("properties") if isinstance(schema, dict) else None
    return dict(found) if isinstance(found, dict) else {}


def _resolved(branch: object, root: Any) -> object:
    if not (isinstance(branch, dict) and "$ref" in branch):
        return branch
    for step in str(branch["$ref"]).split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return root


def _completed(schema: Any) -> Any:
    """Gemini refuses an `enum` without a type, and OpenAI an array without `items`."""
    if isinstance(schema, list):
        return [_completed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            schema[key] = {name: _completed(each) for name, each in value.items()}
        elif key in _BRANCHES or key in ("items", "additionalProperties"):
            schema[key] = _completed(value)
    if isinstance(values := schema.get("enum"), list) and {*map(type, values)} == {str}:
        schema.setdefault("type", "string")
    if schema.get("type") == "array":
        schema.setdefault("items", {})
    return schema
