"""A plugin hook's hash has two halves. Clients send them as one, and Codex stores them apart."""

from collections.abc import Sequence

from turngate.config.overrides import join_key, split_key
from turngate.config.tables import leaves, lookup, nested
from turngate.protocol.config import ConfigEdit


def trusted_hash(state: object) -> str:
    """From a `[hooks.state.KEY]` table. Empty if it has none."""
    first, second = lookup(state, ("trusted_hash",)), lookup(state, ("trusted_content_hash",))
    return f"{first}/{second}" if first and second and "/" not in str(first) else str(first or "")


def with_hashes_split(edits: Sequence[ConfigEdit]) -> list[ConfigEdit]:
    """Each edit that trusts a plugin's hook is followed by one that stores it as Codex does."""
    result = []
    for edit in edits:
        result.append(edit)
        for path, value in leaves(nested(split_key(edit.key_path), edit.value)):
            match path, str(value).split("/"):
                case ("hooks", "state", key, "trusted_hash"), [definition, content]:
                    halves = {"trusted_hash": definition, "trusted_content_hash": content}
                    result.append(ConfigEdit(join_key("hooks", "state", key), halves, "upsert"))
    return result
