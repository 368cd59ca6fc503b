"""A running turn, as a backend sees it. The built-in agent is a backend too."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from decimal import Decimal
from typing import Protocol

import msgspec
from msgspec.structs import asdict

from turngate.principal import Principal
from turngate.protocol.items import AgentMessage
from turngate.protocol.questions import CommandApproval
from turngate.protocol.threads import MetadataValue
from turngate.protocol.turns import TokenCounts, TokenUsage
from turngate.protocol.wire import new_id, now_ms
from turngate.providers.history import Entry, Message, Text
from turngate.providers.model import Usage
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.input import Input
from turngate.threads.open_item import ItemT, OpenItem
from turngate.threads.thread import Thread
from turngate.turns.approvals import Approvals, ApprovalSpec
from turngate.turns.errors import ToolError, TurnFailedError, out_of_steps
from turngate.turns.goal import charge, is_past_roots_budget
from turngate.turns.questions import begin, withdraw_unclaimed
from turngate.turns.telemetry import TurnTelemetry


class Backend(Protocol):
    """An agent: the part that answers the user. The server stores, streams and ends its turns.

    One with the attribute `resumes_turns = True` is run again for a turn that a restart has cut.
    """

    async def run_turn(self, turn: "Turn") -> None:
        """Answer `turn.take_input()`. An interrupt cancels this; an exception fails the turn."""


class PendingRequest(msgspec.Struct, frozen=True, kw_only=True):
    """A request that a turn is about to send to its model."""

    thread_id: str
    turn_id: str
    model: str
    metadata: Mapping[str, MetadataValue]
    usage: TokenCounts
    """All that the thread has used so far."""
    user: Principal | None = None


RequestCheck = Callable[[PendingRequest], Awaitable[object]]
"""A host's function that raises to keep a request from being sent."""

ReviseCharge = Callable[[TokenCounts | None], None]
"""Replaces the estimate that was charged for a request. None takes it back."""


class Meter(Protocol):
    """Keeps a turn within its thread's budget, and enters its model requests in the ledger."""

    model: str

    async def before_request(self) -> None: ...

    async def charge_ahead(self, expected: TokenCounts) -> ReviseCharge: ...

    def responded(
        self, model: str | None, used: TokenCounts | None, usd: Decimal | None, searches: int
    ) -> None: ...


