"""What a turn asks of its clients, their answers, and the automatic review that can stand in."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from turngate.protocol.changes import CommandAction
from turngate.protocol.permissions import PathAccess
from turngate.protocol.threads import ThreadEvent
from turngate.protocol.turns import TurnEvent
from turngate.protocol.wire import Json, ServerRequest, Wire

PlainDecision = Literal["accept", "acceptForSession", "decline", "cancel"]


class RuleAmendment(msgspec.Struct):
    execpolicy_amendment: list[str]


class HostAmendment(Wire):
    host: str
    action: Literal["allow", "deny"]


class HostRuleAmendment(msgspec.Struct):
    network_policy_amendment: HostAmendment | None = None


class AmendingDecision(Wire, omit_defaults=True):
    """An answer that adds a rule. One of another kind than was asked for accepts nothing."""

    accept_with_execpolicy_amendment: RuleAmendment | None = None
    apply_network_policy_amendment: HostRuleAmendment | None = None


Decision = PlainDecision | AmendingDecision


def is_permitted(decision: Decision, offered: Sequence[Decision] | None) -> bool:
    """Whether a decision was offered, or refuses. With no list, the plain ones are."""
    match decision:
        case "decline" | "cancel":
            return True
        case AmendingDecision(None, HostRuleAmendment(HostAmendment(host, "deny"))):
            decision = AmendingDecision(None, HostRuleAmendment(HostAmendment(host, "allow")))
    return isinstance(decision, str) if offered is None else decision in offered


class ApprovalAnswer(Wire):
    decision: Decision
    unattended: bool = False
    """Our own field: the client declines because it has nobody to ask."""


class TurnRequest(ServerRequest):
    thread_id: str
    turn_id: str


class ApprovalRequest(TurnRequest):
    item_id: str
    started_at_ms: int
    reason: str | None


class CommandApproval(ApprovalRequest):
    method = "item/commandExecution/requestApproval"
    command: str
    cwd: str
    command_actions: tuple[CommandAction, ...] = ()
    available_decisions: tuple[Decision, ...] = ("accept", "decline", "cancel")
    proposed_execpolicy_amendment: list[str] | None = None
    kind: Literal["command", "writeStdin"] = "command"
    approval_id: str | None = None


class HostContext(Wire):
    host: str
    protocol: Literal["http", "https"]


class HostApproval(CommandApproval, kw_only=True):
    """A running command's connection waits for this answer."""

    network_approval_context: HostContext
    proposed_network_policy_amendments: tuple[HostAmendment, ...]


class FileChangeApproval(ApprovalRequest):
    method = "item/fileChange/requestApproval"


class PlainPath(Wire):
    """A place in a request or an answer. Only that of the type `path` has a `path`."""

    type: str
    path: str | None = None


class FileEntry(Wire):
    path: PlainPath
    access: PathAccess


class FilePermissions(Wire):
    """Paths to read and write. `entries` is the newer form of the same, and wins."""

    read: list[str] | None = None
    write: list[str] | None = None
    entries: list[FileEntry] | None = None


class NetworkPermission(Wire):
    enabled: bool | None = None


class Permissions(Wire):
    """What the model asks for beyond its sandbox, or what of that a client grants."""

    file_system: FilePermissions | None = None
    network: NetworkPermission | None = None


class PermissionsApproval(ApprovalRequest):
    method = "item/permissions/requestApproval"
    cwd: str
    permissions: Permissions


class PermissionsAnswer(Wire):
    permissions: Permissions
    scope: Literal["turn", "session"] = "turn"
    strict_auto_review: bool | None = None
    """Whether the automatic reviewer is to judge each further action of the turn."""
    unattended: bool = False


class Option(Wire):
    label: str
    description: str = ""


class UserQuestion(Wire):
    id: str
    header: str
    question: str
    options: list[Option] | None
    is_other: bool = True


class UserInputRequest(TurnRequest):
    method = "item/tool/requestUserInput"
    item_id: str
    questions: list[UserQuestion]
    is_blocking: bool = True


class Chosen(Wire):
    answers: list[str]


class UserInputAnswer(Wire):
    answers: dict[str, Chosen]


class ClientToolRequest(TurnRequest):
    method = "item/tool/call"
    call_id: str
    tool: str
    namespace: str | None
    arguments: Any


class TextContent(Wire, tag="inputText"):
    text: str


class ImageContent(Wire, tag="inputImage"):
    image_url: str


class AudioContent(Wire, tag="inputAudio"):
    audio_url: str


Content = TextContent | ImageContent | AudioContent


class ClientToolAnswer(Wire):
    """A client tool's result: content, any JSON value, or an error message."""

    success: bool
    content_items: list[Content] | None = None
    structured_content: Any = msgspec.UNSET
    error_message: str | None = None

    def content(self) -> list[Content] | None:
        """The result as content, with a JSON value as its text. None if there is no result."""
        if self.content_items:
            return self.content_items
        if self.error_message is not None and not self.success:
            return [TextContent(self.error_message)]
        if self.structured_content is not msgspec.UNSET:
            return [TextContent(msgspec.json.encode(self.structured_content).decode())]
        return self.content_items


Risk = Literal["low", "medium", "high", "critical"]
Authorization = Literal["unknown", "low", "medium", "high"]


class AutoReview(Wire):
    status: Literal["inProgress", "approved", "denied", "timedOut", "aborted"]
    rationale: str | None = None
    risk_level: Risk | None = None
    user_authorization: Authorization | None = None


class AutoReviewEvent(TurnEvent):
    review_id: str
    target_item_id: str
    action: Json
    started_at_ms: int
    review: AutoReview


class AutoReviewStarted(AutoReviewEvent):
    method = "item/autoApprovalReview/started"


class AutoReviewCompleted(AutoReviewEvent):
    method = "item/autoApprovalReview/completed"
    completed_at_ms: int
    decision_source: Literal["agent"] = "agent"


class GuardianWarning(ThreadEvent):
    method = "guardianWarning"
    message: str
