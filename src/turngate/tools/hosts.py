"""Decides which hosts a sandboxed command may reach, and asks the user about new ones."""

import asyncio
import dataclasses
from collections.abc import Hashable, Mapping
from functools import partial

from msgspec.structs import replace

from turngate.config.saved_rules import deciding_host
from turngate.exec.layout import Layout
from turngate.exec.sandbox import Sandbox
from turngate.network.proxy_client import HostRefusedError, Scheme, unlisted
from turngate.network.rules import Destination, NetworkRules, address_of
from turngate.protocol import questions
from turngate.protocol.errors import RpcError
from turngate.protocol.items import CommandExecution
from turngate.protocol.wire import new_id, now_ms
from turngate.tools import commands
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.environments.environment import RunningCommand
from turngate.tools.hooked import require_approval
from turngate.tools.host_rules import network_rules
from turngate.tools.sandbox_notes import likely_cause, note
from turngate.turns.approvals import ApprovalSpec, may_ask
from turngate.turns.errors import ToolError

MAX_QUESTIONS = 64
"""How many destinations one command can have the user asked about."""
_REPORTED_FAILURES = 10


class HostAccess:
    """One command's use of the proxy: what it was granted, and what the model has yet to hear.

    The rules and the turn that count are those of the thread's latest call on a command. Commands
    share their loopback, so one could borrow what an older one is allowed anyway.
    """

    def __init__(self, call: ActiveCall, item: CommandExecution, script: str) -> None:
        self.process: RunningCommand | None = None
        self.is_starting = True
        self.sandbox: Sandbox | None = None
        self.layout: Layout | None = None
        """The rules of its sandbox, for as long as new commands share its loopback."""
        self.notice = ""
        self.call = call
        self._item = item
        self._script = script
        self._questions: dict[Destination, asyncio.Task[str | None]] = {}
        """Each gives why its destination is refused, or None if it is approved."""
        self._failures: dict[Destination, str] = {}

    @property
    def environ(self) -> Mapping[str, str]:
        context = self.call.context
        return (context.launcher.network or context).environ

    @property
    def has_ended(self) -> bool:
        return self.process.gone if self.process else not self.is_starting

    async def admit(self, destination: Destination, scheme: Scheme) -> NetworkRules:
        context = self.call.context
        network = context.launcher.network
        admins = await network.admit(destination, scheme) if network else None
        rules = await _rules(context)
        verdict = rules.judge(destination)
        if verdict == "deny":
            raise HostRefusedError("the user's rules deny it")
        if address_of(destination.host) and not rules.may_dial(destination):
            raise unlisted(destination)
        if verdict == "ask" and not context.approvals.has_approved(_key(destination)):
            question = self._question(destination, scheme)
            await asyncio.wait([question])  # which leaves it open if this connection ends
            if question.cancelled():
                raise HostRefusedError("the turn ended before the user had answered")
            if refusal := question.result():
                raise HostRefusedError(refusal)
        # Only the admin can list a private address for a team's user.
        return dataclasses.replace(admins, denied=admins.denied + rules.denied) if admins else rules

    def note_failure(self, destination: Destination, why: str) -> None:
        if len(self._failures) < _REPORTED_FAILURES:
            self._failures[destination] = why

    def take_notes(self, output_of_failure: str) -> str:
        """Lines for the model on what the sandbox has done since it last heard."""
        lines = [self.notice, *(f"Not reached: {at}: {why}" for at, why in self._failures.items())]
        self._failures = {}
        self.notice = ""
        if any(lines) or not self.sandbox:
            return "".join(note(line) for line in lines if line)
        return likely_cause(output_of_failure, has_hosts_network=self.sandbox.has_hosts_network)

    async def answered(self) -> bool:
        """Wait while the user is being asked about a host. False if there was no such question."""
        if waiting := [each for each in self._questions.values() if not each.done()]:
            await asyncio.wait(waiting)
        return bool(waiting)

    def _question(self, destination: Destination, scheme: Scheme) -> asyncio.Task[str | None]:
        """The one question about a destination, which all of this command's connections share."""
        question = self._questions.get(destination)
        if question and not question.cancelled():
            return question
        context = self.call.context
        if not may_ask(context.turn.settings.approval_policy, "sandbox_approval"):
            raise HostRefusedError("it is not allowed, and the approval policy rules out asking")
        if not context.active.is_running:
            raise HostRefusedError(
                "it is not allowed, and no turn was at work that could ask the user"
            )
        if len(self._questions) >= MAX_QUESTIONS:
            raise HostRefusedError(f"this command has asked for {MAX_QUESTIONS} hosts already")
        asking = self._ask(self.call, destination, scheme)
        question = context.active.tasks.spawn(f"approval of {destination}", asking)
        self._questions[destination] = question
        return question

    async def _ask(self, call: ActiveCall, destination: Destination, scheme: Scheme) -> str | None:
        context = call.context
        # Hooks and the reviewer are to judge this command, whichever call is the latest.
        arguments = {"cmd": self._script, "network_access": str(destination)}
        call = replace(call, id=self._item.id, name="exec_command", arguments=arguments)
        try:
            async with context.network.asking:  # one answer may settle the next question too
                verdict = (await _rules(context)).judge(destination)
                if verdict == "deny":
                    return "the user's rules deny it"
                if verdict == "ask":
                    if self.has_ended:
                        raise HostRefusedError("the command ended before the user could be asked")
                    await require_approval(call, self._spec(context, destination, scheme))
        except (ToolError, HostRefusedError) as error:
            self.note_failure(destination, str(error))
            return str(error)
        if self.has_ended:
            self.note_failure(destination, "it was approved only after the command had given up")
        return None

    def _spec(self, context: TurnContext, destination: Destination, scheme: Scheme) -> ApprovalSpec:
        host, port = destination
        allow = questions.HostAmendment(host, "allow")
        for_good = questions.AmendingDecision(
            apply_network_policy_amendment=questions.HostRuleAmendment(allow)
        )
        request = questions.HostApproval(
            thread_id=context.thread.id,
            turn_id=context.turn.id,
            item_id=self._item.id,
            approval_id=new_id(),
            started_at_ms=now_ms(),
            reason=f"A command in the sandbox wants to connect to {destination}.",
            command=self._item.command,
            cwd=self._item.cwd,
            available_decisions=("accept", "acceptForSession", for_good, "decline", "cancel"),
            network_approval_context=questions.HostContext(host, scheme),
            proposed_network_policy_amendments=(allow,),
        )
        action = {"type": "networkAccess", "target": f"{scheme}://{destination}"}
        return ApprovalSpec(
            request=request,
            action=action | {"host": host, "port": port, "protocol": scheme},
            switch="sandbox_approval",
            keys=frozenset([_key(destination)]),
            needs_process=True,
            save_host_rule=partial(_save_rule, context, destination, scheme),
        )


def _key(destination: Destination) -> Hashable:
    return "host", destination


async def _rules(context: TurnContext) -> NetworkRules:
    try:
        return await network_rules(context)
    except ToolError as error:
        raise HostRefusedError(str(error)) from None


async def _save_rule(
    context: TurnContext, destination: Destination, scheme: Scheme, decision: str
) -> None:
    folder = context.home.root / "rules"
    try:
        if keeper := context.config.rule_keeper:
            await keeper.write([deciding_host(str(destination), decision)])
        else:
            await asyncio.to_thread(
                commands.add_host_rule, folder, str(destination), scheme, decision
            )
    except (RpcError, commands.RulesError) as error:
        context.thread.warn(f"The answer holds for this command, but was not saved: {error}")
