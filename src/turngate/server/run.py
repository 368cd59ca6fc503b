"""A host's side of a run: queue it, wait for its outcome, and stop it if nobody wants that."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, TypeVar, cast

import msgspec

from turngate.events import AgentMessage, Item, typed_item
from turngate.protocol import runs as wire
from turngate.protocol.errors import RpcError
from turngate.protocol.turns import TokenCounts, TurnView
from turngate.protocol.wire import Json, new_id, now_ms
from turngate.server.output import OutputType
from turngate.turns.errors import MAX_STEPS

T = TypeVar("T")
Refusal = Callable[[], Callable[[], None]]
"""Gives a function that declines what a thread has asked up to then."""
POLL_SECONDS = 2.0
"""How often a run is asked about without news, since no event tells of a thread that has left."""
_STOP_SECONDS = 10
_WILL_PASS = ("notOwner", "ownerUnreachable", "ownerLost", "storeFailed", "threadHasWriter")
_MOST_SECONDS = 10**9


@dataclass(frozen=True, kw_only=True)
class RunResult(Generic[T]):
    """What `Client.run` gives for a turn that has completed."""

    output: T
    """The answer in the type that was asked for, or else its text."""
    text: str
    items: list[Item]
    usage: TokenCounts
    """The tokens of the turn and its sub-agents."""
    cost_usd: Decimal | None
    """What those have cost. None if a price is not known."""
    thread_id: str
    turn_id: str


class RunError(Exception):
    """A run has ended without a result. `turn_id` is None if its turn never started."""

    def __init__(self, message: str, reason: str, thread_id: str, turn_id: str | None) -> None:
        super().__init__(message, reason, thread_id, turn_id)  # all, so that it can be pickled
        self.message = message
        self.reason = reason
        self.thread_id = thread_id
        self.turn_id = turn_id

    def __str__(self) -> str:
        return f"{self.message} ({self.reason})"


class RunCall(Generic[T]):
    """One call of `Client.run`. Its client sets `news` when a turn ends or asks something."""

    def __init__(
        self,
        thread_id: str,
        *,
        key: str | None,
        output: type[T] | None,
        call: Callable[[str, object], Awaitable[Any]],
        follow: Callable[[], Awaitable[None]],
    ) -> None:
        self.thread_id = thread_id
        self.news = asyncio.Event()
        self.caught_up = asyncio.Event()
        """Set once it has dealt with all news."""
        self._has_key = key is not None
        self._which = {"threadId": thread_id, "key": new_id() if key is None else key}
        self._output = None if output is None else OutputType(output)
        self._call = call
        self._follow = follow

    async def perform(
        self, params: Json, *, seconds: float | None, refusal: Refusal | None
    ) -> RunResult[T]:
        """See the run through. Without a `refusal`, its questions wait for somebody else."""
        params = params | self._which
        if self._output:
            if "outputSchema" in params:
                raise TypeError("give `output` or `output_schema`, not both")
            params["outputSchema"] = self._output.schema
        if seconds is not None:
            if not 0 < seconds < _MOST_SECONDS:
                raise ValueError("`timeout` is a number of seconds above 0, or None")
            params["deadlineMs"] = now_ms() + round(seconds * 1000)
        try:
            async with asyncio.timeout(seconds):
                state = await self._wait(params, refusal)
        except TimeoutError:
            state = await self._stop(timed_out=True)
        except asyncio.CancelledError:
            if not self._has_key:  # nobody could ever get its result
                await self._stop(timed_out=False)
            raise
        return await self._result(state)

    async def _wait(self, params: Json, refusal: Refusal | None) -> wire.RunState:
        method = wire.START
        while True:
            self.news.clear()
            try:
                if method == wire.START:
                    await self._follow()
                decline = refusal and refusal()  # first, so it has no question of a later turn
                state = await self._ask(method, params if method == wire.START else self._which)
                method = wire.READ
                if state.turn and state.turn.status != "inProgress":
                    return state
                if state.turn and decline:
                    decline()
                await self._follow()  # which loads the thread again, if it has left
            except RpcError as error:
                is_deleted = error.reason == "threadNotFound" and method == wire.READ
                if is_deleted or error.reason == "runNotFound":
                    raise self._error("The run was removed from its thread.", "removed") from None
                if error.reason == "serverShuttingDown":
                    raise ConnectionError("the server is shutting down") from None
                may_be_queued = method == wire.READ or error.reason == "ownerLost"
                if not (may_be_queued and error.reason in _WILL_PASS):
                    raise
            if not self.news.is_set():
                self.caught_up.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self.news.wait()

    async def _stop(self, *, timed_out: bool) -> wire.RunState:
        with contextlib.suppress(RpcError, ConnectionError, TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                return await self._ask(wire.STOP, self._which | {"timedOut": timed_out})
        return wire.RunState(None)

    async def _ask(self, method: str, params: object) -> wire.RunState:
        return msgspec.convert(await self._call(method, params), wire.RunState)

    async def _result(self, state: wire.RunState) -> RunResult[T]:
        if not (state.turn and state.cost):
            raise self._failure(state.turn)
        items = await self._items(state.turn)
        text = next((each.text for each in reversed(items) if isinstance(each, AgentMessage)), "")
        try:
            output = self._output.parse(text) if self._output else cast(T, text)
        except Exception as error:
            problem = f"The answer does not fit `output`: {str(error) or repr(error)}"
            raise self._error(problem, "invalidOutput", state.turn) from error
        return RunResult(
            output=output,
            text=text,
            items=items,
            usage=state.cost.tokens,
            cost_usd=None if state.cost.usd is None else Decimal(state.cost.usd),
            thread_id=self.thread_id,
            turn_id=state.turn.id,
        )

    async def _items(self, turn: TurnView) -> list[Item]:
        items: list[Item] = []
        query: Json = {"threadId": self.thread_id, "turnId": turn.id, "limit": 1000}
        while True:
            page = await self._call("thread/items/list", query)
            items += [typed_item(entry["item"]) for entry in page["data"]]
            query["cursor"] = page["nextCursor"]
            if not query["cursor"]:
                return items

    def _failure(self, turn: TurnView | None) -> RunError:
        if turn is None or turn.end_reason == "timeout":
            return self._error("The run has taken longer than its timeout.", "timeout", turn)
        if turn.status == "failed" and turn.error:
            is_limit = turn.error.additional_details == MAX_STEPS
            return self._error(turn.error.message, MAX_STEPS if is_limit else "failed", turn)
        message = turn.error.message if turn.error else "The turn was interrupted."
        return self._error(message, turn.end_reason or "stopped", turn)

    def _error(self, message: str, reason: str, turn: TurnView | None = None) -> RunError:
        return RunError(message, reason, self.thread_id, turn.id if turn else None)
