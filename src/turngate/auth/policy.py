"""The settings and requirements that bear on signing in."""

from typing import TYPE_CHECKING, Literal

import msgspec

from turngate.protocol.errors import RpcError

if TYPE_CHECKING:
    from turngate.config.resolved import Config


class _Settings(msgspec.Struct, frozen=True):
    """The keys of config.toml that say how the user may sign in, and where."""

    chatgpt_base_url: str | None = None
    forced_login_method: Literal["api", "chatgpt"] | None = None
    forced_chatgpt_workspace_id: str | list[str] | None = None
    cli_auth_credentials_store: Literal["file", "keyring", "auto", "ephemeral"] = "file"


def chatgpt_base_url(config: "Config") -> str | None:
    return config.requirements.rules.chatgpt_base_url or config.section(_Settings).chatgpt_base_url


def forces_chatgpt(config: "Config") -> bool:
    return config.section(_Settings).forced_login_method == "chatgpt"


def check_method(config: "Config", method: Literal["api", "chatgpt"]) -> None:
    """Raise if the settings or the requirements rule out this way to sign in."""
    allowed = config.requirements.rules.allowed_login_methods
    if allowed is not None and method not in allowed:
        raise config.requirements.refusal("login method", method)
    if (forced := config.section(_Settings).forced_login_method) not in (None, method):
        raise RpcError(
            f'forced_login_method is "{forced}"; sign in that way, or remove the setting',
            "loginNotAllowed",
        )


def allowed_workspaces(config: "Config") -> list[str] | None:
    """The ChatGPT workspaces that both the settings and the requirements allow. None is any."""
    forced = config.section(_Settings).forced_chatgpt_workspace_id
    required = config.requirements.rules.allowed_chatgpt_workspaces
    if not forced:
        return required
    chosen = [forced] if isinstance(forced, str) else forced
    return [each for each in chosen if required is None or each in required]


def may_store_key(config: "Config") -> bool:
    """Whether a key may go to the disk. Raises if the settings ask for a keyring."""
    store = config.section(_Settings).cli_auth_credentials_store
    if store == "keyring":
        raise RpcError(
            'cli_auth_credentials_store is "keyring", but turngate can store a key only in a file;'
            ' set OPENAI_API_KEY instead, or change the setting to "auto" in turngate.toml',
            "loginNotAllowed",
        )
    return store != "ephemeral"