class Turn:
    """What a backend works with: the input, the history, items to show, and the user to ask."""

    def __init__(
        self,
        thread: Thread,
        active: ActiveTurn,
        *,
        approvals: Approvals,
        meter: Meter,
        telemetry: TurnTelemetry,
        request_checks: Sequence[RequestCheck],
    ) -> None:
        self.id = active.id
        self.thread_id = thread.id
        self.metadata: Mapping[str, MetadataValue] = dict(thread.record.metadata)
        """The labels that the host gave the thread."""
        self.user = thread.user
        """The owner of the thread. None: the server's own user."""
        self.settings = active.settings
        """The thread's folder, model and policies, as they were when the turn began."""
        self.output_schema = active.output_schema
        """The JSON schema that the answer must fit, if the client gave one."""
        self.is_continued = active.progress.is_continued
        """Whether an earlier process began this run. `history` has all that it saved."""
        self._thread = thread
        self._active = active
        self._approvals = approvals
        self._meter = meter
        self._request_checks = request_checks
        self._telemetry = telemetry

    @property
    def history(self) -> list[Entry]:
        """What the model has seen of this thread. Add to it with `remember`."""
        assert self._thread.history.entries is not None
        return self._thread.history.entries

    def take_input(self) -> list[Input]:
        """What the user has said since the last call. It is in `history` from now on."""
        return self._active.inbox.take()

    def remember(self, *entries: Entry) -> None:
        """Add entries to `history`. They are kept across restarts."""
        self._check_not_ended()
        self._thread.history.add(*entries)
        if entries and self._active.progress.state.recoveries:
            self._active.progress.update(recoveries=0)

    def start(self, item: ItemT) -> OpenItem[ItemT]:
        """Show an item. If it is still open when the turn ends, it is completed as it stands."""
        self._check_not_ended()
        opened = self._thread.start_item(self.id, item)
        if isinstance(item, AgentMessage):
            self._active.last_message = opened  # type: ignore[assignment]
        return opened

    async def say(self, text: str | AsyncIterable[str]) -> None:
        """Stream one message to the clients and add it to the history, even if it is cut off."""
        message = self.start(AgentMessage(new_id()))
        try:
            if isinstance(text, str):
                message.append([text])
            else:
                async for fragment in text:
                    message.append([fragment])
                    await self._thread.keep_pace()
        finally:
            message.complete()
            self.remember(Message("assistant", [Text(message.item.text)]))

    async def confirm(self, action: str, reason: str | None = None) -> bool:
        """Ask the user to approve an action. False if they decline, or cannot be asked.

        A question that a restart has cut is taken up by the same call. A yes is given only once.
        """
        progress = self._active.progress
        call = progress.confirming(action)
        request = CommandApproval(
            thread_id=self.thread_id,
            turn_id=self.id,
            item_id=call.id,
            started_at_ms=now_ms(),
            reason=reason,
            command=action,
            cwd=self.settings.cwd,
        )
        try:
            spec = ApprovalSpec(request=request, action={}, switch="rules")
            await self._approvals.require(spec, call)
            await begin(self._thread, progress, call)
        except ToolError:
            return False
        finally:
            withdraw_unclaimed(self._thread, progress, call)
            progress.end(call)
        return True

    async def save(self) -> None:
        """Put all that has happened on disk. Do so before any step that a crash cannot undo."""
        await self._thread.log.commit()

    async def before_request(self) -> None:
        """Announce a model request. Raises `TurnFailedError` if the host or the budget says no."""
        await self._active.progress.pause_if_leaving()
        state = self._active.progress.state
        if state.max_steps and state.asked + state.cut >= state.max_steps:
            raise out_of_steps(state.max_steps)
        if is_past_roots_budget(self._thread):
            problem = "The token budget of the goal that this sub-agent works for has ended."
            raise TurnFailedError(problem, "sessionBudgetExceeded")
        for check in self._request_checks:
            pending = PendingRequest(
                thread_id=self.thread_id,
                turn_id=self.id,
                model=self._meter.model,
                metadata=self.metadata,
                usage=self._thread.record.usage.total,
                user=self._thread.user,
            )
            if await check(pending) is False:
                raise TurnFailedError("The application has refused a request to the model.")
        await self._meter.before_request()
        if state.max_steps:  # or a crash could lose the count
            await self.save()

    async def charge_ahead(self, expected: TokenCounts) -> ReviseCharge:
        """After `before_request`: charge a team's user an estimate, which no interrupt undoes.

        Take it back just before `responded` gives the real usage.
        """
        return await self._meter.charge_ahead(expected) if self.user else lambda _: None

    def responded(
        self,
        usage: Usage | None,
        *,
        model: str | None = None,
        context_window: int | None = None,
        aside: bool = False,
        cost_usd: Decimal | None = None,
        searches: int = 0,
        history_tokens: int | None = None,
    ) -> None:
        """Count a model's response, for the clients, the ledger and the budget.

        Pass `aside` for a request that did not hold the history. Its tokens are then not taken as
        the history's size. `cost_usd` is what the provider says that the request cost.
        `searches` are the web searches that it bills, and `history_tokens` is the history's size if
        they have made `usage` larger than that.
        """
        used = None
        if usage:
            used = TokenCounts(usage.input_tokens + usage.output_tokens, **asdict(usage))
            before = self._thread.record.usage
            size = TokenCounts(history_tokens) if history_tokens else used
            last = before.last if aside else size
            self._thread.set_usage(self.id, TokenUsage(before.total + used, last, context_window))
            self._telemetry.used(used)
        self._meter.responded(model, used, cost_usd, searches)
        charge(self._thread, used)

    def _check_not_ended(self) -> None:
        if self._thread.turn is not self._active:
            raise RuntimeError(f"turn {self.id} has ended")
