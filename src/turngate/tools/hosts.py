"""Decides which hosts a sandboxed command may reach, and asks the user about new ones."""

import asyncio
import dataclasses
from collections.abc import Callable, Hashable
from functools import partial

from msgspec.structs import replace

from turngate.network.proxy_client import HostRefusedError, Scheme, unlisted
from turngate.network.rules import Destination, NetworkRules, address_of
from turngate.protocol import questions
from turngate.protocol.items import CommandExecution
from turngate.protocol.wire import new_id
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.hooked import require_approval
from turngate.tools.user_rules import network_rules, save_host_rule
from turngate.turns.approvals import ApprovalSpec, may_ask
from turngate.turns.errors import ToolError

MAX_QUESTIONS = 64
"""How many destinations one command can have the user asked about."""
_REPORTED_FAILURES = 10
HasEnded = Callable[[], bool]
"""Tells whether the command has ended."""


class HostAccess:
    """Judges the destinations of one command, and keeps for the model why any was not reached."""

    def __init__(self, item: CommandExecution, script: str) -> None:
        self._item = item
        self._script = script
        self._questions: dict[Destination, asyncio.Task[str | None]] = {}
        """Each gives why its destination is refused, or None if it is approved."""
        self._failures: dict[Destination, str] = {}

    async def admit(
        self, call: ActiveCall, destination: Destination, scheme: Scheme, has_ended: HasEnded
    ) -> NetworkRules:
        """The rules for its addresses, once this call's turn allows a destination."""
        context = call.context
        network = context.launcher.network
        admins = await network.admit(destination, scheme) if network else None
        rules = await _rules(context)
        verdict = rules.judge(destination)
        if verdict == "deny":
            raise HostRefusedError("the user's rules deny it")
        if address_of(destination.host) and not rules.may_dial(destination):
            raise unlisted(destination)
        if verdict == "ask" and not context.approvals.has_approved(_key(destination)):
            question = self._questions.get(destination)  # all its connections share one
            if not question or question.cancelled():
                self._check_may_ask(context)
                asking = self._ask(call, destination, scheme, has_ended)
                question = context.active.tasks.spawn(f"approval of {destination}", asking)
                self._questions[destination] = question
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

    def take_failures(self) -> list[str]:
        """A line for each destination that was not reached since the last time."""
        lines = [f"Not reached: {at}: {why}" for at, why in self._failures.items()]
        self._failures.clear()
        return lines

    async def answered(self) -> bool:
        """Wait while the user is being asked about a host. False if there was no such question."""
        if waiting := [each for each in self._questions.values() if not each.done()]:
            await asyncio.wait(waiting)
        return bool(waiting)

    def _check_may_ask(self, context: TurnContext) -> None:
        if not may_ask(context.turn.settings.approval_policy, "sandbox_approval"):
            raise HostRefusedError("it is not allowed, and the approval policy rules out asking")
        if not context.active.is_running:
            raise HostRefusedError(
                "it is not allowed, and no turn was at work that could ask the user"
            )
        if len(self._questions) >= MAX_QUESTIONS:
            raise HostRefusedError(f"this command has asked for {MAX_QUESTIONS} hosts already")

    async def _ask(
        self, call: ActiveCall, destination: Destination, scheme: Scheme, has_ended: HasEnded
    ) -> str | None:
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
                    if has_ended():
                        raise HostRefusedError("the command ended before the user could be asked")
                    await require_approval(call, self._spec(call, destination, scheme))
        except (ToolError, HostRefusedError) as error:
            self.note_failure(destination, str(error))
            return str(error)
        if has_ended():
            self.note_failure(destination, "it was approved only after the command had given up")
        return None

    def _spec(self, call: ActiveCall, destination: Destination, scheme: Scheme) -> ApprovalSpec:
        host, port = destination
        allow = questions.HostAmendment(host, "allow")
        for_good = questions.AmendingDecision(
            apply_network_policy_amendment=questions.HostRuleAmendment(allow)
        )
        request = questions.HostApproval(
            **call.approval_fields(),
            approval_id=new_id(),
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
            save_host_rule=partial(save_host_rule, call.context, str(destination), scheme),
        )


def _key(destination: Destination) -> Hashable:
    return "host", destination


async def _rules(context: TurnContext) -> NetworkRules:
    try:
        return await network_rules(context)
    except ToolError as error:
        raise HostRefusedError(str(error)) from None
