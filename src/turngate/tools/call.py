"""One call of a tool: as our own tools see it, and as a host's tool does."""

from dataclasses import dataclass

from turngate.protocol.wire import Json
from turngate.tools.context import TurnContext
from turngate.turns.approvals import Reviewer


@dataclass(frozen=True, kw_only=True)
class ActiveCall:
    """A call of the model's that is being run, with its turn's context."""

    id: str
    name: str
    arguments: Json
    context: TurnContext
    reviewer: Reviewer
    """Has the turn's model judge an action, where the user has chosen that."""


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """Tells a host's tool which call it answers, in which thread and turn, and in what folder."""

    id: str
    thread_id: str
    turn_id: str
    cwd: str
