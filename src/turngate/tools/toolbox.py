"""Runs the calls of one model step in order, except that adjacent read-only calls run together."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

import msgspec

from turngate.config.model_catalog import catalog_allows_shell
from turngate.protocol.errors import RpcError, describe_failure
from turngate.protocol.wire import Json
from turngate.providers import history
from turngate.providers.model import ToolSpec
from turngate.threads.clipped import clip
from turngate.threads.images import image_bytes
from turngate.tools.call import ActiveCall
from turngate.tools.client_facing import REQUEST_USER_INPUT, UPDATE_PLAN, VIEW_IMAGE, client_tools
from turngate.tools.context import TurnContext
from turngate.tools.editing import APPLY_PATCH
from turngate.tools.hooked import run_hooked
from turngate.tools.shell import EXEC_COMMAND, WRITE_STDIN
from turngate.tools.terminals import MAX_REPORT_CHARS
from turngate.tools.tool import Result, Tool
from turngate.turns.approvals import Reviewer
from turngate.turns.errors import ToolError

ToolSource = Callable[[TurnContext], Awaitable[Iterable[Tool]]]
log = logging.getLogger(__name__)
_SIDE_BY_SIDE = 8


async def _built_in(context: TurnContext) -> list[Tool]:
    settings = context.turn.settings
    tools = []
    if settings.has_workspace:
        catalog = context.config.restrictions.model_catalog_json
        if not catalog or await asyncio.to_thread(catalog_allows_shell, catalog, settings.model):
            tools += [EXEC_COMMAND, WRITE_STDIN]
        tools.append(VIEW_IMAGE)
        if not context.read_only:
            tools.append(APPLY_PATCH)
    if context.active.profile.has_outside_tools:
        tools += [UPDATE_PLAN, REQUEST_USER_INPUT]
    allows = partial(context.config.restrictions.allows_tool, planning=settings.mode == "plan")
    tools = [tool for tool in tools if allows(tool.spec.name)]
    if context.active.profile.has_outside_tools:
        tools += client_tools(settings.dynamic_tools)
    return tools


class Toolbox:
    """The tools on offer in one turn: our own, and those of each source."""

    def __init__(
        self, context: TurnContext, sources: Sequence[ToolSource], reviewer: Reviewer
    ) -> None:
        self._context = context
        self._sources = sources
        self._reviewer = reviewer
        self._tools: dict[str, Tool] = {}
        self._image_bytes = 0
        """The size of the images that this step's calls have given."""

    async def offer(self) -> list[ToolSpec]:
        """The tools of the next step. Of two with one name, the later counts."""
        tools = await _built_in(self._context)
        for source in self._sources:
            tools += await source(self._context)
        self._tools = {tool.spec.name: tool for tool in tools}
        return [tool.spec for tool in self._tools.values()]

    @property
    def can_act(self) -> bool:
        """Whether a tool on offer does more than talk to the user."""
        return any(tool not in (UPDATE_PLAN, REQUEST_USER_INPUT) for tool in self._tools.values())

    async def run(self, calls: list[history.ToolCall]) -> None:
        """Run the calls, and add an output for each to the history."""
        active = self._context.active
        self._image_bytes = 0
        for only_read, neighbours in itertools.groupby(calls, self._only_reads):
            while batch := list(itertools.islice(neighbours, _SIDE_BY_SIDE if only_read else 1)):
                if not active.is_running:  # the answer to an approval was to cancel the turn
                    return
                running = [active.tasks.spawn(call.name, self._answer(call)) for call in batch]
                await asyncio.wait(running)
                await self._context.turn.save()

    def _only_reads(self, call: history.ToolCall) -> bool:
        try:
            return self._tool(call).only_reads(_arguments(call))
        except ToolError:
            return False

    def _tool(self, call: history.ToolCall) -> Tool:
        if (tool := self._tools.get(call.name)) is None:
            raise ToolError(f"There is no tool {call.name!r}. Use one of: {', '.join(self._tools)}")
        return tool

    async def _answer(self, call: history.ToolCall) -> None:
        result: Result
        failed = False
        started_ns = time.time_ns()
        try:
            tool = self._tool(call)
            active = ActiveCall(
                id=call.call_id,
                name=call.name,
                arguments=_arguments(call),
                context=self._context,
                reviewer=self._reviewer,
            )
            result = await run_hooked(tool, active)
            if not isinstance(result, str):
                result = self._admitted(result)
        except Exception as error:
            if not isinstance(error, ToolError | RpcError):
                log.error("the tool %s failed", call.name, exc_info=error)
            result = describe_failure(error)
            failed = True
        content = [history.Text(result)] if isinstance(result, str) else result
        limit = self._context.config.restrictions.output_chars(most=2 * MAX_REPORT_CHARS)
        bounded = [
            history.Text(clip(part.text, limit)) if isinstance(part, history.Text) else part
            for part in content
        ]
        output = history.ToolOutput(call.call_id, bounded, failed)
        self._context.turn.remember(output)
        self._context.telemetry.tool_ran(call, output, failed=failed, started_ns=started_ns)

    def _admitted(self, content: list[history.Part]) -> list[history.Part]:
        """A call's result, or if there is no room for its images, its text and the reason."""
        size = image_bytes([history.Message("user", content)])
        images = self._context.thread.images
        try:
            images.check_unseen(self._image_bytes + size)
            images.check_room(size)
        except RpcError as error:
            texts = [part for part in content if isinstance(part, history.Text)]
            return [*texts, history.Text(f"[images left out: {error}]")]
        self._image_bytes += size
        return content


def _arguments(call: history.ToolCall) -> Json:
    try:
        return msgspec.json.decode(call.arguments.strip() or "{}", type=Json)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"The arguments must be one JSON object: {error}") from None
