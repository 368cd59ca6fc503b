"""`AppServer` joins the parts. It sets no signal handler, loop policy or log handler."""

import asyncio
import contextlib
import importlib
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from turngate.config.home import Home
from turngate.methods import FAMILIES
from turngate.methods.services import Services
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import ClientInfo, InitializeResult
from turngate.rpc.connection import Connection
from turngate.rpc.hub import Hub
from turngate.rpc.limits import Limits
from turngate.rpc.registry import Registry
from turngate.runtime import Supervisor
from turngate.server.client import Client
from turngate.server.shutdown import Shutdown
from turngate.transports.listen import STDIO, Listener, listen
from turngate.version import PROTOCOL_VERSION, RELEASE

if TYPE_CHECKING:
    from turngate.transports.tokens import Auth


class AppServer:
    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        environ: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        private_paths: Sequence[Path] = (),
    ) -> None:
        """`config` maps dotted keys to values, like `-c`. The sandbox hides `private_paths`."""
        environ = os.environ if environ is None else environ
        self.home = Home(home, environ)
        registry, tasks = Registry(FAMILIES), Supervisor("server")
        self.method = registry.method
        self.hub = Hub(registry, tasks.child("connections"), limits or Limits(), self._greet)
        self.services = Services(self.hub, tasks, self.home, config or {}, environ, private_paths)
        self.hub.services = self.services
        self._listener: Listener | None = None
        self._stopping = asyncio.Event()
        self._shutdown = Shutdown(self.services)
        self._warming: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stopping.set()
        await self._shutdown.run(self._listener)
        for connection in list(self.hub.connections):
            if isinstance(client := connection.outbox.sink, Client):
                client.close()

    async def serve(
        self,
        url: str = STDIO,
        *,
        auth: "Auth | None" = None,
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Listen until `stop` or the end of stdin, then shut down. `on_ready` gets the real URL."""
        async with self:
            self._listener = await listen(url, self.hub, self.home.socket, auth)
            self.services.workers.spawn("end of input", self._stop_with(self._listener))
            if self._listener.reconnects:
                self._warm_up()
            if on_ready:
                on_ready(self._listener.url)
            await self._stopping.wait()

    def stop(self) -> None:
        """Have `serve` shut down. A second call skips the waits, but still records the turns."""
        if self._stopping.is_set():
            self._shutdown.hurry()
        self._stopping.set()

    @contextlib.asynccontextmanager
    async def connect(self, name: str = "host") -> AsyncIterator[Client]:
        """A client in this process. It passes the same gate and queues as any other."""
        with contextlib.closing(Client(self.hub)) as client:
            info = {"name": name, "version": RELEASE}
            capabilities = {"experimentalApi": True}
            await client.call("initialize", {"clientInfo": info, "capabilities": capabilities})
            yield client

    async def _stop_with(self, listener: Listener) -> None:
        await listener.finished.wait()
        self._stopping.set()

    def _warm_up(self) -> asyncio.Task[None]:
        """Load what turns need and start the workers, once."""

        async def load() -> None:
            await asyncio.to_thread(importlib.import_module, "turngate.methods.turns")
            self.services.background.spawn("start telemetry", self.services.telemetry.start())

        async def warm_up() -> None:
            # Shutdown waits for this part, so that even the shortest run exports its requests.
            await asyncio.wait([self.services.background.spawn("load", load())])
            self.services.workers.spawn("load the HTTP client", self.services.providers.warm())
            self.services.start_workers()

        self._warming = self._warming or self.services.workers.spawn("warm up", warm_up())
        return self._warming

    async def _welcome(self, connection: Connection) -> None:
        """Behind the reply to `initialize`, which on stdio waits for nothing else."""
        await asyncio.sleep(0)
        await asyncio.wait([self._warm_up()])
        from turngate.protocol.config import ConfigWarning

        try:
            warnings = (await self.services.config.load(os.getcwd())).warnings
        except RpcError as error:
            warnings = [ConfigWarning(error.message)]
        for warning in warnings:
            connection.notify(warning)

    def _greet(self, connection: Connection, client: ClientInfo) -> InitializeResult:
        self.services.workers.spawn(f"welcome {connection.id}", self._welcome(connection))
        system, terminal = os.uname(), self.services.environ.get("TERM") or "unknown"
        return InitializeResult(
            f"{client.name}/{PROTOCOL_VERSION} ({system.sysname} {system.release};"
            f" {system.machine}) {terminal} ({client.name}; {client.version}) turngate/{RELEASE}",
            str(self.home.root),
            "unix",
            "macos" if sys.platform == "darwin" else sys.platform,
        )
