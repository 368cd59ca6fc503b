"""Starts a command on its thread's network, or with as little of it as its turn may have."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from turngate.exec.hidden.late_secrets import any_late_secret
from turngate.exec.launcher import Command
from turngate.exec.sandbox.layout import Layout
from turngate.exec.sandbox.policy import Sandbox
from turngate.network.loopback import Loopback
from turngate.network.proxy_client import Scheme
from turngate.network.rules import Destination, NetworkRules
from turngate.protocol.errors import RpcError
from turngate.text import encodable
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.environments.environment import LocalEnvironment, RunningCommand
from turngate.tools.hosts import HostAccess
from turngate.tools.sandbox_notes import likely_cause, note
from turngate.tools.user_rules import network_rules
from turngate.turns.errors import ToolError


class CommandNetwork:
    """One command as its thread's network knows it, and what the model has yet to hear of that.

    The rules and the turn that count are those of the thread's latest call on a command. Commands
    share their loopback, so one could borrow what an older one is allowed anyway.
    """

    def __init__(self, call: ActiveCall, hosts: HostAccess) -> None:
        self._call = call
        self._hosts = hosts
        self._process: RunningCommand | None = None
        self._is_starting = True
        self._sandbox: Sandbox | None = None
        self._layout: Layout | None = None
        """The rules of its sandbox, for as long as new commands share its loopback."""
        self._notices: list[str] = []

    @classmethod
    def hand_over_to(cls, call: ActiveCall) -> None:
        """Have this call's turn judge and ask about the hosts of all the thread's commands."""
        if not call.context.read_only:
            for each in _running(call.context):
                each._call = call

    async def start(self, command: Command) -> RunningCommand:
        """Start the command with the network that its sandbox allows."""
        self.hand_over_to(self._call)
        environment = self._call.context.environment
        try:
            self._process = await environment.spawn(await self._connected(command))
        finally:
            self._is_starting = False
        self._layout = getattr(self._process, "layout", None)
        return self._process

    @property
    def environ(self) -> Mapping[str, str]:
        context = self._call.context
        return (context.launcher.network or context).environ

    @property
    def has_ended(self) -> bool:
        return self._process.gone if self._process else not self._is_starting

    async def admit(self, destination: Destination, scheme: Scheme) -> NetworkRules:
        return await self._hosts.admit(self._call, destination, scheme, lambda: self.has_ended)

    def note_failure(self, destination: Destination, why: str) -> None:
        self._hosts.note_failure(destination, why)

    async def answered(self) -> bool:
        return await self._hosts.answered()

    def take_notes(self, output_of_failure: str) -> str:
        """Lines for the model on what the sandbox has done since it last heard."""
        lines = [*self._notices, *self._hosts.take_failures()]
        self._notices.clear()
        if lines or not self._sandbox:
            return "".join(map(note, lines))
        return likely_cause(output_of_failure, has_hosts_network=self._sandbox.has_hosts_network)

    async def _connected(self, command: Command) -> Command:
        """The command on its thread's loopback, with the proxy as its way out, if it has one."""
        context = self._call.context
        environment = context.environment
        sandbox = command.sandbox
        if sandbox and sandbox.network:
            sandbox = await _under_network_rules(context, sandbox)
            command = replace(command, sandbox=sandbox)
        self._sandbox = sandbox
        if not (sandbox and _shares_loopback(context, sandbox)):
            return command
        if not isinstance(environment, LocalEnvironment):
            return command
        if why := await self._reason_to_part(sandbox):
            context.network.start_afresh()
            environment.retire_loopback()
            for each in _running(context):
                each._layout = None
            self._notices.append(
                f"Earlier commands' servers no longer answer you: {why}. Start them again."
            )
        variables = context.network.proxy_variables(self)
        loopback = partial(_loopback, context, environment)
        if not await loopback():
            return command
        return replace(command, env={**command.env, **variables}, loopback=loopback)

    async def _reason_to_part(self, sandbox: Sandbox) -> str | None:
        """Why it must not share the loopback: a server there could do more than it may."""
        context = self._call.context
        sharing = [each for each in _running(context) if each._layout]
        if any(each._sandbox and _is_narrower(sandbox, each._sandbox) for each in sharing):
            return "they started in a wider sandbox"
        layouts = [each._layout for each in sharing if each._layout]
        if layouts and (path := await context.filesystem.run(any_late_secret, layouts, sandbox)):
            return f"they started before {encodable(path)} was saved, which the sandbox must hide"
        return None


async def prepare_sandbox(context: TurnContext) -> None:
    """Have the loopback and the mounts made that a command of this turn would get here."""
    with contextlib.suppress(RpcError, ToolError):  # the command reports it
        if not (sandbox := context.sandbox):
            return
        if sandbox.network:
            sandbox = await _under_network_rules(context, sandbox)
        command = Command([], context.turn.settings.cwd, {}, sandbox)
        if _shares_loopback(context, sandbox):
            loopback = partial(context.network.open, context.launcher.new_loopback)
            command = replace(command, loopback=loopback)
        await context.launcher.prepare(command)


async def _under_network_rules(context: TurnContext, sandbox: Sandbox) -> Sandbox:
    """A sandbox that has the network, with the user's rules, which may close that."""
    sandbox = replace(sandbox, network_rules=await network_rules(context))
    if isinstance(context.environment, LocalEnvironment):
        return sandbox
    return replace(sandbox, network=sandbox.has_hosts_network)  # a host's own has no proxy


def _shares_loopback(context: TurnContext, sandbox: Sandbox) -> bool:
    # A turn that must change nothing could do so through a host, or a command's server.
    return not (sandbox.has_hosts_network or context.read_only)


def _running(context: TurnContext) -> list[CommandNetwork]:
    clients = context.network.clients
    return [each for each in clients if isinstance(each, CommandNetwork) and not each.has_ended]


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
