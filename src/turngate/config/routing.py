"""Which of the user's two files takes an edit, so that Codex can still start on `config.toml`."""

from typing import Any

from turngate.config.keys import KeyPath
from turngate.config.tables import leaves, lookup, merged, nested, replaced
from turngate.protocol.config import MergeStrategy
from turngate.protocol.wire import Json

_CODEX_PROVIDERS = ("openai", "ollama", "lmstudio", "amazon-bedrock")
_MODEL_CHOICE = ("model", "review_model", "model_reasoning_effort")


def apply_edit(
    shared: Json, own: Json, *, key: KeyPath, value: Any, strategy: MergeStrategy
) -> tuple[Json, Json]:
    """The tables of `config.toml` and `turngate.toml` after the edit."""
    if value is None:
        return replaced(shared, key, None), replaced(own, key, None)
    if isinstance(value, dict) and value and strategy == "upsert":
        if not isinstance(lookup(shared, key), dict):
            shared = replaced(shared, key, None)
        if not isinstance(lookup(own, key), dict):
            own = replaced(own, key, None)
        if key[0] != "model_providers" or len(key) == 1:  # a provider is judged as a whole
            for name, each in value.items():
                shared, own = apply_edit(
                    shared, own, key=(*key, name), value=each, strategy=strategy
                )
            return shared, own
    edited = edit_table(shared, key, value, strategy=strategy)
    if _is_ours(shared, own, key) or _codex_refuses(edited, key):
        if strategy == "replace" and isinstance(value, dict):
            shared = replaced(shared, key, None)  # or its keys would show through
            if key[0] == "model_providers" and _codex_refuses(shared, ("model_provider",)):
                own = {"model_provider": shared["model_provider"]} | own  # follows its provider
                shared = replaced(shared, ("model_provider",), None)
        return shared, edit_table(own, key, value, strategy=strategy)
    return edited, own


def edit_table(table: Json, key: KeyPath, value: Any, *, strategy: MergeStrategy) -> Json:
    """The table with one edit applied."""
    old = lookup(table, key)
    if strategy == "upsert" and isinstance(old, dict) and isinstance(value, dict):
        value = merged(old, value)
    return replaced(table, key, value)


def _is_ours(shared: Json, own: Json, key: KeyPath) -> bool:
    """Whether a key belongs in `turngate.toml` because of what that file already sets."""
    if key[0] == "model_providers" and len(key) > 2 and lookup(shared, key[:2]) is None:
        key = key[:2]
    names_provider = "model_provider" in own or "@" in str(own.get("model"))
    return lookup(own, key) is not None or (key[0] in _MODEL_CHOICE and names_provider)


def _codex_refuses(table: Json, key: KeyPath) -> bool:
    """Whether Codex would refuse `table` for what is at `key`."""
    for path, value in leaves(nested(key, lookup(table, key))):
        match path:
            case ("approval_policy",) if value == "untrusted":
                return True
            case ("model" | "review_model",) if "@" in str(value):  # as in `name@provider`
                return True
            case ("model_provider",) if value not in (None, *_CODEX_PROVIDERS):
                return lookup(table, ("model_providers", str(value))) is None
            case ("model_providers", name, *rest) if (
                name in _CODEX_PROVIDERS[:3]
                or not lookup(table, ("model_providers", name, "name"))
                or (rest == ["wire_api"] and value != "responses")
            ):
                return True
            case ("thread_unload_delay_secs",) if isinstance(value, float):
                return True
    return False
