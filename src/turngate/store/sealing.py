"""Encrypts the values of a thread's `config` on their way into the store, and back.

Each value is sealed apart, in its place. One whose key is missing stays sealed when it is read, so
the thread can be read and changed, and nothing is lost until a client replaces that very value.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from turngate.protocol.errors import RpcError
from turngate.regex import lazy_regex
from turngate.store.keys import Keys

_MARK = "$sealed"
_SEALED = lazy_regex(rb'\{"\$sealed":"(?P<key_id>[0-9a-f]+):(?P<token>[\w=-]+)"}')
_HAS_CONFIG = b'"config":'
# Clients send these with most threads, which then need no key.
_NEVER_SECRET = {
    *("model", "model_provider", "model_reasoning_effort", "model_reasoning_summary"),
    *("model_verbosity", "service_tier", "personality", "web_search", "features"),
    *("approval_policy", "approvals_reviewer", "default_permissions"),
    *("sandbox_mode", "sandbox_workspace_write"),
}
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


async def seal(settings: bytes, keys: Keys | None) -> bytes:
    """A thread's settings as they are stored. A store in memory has no keys, and needs none."""
    if not keys or _HAS_CONFIG not in settings:
        return settings
    members = _decode_members(settings)
    config = _decode_members(members.get("config", b"{}"))
    names = [name for name, value in config.items() if _needs_seal(name, bytes(value))]
    if not names:
        return settings
    key = await keys.for_sealing()
    for name in names:
        token = key.encrypt(bytes(config[name])).decode()
        config[name] = Raw(msgspec.json.encode({_MARK: f"{key.id}:{token}"}))
    return msgspec.json.encode({**members, "config": config})


async def unseal(settings: bytes, keys: Keys | None) -> bytes:
    """Stored settings, with each value opened whose key is at hand."""
    if not keys or not _SEALED.search(settings):
        return settings
    members = _decode_members(settings)
    config = _decode_members(members.get("config", b"{}"))
    for name, value in config.items():
        sealed = _SEALED.fullmatch(bytes(value))
        if not sealed:
            continue
        key = await keys.find(sealed["key_id"].decode())
        clear = key.decrypt(sealed["token"]) if key else None
        if clear:
            config[name] = Raw(clear)
    return msgspec.json.encode({**members, "config": config}) if config else settings


def check_unsealed(config: Mapping[str, Any]) -> None:
    """Refuses a `config` with values that are still sealed. They may narrow what a turn can do."""
    sealed = {
        name: str(value[_MARK]).partition(":")[0]
        for name, value in config.items()
        if isinstance(value, dict) and _MARK in value
    }
    if sealed:
        names = ", ".join(f"`{name}`" for name in sealed)
        files = ", ".join(f"turngate/keys/{key_id}" for key_id in sorted(set(sealed.values())))
        raise RpcError(
            f"the key for {names} in this thread's `config` is missing. Copy {files} into this"
            " server's home from the home that stored the thread, or resume it with those values"
            " in `config` again (null drops one)",
            "configSealed",
        )


async def seal_stored(fetch: Callable[..., Awaitable[Sequence[Any]]], keys: Keys) -> int:
    """Seals the threads that an earlier release stored in clear, and gives their number."""
    count = 0
    found = await fetch("SELECT id FROM threads WHERE instr(settings, ?1) > 0", _HAS_CONFIG)
    for (thread_id,) in found:
        for (settings,) in await fetch("SELECT settings FROM threads WHERE id = ?1", thread_id):
            sealed = await seal(settings, keys)
            if sealed != settings:
                await fetch("UPDATE threads SET settings = ?1 WHERE id = ?2", sealed, thread_id)
                count += 1
    return count


def _needs_seal(name: str, value: bytes) -> bool:
    """Whether a value may be a credential in clear. Any text may; a switch or a number not."""
    is_harmless = name.partition(".")[0] in _NEVER_SECRET or b'"' not in value
    return not is_harmless and not _SEALED.fullmatch(value)
