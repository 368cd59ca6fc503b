"""What can be told about a shell script without running it, and the user's rules for commands."""

from turngate.tools.commands.actions import describe
from turngate.tools.commands.letting_out import circumstances, doubt_about_rule, warning_about_git
from turngate.tools.commands.prefixes import parts_of, proposed_prefix
from turngate.tools.commands.reach import reads_within
from turngate.tools.commands.reading import only_reads
from turngate.tools.commands.rule_files import (
    RulesError,
    add_allow_rule,
    add_host_rule,
    load_all_rules,
    load_own_rules,
    load_rules,
    may_have_rules,
)
from turngate.tools.commands.rules import CommandRules, RuleVerdict
from turngate.tools.commands.staging import hidden_file_staged
from turngate.tools.commands.words import simple_commands

__all__ = [
    "CommandRules",
    "RuleVerdict",
    "RulesError",
    "add_allow_rule",
    "add_host_rule",
    "circumstances",
    "describe",
    "doubt_about_rule",
    "hidden_file_staged",
    "load_all_rules",
    "load_own_rules",
    "load_rules",
    "may_have_rules",
    "only_reads",
    "parts_of",
    "proposed_prefix",
    "reads_within",
    "simple_commands",
    "warning_about_git",
]
