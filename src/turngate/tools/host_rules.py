"""The rules for hosts that hold in a turn: its profile's, and those of the user's rules files."""

from dataclasses import replace

from turngate.network.rules import NetworkRules
from turngate.tools import commands
from turngate.tools.context import TurnContext
from turngate.turns.errors import ToolError


async def network_rules(context: TurnContext) -> NetworkRules:
    """The rules as they are now. Raises `ToolError` if a rules file cannot be used."""
    sandbox = context.sandbox
    if sandbox is None:
        return NetworkRules()
    profile = sandbox.network_rules
    try:
        every = (await commands.load_all_rules(context.config, context.launcher)).hosts
        allowed = every.allowed
        if allowed:  # which is never inherited
            own = await commands.load_own_rules(context.config, context.launcher)
            allowed = own.hosts.allowed
    except commands.RulesError as error:
        raise ToolError(f"No command can run until the user mends this rule: {error}") from None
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
