"""Real `turngate` processes, and clients for each transport.

Fixtures: `start_server`, and `server` with its client `remote`, once for each transport.
"""

import asyncio
import contextlib
import json
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import aiohttp
import pytest

from tests.support.client import Client
from tests.support.programs import TURNGATE

TRANSPORTS = ["stdio", "ws", "unix"]
_LONGEST_LINE = 1 << 27


class _StreamClient(Client):
    """`reading.clear()` makes it slow. `gone()` waits for the end of the connection."""

    def __init__(self, schema):
        super().__init__(schema)
        self.reading = asyncio.Event()
        self.reading.set()
        self._reader = asyncio.create_task(self._read())

    async def _read(self):
        try:
            async for frame in self._frames():
                self.received(frame)
                await self.reading.wait()
        finally:
            self.ended()

    async def gone(self):
        self.reading.set()
        await self._reader


class StdioClient(_StreamClient):
    def __init__(self, schema, process):
        self.stdin, self._stdout = process.stdin, process.stdout
        super().__init__(schema)

    def _frames(self):
        return self._stdout

    def send(self, frame):
        self.stdin.write(frame + b"\n")

    def close(self):
        self.stdin.close()


class WsClient(_StreamClient):
    def __init__(self, schema, socket):
        self.socket = socket
        self.goodbye = None
        """The code and the reason of the server's closing frame."""
        self._outgoing = asyncio.Queue()
        self._writer = asyncio.create_task(self._write())
        super().__init__(schema)

    @staticmethod
    def route(url):
        """The connector and the HTTP address that reach a server's URL."""
        return aiohttp.TCPConnector(), url.replace("ws:", "http:")

    async def _frames(self):
        try:
            while (message := await self.socket.receive()).type is aiohttp.WSMsgType.TEXT:
                yield message.data
            if message.type is aiohttp.WSMsgType.CLOSE:
                self.goodbye = message.data, message.extra
        finally:
            self._outgoing.put_nowait(None)
            await self._writer

    async def _write(self):
        with contextlib.suppress(ConnectionError):
            while (frame := await self._outgoing.get()) is not None:
                await self.socket.send_frame(frame, aiohttp.WSMsgType.TEXT)
        await self.socket.close()

    def send(self, frame):
        self._outgoing.put_nowait(frame)

    def close(self):
        """Leave, after what was sent so far."""
        self._outgoing.put_nowait(None)


class UnixClient(WsClient):
    @staticmethod
    def route(url):
        return aiohttp.UnixConnector(url.removeprefix("unix://")), "http://localhost"


class Endpoint:
    """Opens clients to a socket URL, also that of a server in this process."""

    def __init__(self, schema, url):
        self.url, self.clients, self._schema = url, [], schema
        self._kind = UnixClient if url.startswith("unix:") else WsClient
        self._sessions = contextlib.AsyncExitStack()

    async def open(self, headers=None):
        """A client that has not initialized."""
        session, address = await self._session()
        socket = await session.ws_connect(address, headers=headers, max_msg_size=0)
        self.clients.append(client := self._kind(self._schema, socket))
        return client

    async def connect(self, headers=None, **capabilities):
        client = await self.open(headers)
        await client.initialize(**capabilities)
        return client

    async def status(self, path, headers=None):
        """The HTTP status of a probe."""
        session, address = await self._session()
        async with session.get(address + path, headers=headers) as response:
            return response.status

    async def aclose(self):
        for client in self.clients:
            client.close()
            await client.gone()
        await self._sessions.aclose()
        assert [problem for client in self.clients for problem in client.problems] == []

    async def _session(self):
        connector, address = self._kind.route(self.url)
        session = aiohttp.ClientSession(connector=connector)
        return await self._sessions.enter_async_context(session), address


