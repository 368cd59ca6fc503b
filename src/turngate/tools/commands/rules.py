"""The user's prefix rules, applied to a script."""

import os
from typing import Literal, NamedTuple

from msgspec import Struct

from turngate.network.rules import NetworkRules
from turngate.tools.commands.mentions import mentioned_commands
from turngate.tools.commands.rule_program import starts_with
from turngate.tools.commands.words import simple_commands

Decision = Literal["allow", "prompt", "forbidden"]


class RuleVerdict(NamedTuple):
    """What a rule decides, and the reason that the user wrote for it."""

    decision: Decision
    justification: str | None = None


class Rule(NamedTuple):
    """One `prefix_rule`: the first words of the commands that it is about, and its verdict."""

    pattern: list[list[str]]
    """The alternatives for each leading word."""
    verdict: RuleVerdict

    def matches(self, argv: list[str]) -> bool:
        return starts_with(argv, self.pattern)


class CommandRules(Struct):
    """All that the rules files in force say."""

    rules: list[Rule] = []
    executables: dict[str, str] = {}
    """Paths that the user has declared to be a program, each with that program's name."""
    host_decisions: list[tuple[str, str]] = []
    """The host and the decision of each `network_rule`."""

    @property
    def hosts(self) -> NetworkRules:
        def having(*decisions: str) -> tuple[str, ...]:
            return tuple(host for host, decision in self.host_decisions if decision in decisions)

        return NetworkRules(
            allowed=having("allow"), denied=having("deny", "forbidden"), asked=having("prompt")
        )

    def judge(self, script: str) -> RuleVerdict | None:
        """The verdict of the strictest match. `allow` needs every command of a simple script."""
        if not self.rules:
            return None
        commands = simple_commands(script) or []
        if strict := [rule for rule in self.rules if rule.verdict.decision != "allow"]:
            longest = max(len(rule.pattern) for rule in strict)
            prompt = None
            mentioned = (words[at : at + longest] for words, at in mentioned_commands(script))
            for argv in (*commands, *mentioned):
                for rule in _matching(strict, argv, os.path.basename(argv[0])):
                    if rule.verdict.decision == "forbidden":
                        return rule.verdict
                    prompt = prompt or rule.verdict
            if prompt:
                return prompt
        # A program is not allowed by its base name alone: anyone can call a file `git`.
        found = [_matching(self.rules, argv, self.executables.get(argv[0])) for argv in commands]
        return found[0][0].verdict if found and all(found) else None


def _matching(rules: list[Rule], argv: list[str], alias: str | None) -> list[Rule]:
    aliased = [alias or argv[0], *argv[1:]]
    return [rule for rule in rules if rule.matches(argv) or rule.matches(aliased)]
