"""Wire types of `hooks/list` and of a hook's run."""

from typing import Annotated, Literal

import msgspec

from turngate.protocol.wire import Notification, Params, Wire

HookEventName = Literal[
    "preModelRequest",
    "postModelRequest",
    "preToolUse",
    "permissionRequest",
    "postToolUse",
    "preCompact",
    "postCompact",
    "sessionStart",
    "sessionEnd",
    "userPromptSubmit",
    "subagentStart",
    "subagentStop",
    "stop",
    "interrupt",
]
HookSource = Literal[
    "system", "user", "project", "sessionFlags", "plugin", "legacyManagedConfigFile"
]
HookTrust = Literal["managed", "untrusted", "trusted", "modified"]
HookStatus = Literal["running", "completed", "failed", "blocked", "stopped"]


class HookMetadata(Wire, kw_only=True):
    key: str
    event_name: HookEventName
    handler_type: Literal["command"] = "command"
    command: str
    is_async: bool = msgspec.field(name="async")
    matcher: str | None
    timeout_sec: int
    status_message: str | None
    additional_context_limit: int | None
    source_path: str
    source: HookSource
    plugin_id: str | None
    display_order: int
    enabled: bool
    is_managed: bool
    current_hash: str
    trust_status: HookTrust


class HookErrorInfo(Wire):
    path: str
    message: str


class HooksListParams(Params):
    cwds: Annotated[list[str], msgspec.Meta(max_length=256)] = msgspec.field(default_factory=list)
    thread_id: str | None = None


class HooksListEntry(Wire):
    cwd: str
    hooks: list[HookMetadata]
    warnings: list[str]
    errors: list[HookErrorInfo]


class HooksListResponse(Wire):
    data: list[HooksListEntry]


class HookOutputEntry(Wire):
    kind: Literal["warning", "stop", "feedback", "context", "error"]
    text: str


class HookRun(Wire, kw_only=True):
    id: str
    event_name: HookEventName
    handler_type: Literal["command"] = "command"
    execution_mode: Literal["sync", "async"]
    scope: Literal["thread", "turn"]
    source_path: str
    source: HookSource
    display_order: int
    status: HookStatus = "running"
    status_message: str | None
    started_at: int
    completed_at: int | None = None
    duration_ms: int | None = None
    entries: list[HookOutputEntry] = msgspec.field(default_factory=list)


class HookNotice(Notification):
    thread_id: str
    turn_id: str | None
    run: HookRun


class HookStarted(HookNotice):
    method = "hook/started"


class HookCompleted(HookNotice):
    method = "hook/completed"
