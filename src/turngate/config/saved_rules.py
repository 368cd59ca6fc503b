"""`[saved_rules]`: the commands and hosts that a team's user has decided on for good.

They are in the user's layer, where a server's own user has them in a rules file.
"""

import shlex
from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct, field

from turngate.config.keys import join_key
from turngate.network.rules import parse_pattern
from turngate.protocol.config import ConfigEdit

KEY = "saved_rules"


class SavedRules(Struct, frozen=True):
    """The table, with each command's first words as a shell would quote them."""

    commands: dict[str, Literal["allow"]] = field(default_factory=dict)
    hosts: dict[str, Literal["allow", "deny"]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for host in self.hosts:
            parse_pattern(host)
        if not all(self.prefixes):
            raise ValueError("a rule needs at least one word")

    @property
    def prefixes(self) -> list[list[str]]:
        return list(map(shlex.split, self.commands))


class SavedRulesSection(Struct, frozen=True):
    """The part of a configuration that holds the table."""

    saved_rules: SavedRules = field(default_factory=SavedRules)


class RuleKeeper(Protocol):
    """Reads and extends one user's saved rules. A change holds at once, also in a running turn."""

    async def saved_rules(self) -> SavedRules: ...

    async def write(self, edits: Sequence[ConfigEdit]) -> object: ...


def allowing_command(prefix: Sequence[str]) -> ConfigEdit:
    return ConfigEdit(join_key(KEY, "commands", shlex.join(prefix)), "allow", "replace")


def deciding_host(host: str, decision: str) -> ConfigEdit:
    return ConfigEdit(join_key(KEY, "hosts", host), decision, "replace")
