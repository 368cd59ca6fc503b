"""One call of a tool: as our own tools see it, and as a host's tool does."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypedDict, TypeVar

import msgspec

from turngate.principal import Principal
from turngate.protocol.threads import MetadataValue, Waiting
from turngate.protocol.wire import Json, ServerRequest, now_ms
from turngate.threads.progress import CallState
from turngate.tools.context import TurnContext
from turngate.turns.approvals import Reviewer
from turngate.turns.questions import ask, begin

T = TypeVar("T")


class _ApprovalFields(TypedDict):
    """What every request for an approval has."""

    thread_id: str
    turn_id: str
    item_id: str
    started_at_ms: int


class ActiveCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call of the model's that is being run, with its turn's context."""

    id: str
    name: str
    arguments: Json
    context: TurnContext
    state: CallState
    reviewer: Reviewer
    """Has the turn's model judge an action, where the user has chosen that."""
    output_chars: int
    """How much of the output the model will get to read."""
    standardize: Callable[[Json], Json] | None = None
    """Gives arguments their standard names and shapes. Only our own tools have it."""

    @property
    def built_in(self) -> str:
        """The tool's name if it is ours. A client or a host may have its own `read_file`."""
        return self.name if self.standardize else ""

    @property
    def resumed_with(self) -> str | None:
        """What `begin` was given in an earlier process. None if the call has not begun."""
        return self.state.resume_with

    def approval_fields(self, item_id: str | None = None) -> _ApprovalFields:
        """The fields of a request that is made now about this call's item, or about another."""
        turn = self.context.turn
        return _ApprovalFields(
            thread_id=turn.thread_id,
            turn_id=turn.id,
            item_id=item_id or self.id,
            started_at_ms=now_ms(),
        )

    async def begin(self, resume_with: str | None = None) -> None:
        """Put on disk that the call takes effect. Until then, a restart runs it from the start.

        After that a restart does so only with `resume_with`, which it gives back as `resumed_with`.
        Otherwise the model is told that the outcome is unknown.
        """
        await begin(self.context.thread, self.context.active.progress, self.state, resume_with)

    async def ask(
        self, request: ServerRequest, answer: type[T], waiting: Waiting | None
    ) -> T | None:
        """Ask the clients. The question and its answer outlive the server."""
        return await ask(self.context.thread, request, answer, waiting, call=self.state)


class Delegate(Protocol):
    """The type of `ToolCall.spawn`."""

    async def __call__(
        self, task: str, *, role: str = "", model: str = "", model_provider: str = ""
    ) -> str: ...


async def _no_server(task: str, **_: str) -> str:
    raise RuntimeError("this call has no server; in a test, pass ToolCall(spawn=...)")


class ToolCall(msgspec.Struct, frozen=True, kw_only=True):
    """Tells a host's tool which call it answers, in which thread and turn, and in what folder.

    The defaults are for unit tests.
    """

    id: str = "call"
    thread_id: str = "thread"
    turn_id: str = "turn"
    cwd: str = "."
    metadata: Mapping[str, MetadataValue] = {}
    """The labels that the host gave the thread."""
    user: Principal | None = None
    """The owner of the thread. None: the server's own user."""
    spawn: Delegate = _no_server
    """Has a sub-agent do a task, and returns its answer. Raises `ToolError` if it gives none."""
