"""Keeps a server's credentials out of its errors, which clients, the log and the model get."""

import re
from collections.abc import Collection, Mapping
from urllib.parse import unquote

from turngate.config.mcp import McpEndpoint

_SHORTEST = 8
_SECRET_NAME = re.compile("KEY|SECRET|TOKEN|PASS|AUTH|CREDENTIAL|(^|_)PAT$", re.IGNORECASE)
_EVIDENT = r"(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^\s/@]+(?=@)"


def own_variables(config: McpEndpoint, environ: Mapping[str, str]) -> dict[str, str]:
    """Those that a server's definition gives it."""
    passed = (each if isinstance(each, str) else each.name for each in config.env_vars)
    return {name: environ[name] for name in passed if name in environ} | config.env


def secrets_of(config: McpEndpoint, environ: Mapping[str, str]) -> set[str]:
    """Any header or query value can be a key. Of a program's variables, the names tell."""
    variables = own_variables(config, environ)
    values = [value for name, value in variables.items() if _SECRET_NAME.search(name)]
    for name in (config.bearer_token_env_var or "", *config.env_http_headers.values()):
        values.append(environ.get(name, ""))
    query = re.findall("=([^&#]*)", config.url or "")
    values += [*config.http_headers.values(), *query, *map(unquote, query)]
    return {word for value in values for word in value.split() if len(word) >= _SHORTEST}


def without(secrets: Collection[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return re.sub(_EVIDENT, "[redacted]", text)
