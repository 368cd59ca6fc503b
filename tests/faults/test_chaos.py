"""Many clients doing random things. TURNGATE_CHAOS_SECONDS sets for how long."""

import asyncio
import gc
import os
import random
from collections import Counter

import psutil
import pytest

from turngate.testing import call, cut, pause, refuse, say, think

SECONDS = float(os.environ.get("TURNGATE_CHAOS_SECONDS", 5))
SEED = int(os.environ.get("TURNGATE_CHAOS_SEED", 1))
CLIENTS, THREADS = 8, 6


def random_answer(chance):
    patch = (
        f"*** Begin Patch\n*** Add File: {chance.randrange(9)}\n+{chance.random()}\n*** End Patch"
    )
    return chance.choice(
        [
            *[[think("hm"), say(*"some words")]] * 5,
            [say("half"), pause(asyncio.Event())],
            [say("cut"), cut()],
            [refuse(400, "no")],
            [call("exec_command", cmd="ls"), call("exec_command", cmd="seq 2000 | sort")],
            [call("exec_command", cmd="sleep 600", yield_time_ms=chance.choice([1, 600_000]))],
            [call("apply_patch", input=patch)],
        ]
    )


class Chaos:
    def __init__(self, server, workspace):
        self.server, self.workspace = server, str(workspace)
        self.threads, self.outcomes = [], Counter()

    def random_request(self, chance, client):
        thread, name = {"threadId": chance.choice(self.threads)}, chance.choice("ab")
        latest = [each["turn"]["id"] for each in client.seen("turn/started")] or [""]
        said = [{"type": "text", "text": "go"}]
        edit = {"keyPath": "model_verbosity", "value": "low", "mergeStrategy": "replace"}
        return chance.choice(
            [
                *[("turn/start", {**thread, "input": said})] * 6,
                *[("thread/resume", {**thread, "excludeTurns": True})] * 4,
                ("thread/resume", thread),
                ("turn/steer", {**thread, "input": said, "expectedTurnId": latest[-1]}),
                ("turn/interrupt", {**thread, "turnId": ""}),
                ("thread/unsubscribe", thread),
                ("thread/read", {**thread, "includeTurns": True}),
                ("thread/items/list", thread),
                ("thread/name/set", {**thread, "name": name}),
                ("thread/shellCommand", {**thread, "command": "echo hi"}),
                ("thread/backgroundTerminals/clean", thread),
                (
                    chance.choice(["thread/compact/start", "thread/archive", "thread/unarchive"]),
                    thread,
                ),
                ("thread/revert", {**thread, "beforeTurnId": latest[0]}),
                ("thread/list", {}),
                ("config/read", {}),
                ("config/value/write", edit),
                ("fs/watch", {"watchId": name, "path": self.workspace}),
                ("fs/unwatch", {"watchId": name}),
                ("command/exec", {"command": ["sleep", "0.05"], "processId": name}),
                ("command/exec/terminate", {"processId": name}),
                ("process/spawn", {"command": ["sleep", "600"], "processHandle": name, "cwd": "/"}),
                ("fuzzyFileSearch/sessionStart", {"sessionId": name, "roots": [self.workspace]}),
                ("no/such", {}),
            ]
        )

    async def new_thread(self, chance, client):
        policy = chance.choice(["untrusted", "never"])
        self.threads.append(await client.start_thread(approvalPolicy=policy))
        del self.threads[:-THREADS]

    async def visit(self, chance):
        """One connection's life. It either vanishes, or stays until all its replies have come."""
        client, replies, seen = await self.server.connect(), [], 0
        if len(self.threads) < THREADS or chance.random() < 0.2:
            await self.new_thread(chance, client)
        for _ in range(chance.randrange(40)):
            method, params = self.random_request(chance, client)
            replies.append(client.request(method, **params))
            await asyncio.sleep(chance.choice([0, 0, 0.002, 0.02]))
            for message in client.messages[seen : (seen := len(client.messages))]:
                if "method" in message and "id" in message and chance.random() < 0.8:
                    client.answer(message, decision=chance.choice(["accept", "decline", "cancel"]))
        if chance.random() < 0.5:
            for reply in await asyncio.wait_for(asyncio.gather(*replies), 60):
                error = reply.get("error")
                assert not error or error["code"] != -32603, error
                self.outcomes["refused" if error else "answered"] += 1
        self.outcomes["connections"] += 1
        client.socket._response.connection.transport.abort()
        await client.gone()
        assert client.problems == []
        assert max(Counter(m["id"] for m in client.messages if "method" not in m).values()) == 1
        self.server.clients.remove(client)

    async def run(self, chance, seconds):
        end = asyncio.get_running_loop().time() + seconds
        while asyncio.get_running_loop().time() < end:
            await self.visit(chance)


async def settle(server, client):
    """End the turns, then wait for the server to let go of everything by itself."""
    app = server.app
    for _ in range(1000):
        for thread in app._services.loaded_threads():
            await client.request("turn/interrupt", threadId=thread.id, turnId="")
        busy = [
            name for name in app._services.tasks.names() if not name.startswith("server/workers")
        ]
        if not (left := [*busy, *app._services.scheduler.keys, *app._services.threads.loaded]):
            break
        await asyncio.sleep(0.02)
    gc.collect()
    return left


@pytest.mark.timeout(120 + 2 * SECONDS)
async def test_after_chaos_all_is_answered_and_closed_and_nothing_is_left(
    serve, model, workspace, connect, caplog
):
    server = await serve(config={"thread_unload_delay_secs": 0.02})
    chaos, chance, me = Chaos(server, workspace), random.Random(SEED), psutil.Process()

    def respond(_):
        model.requests.clear()
        return random_answer(chance)

    model.respond = respond
    judge = await connect(server.app, optOutNotificationMethods=["thread/status/changed"])
    await judge.call("command/exec", command=["true"])  # opens what stays open for good
    await judge.call("thread/list")
    before = descriptors(model)
    await asyncio.gather(
        *(chaos.run(random.Random(f"{SEED}.{n}"), SECONDS) for n in range(CLIENTS))
    )
    assert await settle(server, judge) == []
    assert server.app._services.hub.connections == {judge.connection}
    guardian, *others = (child.cmdline() for child in me.children(recursive=True))
    assert others in ([], [guardian])  # one idle keeper may wait for the next command
    assert list((server.app._services.home.state / "locks").iterdir()) == []
    assert descriptors(model) == before

    turns = 0
    for archived in (False, True):
        for thread in (await judge.call("thread/list", limit=1000, archived=archived))["data"]:
            reader = await server.app._services.threads.reader(thread["id"])
            for turn in await reader.snapshot():
                assert turn.completed_at, "a turn was found cut off, not ended"
                assert not any(b'"inProgress"' in bytes(item) for item in turn.items)
                turns += 1
    assert turns > CLIENTS
    assert "ignore the end" not in caplog.text
    print(dict(chaos.outcomes), f"{turns} turns")


def descriptors(model):
    """How many of each kind are open, but for the kept-alive connections to the model."""
    port = int(model.url.rpartition(":")[2].removesuffix("/v1"))
    connections = psutil.Process().net_connections("tcp")
    pooled = {
        str(each.fd)
        for each in connections
        if each.raddr and port in (each.laddr.port, each.raddr.port)
    }
    links = (
        os.readlink(entry) for entry in os.scandir("/proc/self/fd") if entry.name not in pooled
    )
    return Counter(link.partition(":[")[0] for link in links)
