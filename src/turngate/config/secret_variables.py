"""Finds the variables that hold the keys of providers and MCP servers."""

from collections.abc import Iterable

from turngate.config.tables import leaves, lookup
from turngate.config.vendors import SECRET_VARIABLES
from turngate.protocol.wire import Json
from turngate.secrets import is_secret_name


def secret_variables_in(tables: Iterable[Json]) -> frozenset[str]:
    """The variables that these settings name, at any depth, and those of the built-in providers."""
    names = set(SECRET_VARIABLES)
    for path, value in (leaf for table in tables for leaf in leaves(table)):
        match path:
            case (
                (*_, "model_providers", _, "env_key")
                | (*_, "mcp_servers", _, "bearer_token_env_var")
                | (*_, "model_providers" | "mcp_servers", _, "env_http_headers", _)
            ):
                names.add(str(value))
            case (*_, "mcp_servers", _, "env_vars") if isinstance(value, list):
                passed = (str(lookup(each, ("name",)) or each) for each in value)
                names.update(name for name in passed if is_secret_name(name))
    return frozenset(filter(None, names))
