"""Which servers a configuration asks for, and what makes two of them the same."""

import logging
from collections.abc import Collection
from functools import cached_property

import msgspec

from turngate.config.mcp import McpEndpoint, McpServerConfig
from turngate.config.resolved import Config
from turngate.network.rules import NetworkRules
from turngate.principal import Principal, name_of
from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.redaction import secrets_in
from turngate.threads.settings import Settings

log = logging.getLogger(__name__)


class McpError(RpcError):
    """The error for a server that fails, with a message that is safe to show."""

    def __init__(self, message: str, reason: str = "mcpServerFailed") -> None:
        super().__init__(message, reason, INTERNAL_ERROR)


class LoginRequiredError(McpError):
    """The error for a server that answers only after an OAuth login."""

    def __init__(self, name: str) -> None:
        message = f"MCP server `{name}` needs a login; start one with mcpServer/oauth/login"
        super().__init__(message, "mcpLoginRequired")


class SessionExpiredError(McpError):
    """The server has forgotten the session, so it did not act on the request."""


class McpDefinition(msgspec.Struct, frozen=True, dict=True):
    """A configured server, with its source, and the reason if it is switched off."""

    name: str
    config: McpServerConfig
    folder: str
    """What a relative `cwd` starts from, and where the server runs without one."""
    plugin_id: str | None
    why_off: str | None
    from_project: bool
    """Whether a trusted project defines it, and so may have it run the project's code."""
    user: Principal | None = None
    """For whom it runs, on a team's server. No connection or login serves two users."""
    address_rules: NetworkRules | None = None
    """What every address must obey that it leads to, if that user chose its `url`."""

    @property
    def login_key(self) -> tuple[str | None, str]:
        return name_of(self.user), self.name

    @cached_property
    def key(self) -> bytes:
        """A value that is equal for all definitions that one connection can serve."""
        endpoint = [getattr(self.config, name) for name in McpEndpoint.__struct_fields__]
        runs_here = self.config.command and not (self.config.cwd or "").startswith(("/", "~/"))
        place = runs_here and (self.folder, self.from_project)
        return msgspec.json.encode(
            [self.name, place, endpoint, name_of(self.user), self.address_rules], order="sorted"
        )


def definitions(
    config: Config, cwd: str, disabled_plugins: Collection[str] = (), has_workspace: bool = True
) -> dict[str, McpDefinition]:
    """The servers that a configuration defines, by name. The user's own win over a plugin's."""
    found: dict[str, McpDefinition] = {}

    def add(name: str, server: McpServerConfig, plugin_id: str | None) -> None:
        why_off = None
        from_project = config.is_from_project("mcp_servers", name, "command")
        if not server.enabled:
            why_off = "its configuration has `enabled = false`"
        elif not config.requirements.allows_mcp_server(name, server):
            why_off = f"{config.requirements.path} does not allow it"
        elif server.command and not has_workspace:
            why_off = "this thread has no environment to run it in"
        elif config.user and server.command and not from_project and _has_secrets(server):
            why_off = "it would run in a user's environment with the admin's secrets; give it a url"
        is_users = not plugin_id and config.is_from_user("mcp_servers", name, "url")
        found.setdefault(
            name,
            McpDefinition(
                name,
                config=server,
                folder=cwd,
                plugin_id=plugin_id,
                why_off=why_off,
                from_project=from_project,
                user=config.user,
                address_rules=config.address_rules if is_users else None,
            ),
        )

    for name, server in config.settings.mcp_servers.items():
        add(name, server, None)
    for plugin in config.plugins:
        for name, table in plugin.mcp_servers.items() if plugin.id not in disabled_plugins else ():
            try:
                server = msgspec.convert(table, McpServerConfig)
            except msgspec.ValidationError as error:
                log.warning("MCP server `%s` of plugin %s is left out: %s", name, plugin.id, error)
            else:
                add(name, server, plugin.id)
    return found


def _has_secrets(server: McpServerConfig) -> bool:
    return bool(server.env_vars or secrets_in(server.env))


def wanted_by(config: Config, settings: Settings) -> dict[str, McpDefinition]:
    return definitions(
        config,
        settings.cwd,
        disabled_plugins=settings.disabled_plugin_ids,
        has_workspace=settings.has_workspace,
    )


def named(known: Collection[str], name: str) -> str:
    if name not in known:
        advice = f"choose from {', '.join(known)}" if known else "none is configured"
        raise RpcError(f"unknown MCP server `{name}`; {advice}", "mcpServerNotFound")
    return name
