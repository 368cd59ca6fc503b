"""One call of a tool: as our own tools see it, and as a host's tool does."""

from collections.abc import Callable, Mapping
from typing import Protocol

import msgspec

from turngate.protocol.threads import MetadataValue
from turngate.protocol.wire import Json
from turngate.tools.context import TurnContext
from turngate.turns.approvals import Reviewer


class ActiveCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call of the model's that is being run, with its turn's context."""

    id: str
    name: str
    arguments: Json
    context: TurnContext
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
    spawn: Delegate = _no_server
    """Has a sub-agent do a task, and returns its answer. Raises `ToolError` if it gives none."""