class Server(Endpoint):
    """A process. On stdio, `open` and `connect` give its only client."""

    def __init__(self, schema, process):
        super().__init__(schema, "stdio://")
        self.process, self.pid = process, process.pid
        self.log = ""
        """Its stderr so far."""
        self._logged = asyncio.Event()
        self._logger = asyncio.create_task(self._read_log())

    async def open(self, headers=None):
        if self.url != "stdio://":
            return await super().open(headers)
        self.clients.append(client := StdioClient(self._schema, self.process))
        return client

    async def logged(self, pattern):
        """The first match in the log, whenever it comes."""
        while not (found := re.search(pattern, self.log)):
            assert not self._logger.done(), f"the server ended:\n{self.log}"
            self._logged.clear()
            await self._logged.wait()
        return found

    async def listening(self):
        self.url = (await self.logged(r"listening on (.+)\n"))[1]
        self._kind = UnixClient if self.url.startswith("unix:") else WsClient

    async def stop(self, number=signal.SIGTERM):
        """Send a signal, and return the exit status."""
        self.process.send_signal(number)
        return await self.exited()

    async def exited(self):
        await self._logger
        return await self.process.wait()

    async def aclose(self):
        for number in (signal.SIGTERM, signal.SIGINT):  # the second skips the waits
            with contextlib.suppress(ProcessLookupError):
                self.process.send_signal(number)
        await asyncio.wait([self._logger], timeout=15)
        hung = not self._logger.done()
        if hung:
            self.process.kill()
        try:
            await super().aclose()
        finally:
            await self._logger
            self.process.stdin.close()
            await self.process.stdout.read()
            await self.process.wait()
        assert not hung, f"the server did not stop:\n{self.log}"
        assert "Traceback" not in self.log, self.log

    async def _read_log(self):
        async for line in self.process.stderr:
            self.log += line.decode()
            self._logged.set()
        self._logged.set()


@pytest.fixture
def socket_folder():
    """Short enough for a socket's path, which `tmp_path` is not."""
    yield (folder := Path(tempfile.mkdtemp(prefix="tg", dir="/tmp")))
    shutil.rmtree(folder)


@pytest.fixture
async def start_server(schema, environ, workspace, socket_folder):
    """`await start_server("ws", "-c", "model=x", env={...})`. The transport may also be a URL."""
    servers = []
    async with contextlib.AsyncExitStack() as stack:

        async def start(transport="stdio", *arguments, env=None):
            urls = {
                "stdio": "stdio://",
                "ws": "ws://127.0.0.1:0",
                "unix": f"unix://{socket_folder}/{len(servers)}.sock",
            }
            process = await asyncio.create_subprocess_exec(
                *(TURNGATE, "app-server", "--listen", urls.get(transport, transport), *arguments),
                **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
                env={**environ, **(env or {})},
                limit=_LONGEST_LINE,
            )
            servers.append(server := Server(schema, process))
            stack.push_async_callback(server.aclose)
            if transport != "stdio":
                await server.listening()
            return server

        yield start


@pytest.fixture(params=TRANSPORTS)
async def server(request, start_server):
    return await start_server(request.param)


@pytest.fixture
async def remote(server):
    """An initialized client of `server`."""
    return await server.connect()


@pytest.fixture
def scripted_home(model, home):
    """Has every server on this home use the scripted model, with no sandbox."""
    settings = model.config() | {"sandbox_mode": "danger-full-access"}
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    (home / "config.toml").write_text("".join(lines))


@pytest.fixture
async def serve(start_app, schema):
    """Runs `AppServer.serve` on a WebSocket in this process. It has `app` and `serving`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**options):
            app, ready = await start_app(**options), asyncio.get_running_loop().create_future()
            serving = asyncio.create_task(app.serve("ws://127.0.0.1:0", on_ready=ready.set_result))
            endpoint = Endpoint(schema, await ready)
            endpoint.app, endpoint.serving = app, serving
            stack.push_async_callback(endpoint.aclose)
            stack.push_async_callback(asyncio.wait_for, serving, 30)
            stack.callback(app.stop)
            stack.callback(app.stop)
            return endpoint

        yield start
