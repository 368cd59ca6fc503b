"""Scripts a tree of agents. Each follows the script that its latest prompt names."""

import asyncio
import contextlib
import json
import re

import psutil

from turngate.providers.history import Message, ToolOutput, text_of
from turngate.testing import call, pause, say

APPROVAL = "item/commandExecution/requestApproval"


class Crew:
    def __init__(self, model):
        self.scripts = {}
        self.requests = {}
        """Each prompt's requests."""
        self.gate = asyncio.Event()
        self._arrived = asyncio.Event()
        model.respond = self._respond

    def on(self, prompt, *answers):
        """Give the answers to a prompt, in order. One may be a function of the request."""
        self.scripts[prompt] = list(answers)

    def held(self, answer="late"):
        """An answer that comes once `gate` is set."""
        return [pause(self.gate), say(answer)]

    async def asked(self, *prompts):
        await self.until(lambda: self.requests.keys() >= set(prompts))

    async def until(self, is_so):
        while not is_so():
            self._arrived.clear()
            await self._arrived.wait()

    def outputs(self, prompt):
        return self.requests[prompt][-1].outputs

    def _respond(self, request):
        said = [text_of(each.content) for each in request.history if isinstance(each, Message)]
        lines = [line for text in said for line in text.splitlines()]
        prompt = next((line for line in reversed(lines) if line in self.scripts), lines[-1])
        self.requests.setdefault(prompt, []).append(request)
        self._arrived.set()
        script = self.scripts.get(prompt)
        answer = script.pop(0) if script else say(f"did {prompt}")
        return answer(request) if callable(answer) else answer


def spawn(message, **more):
    return call("spawn_agent", message=message, **more)


def spawned(request):
    outputs = (text_of(each.content) for each in request.history if isinstance(each, ToolOutput))
    return re.findall(r'"agent_id":"(.*?)"', "".join(outputs))


def wait_for_all(request):
    return call("wait_agent", targets=spawned(request), wait_for_all=True)


def to_child(tool, key="target", **more):
    return lambda request: call(tool, **{key: spawned(request)[0]}, **more)


def answers(output):
    return list(json.loads(output)["status"].values())


def children(client):
    """The ids of the sub-agents that a client has seen spawned, by their tasks."""
    items = client.items("collabAgentToolCall")
    spawns = (each for each in items if each["tool"] == "spawnAgent" and each["receiverThreadIds"])
    return {each["prompt"]: each["receiverThreadIds"][0] for each in spawns}


def endings(client):
    return {each["threadId"]: each["turn"]["status"] for each in client.seen("turn/completed")}


def sleepers():
    """The ids of the `sleep` processes below this one."""
    found = []
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [each.pid] if each.name() == "sleep" else []
    return found


def fan_out(tasks, child):
    """A model that goes by the history alone, so that it can be asked anything again."""

    def respond(request):
        if "go" not in request.texts("user"):
            return child(request)
        if not request.outputs:
            return [*map(spawn, tasks)]
        if len(request.outputs) == len(tasks):
            return call("wait_agent", targets=spawned(request), wait_for_all=True)
        return say(request.outputs[-1])

    return respond


def at_once(request):
    return say(f"did {request.texts('user')[-1]}")
