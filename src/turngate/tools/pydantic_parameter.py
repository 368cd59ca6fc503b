"""A parameter of a host's tool that pydantic checks. Only a host that has one loads this."""

import inspect
import typing
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
import pydantic

from turngate.protocol.wire import Json

_BOUNDS = "gt", "ge", "lt", "le", "multiple_of"
_MSGSPEC_CONSTRAINTS = *_BOUNDS, "pattern", "min_length", "max_length", "tz"
_LENGTHS = "minLength", "maxLength", "pattern"
_MISFITS = {
    **dict.fromkeys(("string", "array", "object"), _BOUNDS),
    **dict.fromkeys(("integer", "number", "boolean"), _LENGTHS),
}
"""The keywords that a constraint leaves in the schema of a type that it does not apply to.
pydantic would only find that out during a call."""


class PydanticParameter:
    """Checks one argument with a model that has it as its only field."""

    def __init__(self, model: type[pydantic.BaseModel]) -> None:
        self._model = model
        self.schema = model.model_json_schema()
        (self._key,) = self.schema["properties"]
        self.schema["properties"][self._key].pop("title", None)

    def check(self, arguments: Json) -> tuple[object, object]:
        try:  # as JSON, or a strict model would refuse a date or an enum
            parsed: Any = self._model.model_validate_json(msgspec.json.encode(arguments))
        except pydantic.ValidationError as error:
            problems = (
                f"{each['msg']} - at `$.{'.'.join(map(str, each['loc']))}`"
                for each in error.errors()
            )
            raise ValueError("; ".join(problems)) from None
        dumped = parsed.model_dump(mode="json", by_alias=True, warnings=False)
        given = {self._key: arguments.get(self._key)}
        return parsed.value, _with_excluded(dumped, given)[self._key]


def pydantic_parameter(declared: inspect.Parameter, parts: Sequence[object]) -> PydanticParameter:
    """Raises `TypeError` unless every constraint among the annotation's `parts` is enforced."""
    for part in parts:
        _refuse_if_ignored(part)
    fields = [pydantic.Field(alias=declared.name)]
    for note in typing.get_args(declared.annotation):
        if isinstance(note, msgspec.Meta) and note.description:  # from `about`
            fields.append(pydantic.Field(description=note.description))
    annotation = Annotated[declared.annotation, *fields]  # type: ignore[name-defined]
    default = ... if declared.default is declared.empty else declared.default
    try:
        parameter = PydanticParameter(pydantic.create_model("_", value=(annotation, default)))
    except pydantic.PydanticUserError as error:
        raise TypeError(f"pydantic says: {error.message}") from error
    for schema in _objects(parameter.schema):
        for keyword in _MISFITS.get(str(schema.get("type")), ()):
            if keyword in schema and "format" not in schema:
                raise TypeError(f"`{keyword}` does not apply to the type {schema['type']}")
    return parameter


def _refuse_if_ignored(part: object) -> None:
    kind = part if isinstance(part, type) else type(part)
    if any(base.__module__.startswith("pydantic.v1") for base in kind.__mro__):
        raise TypeError("it uses pydantic.v1; use pydantic 2")
    if (kind.__module__, kind.__name__) == ("annotated_types", "Timezone"):
        raise TypeError("pydantic ignores `Timezone`; use `AwareDatetime` or `NaiveDatetime`")
    if isinstance(part, msgspec.Meta):
        for name in _MSGSPEC_CONSTRAINTS:
            if getattr(part, name) is not None:
                raise TypeError(f"pydantic ignores msgspec's `{name}`; use `pydantic.Field`")


def _objects(value: object) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = [each for key, each in value.items() if key not in ("default", "examples")]
    for each in value if isinstance(value, list) else ():
        yield from _objects(each)


def _with_excluded(dumped: Any, given: Any) -> Any:
    """Put back what a model leaves out of its dump, since the approver must see all of it."""
    if isinstance(dumped, dict) and isinstance(given, dict):
        return given | {key: _with_excluded(each, given.get(key)) for key, each in dumped.items()}
    if isinstance(dumped, list) and isinstance(given, list) and len(dumped) == len(given):
        return list(map(_with_excluded, dumped, given))
    return dumped
