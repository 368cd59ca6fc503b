"""An embedding program's tools. Clients see their calls like those of their own tools."""

import contextlib
import inspect
import itertools
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from turngate.protocol.errors import describe_failure
from turngate.protocol.items import DynamicToolCall
from turngate.protocol.questions import CommandApproval, TextContent
from turngate.protocol.wire import Json
from turngate.providers.history import Image, Text, text_of
from turngate.providers.model import ToolSpec
from turngate.redaction import redact, secrets_in
from turngate.secrets import scrub
from turngate.threads.clipped import clip
from turngate.tools.call import ActiveCall, Delegate, ToolCall
from turngate.tools.context import Assignment, TurnContext
from turngate.tools.hooked import require_approval
from turngate.tools.parameters import CheckedArguments, ToolParameters
from turngate.tools.terminals import MAX_REPORT_CHARS
from turngate.tools.tool import Result, Tool, description_of, flat_name
from turngate.turns.approvals import ApprovalSpec
from turngate.turns.errors import ToolError

ApprovalRule = bool | Callable[..., bool | Awaitable[bool]]
"""Whether a call needs approval, or a function that tells from the arguments that it names."""


class HostTools:
    """The tools that a host has registered, and which of them a thread has by default."""

    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}
        self._defaults: list[str] = []

    def add(
        self,
        function: Callable[..., Awaitable[Any]],
        *,
        approval: ApprovalRule,
        default: bool,
        read_only: bool,
        parallel: bool,
    ) -> None:
        name = function.__name__
        if not _is_written_as_a_tool(function):
            raise TypeError(f"write {name} as async def {name}(call: ToolCall, x: SomeType, ...)")
        if name in self._tools or flat_name(name) != name:
            raise ValueError(f"a tool needs a name of its own, in ASCII; {name} is not one")
        hosted = _HostTool(function, approval=approval, read_only=read_only)
        spec = ToolSpec(name, description_of(function), hosted.parameters.schema)
        self._tools[name] = Tool(spec, hosted.run, is_parallel=lambda _: parallel)
        if default:
            self._defaults.append(name)

    def check(self, names: Iterable[str]) -> None:
        if unknown := sorted(set(names) - self._tools.keys()):
            raise ValueError(f"no tool is registered as {', '.join(unknown)}")

    def names_for(self, chosen: list[str] | None) -> list[str]:
        """The tools of a thread that has chosen these."""
        names = self._defaults if chosen is None else chosen
        return [name for name in names if name in self._tools]

    async def offered(self, context: TurnContext) -> list[Tool]:
        return [self._tools[name] for name in self.names_for(context.turn.settings.host_tools)]


def _is_written_as_a_tool(function: Callable[..., object]) -> bool:
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    return (
        inspect.iscoroutinefunction(function)
        and bool(parameters)
        and parameters[0].annotation is ToolCall
        and all(
            each.annotation is not each.empty
            and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            for each in parameters[1:]
        )
    )


