"""The providers that need no table, and the variables that set them up."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from turngate.config.providers import MAX_RETRIES, ProviderConfig, WireApi
from turngate.protocol.errors import RpcError

OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
"""The variable for a gateway's bearer token, where Anthropic's own key has a header of its own."""
_ANTHROPIC_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"


class Vendor(Struct, frozen=True, kw_only=True):
    """A built-in provider: where it is, which variables set it up, and which models are its own."""

    name: str
    host_url: str
    path: str = "/v1"
    """What follows `host_url`, or the value of `url_variable`, in the base URL."""
    wire_api: WireApi = "chat"
    key_variables: tuple[str, ...]
    url_variable: str = ""
    is_local: bool = False
    """Whether it runs on the user's machines, and so needs a key only if it was given one."""
    model_names: str = ""
    """A pattern for the names that only its own API gives to models."""
    max_tools: int | None = None


VENDORS = {
    "openai": Vendor(
        name="OpenAI",
        host_url=OPENAI_URL,
        path="",
        wire_api="responses",
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        model_names=r"(gpt-\d|o\d\b|codex-|chatgpt-)[^:/]*|ft:(gpt|o\d).*",
        max_tools=128,
    ),
    "anthropic": Vendor(
        name="Anthropic",
        host_url="https://api.anthropic.com",
        wire_api="anthropic",
        key_variables=("ANTHROPIC_API_KEY", ANTHROPIC_TOKEN),
        url_variable="ANTHROPIC_BASE_URL",
        model_names=r"claude[^:/]*",
    ),
    "gemini": Vendor(
        name="Gemini",
        host_url="https://generativelanguage.googleapis.com",
        path="/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        url_variable="GOOGLE_GEMINI_BASE_URL",
        model_names=r"(models/)?gemini-[^:/]*",
    ),
    "openrouter": Vendor(
        name="OpenRouter",
        host_url="https://openrouter.ai/api/v1",
        path="",
        key_variables=("OPENROUTER_API_KEY",),
        url_variable="OPENROUTER_BASE_URL",
    ),
    "deepseek": Vendor(
        name="DeepSeek",
        host_url="https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        url_variable="DEEPSEEK_BASE_URL",
        model_names=r"deepseek-(chat|reasoner|flash|v\d-(flash|pro))",
    ),
    "groq": Vendor(
        name="Groq",
        host_url="https://api.groq.com",
        path="/openai/v1",
        key_variables=("GROQ_API_KEY",),
        url_variable="GROQ_BASE_URL",
        max_tools=128,
    ),
    "mistral": Vendor(
        name="Mistral",
        host_url="https://api.mistral.ai",
        key_variables=("MISTRAL_API_KEY",),
        url_variable="MISTRAL_BASE_URL",
        model_names=r"[a-z]+stral-([a-z\d]+-)?(latest|\d{4})",
    ),
    "xai": Vendor(
        name="xAI",
        host_url="https://api.x.ai",
        key_variables=("XAI_API_KEY",),
        url_variable="XAI_BASE_URL",
        model_names=r"grok-[^:/]*",
        max_tools=128,
    ),
    "ollama": Vendor(
        name="Ollama",
        host_url="http://localhost:11434",
        key_variables=("OLLAMA_API_KEY",),
        url_variable="OLLAMA_HOST",
        is_local=True,
    ),
    "lmstudio": Vendor(
        name="LM Studio",
        host_url="http://localhost:1234",
        key_variables=("LM_API_TOKEN",),
        is_local=True,
    ),
}
"""By id. Of those that are set up, the first is the default."""
SECRET_VARIABLES = frozenset(
    {_ANTHROPIC_HEADERS, *(name for each in VENDORS.values() for name in each.key_variables)}
)
_BY_ORIGIN = {
    urlsplit(each.host_url)[:2]: key for key, each in VENDORS.items() if not each.is_local
}


def vendor_at(url: str) -> str | None:
    """The id of the vendor whose own host an address names."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return _BY_ORIGIN.get((parts.scheme, parts.netloc.lower().removesuffix(":443")))


def maker_of(model: str) -> str | None:
    """The id of the vendor to which a model's name belongs, if the name shows that."""
    return next(
        (key for key, each in VENDORS.items() if re.fullmatch(each.model_names, model)), None
    )


def complete_provider(
    provider_id: str,
    described: ProviderConfig | None,
    environ: Mapping[str, str],
    *,
    openai_base_url: str | None,
) -> ProviderConfig:
    """The provider that the user has described, or else the built-in one, with its defaults."""
    provider = described or built_in_provider(provider_id, environ, openai_base_url)
    if not provider.base_url and not provider.requires_openai_auth:
        raise RpcError(f"set base_url in [model_providers.{provider_id}]", "invalidProvider")
    base_url = provider.base_url or built_in_provider("openai", environ, openai_base_url).base_url
    return replace(
        provider,
        name=provider.name or provider_id,
        base_url=base_url,
        request_max_retries=min(provider.request_max_retries, MAX_RETRIES),
        stream_max_retries=min(provider.stream_max_retries, MAX_RETRIES),
    )


def built_in_provider(
    vendor_id: str, environ: Mapping[str, str], openai_base_url: str | None
) -> ProviderConfig:
    vendor = VENDORS[vendor_id]
    moved = environ.get(vendor.url_variable, "").strip()
    wire_api = vendor.wire_api
    keys = [name for name in vendor.key_variables if environ.get(name, "").strip()]
    headers = {}
    if vendor_id == "openai":
        moved = openai_base_url or moved
        wire_api = VENDORS[vendor_at(moved) or vendor_id].wire_api
    elif vendor_id == "anthropic":
        if moved:
            keys.reverse()  # the token is the gateway's, and the key Anthropic's
        lines = (line.partition(":") for line in environ.get(_ANTHROPIC_HEADERS, "").splitlines())
        headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    elif vendor_id == "ollama" and moved:
        moved = _ollama_url(moved)
    base_url = moved or vendor.host_url
    if not base_url.rstrip("/").endswith(vendor.path):
        base_url = base_url.rstrip("/") + vendor.path
    return ProviderConfig(
        name=vendor.name,
        base_url=base_url,
        wire_api=wire_api,
        env_key=next(iter(keys), None if vendor.is_local else vendor.key_variables[0]),
        requires_openai_auth=vendor_id == "openai",
        http_headers=headers,
    )


def _ollama_url(value: str) -> str:
    """`OLLAMA_HOST` as an address. It may be a host, a port, or the address to listen on."""
    scheme, _, rest = value.strip("\"' ").rpartition("://")
    place, slash, path = rest.partition("/")
    place = re.sub(r"^(0\.0\.0\.0|\[::\])?(?=:\d+$|$)", "127.0.0.1", place, count=1)
    if not scheme and not re.search(r":\d+$", place):
        place += ":11434"
    return f"{scheme or 'http'}://{place}{slash}{path}"
