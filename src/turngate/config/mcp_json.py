"""The MCP servers of a `.mcp.json`, as `[mcp_servers.NAME]` tables. No variable is ever read."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from turngate.config.json_places import JsonPlaces
from turngate.config.tables import leaves, without_nulls
from turngate.protocol.wire import Json
from turngate.regex import lazy_regex

_VARIABLE = lazy_regex(r"(Bearer )?\$\{(?:env:)?([A-Za-z_]\w*)(?::-)?\}", re.ASCII)
_PLACEHOLDER = lazy_regex(r"\$\{[^}]*\}?")
_PLUGIN_ROOT = lazy_regex(r"\$\{(?:CLAUDE_|CURSOR_)?PLUGIN_ROOT\}")
_TRANSPORTS = {"stdio": "command", "http": "url", "streamablehttp": "url"}
_SAME_IN_TOML = {
    *("cwd", "bearer_token_env_var", "scopes", "oauth_resource"),
    *("startup_timeout_sec", "tool_timeout_sec", "enabled_tools", "disabled_tools"),
    "omit_tools_from",
}
_Scalar = str | bool | int | float


class LeftOut(NamedTuple):
    """A part of a `.mcp.json` that has no counterpart in TOML, and why."""

    name: str
    """A server, or `server.key` if only that key of it is left out."""
    reason: str


class Converted(NamedTuple):
    """The tables for the servers of one `.mcp.json`, by name, and what was left out."""

    servers: dict[str, Json]
    left_out: list[LeftOut]


class _Server(msgspec.Struct):
    """The keys of a `.mcp.json` entry that have another name or form in TOML."""

    type: str = ""
    command: str = ""
    args: list[_Scalar] = []
    env: dict[str, _Scalar] = {}
    env_vars: list[str] = []
    url: str = ""
    headers: dict[str, _Scalar] = {}
    http_headers: dict[str, _Scalar] = {}
    env_http_headers: dict[str, str] = {}
    enabled: bool = True
    disabled: bool = False


def convert_mcp_json(
    document: Json,
    plugin_root: str | None = None,
    *,
    only: Collection[str] = (),
    disabled: Collection[str] = (),
    places: JsonPlaces | None = None,
) -> Converted:
    """Convert the servers that `document` holds, in `mcpServers` or at its top.

    An empty `only` admits them all.
    """
    entries = document.get("mcpServers", document)
    converted = Converted({}, [])
    if not isinstance(entries, dict):
        return Converted({}, [LeftOut("mcpServers", "it must be an object of servers by name")])
    for name, entry in without_nulls(entries).items():
        try:
            if name in disabled or (only and name not in only):
                raise ValueError("it is switched off")
            converted.servers[name] = _table(entry, plugin_root)
        except msgspec.ValidationError as error:
            under = ("mcpServers", name) if "mcpServers" in document else (name,)
            reason = places.explain(error, *under) if places else str(error)
            converted.left_out.append(LeftOut(name, reason))
            continue
        except ValueError as error:
            converted.left_out.append(LeftOut(name, str(error)))
            continue
        converted.left_out.extend(
            LeftOut(f"{name}.{key}", "there is no such setting for an MCP server")
            for key in entry
            if key not in _SAME_IN_TOML and key not in _Server.__struct_fields__
        )
    return converted


def _table(entry: Any, plugin_root: str | None) -> Json:
    server = msgspec.convert(entry, _Server)
    if server.disabled or not server.enabled:
        raise ValueError("it is switched off")
    kind = re.sub("[-_]", "", server.type.lower()) or ("stdio" if server.command else "http")
    if kind not in _TRANSPORTS:
        raise ValueError(f"its type is `{server.type}`; only stdio and HTTP servers are supported")
    if not getattr(server, _TRANSPORTS[kind]):
        raise ValueError("it needs a `command` for stdio, or a `url` for HTTP")
    table = {key: value for key, value in entry.items() if key in _SAME_IN_TOML}
    table |= _stdio(server) if kind == "stdio" else _http(server)
    unfilled = _with_root(table, "") if plugin_root else table
    texts = (str(value) for _, value in leaves(unfilled))
    lacking = [found for text in texts for found in _PLACEHOLDER.findall(text)]
    if "envFile" in entry:
        lacking.append("envFile")
    if lacking:
        names = " and ".join(f"`{each}`" for each in dict.fromkeys(lacking))
        raise ValueError(f"{names} cannot be carried over")
    return dict(_with_root(table, plugin_root)) if plugin_root else table


def _stdio(server: _Server) -> Json:
    env = {}
    passed = list(server.env_vars)
    for name, value in server.env.items():
        if (match := _VARIABLE.fullmatch(_text(value))) and match.groups() == (None, name):
            passed.append(name)
        else:
            env[name] = _text(value)
    rest = {"args": [_text(each) for each in server.args], "env": env, "env_vars": passed}
    return {"command": server.command} | {key: value for key, value in rest.items() if value}


def _http(server: _Server) -> Json:
    table: Json = {"url": server.url}
    if server.env_http_headers:
        table["env_http_headers"] = dict(server.env_http_headers)
    for name, value in (server.http_headers | server.headers).items():
        match = _VARIABLE.fullmatch(_text(value))
        if match and not match[1]:
            table.setdefault("env_http_headers", {})[name] = match[2]
        elif match and name.lower() == "authorization":
            table["bearer_token_env_var"] = match[2]
        else:
            table.setdefault("http_headers", {})[name] = _text(value)
    return table


def _text(value: _Scalar) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _with_root(value: Any, root: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_root(each, root) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_root(each, root) for each in value]
    return _PLUGIN_ROOT.sub(lambda _: root, value) if isinstance(value, str) else value