class _HostTool:
    """Checks a call's arguments, gets those approved, and runs the host's function with them."""

    def __init__(
        self, function: Callable[..., Awaitable[Any]], *, approval: ApprovalRule, read_only: bool
    ) -> None:
        self.parameters = ToolParameters(function)
        self._function = function
        self._approval = approval
        self._read_only = read_only
        self._call_name = next(iter(inspect.signature(function).parameters))
        self._judged = _names_taken(approval, [self._call_name, *self.parameters.names])

    async def run(self, call: ActiveCall, arguments: Json) -> Result:
        started = time.monotonic()
        item = DynamicToolCall(
            call.id, tool=call.name, namespace=None, arguments=arguments, success=False
        )
        shown = None
        try:
            with _without_secrets(call):
                checked = self._check(call, arguments)
            item.arguments = checked.as_json
            shown = call.context.turn.start(item)
            result = await self._perform(replace(call, arguments=checked.as_json), checked.values)
            item.success = True
            item.status = "completed"
            said = text_of(result)
            return result
        except BaseException as error:
            said = str(error)
            raise
        finally:
            shown = shown or call.context.turn.start(item)
            item.content_items = [TextContent(clip(said, MAX_REPORT_CHARS))]
            item.duration_ms = round((time.monotonic() - started) * 1000)
            shown.complete()

    def _check(self, call: ActiveCall, arguments: Json) -> CheckedArguments:
        if carried := call.context.thread.carried_item(call.id):
            shown = msgspec.json.decode(carried.record.body)["arguments"]
            return self.parameters.check_again(arguments, shown)
        return self.parameters.check(arguments)

    async def _perform(self, call: ActiveCall, values: dict[str, object]) -> list[Text | Image]:
        turn = call.context.turn
        given = ToolCall(
            id=call.id,
            thread_id=turn.thread_id,
            turn_id=turn.id,
            cwd=turn.settings.cwd,
            metadata=turn.metadata,
            user=call.context.thread.user,
            spawn=_delegate(call),
        )
        if not self._read_only:
            call.context.check_may_write(call.name)
        with _without_secrets(call):
            needs_approval = await self._needs_approval({self._call_name: given, **values})
        if needs_approval:
            await require_approval(call, _approval_spec(call))
        await call.begin()
        with _without_secrets(call):
            return _as_parts(await self._function(given, **values))

    async def _needs_approval(self, values: dict[str, object]) -> bool:
        if not callable(self._approval):
            return self._approval
        verdict: object = self._approval(**{name: values[name] for name in self._judged})
        if inspect.isawaitable(verdict):
            verdict = await verdict
        return verdict is None or bool(verdict)  # a forgotten `return` approves nothing


def _delegate(call: ActiveCall) -> Delegate:
    numbers = itertools.count(1)

    async def spawn(task: str, *, role: str = "", model: str = "", model_provider: str = "") -> str:
        given = Assignment(task, role=role, model=model, model_provider=model_provider)
        spawn_id = f"{call.id}-spawn-{next(numbers)}"
        return await call.context.spawner().delegate(call.context, spawn_id, given)

    return spawn


def _names_taken(approval: ApprovalRule, offered: list[str]) -> list[str]:
    """Which of a tool's parameters its approval function takes."""
    if not callable(approval):
        return []
    signature = inspect.signature(approval)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    taken = [name for name in offered if takes_all or name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(taken))
    except TypeError as error:
        problem = f"an approval function takes some of {', '.join(offered)}, by name: {error}"
        raise TypeError(problem) from None
    return taken


@contextlib.contextmanager
def _without_secrets(call: ActiveCall) -> Iterator[None]:
    """Clean what the host's code raises. It is not worded for the model, and may quote a key."""
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        said = redact(describe_failure(error), secrets_in(call.context.environ))
        raise RuntimeError(scrub(clip(said, MAX_REPORT_CHARS))) from error


def _as_parts(result: object) -> list[Text | Image]:
    if isinstance(result, list) and result and all(isinstance(p, Text | Image) for p in result):
        return result
    if isinstance(result, str):
        return [Text(result)]
    try:
        return [Text(msgspec.json.encode(result, enc_hook=_from_pydantic).decode())]
    except Exception:  # the tool has had its effect, so the model must not hear that it failed
        return [Text(str(result))]


def _from_pydantic(value: object) -> object:
    if core := sys.modules.get("pydantic_core"):  # else the value cannot be one of its
        return core.to_jsonable_python(value)
    raise TypeError(f"{type(value)} is not JSON")


def _approval_spec(call: ActiveCall) -> ApprovalSpec:
    """The call in the form of a command, which every client can show."""
    command = f"{call.name} {msgspec.json.encode(call.arguments).decode()}"
    request = CommandApproval(
        **call.approval_fields(),
        reason="This tool needs approval.",
        command=command,
        cwd=call.context.turn.settings.cwd,
        available_decisions=("accept", "acceptForSession", "decline", "cancel"),
    )
    return ApprovalSpec(  # without the item, which has no status for a refusal but "failed"
        request=request,
        action={"type": "mcpToolCall", "server": "host", "toolName": call.name},
        effect=command,
        switch="rules",
        keys=frozenset([("tool", command)]),
    )
