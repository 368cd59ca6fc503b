"""`[model_providers.<id>]`, and the providers that need no such table."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Count = Annotated[int, Meta(ge=0)]
OPENAI_URL = "https://api.openai.com/v1"
MAX_RETRIES = 100


class AuthCommand(Struct, frozen=True):
    """A program that prints the bearer token."""

    command: str
    args: list[str] = field(default_factory=list)
    cwd: str | None = None
    timeout_ms: Count = 5000
    refresh_interval_ms: Count = 300_000


class ProviderConfig(Struct, frozen=True, kw_only=True):
    """A model server's address, API and credential, and how often a request to it is retried."""

    name: str = ""
    base_url: str = ""
    wire_api: Literal["responses", "chat", "anthropic"] = "responses"
    env_key: str | None = None
    experimental_bearer_token: str | None = None
    requires_openai_auth: bool = False
    auth: AuthCommand | None = None
    query_params: dict[str, str] = field(default_factory=dict)
    http_headers: dict[str, str] = field(default_factory=dict)
    env_http_headers: dict[str, str] = field(default_factory=dict)
    model_catalog_url: str | None = None
    request_max_retries: Count = 4
    stream_max_retries: Count = 5
    stream_idle_timeout_ms: Count = 300_000


def built_in_providers(openai_base_url: str | None = None) -> dict[str, ProviderConfig]:
    return {
        "openai": ProviderConfig(
            name="OpenAI",
            base_url=openai_base_url or OPENAI_URL,
            env_key="OPENAI_API_KEY",
            requires_openai_auth=True,
        ),
        "anthropic": ProviderConfig(
            name="Anthropic",
            base_url="https://api.anthropic.com/v1",
            wire_api="anthropic",
            env_key="ANTHROPIC_API_KEY",
        ),
        "ollama": ProviderConfig(
            name="Ollama", base_url="http://localhost:11434/v1", wire_api="chat"
        ),
        "lmstudio": ProviderConfig(
            name="LM Studio", base_url="http://localhost:1234/v1", wire_api="chat"
        ),
    }
