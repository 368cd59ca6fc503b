"""A tool is a spec for the model and a function. `tool` makes both from one annotated function."""

import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

import msgspec
from msgspec.inspect import StructType, type_info

from turngate.protocol.wire import Json
from turngate.providers.history import Part
from turngate.providers.model import ToolSpec
from turngate.providers.schemas import fitted
from turngate.tools.arguments import standard_arguments
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext

Result = str | list[Part]
_LONGEST_NAME = 64


class Tool(msgspec.Struct, frozen=True):
    """What the model is told of a tool, and the function that runs a call of it."""

    spec: ToolSpec
    run: Callable[[ActiveCall, Json], Awaitable[Result]]
    is_parallel: Callable[[Json], bool] = lambda _: False
    """Whether a call with these arguments may run beside its neighbours that are parallel too."""
    standardize: Callable[[Json], Json] | None = None
    """Gives a built-in tool's arguments their standard names and shapes. Others have none."""
    begins_at_once: bool = False
    """Whether it soon calls `begin` or asks, with no effect before. That commit saves its call."""
    expect_call: Callable[[TurnContext], None] = lambda _: None
    """Gets ready for a call that the model is still writing, with no effect that anyone sees."""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "spec", fitted(self.spec))  # for every kind of tool


def about(description: str) -> msgspec.Meta:
    """Describe a parameter to the model: `path: Annotated[str, about("...")]`."""
    return msgspec.Meta(description=description)


def tool(function: Callable[..., Awaitable[Result]], *, parallel: bool = False) -> Tool:
    """Make a tool of `async def name(call: ActiveCall, ...)`, whose docstring the model reads."""
    _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    fields: list[Any] = [(each.name, each.annotation, default_of(each)) for each in parameters]
    shape = msgspec.defstruct(function.__name__, fields, kw_only=True)
    standardize = partial(standard_arguments, cast(StructType, type_info(shape)))

    async def run(call: ActiveCall, arguments: Json) -> Result:
        parsed = msgspec.convert(arguments, shape)  # `standardize` has checked them
        return await function(call, **msgspec.structs.asdict(parsed))

    schema = _without_empties(msgspec.json.schema(shape))
    spec = ToolSpec(function.__name__, description_of(function), schema)
    return Tool(spec, run, is_parallel=lambda _: parallel, standardize=standardize)


def default_of(parameter: inspect.Parameter) -> Any:
    """A parameter's default, as the field of a struct takes it."""
    return msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default


def _without_empties(schema: Json) -> Json:
    """An empty `default` or `required` goes without saying, and every request would pay for it."""
    return {
        key: _without_empties(value) if isinstance(value, dict) else value
        for key, value in schema.items()
        if value or key not in ("default", "required")
    }


def description_of(function: Callable[..., object]) -> str:
    return " ".join((function.__doc__ or "").split())


def flat_name(*parts: str) -> str:
    """A name that every provider takes. Different parts never give the same one."""
    joined = "__".join(parts)
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", joined)
    ambiguous = len(parts) > 1 and any(re.search(r"^_|__|_$", part) for part in parts)
    if plain == joined and 0 < len(plain) <= _LONGEST_NAME and not ambiguous:
        return plain
    digest = hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:12]
    return f"{plain[: _LONGEST_NAME - len(digest) - 1]}_{digest}"
