"""Stores the two halves of a plugin hook's hash apart, as Codex does. Clients send them as one."""

from collections.abc import Sequence

from turngate.config.keys import join_key, split_key
from turngate.config.tables import leaves, lookup, nested
from turngate.protocol.config import ConfigEdit


def trusted_hash(state: object) -> str:
    """The whole hash that a `[hooks.state.KEY]` table trusts, or nothing if it has none."""
    first = lookup(state, ("trusted_hash",))
    second = lookup(state, ("trusted_content_hash",))
    if first and second and "/" not in str(first):
        return f"{first}/{second}"
    return str(first or "")


def with_hashes_split(edits: Sequence[ConfigEdit]) -> list[ConfigEdit]:
    """The edits, with one more after each that trusts a plugin's hook, to store its two halves."""
    result = []
    for edit in edits:
        result.append(edit)
        for path, value in leaves(nested(split_key(edit.key_path), edit.value)):
            match path, str(value).split("/"):
                case ("hooks", "state", key, "trusted_hash"), [definition, content]:
                    halves = {"trusted_hash": definition, "trusted_content_hash": content}
                    result.append(ConfigEdit(join_key("hooks", "state", key), halves, "upsert"))
    return result
