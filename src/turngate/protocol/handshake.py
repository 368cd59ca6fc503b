"""Wire types of `initialize`, and notices that belong to no family."""

from turngate.protocol.wire import Notification, Params, Wire

STATUS = "turngate/status"
"""The one method that a closed gate lets through, besides `initialize`."""
TERMINAL_UI = "codex-tui"
"""The name that the official terminal UI gives in `initialize`."""


class ClientInfo(Wire):
    name: str
    version: str


class RelayedUser(Wire):
    name: str
    admin: bool


class Capabilities(Wire):
    experimental_api: bool | None = None
    opt_out_notification_methods: frozenset[str] | None = None
    turngate_relay_to: str | None = None
    """The id of the node to reach, sent by another node that speaks for a client."""
    turngate_relay_for: RelayedUser | None = None
    """That client's user."""


class InitializeParams(Params):
    client_info: ClientInfo
    capabilities: Capabilities | None = None


class InitializeResult(Wire):
    user_agent: str
    codex_home: str
    platform_family: str
    platform_os: str


class WarningNotice(Notification):
    method = "warning"
    message: str
    thread_id: str | None = None
