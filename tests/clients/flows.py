"""The main flows, as one script for any server of the protocol."""

import asyncio

from tests.support.events import outline
from turngate.testing import call, pause, refuse, say, think

PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: new.txt\n+new\n*** End Patch\nEND"
LOOKUP = {
    "type": "function",
    "name": "lookup",
    "description": "Look up a word.",
    "inputSchema": {"type": "object", "properties": {}},
}


class Flows:
    """`outlines` has the events of each flow that has run."""

    def __init__(self, model):
        self.outlines, self._model = {}, model

    async def in_a_new_thread(self, client):
        self._client, reply = client, self._model.reply
        self._thread = await client.start_thread(
            sandbox="workspace-write", approvalPolicy="on-request", dynamicTools=[LOOKUP]
        )
        await client.notified("thread/started")
        reply(say("Hel", "lo"))
        await self._turn("text")
        reply(think("Hm"), say("So"))
        await self._turn("reasoning")
        await self._tool("command", call("exec_command", cmd="sleep 0.4; echo out"))
        escalated = call(
            "exec_command",
            cmd="touch x",
            sandbox_permissions="require_escalated",
            justification="x",
        )
        for decision in ("accept", "decline"):
            await self._tool(decision, escalated, decision=decision)
        reply(escalated)
        await self._turn("cancel", decision="cancel")
        await self._tool("patch", call("exec_command", cmd=PATCH))
        found = [{"type": "inputText", "text": "found"}]
        await self._tool("client tool", call("lookup"), success=True, contentItems=found)
        await self._in_mid_text("interrupt", "turn/interrupt", "turnId")
        more = [{"type": "text", "text": "more"}]
        await self._in_mid_text("steer", "turn/steer", "expectedTurnId", input=more)
        await self._request("compaction", "thread/compact/start")
        await self._request("shell command", "thread/shellCommand", command="echo mine")
        await self._request("review", "review/start", target={"type": "uncommittedChanges"})

    async def after_a_restart(self, client):
        self._client = client
        for flow in ("resume", "fork"):
            since = len(client.messages)
            await client.call(f"thread/{flow}", threadId=self._thread, excludeTurns=True)
            if flow == "fork":
                await client.notified("thread/started", since)
            last = await client.request("thread/loaded/list")  # for what follows the reply
            self.outlines[flow] = outline(each for each in client.messages[since:] if each != last)
        await self._with_a_queue_and_a_goal(client)

    async def _with_a_queue_and_a_goal(self, client):
        reply, since = self._model.reply, len(client.messages)
        self._thread = await client.start_thread()
        await client.notified("thread/started", since)
        said = {"input": [{"type": "text", "text": "next"}]}
        since = len(client.messages)
        reply(say("Half"), pause(release := asyncio.Event()))
        await client.start_turn(self._thread, "first")
        await client.notified("item/agentMessage/delta", since)
        await client.call(
            "thread/queue/add", threadId=self._thread, clientUserMessageId="a", **said
        )
        await client.notified("thread/queue/changed", since)
        release.set()
        await self._record("queue", since, turns=2)

        since = len(client.messages)
        for step in (say("Begun"), call("update_goal", status="complete"), say("Won")):
            reply(step)
        await client.call("thread/goal/set", threadId=self._thread, objective="win")
        await self._record("goal", since, turns=2)
        await client.call("thread/goal/clear", threadId=self._thread)
        await client.notified("thread/goal/cleared", since)
        reply(refuse(400, "no"))
        await self._request("failed goal", "thread/goal/set", objective="lose")

    async def _tool(self, flow, step, **answer):
        self._model.reply(step)
        await self._turn(flow, **answer)

    async def _turn(self, flow, **answer):
        client, since = self._client, len(self._client.messages)
        await client.start_turn(self._thread, flow)
        if answer:
            question = await client.until(lambda each: {"id", "method"} <= each.keys(), since)
            client.answer(question, **answer)
        await self._record(flow, since)

    async def _in_mid_text(self, flow, method, turn_field, **params):
        client, since = self._client, len(self._client.messages)
        self._model.reply(say("Half"), pause(asyncio.Event()))
        turn = await client.start_turn(self._thread, flow)
        await client.notified("item/agentMessage/delta", since)
        await client.call(method, threadId=self._thread, **{turn_field: turn}, **params)
        await self._record(flow, since)

    async def _request(self, flow, method, **params):
        since = len(self._client.messages)
        await self._client.call(method, threadId=self._thread, **params)
        await self._record(flow, since)

    async def _record(self, flow, since, turns=1):
        client = self._client
        await client.until(lambda _: len(client.seen("turn/completed", since)) >= turns)
        self.outlines[flow] = outline(self._client.messages[since:])
