"""Finds a server's credentials, to keep them out of its errors and of what the model reads."""

import re
from collections.abc import Mapping

from turngate.config.mcp import McpEndpoint
from turngate.redaction import secret_words, secrets_in
from turngate.regex import lazy_regex
from turngate.secrets import looks_secret

_ORDINARY = lazy_regex(r"(?:[A-Za-z_-]{1,15}|\d{1,15})\Z|[/~]")
"""A word such as `postgres`, a number or a path, which results hold for other reasons."""


def own_variables(config: McpEndpoint, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that a server's definition gives it."""
    passed = (each if isinstance(each, str) else each.name for each in config.env_vars)
    return {name: environ[name] for name in passed if name in environ} | config.env


def secrets_of(config: McpEndpoint, environ: Mapping[str, str]) -> set[str]:
    """Every header and query value, since any can be a key, and the secret variables."""
    named = (config.bearer_token_env_var or "", *config.env_http_headers.values())
    values = [environ.get(name, "") for name in named]
    values += [*config.http_headers.values(), *re.findall("=([^&#]*)", config.url or "")]
    return secret_words(values) | secrets_in(own_variables(config, environ))


def credentials_of(config: McpEndpoint, environ: Mapping[str, str]) -> set[str]:
    """The values that are surely credentials, so that hiding them spoils no result."""
    named = [
        ("token", environ.get(config.bearer_token_env_var or "", "")),
        *((header, environ.get(name, "")) for header, name in config.env_http_headers.items()),
        *config.http_headers.items(),
        *re.findall("([^?&=]*)=([^&#]*)", config.url or ""),
        *own_variables(config, environ).items(),
    ]
    words = secret_words(value for name, value in named if looks_secret(name, value))
    return {word for word in words if not _ORDINARY.match(word)}
