"""MCP servers as clients see them. What a server itself says passes through as plain JSON."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from turngate.protocol.items import Action
from turngate.protocol.turns import TurnEvent
from turngate.protocol.wire import (
    Json,
    Notification,
    PageParams,
    Params,
    ServerRequest,
    Wire,
)

StartupState = Literal["starting", "ready", "failed", "cancelled"]
ConnectionStatus = Literal[
    "notStarted", "starting", "connected", "authenticationRequired", "failed", "disabled"
]
AuthStatus = Literal["unknown", "unsupported", "notLoggedIn", "bearerToken", "oAuth"]


class _LocalParams(Params, kw_only=True):
    environment_id: Literal["local"] | None = None


class StatusListParams(PageParams):
    environment_id: Literal["local"] | None = None
    thread_id: str | None = None
    server_name: str | None = None
    detail: Literal["full", "toolsAndAuthOnly"] | None = None


class ServerStatus(Wire):
    name: str
    plugin_id: str | None
    http_origin: str | None
    auth_status: AuthStatus = "unsupported"
    runtime_status: ConnectionStatus | None = None
    server_info: Json | None = None
    server_capabilities: Json | None = None
    tools: dict[str, Json] = field(default_factory=dict)
    tools_error: str | None = None
    resources: list[Json] = field(default_factory=list)
    resource_templates: list[Json] = field(default_factory=list)


class StatusPage(Wire):
    data: list[ServerStatus]
    next_cursor: str | None


class StartupStatusUpdated(Notification):
    method = "mcpServer/startupStatus/updated"
    thread_id: str
    name: str
    status: StartupState
    error: str | None = None
    failure_reason: Literal["reauthenticationRequired"] | None = None


class ToolCallParams(_LocalParams):
    thread_id: str
    server: str
    tool: str
    arguments: Json | None = None
    meta: Json | None = field(name="_meta", default=None)


class ToolResult(Wire):
    content: list[Json]
    structured_content: Any = None
    meta: Any = field(name="_meta", default=None)


class ToolCallResult(ToolResult):
    is_error: bool = False


class ToolFailure(Wire):
    message: str


class McpToolCall(Action, tag="mcpToolCall"):
    server: str
    tool: str
    arguments: Any
    plugin_id: str | None
    read_only_hint: bool | None
    result: ToolResult | None = None
    error: ToolFailure | None = None
    duration_ms: int | None = None


class ToolCallProgress(TurnEvent):
    method = "item/mcpToolCall/progress"
    item_id: str
    message: str


class ResourceReadParams(_LocalParams):
    server: str
    uri: str
    thread_id: str | None = None
    origin_call_id: str | None = None
    meta: Json | None = field(name="_meta", default=None)


class ResourceContents(Wire):
    contents: list[Json]
    origin_call_id: str | None


class Elicitation(ServerRequest, omit_defaults=True):
    method = "mcpServer/elicitation/request"
    thread_id: str
    turn_id: str | None
    server_name: str
    mode: Literal["form", "url"]
    message: str
    meta: Json | None = field(name="_meta")
    requested_schema: Json | None = None
    url: str | None = None
    elicitation_id: str | None = None


class ElicitationAnswer(Wire):
    action: Literal["accept", "decline", "cancel"]
    content: Json | None = None
    meta: Json | None = field(name="_meta", default=None)
    unattended: bool = False
    """As in `ApprovalAnswer`."""


class McpLoginParams(_LocalParams):
    name: str
    thread_id: str | None = None
    scopes: list[str] | None = None
    timeout_secs: Annotated[int, Meta(gt=0)] | None = None
    client_registration: Literal["auto", "cimd", "dcr"] | None = None


class LoginStarted(Wire):
    authorization_url: str
    login_id: str


class McpLoginCompleted(Notification):
    method = "mcpServer/oauthLogin/completed"
    name: str
    thread_id: str | None
    login_id: str
    success: bool
    error: str | None
