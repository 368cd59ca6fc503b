"""The state of the turn that a thread is running. Only its own methods change that state."""

import asyncio
import enum

from msgspec.structs import replace

from turngate.protocol.items import AgentMessage
from turngate.protocol.turns import EndReason, TurnError, TurnStatus
from turngate.protocol.wire import Json, now_ms
from turngate.runtime import Supervisor
from turngate.store.records import TurnRecord
from turngate.threads.inbox import Inbox
from turngate.threads.open_item import OpenItem
from turngate.threads.profile import Profile
from turngate.threads.progress import Progress
from turngate.threads.settings import Settings


class TurnState(enum.Enum):
    """A turn runs, then has one of three outcomes while its work stops, and then has ended.

    One that is suspended gets no outcome in this process.
    """

    RUNNING = enum.auto()
    COMPLETED = enum.auto()
    INTERRUPTED = enum.auto()
    FAILED = enum.auto()
    ENDED = enum.auto()
    SUSPENDED = enum.auto()


_STATUS: dict[TurnState, TurnStatus] = {
    TurnState.COMPLETED: "completed",
    TurnState.INTERRUPTED: "interrupted",
    TurnState.FAILED: "failed",
}


class ActiveTurn:
    """A turn from its recorded start to its announced end. The first outcome decided counts."""

    def __init__(
        self,
        record: TurnRecord,
        *,
        profile: Profile,
        settings: Settings,
        output_schema: Json | None,
        inbox: Inbox,
        progress: Progress,
        tasks: Supervisor,
    ) -> None:
        self.id = record.id
        self.record = record
        self.profile = profile
        self.settings = settings
        """The settings as they were at the start. A change applies to the next turn."""
        self.output_schema = output_schema
        self.inbox = inbox
        self.progress = progress
        self.tasks = tasks
        """Tasks that end with the turn."""
        self.bug: Exception | None = None
        """The unexpected exception that failed it, for the log."""
        self.last_message: OpenItem[AgentMessage] | None = None
        self.state = TurnState.RUNNING
        self._error: TurnError | None = None
        self._end_reason: EndReason | None = None
        self._decided = asyncio.Event()
        self._ended = asyncio.Event()

    @property
    def is_running(self) -> bool:
        return self.state is TurnState.RUNNING

    @property
    def goes_on(self) -> bool:
        """Whether it runs, and another server would go on with it if this one were gone."""
        return self.is_running and self.progress.goes_on

    @property
    def is_suspended(self) -> bool:
        """Whether it has left this process with no outcome, to go on where its thread is loaded."""
        return self.state is TurnState.SUSPENDED

    def finish(self, error: TurnError | None = None) -> None:
        """Note that the work has returned, or has failed with this error."""
        if self.is_running:
            self._decide(TurnState.FAILED if error else TurnState.COMPLETED, error)

    def interrupt(self, reason: EndReason = "stopped") -> None:
        if self.is_running:
            self._end_reason = reason
            self.progress.doom(reason)
            self._decide(TurnState.INTERRUPTED, None)
            self.tasks.cancel()

    def suspend(self) -> None:
        self._decide(TurnState.SUSPENDED, None)
        self.tasks.cancel()

    def overrule(self, error: TurnError | None) -> None:
        """Replace an outcome that could not be saved: with this error, or else as interrupted."""
        self._end_reason = None if error else "leaseLost"
        self._decide(TurnState.FAILED if error else TurnState.INTERRUPTED, error)

    def record_outcome(self) -> TurnRecord:
        status = _STATUS[self.state]
        self.record = replace(
            self.record,
            status=status,
            completed_ms=now_ms(),
            error=self._error,
            end_reason=self._end_reason,
        )
        return self.record

    def mark_ended(self) -> None:
        if not self.is_suspended:
            self.state = TurnState.ENDED
        self._ended.set()

    async def decided(self) -> None:
        await self._decided.wait()

    async def ended(self) -> None:
        """Wait until it has ended, or `is_suspended`."""
        await self._ended.wait()

    def _decide(self, state: TurnState, error: TurnError | None) -> None:
        self.state = state
        self._error = error
        self._decided.set()
