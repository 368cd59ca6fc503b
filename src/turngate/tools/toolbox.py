"""Runs the calls of one model step in order, except that adjacent parallel calls run together."""

import asyncio
import itertools
import logging
import time
from functools import partial

import msgspec

from turngate.protocol.errors import RpcError, describe_failure
from turngate.protocol.wire import Json
from turngate.providers import history
from turngate.threads.clipped import clip
from turngate.threads.images import image_bytes
from turngate.threads.progress import CallState
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.hooked import run_hooked
from turngate.tools.offer import ToolOffer
from turngate.tools.terminals import MAX_REPORT_CHARS
from turngate.tools.tool import Result, Tool
from turngate.turns.approvals import Reviewer
from turngate.turns.errors import ToolError
from turngate.turns.questions import withdraw_unclaimed

log = logging.getLogger(__name__)
_SIDE_BY_SIDE = 8
_STEP_PERCENT = 25
"""The share of the window for one step's outputs. One call gets half of it at most, since digits
and some scripts take a token for each character."""
_FEWEST_CHARS = 400
_READ_AT_ONCE_CHARS = 16_000
"""Longer arguments are read off the event loop, and their call runs alone."""


class Toolbox:
    """Runs the model's calls with the tools of one turn's offer."""

    def __init__(self, context: TurnContext, offer: ToolOffer, reviewer: Reviewer) -> None:
        self._context = context
        self._offer = offer
        self._reviewer = reviewer
        self._image_bytes = 0
        """The size of the images that this step's calls have given."""

    async def run(self, calls: list[history.ToolCall]) -> None:
        """Run the calls that were last proposed, and add an output for each to the history."""
        if not calls:
            return
        active = self._context.active
        states = active.progress.state.calls
        due = [each for each in zip(calls, states, strict=True) if each[1].stage != "ended"]
        if not all(map(self._begins_at_once, calls)):
            await self._context.turn.save()
        self._image_bytes = 0
        most = self._context.config.restrictions.output_chars(most=2 * MAX_REPORT_CHARS)
        share = self._offer.facts().share(_STEP_PERCENT / max(len(calls), 2), most=most)
        answer = partial(self._answer, output_chars=min(max(share, _FEWEST_CHARS), most))
        groups = itertools.groupby(due, lambda each: len(due) > 1 and self._is_parallel(each[0]))
        for parallel, neighbours in groups:
            while batch := list(itertools.islice(neighbours, _SIDE_BY_SIDE if parallel else 1)):
                if not active.is_running:  # the answer to an approval was to cancel the turn
                    return
                active.progress.running.update(state for _, state in batch)
                running = {active.tasks.spawn(each[0].name, answer(*each)) for each in batch}
                while running:  # each end is saved as it comes, so a slow call puts none at risk
                    _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    await self._context.turn.save()

    def _begins_at_once(self, call: history.ToolCall) -> bool:
        tool = self._offer.tools.get(call.name)
        return bool(tool and tool.begins_at_once) and not self._context.hooks.listed

    def _is_parallel(self, call: history.ToolCall) -> bool:
        try:
            tool = self._tool(call)
            return _is_short(call) and tool.is_parallel(_arguments(tool, call))
        except ToolError:
            return False

    def _tool(self, call: history.ToolCall) -> Tool:
        if (tool := self._offer.tools.get(call.name)) is None:
            names = ", ".join(spec.name for spec in self._offer.listed)
            raise ToolError(f"There is no tool {call.name!r}. Use one of: {names}")
        return tool

    async def _answer(self, call: history.ToolCall, state: CallState, *, output_chars: int) -> None:
        result: Result
        failed = False
        started_ns = time.time_ns()
        try:
            tool = self._tool(call)
            read = partial(_arguments, tool, call)
            active = ActiveCall(
                id=call.call_id,
                name=call.name,
                arguments=read() if _is_short(call) else await asyncio.to_thread(read),
                context=self._context,
                state=state,
                reviewer=self._reviewer,
                output_chars=output_chars,
                standardize=tool.standardize,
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
        bounded = [
            history.Text(clip(part.text, output_chars)) if isinstance(part, history.Text) else part
            for part in content
        ]
        output = history.ToolOutput(call.call_id, bounded, failed)
        self._context.turn.remember(output)
        self._end(state)
        self._context.telemetry.tool_ran(call, output, failed=failed, started_ns=started_ns)

    def _end(self, state: CallState) -> None:
        """Record a call's end, and close what it has not taken up from an earlier process."""
        thread = self._context.thread
        progress = self._context.active.progress
        withdraw_unclaimed(thread, progress, state)
        if carried := thread.carried_item(state.id):
            carried.complete()
        progress.end(state)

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


def _is_short(call: history.ToolCall) -> bool:
    return len(call.arguments) <= _READ_AT_ONCE_CHARS


def _arguments(tool: Tool, call: history.ToolCall) -> Json:
    try:
        given = msgspec.json.decode(call.arguments.strip() or "{}", type=Json)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"The arguments must be one JSON object: {error}") from None
    return tool.standardize(given) if tool.standardize else given
