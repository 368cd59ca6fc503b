"""A tool's input schema in a form that providers take. One that they refuse fails every turn.

OpenAI and Anthropic refuse alternatives at the top, and OpenAI an array without `items`. The form
here allows at least what the server's own does, and the server still checks each call.
"""

from typing import Any

from turngate.protocol.wire import Json

_NOT_ON_TOP = ("allOf", "anyOf", "oneOf", "enum", "not")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")


def parameters_of(schema: Json) -> Json:
    always = [schema, *_branches(schema, "allOf")]
    choices = [_branches(schema, "anyOf"), _branches(schema, "oneOf")]
    forms: dict[str, list[Any]] = {}
    for part in (*always, *choices[0], *choices[1]):
        for name, form in _member(part, "properties", dict).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    required = [name for part in always for name in _member(part, "required", list)]
    for branches in filter(None, choices):
        lists = [_member(each, "required", list) for each in branches]
        required += [name for name in lists[0] if all(name in each for each in lists)]

    flat = {key: value for key, value in schema.items() if key not in (*_NOT_ON_TOP, "required")}
    flat["type"] = "object"
    flat["properties"] = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
    }
    if names := [name for name in required if isinstance(name, str)]:
        flat["required"] = list(dict.fromkeys(names))
    return dict(_with_items(flat))


def _member(schema: Any, key: str, kind: type) -> Any:
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()


def _branches(schema: Json, key: str) -> list[Any]:
    """Generators write each as a reference to a definition."""
    branches = []
    for branch in _member(schema, key, list):
        match _member(branch, "$ref", str).split("/"):
            case ["#", table, name]:
                branches.append(_member(schema, table, dict).get(name))
            case _:
                branches.append(branch)
    return branches


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_with_items, schema)]
    if not isinstance(schema, dict):
        return schema
    made = schema | {key: _with_items(schema[key]) for key in _INNER_SCHEMAS if key in schema}
    for key in _NAMED_SCHEMAS:
        if named := _member(schema, key, dict):
            made[key] = {name: _with_items(each) for name, each in named.items()}
    if "array" in (schema.get("type"), *_member(schema, "type", list)):
        made.setdefault("items", {})
    return made
