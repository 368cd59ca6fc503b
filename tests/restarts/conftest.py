"""Servers in this process that share a home, and that can die as if they were killed."""

import asyncio

import pytest

from turngate import Limits
from turngate.server.app import services_of
from turngate.store.records import StoreError

APPROVAL = "item/commandExecution/requestApproval"


class Host:
    """One life of a program, with a client."""

    def __init__(self, app, client):
        self.app, self.client, self.services = app, client, services_of(app)
        self.died = asyncio.Event()
        self.commits = 0
        self.dies_at = None
        """The commit, counted from 1, after which it dies. With a half less: just before it."""
        database = self.services.store.database
        self._write, database.write = database.write, self._counted

    async def _counted(self, job, name="", *, claims=False):
        self.commits += 1
        number = self.commits
        if self.dies_at == number - 0.5:
            self.die()
        if self.died.is_set():
            await asyncio.sleep(0)
            if claims or not name:
                raise StoreError("the server is dead")
            return None
        result = await self._write(job, name, claims=claims)
        if self.dies_at == number:
            self.die()
            await asyncio.sleep(0)
        return result

    def die(self):
        """From now on, nothing that it does reaches the store or the client."""
        self.died.set()
        self.client.close()
        for thread in self.services.loaded_threads():
            if thread.turn:
                thread.turn.interrupt()

    async def kill(self):
        self.die()
        self.app.stop()
        await self.app.__aexit__()

    async def read(self, thread):
        """The thread's last turn."""
        read = await self.client.call("thread/read", threadId=thread, includeTurns=True)
        return read["thread"]["turns"][-1]

    async def waiting(self):
        return (await self.client.call("turngate/approval/list"))["data"]

    async def finished(self, thread):
        """The thread's last turn once it is over, with no client's help."""
        while (turn := await self.read(thread))["status"] == "inProgress":
            seen = len(self.client.messages)
            await asyncio.wait([news := asyncio.create_task(self._news(seen))], timeout=0.05)
            news.cancel()
        return turn

    async def _news(self, seen):
        await self.client.message("thread/status/changed", seen)


@pytest.fixture
def boot(start_app, connect, model):
    """`await boot(setup, **config)` starts the program again. `setup` registers its tools."""

    async def start(setup=None, *, limits=None, backend=None, program="tests", **config):
        config = {"resume_turns": True, "sandbox_mode": "danger-full-access"} | config
        app = await start_app(
            config=config if backend else model.config() | config,
            limits=limits or Limits(turn_grace_seconds=0),
            backend=backend,
            program=program,
        )
        if setup:
            setup(app)
        host = Host(app, None)
        host.client = await connect(app)
        return host

    return start
