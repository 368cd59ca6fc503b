"""The protocol's own events and items as classes, for a host to `match` on.

They are the very classes that the server sends, with the wire's fields in snake case.
"""

from typing import TypeVar

import msgspec

from turngate.protocol.goals import GoalCleared, GoalUpdated
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.hooks import HookCompleted, HookStarted
from turngate.protocol.items import (
    AgentMessage,
    CollabAgentToolCall,
    CommandExecution,
    ContextCompaction,
    DynamicToolCall,
    EnteredReviewMode,
    ExitedReviewMode,
    FileChange,
    FunctionCallOutput,
    ImageView,
    Item,
    Plan,
    Reasoning,
    UserMessage,
    WebSearch,
)
from turngate.protocol.mcp import Elicitation, McpToolCall, StartupStatusUpdated, ToolCallProgress
from turngate.protocol.questions import (
    AutoReviewCompleted,
    AutoReviewStarted,
    ClientToolRequest,
    CommandApproval,
    FileChangeApproval,
    GuardianWarning,
    HostApproval,
    PermissionsApproval,
    UserInputRequest,
)
from turngate.protocol.queue import QueueChanged
from turngate.protocol.settings import SettingsUpdated
from turngate.protocol.threads import (
    NameUpdated,
    ReadStateChanged,
    RequestResolved,
    StatusChanged,
    ThreadArchived,
    ThreadClosed,
    ThreadDeleted,
    ThreadReverted,
    ThreadStarted,
    ThreadUnarchived,
    ThreadView,
)
from turngate.protocol.turns import (
    AgentMessageDelta,
    CommandOutputDelta,
    DiffUpdated,
    ItemCompleted,
    ItemStarted,
    PlanDelta,
    PlanUpdated,
    ReasoningSummaryDelta,
    ReasoningTextDelta,
    SummaryPartAdded,
    TerminalInteraction,
    TokenUsageUpdated,
    TurnCompleted,
    TurnFailure,
    TurnStarted,
    TurnView,
)
from turngate.protocol.wire import Json, Notification, ServerRequest

T = TypeVar("T")

__all__ = [
    "AgentMessage",
    "AgentMessageDelta",
    "Asked",
    "AutoReviewCompleted",
    "AutoReviewStarted",
    "ClientToolRequest",
    "CollabAgentToolCall",
    "CommandApproval",
    "CommandExecution",
    "CommandOutputDelta",
    "ContextCompaction",
    "DiffUpdated",
    "DynamicToolCall",
    "Elicitation",
    "EnteredReviewMode",
    "Event",
    "ExitedReviewMode",
    "FileChange",
    "FileChangeApproval",
    "FunctionCallOutput",
    "GoalCleared",
    "GoalUpdated",
    "GuardianWarning",
    "HookCompleted",
    "HookStarted",
    "HostApproval",
    "ImageView",
    "Item",
    "ItemCompleted",
    "ItemStarted",
    "McpToolCall",
    "NameUpdated",
    "OtherEvent",
    "PermissionsApproval",
    "Plan",
    "PlanDelta",
    "PlanUpdated",
    "QueueChanged",
    "ReadStateChanged",
    "Reasoning",
    "ReasoningSummaryDelta",
    "ReasoningTextDelta",
    "RequestResolved",
    "SettingsUpdated",
    "StartupStatusUpdated",
    "StatusChanged",
    "SummaryPartAdded",
    "TerminalInteraction",
    "ThreadArchived",
    "ThreadClosed",
    "ThreadDeleted",
    "ThreadReverted",
    "ThreadStarted",
    "ThreadUnarchived",
    "ThreadView",
    "TokenUsageUpdated",
    "ToolCallProgress",
    "TurnCompleted",
    "TurnFailure",
    "TurnStarted",
    "TurnView",
    "UserInputRequest",
    "UserMessage",
    "WarningNotice",
    "WebSearch",
    "typed",
]


class Asked(msgspec.Struct):
    """A request from the server, with the `id` under which a client answers it."""

    id: int
    request: ServerRequest


class OtherEvent(msgspec.Struct):
    """An event that has no class here, as it is on the wire."""

    method: str
    params: Json


Event = Notification | Asked | OtherEvent


def _exported(base: type[T]) -> list[type[T]]:
    found = (globals().get(name) for name in __all__)
    return [each for each in found if isinstance(each, type) and issubclass(each, base)]


NOTIFICATIONS = {each.method: each for each in _exported(Notification)}
REQUESTS = {each.method: each for each in _exported(ServerRequest) if each is not HostApproval}
_ITEMS = {each.__struct_config__.tag: each for each in _exported(Item)}


def typed(message: Json) -> Event:
    """An event as an object, from the form in which `Client.turn` and `Client.listen` give it."""
    method = message["method"]
    params = message["params"]
    if method in REQUESTS:
        kind = HostApproval if "networkApprovalContext" in params else REQUESTS[method]
        return Asked(message["id"], msgspec.convert(params, kind))
    if method not in NOTIFICATIONS:
        return OtherEvent(method, params)
    event = msgspec.convert(params, NOTIFICATIONS[method])
    if isinstance(event, ItemStarted | ItemCompleted):
        event.item = typed_item(params["item"])
    elif isinstance(event, TurnStarted | TurnCompleted):
        event.turn.items = list(map(typed_item, params["turn"]["items"]))
    return event


def typed_item(item: Json) -> Item:
    """An item as an object of its own class. One of an unknown type is a plain `Item`."""
    return msgspec.convert(item, _ITEMS.get(item["type"], Item))
