"""Turns: how clients start, steer and stop them, and what they hear meanwhile."""

from typing import Annotated, Any, Literal

import msgspec

from turngate.protocol.items import Item, UserInput
from turngate.protocol.settings import SettingsChange, ThreadParams
from turngate.protocol.wire import Json, Notification, Wire

TurnStatus = Literal["inProgress", "completed", "interrupted", "failed"]
EndReason = Literal[
    "stopped",
    "timeout",
    "shutdown",
    "crash",
    "leaseLost",
    "forked",
    "otherServer",
    "notAllowed",
    "tooOld",
    "noProgress",
]
"""Why a turn was interrupted. docs/restarts.md explains each."""
ItemsView = Literal["notLoaded", "summary", "full"]


class TurnError(Wire):
    message: str
    codex_error_info: str | Json = "other"
    additional_details: str | None = None


class TurnView(Wire):
    id: str
    status: TurnStatus
    items: list[Item]
    items_view: ItemsView
    error: TurnError | None
    started_at: int | None
    completed_at: int | None
    duration_ms: int | None
    end_reason: EndReason | msgspec.UnsetType = msgspec.UNSET
    """Our own field, which an interrupted turn has."""


class ContextFragment(Wire):
    kind: Literal["untrusted", "application"]
    value: str


class ExternalOutput(Wire):
    name: str
    output: str | list[Json]
    namespace: str | None = None


class TurnStartParams(SettingsChange, kw_only=True):
    experimental_fields = (
        "additional_context",
        "collaboration_mode",
        "environments",
        "permissions",
        "runtime_workspace_roots",
    )
    input: list[UserInput]
    client_user_message_id: str | None = None
    additional_context: dict[str, ContextFragment] | None = None
    tool_output: ExternalOutput | None = None
    output_schema: Json | None = None
    service_tier_for_turn: str | None = None


class TurnStartResult(Wire):
    turn: TurnView


class TurnSteerParams(ThreadParams):
    experimental_fields = ("additional_context",)
    expected_turn_id: str
    input: list[UserInput]
    client_user_message_id: str | None = None
    additional_context: dict[str, ContextFragment] | None = None


class TurnSteerResult(Wire):
    turn_id: str


class DeniedReview(Wire):
    """The client describes the action too, but only the server's own record of it counts."""

    id: str


class ApproveRetryParams(ThreadParams):
    event: DeniedReview


class TurnInterruptParams(ThreadParams):
    turn_id: str


class ShellCommandParams(ThreadParams):
    command: Annotated[str, msgspec.Meta(pattern=r"\S")]
    timeout_ms: Annotated[int, msgspec.Meta(ge=0)] | None = None


class InjectItemsParams(ThreadParams):
    items: list[Any]


class UncommittedChanges(Wire, tag="uncommittedChanges"):
    pass


class BaseBranch(Wire, tag="baseBranch"):
    branch: str


class Commit(Wire, tag="commit"):
    sha: str
    title: str | None = None


class CustomReview(Wire, tag="custom"):
    instructions: str


ReviewTarget = UncommittedChanges | BaseBranch | Commit | CustomReview


class ReviewStartParams(ThreadParams):
    target: ReviewTarget
    delivery: Literal["inline"] | None = None


class ReviewStartResult(Wire):
    turn: TurnView
    review_thread_id: str


class TurnStarted(Notification):
    method = "turn/started"
    thread_id: str
    turn: TurnView


class TurnCompleted(Notification):
    method = "turn/completed"
    thread_id: str
    turn: TurnView


class TurnEvent(Notification):
    thread_id: str
    turn_id: str


class ItemStarted(TurnEvent):
    method = "item/started"
    item: Item
    started_at_ms: int


class ItemCompleted(TurnEvent):
    method = "item/completed"
    item: Item
    completed_at_ms: int


class ItemDelta(TurnEvent):
    """Text for an open item. `deltas.py` encodes these without making an object for each."""

    item_id: str
    delta: str


class AgentMessageDelta(ItemDelta):
    method = "item/agentMessage/delta"


class PlanDelta(ItemDelta):
    method = "item/plan/delta"


class CommandOutputDelta(ItemDelta):
    method = "item/commandExecution/outputDelta"


class ReasoningSummaryDelta(ItemDelta):
    method = "item/reasoning/summaryTextDelta"
    summary_index: int


class ReasoningTextDelta(ItemDelta):
    method = "item/reasoning/textDelta"
    content_index: int


class SummaryPartAdded(TurnEvent):
    method = "item/reasoning/summaryPartAdded"
    item_id: str
    summary_index: int


class TerminalInteraction(TurnEvent):
    method = "item/commandExecution/terminalInteraction"
    item_id: str
    process_id: str
    stdin: str


class TurnFailure(TurnEvent):
    method = "error"
    error: TurnError
    will_retry: bool


class DiffUpdated(TurnEvent):
    method = "turn/diff/updated"
    diff: str


class PlanStep(Wire):
    step: str
    status: str


class PlanUpdated(TurnEvent):
    method = "turn/plan/updated"
    plan: list[PlanStep]
    explanation: str | None


class TokenCounts(msgspec.Struct, rename="camel", frozen=True):
    total_tokens: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0

    def __add__(self, other: "TokenCounts") -> "TokenCounts":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return TokenCounts(*(mine + theirs for mine, theirs in pairs))


class TokenUsage(msgspec.Struct, rename="camel", frozen=True):
    total: TokenCounts = TokenCounts()
    last: TokenCounts = TokenCounts()
    model_context_window: int | None = None


class TokenUsageUpdated(TurnEvent):
    method = "thread/tokenUsage/updated"
    token_usage: TokenUsage
