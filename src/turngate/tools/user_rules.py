"""The user's rules for commands and hosts, as a turn applies them and adds to them.

A project inherits the restrictions of the projects around it, but never what they allow.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from turngate.config.resolved import Config
from turngate.config.saved_rules import allowing_command, deciding_host
from turngate.exec.launcher import Launcher
from turngate.network.rules import NetworkRules
from turngate.protocol.config import ConfigEdit
from turngate.protocol.errors import RpcError
from turngate.tools import commands
from turngate.tools.context import TurnContext
from turngate.turns.errors import ToolError


async def command_verdict(context: TurnContext, script: str) -> commands.RuleVerdict | None:
    """What the rules say of a script. Raises `ToolError` if a rules file cannot be used."""
    rules = await _load(context, commands.load_all_rules)
    verdict = await asyncio.to_thread(rules.judge, script) if rules.rules else None
    if verdict and verdict.decision == "allow":
        own = await _load(context, commands.load_own_rules)
        return await asyncio.to_thread(own.judge, script)
    return verdict


async def network_rules(context: TurnContext) -> NetworkRules:
    """The rules for hosts, with the profile's. Raises `ToolError` if a file cannot be used."""
    sandbox = context.sandbox
    if sandbox is None:
        return NetworkRules()
    profile = sandbox.network_rules
    every = (await _load(context, commands.load_all_rules)).hosts
    allowed = every.allowed and (await _load(context, commands.load_own_rules)).hosts.allowed
    if sandbox.has_hosts_network:
        if not (every.denied or every.asked):
            return profile
        allowed += ("*",)  # the network stays open but for these
    return replace(
        profile,
        allowed=profile.allowed + allowed,
        denied=profile.denied + every.denied,
        asked=profile.asked + every.asked,
    )


async def save_command_rule(context: TurnContext, prefix: list[str]) -> None:
    """Allow the commands that start with these words from now on."""
    append = partial(commands.add_allow_rule, prefix=prefix)
    if problem := await _save(context, allowing_command(prefix), append):
        context.thread.warn(f"The command runs this once, but its rule was not saved: {problem}")


async def save_host_rule(context: TurnContext, host: str, protocol: str, decision: str) -> None:
    """Allow or deny a host from now on."""
    append = partial(commands.add_host_rule, host=host, protocol=protocol, decision=decision)
    if problem := await _save(context, deciding_host(host, decision), append):
        context.thread.warn(f"The answer holds for this command, but was not saved: {problem}")


async def _load(
    context: TurnContext, load: Callable[[Config, Launcher], Awaitable[commands.CommandRules]]
) -> commands.CommandRules:
    try:
        return await load(context.config, context.launcher)
    except commands.RulesError as error:
        raise ToolError(f"No command can run until the user mends this rule: {error}") from None


async def _save(context: TurnContext, edit: ConfigEdit, append: Callable[[Path], None]) -> str:
    """Save a rule in a team's user's layer, or else in a rules file. Returns any problem."""
    try:
        if keeper := context.config.rule_keeper:
            await keeper.write([edit])
        else:
            await asyncio.to_thread(append, context.home.root / "rules")
    except (OSError, ValueError, RpcError, commands.RulesError) as error:
        return str(error)
    return ""
