"""Threads: opening and changing them, and what clients hear of that."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, UnsetType

from turngate.protocol.nodes import FollowedTurn
from turngate.protocol.policy import ApprovalPolicy, Reviewer, SandboxPolicy
from turngate.protocol.settings import (
    ActivePermissionProfile,
    CollaborationMode,
    ThreadParams,
    ThreadSetup,
)
from turngate.protocol.turns import ItemsView, TurnView
from turngate.protocol.wire import Json, Notification, PageSize, Wire

Direction = Literal["asc", "desc"]
HistoryMode = Literal["legacy", "paginated"]
Waiting = Literal["waitingOnApproval", "waitingOnUserInput"]
NotBlank = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=4096)]
MetadataValue = Annotated[str, msgspec.Meta(max_length=256)] | int | bool
Metadata = Annotated[
    dict[Annotated[str, msgspec.Meta(max_length=64)], MetadataValue], msgspec.Meta(max_length=32)
]
"""A host's own labels on a thread. With these bounds, an entry fits into PostgreSQL's index."""


class ThreadStatus(Wire, omit_defaults=True):
    type: Literal["notLoaded", "idle", "active", "systemError"]
    active_flags: tuple[Waiting, ...] | None = None


class GitInfo(Wire):
    sha: str | None = None
    branch: str | None = None
    origin_url: str | None = None


class ThreadView(Wire, kw_only=True, omit_defaults=True):
    id: str
    session_id: str
    forked_from_id: str | None
    name: str | None
    preview: str
    status: ThreadStatus
    ephemeral: bool
    history_mode: HistoryMode
    cwd: str
    model: str
    model_provider: str
    reasoning_effort: str | None
    created_at: int
    updated_at: int
    recency_at: int
    source: str | Json
    thread_source: str | None
    originator: str | None
    git_info: GitInfo | None
    cli_version: str
    turns: list[TurnView]
    path: str | None
    project_id: None
    metadata: Metadata = msgspec.field(default_factory=dict, name="turngateMetadata")
    user: str | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="turngateUser")
    parent_thread_id: str | None = None
    agent_nickname: str | None = None
    agent_role: str | None = None
    can_accept_direct_input: bool | None = None


class ThreadStartParams(ThreadSetup, kw_only=True):
    experimental_fields = (
        "dynamic_tools",
        "environments",
        "history_mode",
        "permissions",
        "runtime_workspace_roots",
    )
    ephemeral: bool | None = None
    history_mode: HistoryMode | None = None
    thread_source: str | None = None
    metadata: Metadata | None = msgspec.field(default=None, name="turngateMetadata")


class TurnsPageParams(Wire):
    limit: PageSize | None = None
    sort_direction: Direction | None = None
    items_view: ItemsView | None = None


class TurnsPage(Wire):
    data: list[TurnView]
    next_cursor: str | None
    backwards_cursor: str | None


class Reopening(ThreadSetup, kw_only=True):
    thread_id: str
    path: str | None = None
    exclude_turns: bool | None = None


class ThreadResumeParams(Reopening, kw_only=True):
    experimental_fields = ("initial_turns_page", "path", "permissions", "runtime_workspace_roots")
    initial_turns_page: TurnsPageParams | None = None
    history: None = None
    turngate_followed: dict[str, FollowedTurn] | None = None
    """From a node that subscribes its client again: the client's open turns, by thread."""


class ThreadForkParams(Reopening, kw_only=True):
    experimental_fields = ("before_turn_id", "path", "permissions", "runtime_workspace_roots")
    ephemeral: bool | None = None
    thread_source: str | None = None
    last_turn_id: str | None = None
    before_turn_id: str | None = None
    attach_to_source: Literal[False] | None = None
    defer_goal_continuation: bool | None = None


class ThreadResult(Wire):
    thread: ThreadView


class PagedThreadResult(ThreadResult, kw_only=True):
    turns_backwards_cursor: str | None = None
    items_backwards_cursor: str | None = None


class OpenedThread(PagedThreadResult, kw_only=True):
    cwd: str
    model: str
    model_provider: str
    approval_policy: ApprovalPolicy
    approvals_reviewer: Reviewer
    sandbox: SandboxPolicy
    active_permission_profile: ActivePermissionProfile | None
    collaboration_mode: CollaborationMode
    reasoning_effort: str | None
    service_tier: str | None
    runtime_workspace_roots: list[str]
    disabled_plugin_ids: list[str]
    instruction_sources: list[str]
    initial_turns_page: TurnsPage | None = None


class UnsubscribeResult(Wire):
    status: Literal["notLoaded", "notSubscribed", "unsubscribed"]


class SetNameParams(ThreadParams):
    name: NotBlank


class RevertParams(ThreadParams):
    before_turn_id: str


class ApprovedPlanParams(ThreadParams):
    markdown: str


class ApprovedPlanResult(Wire):
    prompt: str


class GitInfoChange(Wire):
    sha: NotBlank | UnsetType | None = UNSET
    branch: NotBlank | UnsetType | None = UNSET
    origin_url: NotBlank | UnsetType | None = UNSET


class MetadataUpdateParams(ThreadParams):
    git_info: GitInfoChange


class UnreadPosition(Wire, omit_defaults=True):
    type: Literal["threadStart", "turn"]
    turn_id: str | None = None


class ReadState(Wire):
    revision: str
    first_unread: UnreadPosition | None = None


class ReadOperation(Wire):
    type: Literal["read", "unread"]


class ReadStateUpdateParams(ThreadParams):
    expected_revision: str
    operation: ReadOperation


class ReadStateResult(Wire):
    read_state: ReadState


class ThreadStarted(Notification):
    method = "thread/started"
    thread: ThreadView


class ThreadEvent(Notification):
    thread_id: str


class StatusChanged(ThreadEvent):
    method = "thread/status/changed"
    status: ThreadStatus


class NameUpdated(ThreadEvent):
    method = "thread/name/updated"
    thread_name: str


class ReadStateChanged(ThreadEvent):
    method = "thread/readState/changed"
    read_state: ReadState


class RequestResolved(ThreadEvent):
    method = "serverRequest/resolved"
    request_id: int


class ThreadClosed(ThreadEvent):
    method = "thread/closed"


class ThreadArchived(ThreadEvent):
    method = "thread/archived"


class ThreadUnarchived(ThreadEvent):
    method = "thread/unarchived"


class ThreadDeleted(ThreadEvent):
    method = "thread/deleted"


class ThreadReverted(ThreadEvent):
    method = "thread/reverted"
