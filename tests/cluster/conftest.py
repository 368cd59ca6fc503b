"""Real nodes on a real PostgreSQL, behind one token, with a short lease."""

import asyncio
import contextlib
import hashlib
import signal

import pytest

from tests.support.processes import alive
from turngate.testing import call

TOKEN = "the token that all clients share"


class Cluster:
    lease = 3

    def __init__(self, start_server, database, env, workspace):
        self.database, self.nodes = database, []
        self._start_server, self._env, self._workspace = start_server, env, workspace

    async def start(self, *flags, url="ws", store=None):
        digest = hashlib.sha256(TOKEN.encode()).hexdigest()
        if "--ws-auth" not in flags:
            flags += "--ws-auth", "capability-token", "--ws-token-sha256", digest
        flags += "--store", store or self.database.bare_url, "--lease", str(self.lease)
        self.nodes.append(node := await self._start_server(url, *flags, env=self._env))
        return node

    async def clients(self):
        """Starts three nodes together, and gives a client of each."""
        await asyncio.gather(self.start(), self.start(), self.start())
        return [await self.connect(node) for node in self.nodes]

    async def connect(self, node, token=TOKEN, **capabilities):
        return await node.connect({"Authorization": f"Bearer {token}"}, **capabilities)

    async def owner(self, thread):
        found = await self.database.fetch("SELECT address FROM owners WHERE name = $1", thread)
        return next((node for node in self.nodes if found == [(node.url,)]), None)

    def long_command(self):
        command = "echo $$ > pid.new; mv pid.new pid; exec sleep 600"
        return call("exec_command", cmd=command, yield_time_ms=30_000)

    async def command_pid(self):
        async with asyncio.timeout(20):
            while not (path := self._workspace / "pid").exists():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        pid = int(path.read_text())
        assert alive(pid)
        return pid

    @contextlib.contextmanager
    def paused(self, node):
        node.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            node.process.send_signal(signal.SIGCONT)


@pytest.fixture
def cluster(database, postgres, model, scripted_home, start_server, workspace):
    return Cluster(start_server, database, {"PGPASSWORD": postgres.password}, workspace)
