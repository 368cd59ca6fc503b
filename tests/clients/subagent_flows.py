"""The flows of sub-agents, as one script for any server of the protocol."""

import json

from tests.subagents.crew import Crew, children, spawn
from tests.support.events import outline
from turngate.testing import call, say
from turngate.testing.responses import ResponsesApi

NAMESPACE = "multi_agent_v1"
_NOBODY = "00000000-0000-7000-8000-000000000000"


def speak_in_namespaces(patch):
    """Teach the scripted model the namespace in which the reference offers its five tools."""
    decode, add = ResponsesApi.decode, ResponsesApi._add

    def decode_flat(api, request):
        tools = request.body.get("tools", [])
        api.nested = [
            each for tool in tools if tool.get("name") == NAMESPACE for each in tool["tools"]
        ]
        tools[:] = [*api.nested, *(tool for tool in tools if tool.get("name") != NAMESPACE)]
        decode(api, request)

    def add_nested(api, **item):
        is_nested = any(tool["name"] == item.get("name") for tool in api.nested)
        return add(api, **item, **({"namespace": NAMESPACE} if is_nested else {}))

    patch.setattr(ResponsesApi, "decode", decode_flat)
    patch.setattr(ResponsesApi, "_add", add_nested)


class SubagentFlows:
    """Outlines the parent's events and the child's apart, since they come in any order."""

    def __init__(self, model, client):
        self.outlines, self._client, self._crew = {}, client, Crew(model)

    async def run(self):
        client, since = self._client, len(self._client.messages)
        self._parent = await client.start_thread(config={"features.multi_agent": True})
        await client.notified("thread/started", since)
        await self._with_a_wait("spawn", spawn("first"), "first")
        child = children(client)["first"]
        await self._with_a_wait("input", call("send_input", target=child, message="next"), "next")
        await self._turn("close", call("close_agent", target=child))
        await self._turn("reopen", call("resume_agent", id=child))
        await self._turn("wait for nobody", call("wait_agent", targets=[_NOBODY]))
        return self.outlines

    async def _with_a_wait(self, flow, step, task):
        """The child answers only once its parent waits for it."""
        client, crew, since = self._client, self._crew, len(self._client.messages)
        crew.gate.clear()
        crew.on(task, crew.held("found"))

        def wait(request):
            return call("wait_agent", targets=[json.loads(request.outputs[0])["agent_id"]])

        crew.on(flow, step, wait, say("Done"))
        await client.start_turn(self._parent, flow)
        await crew.asked(task)
        await client.until(lambda each: _item(each).get("tool") == "wait", since)
        crew.gate.set()
        await self._record(flow, since, turns=2)

    async def _turn(self, flow, step):
        since = len(self._client.messages)
        self._crew.on(flow, step, say("Done"))
        await self._client.start_turn(self._parent, flow)
        await self._record(flow, since, turns=1)

    async def _record(self, flow, since, turns):
        client = self._client
        await client.until(lambda _: len(client.seen("turn/completed", since)) >= turns)
        events = [each for each in client.messages[since:] if "threadId" in each.get("params", {})]
        parents = [each for each in events if each["params"]["threadId"] == self._parent]
        calls = (_item(each) for each in parents if _item(each).get("tool"))
        self.outlines[f"{flow}: parent"] = outline(parents)
        childs = (
            each for each in events if each["params"]["threadId"] == children(client)["first"]
        )
        self.outlines[f"{flow}: child"] = outline(childs)
        self.outlines[f"{flow}: calls"] = [*map(_in_short, calls)]


def _item(message):
    return message.get("params", {}).get("item", {})


def _in_short(item):
    states = (f"{each['status']}={each['message']}" for each in item["agentsStates"].values())
    if item["tool"] == "sendInput":  # it may have begun the new turn by then, or not
        states = ()
    receivers = str(len(item["receiverThreadIds"]))
    return ":".join([item["tool"], item["status"], str(item["prompt"]), receivers, *states])
