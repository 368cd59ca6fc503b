"""The parameters of a host's tool: their schema, and the check of a call's arguments.

msgspec checks a parameter, unless its annotation has something of pydantic's in it.
"""

import contextlib
import copy
import dataclasses
import inspect
import json
import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import msgspec

from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec
from turngate.providers.schemas import fitted, referred
from turngate.tools.tool import default_of
from turngate.turns.errors import ToolError

_PYDANTICS_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")


class Parameter(Protocol):
    """One parameter, as an object with a single property."""

    schema: Json

    def check(self, arguments: Json) -> tuple[object, object]:
        """Its value among the arguments, and that value as JSON. Raises `ValueError`."""


class CheckedArguments(NamedTuple):
    """A call's arguments after validation, with the defaults filled in."""

    values: dict[str, object]
    as_json: Json


class ToolParameters:
    """All but the first parameter of a function. One that cannot be checked raises `TypeError`."""

    def __init__(self, function: Callable[..., object]) -> None:
        _, *declared = inspect.signature(function, eval_str=True).parameters.values()
        self._parameters: dict[str, Parameter] = {}
        self.schema: Json = {"type": "object", "properties": {}, "required": []}
        for each in declared:
            try:
                parameter = self._parameters[each.name] = parameter_for(each)
            except TypeError as error:
                problem = f"{function.__name__}: `{each.name}` cannot be checked: {error}"
                raise TypeError(problem) from error
            inlined = fitted(ToolSpec("", "", parameter.schema)).parameters
            self.schema["properties"] |= inlined["properties"]
            self.schema["required"] += inlined.get("required", ())

    @property
    def names(self) -> list[str]:
        return list(self._parameters)

    def check(self, arguments: Json) -> CheckedArguments:
        """Validate what the model gave. Raises a `ToolError` that tells it what to change."""
        given = {  # models write null for what they mean to leave out
            name: value
            for name, value in arguments.items()
            if value is not None or self._takes_null(name)
        }
        checked = CheckedArguments({}, {})
        try:
            _refuse_unknown_names(self.schema, dict.fromkeys(given), root={})
            for name, parameter in self._parameters.items():
                own = {name: given.get(name)}  # by its own schema, which has its full depth
                _refuse_unknown_names(parameter.schema, own, root=parameter.schema)
                checked.values[name], checked.as_json[name] = parameter.check(given)
            # "nan" would pass any comparison in an approval function, and be shown as null.
            json.dumps(checked.as_json, allow_nan=False)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}") from None
        return checked

    def check_again(self, arguments: Json, shown: Json) -> CheckedArguments:
        """Like `check`, with the defaults that were `shown` before a restart, such as a new id."""
        fresh = self.check(arguments)
        with contextlib.suppress(ToolError):
            same = self.check(_with_defaults(arguments, fresh.as_json, shown))
            if msgspec.json.decode(msgspec.json.encode(same.as_json)) == shown:
                return same
        return fresh

    def _takes_null(self, name: str) -> bool:
        forms = self.schema["properties"].get(name, {}).get("anyOf", ())
        return name in self.schema["required"] or {"type": "null"} in forms


class _MsgspecParameter:
    """A parameter of any type that msgspec supports."""

    def __init__(self, declared: inspect.Parameter) -> None:
        default = default_of(declared)
        if isinstance(default, list | dict | set) and default:  # which msgspec takes only empty
            default = msgspec.field(default_factory=partial(copy.deepcopy, default))
        self._shape = msgspec.defstruct("_", [(declared.name, declared.annotation, default)])
        try:
            self.schema = msgspec.json.schema(self._shape)
        except TypeError as error:
            kinds = "plain types, dataclasses, TypedDicts, msgspec structs or pydantic models"
            raise TypeError(f"{error} (use {kinds})") from error

    def check(self, arguments: Json) -> tuple[object, object]:
        # Not strict, because models quote numbers.
        (value,) = msgspec.structs.astuple(msgspec.convert(arguments, self._shape, strict=False))
        return value, msgspec.to_builtins(value, str_keys=True)


def parameter_for(declared: inspect.Parameter) -> Parameter:
    """The check of one parameter. Raises `TypeError` if a constraint would not be enforced."""
    parts = [*_parts(declared.annotation, seen=set()), declared.default]
    if not any(map(_is_pydantics, parts)):
        return _MsgspecParameter(declared)
    from turngate.tools.pydantic_parameter import pydantic_parameter

    return pydantic_parameter(declared, parts)


def _parts(annotation: Any, seen: set[type]) -> Iterator[object]:
    """An annotation and all inside it: types, their metadata, and their fields' defaults."""
    yield annotation
    inner = [*typing.get_args(annotation)]
    if type(annotation).__name__ in ("NewType", "TypeAliasType") and annotation not in seen:
        seen.add(annotation)
        inner.append(getattr(annotation, "__supertype__", None) or annotation.__value__)
    kind = typing.get_origin(annotation) or annotation
    if isinstance(kind, type) and kind not in seen:
        seen.add(kind)
        if hasattr(kind, "__pydantic_fields__"):
            for field in kind.__pydantic_fields__.values():
                inner += [field.annotation, *field.metadata]
        elif not _is_pydantics(kind):
            inner += typing.get_type_hints(kind, include_extras=True).values()
            inner += getattr(kind, "__struct_defaults__", ())
            if dataclasses.is_dataclass(kind):
                inner += [field.default for field in dataclasses.fields(kind)]
    for each in inner:
        yield from _parts(each, seen)


def _is_pydantics(part: object) -> bool:
    kind = part if isinstance(part, type) else type(part)
    hooks = "__get_pydantic_core_schema__", "__pydantic_validator__"
    return any(hasattr(kind, hook) for hook in hooks) or any(
        base.__module__.partition(".")[0] in _PYDANTICS_PACKAGES for base in kind.__mro__
    )


def _with_defaults(given: Any, fresh: Any, shown: Any) -> Any:
    """What was given, and for what was left out, the value as shown if it now differs."""
    if all(isinstance(each, dict) for each in (given, fresh, shown)):
        differing = [name for name in fresh.keys() & shown.keys() if fresh[name] != shown[name]]
        return given | {n: _with_defaults(given.get(n), fresh[n], shown[n]) for n in differing}
    lists = [each for each in (given, fresh, shown) if isinstance(each, list | tuple)]
    if len(lists) == 3 and len(given) == len(fresh) == len(shown):
        return list(map(_with_defaults, given, fresh, shown))
    return shown if given is None else given


def _refuse_unknown_names(schema: object, value: object, *, root: Json) -> None:
    """Both libraries would drop a misspelt `dryRun`, and the tool would run without it."""
    if not isinstance(schema, dict):
        return
    schema = referred(schema, root) or schema
    forms = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(forms) == 1:
        _refuse_unknown_names(forms[0], value, root=root)
    elif isinstance(value, list):
        for each in value:
            _refuse_unknown_names(schema.get("items"), each, root=root)
    elif isinstance(value, dict):
        known = schema.get("properties")
        others = schema.get("additionalProperties", known is None)
        for name, each in value.items():
            if (inner := (known or {}).get(name, others)) is False:
                raise ValueError(f"there is no `{name}`. Use only: {', '.join(known or ['{}'])}")
            _refuse_unknown_names(inner, each, root=root)
