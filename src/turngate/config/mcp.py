"""`[mcp_servers.<name>]`: an MCP server that the user describes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

ApprovalMode = Literal["auto", "prompt", "writes", "approve"]
Port = Annotated[int, Meta(ge=0, le=65535)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]


class PassedVariable(Struct, frozen=True):
    """An entry of `env_vars` in its long form, as a table."""

    name: str


class OAuthClient(Struct, frozen=True):
    """The `oauth` table: how turngate presents itself when it logs in to the server."""

    client_id: str | None = None
    callback_port: Port | None = None


class McpToolConfig(Struct, frozen=True):
    """A `tools.NAME` table, which overrides the server's settings for one tool."""

    approval_mode: ApprovalMode | None = None
    output_token_limit: Annotated[int, Meta(gt=0)] | None = None


class McpEndpoint(Struct, frozen=True):
    """The keys that make a connection. A change to any other needs no new one."""

    command: str | None = None
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    env_vars: list[str | PassedVariable] = field(default_factory=list)
    cwd: str | None = None
    environment_id: str = "local"

    url: Annotated[str, Meta(pattern=r"(?i)^https?://[^/\s]\S*$")] | None = None
    bearer_token_env_var: str | None = None
    http_headers: dict[str, str] = field(default_factory=dict)
    env_http_headers: dict[str, str] = field(default_factory=dict)
    auth: Literal["oauth", "chatgpt", "ema_auth"] = "oauth"
    scopes: list[str] | None = None
    oauth_resource: str | None = None
    oauth: OAuthClient = field(default_factory=OAuthClient)

    shared: bool = False


class McpServerConfig(McpEndpoint, frozen=True):
    """A whole `[mcp_servers.NAME]` table: the endpoint, and what is done with its tools."""

    enabled: bool = True
    required: bool = False
    startup_timeout_sec: Seconds | None = None
    startup_timeout_ms: Seconds = 30_000
    tool_timeout_sec: Seconds = 300
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = field(default_factory=list)
    omit_tools_from: list[Literal["direct", "deferred", "code_mode"]] = field(default_factory=list)
    supports_parallel_tool_calls: bool = False
    default_tools_approval_mode: ApprovalMode = "auto"
    tools: dict[str, McpToolConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.command and self.url:
            raise ValueError("set either `command` or `url`, not both")
        if self.enabled and not (self.command or self.url):
            raise ValueError("an MCP server needs `command` (stdio) or `url` (HTTP)")

    @property
    def startup_seconds(self) -> float:
        return self.startup_timeout_sec or self.startup_timeout_ms / 1000

    def offers(self, tool: str) -> bool:
        """Whether `enabled_tools` and `disabled_tools` let this tool be called."""
        listed = self.enabled_tools is None or tool in self.enabled_tools
        return listed and tool not in self.disabled_tools

    @property
    def reaches_model(self) -> bool:
        """Whether the model gets the tools too. Ours, found or not, are `direct` to Codex."""
        return "direct" not in self.omit_tools_from
