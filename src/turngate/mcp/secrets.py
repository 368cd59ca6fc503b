"""Finds a server's credentials, to keep them out of the errors that clients and the model get."""

import re
from collections.abc import Mapping

from turngate.config.mcp import McpEndpoint
from turngate.secrets import secret_words, secrets_in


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
