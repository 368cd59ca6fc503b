"""Nested tables as plain data. Nothing here changes its arguments."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from turngate.config.keys import KeyPath
from turngate.protocol.wire import Json


def merged(*tables: Json) -> Json:
    """Merge tables key by key. A later table wins, and replaces whatever is not a table."""
    result: Json = {}
    later: dict[str, list[Json]] = {}  # merged in one go, or many dotted keys take quadratic time
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict) and isinstance(result.get(key), dict):
                later.setdefault(key, []).append(value)
            else:
                result[key] = value
                later.pop(key, None)
    for key, more in later.items():
        result[key] = merged(result[key], *more)
    return result


def nested(path: KeyPath, value: Any) -> Any:
    """The tables that hold `value` at `path`, and nothing else."""
    for key in reversed(path):
        value = {key: value}
    return value


def lookup(table: Any, path: KeyPath) -> Any:
    """The value at `path`, or None if it is not set. TOML has no null to confuse with that."""
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def replaced(table: Json, path: KeyPath, value: Any) -> Json:
    """A copy with `value` at `path`, or without that key if the value is None."""
    key = path[0]
    rest = path[1:]
    if value is None and lookup(table, path) is None:
        return table
    if rest:
        child = table.get(key, {})
        if not isinstance(child, dict):
            raise ValueError(f"`{key}` is not a table, so it cannot hold `{rest[0]}`")
        value = replaced(child, rest, value)
    return {name: each for name, each in {**table, key: value}.items() if each is not None}


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every value that is not a table, with its path."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from leaves(each, (*path, key))
    else:
        yield path, value


def dotted_keys(path: KeyPath, value: Any) -> list[str]:
    """The keys by which `config/read` names a leaf: its own, or one for each item of a list."""
    items = range(len(value)) if isinstance(value, list) else ()
    return [".".join((*path, str(index))) for index in items] or [".".join(path)]


def version_of(content: object) -> str:
    """The hash by which Codex's clients tell two versions of a table apart."""
    return "sha256:" + hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()
