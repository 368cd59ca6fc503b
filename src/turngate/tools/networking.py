"""Starts a command on its thread's network, or with as little of it as its turn may have."""

import dataclasses
from functools import partial

from turngate.exec.late_secrets import any_late_secret
from turngate.exec.launcher import Command
from turngate.exec.sandbox import Sandbox
from turngate.network.loopback import Loopback
from turngate.text import encodable
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.environments.environment import LocalEnvironment, RunningCommand
from turngate.tools.host_rules import network_rules
from turngate.tools.hosts import HostAccess


async def start(command: Command, access: HostAccess) -> RunningCommand:
    """Start a command with the network that its sandbox allows."""
    take_over_host_questions(access.call)
    try:
        access.process = await access.call.context.environment.spawn(
            await _connected(command, access)
        )
    finally:
        access.is_starting = False
    access.layout = getattr(access.process, "layout", None)
    return access.process


def take_over_host_questions(call: ActiveCall) -> None:
    """Have this call's turn judge the hosts of all the thread's commands, and ask about them."""
    for access in () if call.context.read_only else _running(call.context):
        access.call = call


def _running(context: TurnContext) -> list[HostAccess]:
    clients = context.network.clients
    return [each for each in clients if isinstance(each, HostAccess) and not each.has_ended]


async def _connected(command: Command, access: HostAccess) -> Command:
    """The command on its thread's loopback, with the proxy as its way out, if it is to have one."""
    context = access.call.context
    environment = context.environment
    sandbox = command.sandbox
    if sandbox and sandbox.network:  # a rule may close it
        sandbox = dataclasses.replace(sandbox, network_rules=await network_rules(context))
        if not isinstance(environment, LocalEnvironment):  # a host's own has no proxy to apply them
            sandbox = dataclasses.replace(sandbox, network=sandbox.has_hosts_network)
        command = dataclasses.replace(command, sandbox=sandbox)
    access.sandbox = sandbox
    # A turn that must change nothing could do so through a host, or through a command's server.
    if not sandbox or sandbox.has_hosts_network or context.read_only:
        return command
    if not isinstance(environment, LocalEnvironment):
        return command
    if why := await _reason_to_part(context, sandbox):
        context.network.start_afresh()
        environment.retire_loopback()
        for each in _running(context):
            each.layout = None
        access.notice = f"Earlier commands' servers no longer answer you: {why}. Start them again."
    variables = context.network.proxy_variables(access)
    loopback = partial(_loopback, context, environment)
    if not await loopback():
        return command
    env = {**command.env, **variables}
    return dataclasses.replace(command, env=env, loopback=loopback)


async def _reason_to_part(context: TurnContext, sandbox: Sandbox) -> str | None:
    """Why a new command must not share the loopback: a server there could do more than it may."""
    sharing = [each for each in _running(context) if each.layout]
    if any(each.sandbox and _is_narrower(sandbox, each.sandbox) for each in sharing):
        return "they started in a wider sandbox"
    layouts = [each.layout for each in sharing if each.layout]
    if layouts and (path := await context.filesystem.run(any_late_secret, layouts, sandbox)):
        return f"they started before {encodable(path)} was saved, which the sandbox must hide"
    return None


def _is_narrower(new: Sandbox, old: Sandbox) -> bool:
    """Whether the settings have taken a path away. A grant that has run out does not count."""

    def writable(sandbox: Sandbox) -> set[str]:
        rules = (rule for rule in sandbox.rules if rule.access == "write" and rule.kind != "grant")
        return {*sandbox.writable_roots, *(rule.path for rule in rules)}

    new_limits = (rule for rule in new.rules if rule.closes and rule not in old.rules)
    return any(new_limits) or not writable(old) <= writable(new)


async def _loopback(context: TurnContext, environment: LocalEnvironment) -> Loopback | None:
    try:
        return await context.network.open(environment.new_loopback)
    except OSError as error:
        apart = ", and cannot reach each other" if context.place.is_local else ""
        context.thread.warn_once(f"Commands have no network{apart}: {error}")
        return None
