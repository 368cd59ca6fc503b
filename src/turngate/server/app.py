"""`AppServer` joins the parts. It sets no signal handler, loop policy or log handler."""

import asyncio
import contextlib
import importlib
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from turngate.config.home import Home
from turngate.limits import Limits
from turngate.methods import FAMILIES
from turngate.methods.host import HostOptions
from turngate.methods.services import Services
from turngate.protocol.errors import RpcError, shutting_down
from turngate.protocol.handshake import ClientInfo, InitializeResult
from turngate.rpc.connection import Connection
from turngate.rpc.hub import Hub
from turngate.rpc.registry import Registry
from turngate.runtime import Periodic, Scope, Supervisor, exclusive
from turngate.server.client import Client, RequestHandler
from turngate.server.shutdown import Shutdown
from turngate.transports.listen import STDIO, Listener, ListenError, listen
from turngate.version import PROTOCOL_VERSION, RELEASE

if TYPE_CHECKING:
    from turngate.providers.model import Provider
    from turngate.threads.turn import Backend
    from turngate.transports.asgi import AsgiEndpoint, Authenticate
    from turngate.transports.tokens import Auth

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Awaitable[object]])


class AppServer:
    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        backend: "Backend | None" = None,
        provider: "Provider | None" = None,
        store: str | os.PathLike[str] | None = None,
        environ: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        private_paths: Sequence[Path] = (),
    ) -> None:
        """It does no I/O. docs/library.md describes each option."""
        environ = os.environ if environ is None else environ
        self.home = Home(home, environ)
        registry, tasks = Registry(FAMILIES), Supervisor("server")
        self.method = registry.method
        self.hub = Hub(registry, tasks.child("connections"), limits or Limits(), self._greet)
        host = HostOptions(backend, provider, store, environ)
        environ = host.database.without_password() if host.database else environ
        overrides = host.overrides() | dict(config or {})
        self.services = Services(
            self.hub, tasks, self.home, overrides, environ, private_paths, host
        )
        self.hub.services = self.services
        self._listeners: list[Listener] = []
        self._stopping = asyncio.Event()
        self._shutdown = Shutdown(self.services)
        self._warming: asyncio.Task[None] | None = None
        self._periodic: list[tuple[Callable[[], Awaitable[object]], float]] = []
        self._entered = False

    def tool(self, *, approval: bool = False, default: bool = True) -> Callable[[F], F]:
        """Offer `async def name(call: ToolCall, ...)` to the model, described by its docstring.

        With `approval`, each call needs one. Without `default`, only `set_tools` turns it on.
        """

        def register(function: F) -> F:
            self.services.host.tools.add(function, approval, default)
            return function

        return register

    async def set_tools(self, thread_id: str, names: Collection[str] | None) -> None:
        """Choose the host's tools for a thread's next turns, for good. None: the default ones."""
        self.services.host.tools.check(names or ())
        chosen, services = None if names is None else list(names), self.services
        change = partial(services.threads.set_host_tools, thread_id, chosen)
        await self.hub.scheduler.run(
            "set tools", exclusive("thread", thread_id), change, services.background
        )

    def every(self, seconds: float) -> Callable[[F], F]:
        """Run `async def work()` at the start, and again this long after each run ends."""

        def register(work: F) -> F:
            self._periodic.append((work, seconds))
            if self._entered:
                self._start_periodic()
            return work

        return register

    def submit(
        self, name: str, scope: Scope, work: Callable[[], Awaitable[T]]
    ) -> asyncio.Future[T]:
        """Queue a background job. No disconnect skips it, and shutdown waits for it."""
        if not self.hub.accepting:
            raise shutting_down()
        return self.hub.scheduler.queue(name, scope, work, self.services.background)

    def asgi(
        self, authenticate: "Authenticate", *, origins: Collection[str] = ()
    ) -> "AsgiEndpoint":
        """The WebSocket endpoint as an ASGI application. Serve it inside `async with app`."""
        from turngate.transports.asgi import AsgiEndpoint

        endpoint = AsgiEndpoint(self.hub, self.services.tasks.child("asgi"), authenticate, origins)
        self._listeners.append(endpoint)
        return endpoint

    async def __aenter__(self) -> Self:
        if not self.hub.ready:
            raise RuntimeError("a server runs once: make a new AppServer")
        if self.services.host.database and not self._entered:
            try:
                await self.services.join_nodes()
            except BaseException:
                await self.__aexit__()
                raise
        self._entered = True
        self._start_periodic()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stopping.set()
        await self._shutdown.run(self._listeners)
        for connection in list(self.hub.connections):
            if isinstance(client := connection.outbox.sink, Client):
                client.close()

    async def serve(
        self,
        url: str = STDIO,
        *,
        auth: "Auth | None" = None,
        advertise: str | None = None,
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Listen until `stop` or the end of stdin, then shut down. `on_ready` gets the real URL."""
        async with self:
            listener = await self._listen(url, auth, advertise)
            self.services.workers.spawn("end of input", self._stop_with(listener))
            if listener.reconnects:
                self._warm_up()
            if on_ready:
                on_ready(listener.url)
            await self._stopping.wait()

    def stop(self) -> None:
        """Have `serve` shut down. A second call skips the waits, but still records the turns."""
        if self._stopping.is_set():
            self._shutdown.hurry()
        self._stopping.set()

    @contextlib.asynccontextmanager
    async def connect(
        self, name: str = "host", *, on_request: RequestHandler | None = None
    ) -> AsyncIterator[Client]:
        """A client in this process. It passes the same gate and queues as any other."""
        if not self._entered:
            raise RuntimeError("enter the server first: async with app, app.connect() as client")
        with contextlib.closing(Client(self.hub, on_request)) as client:
            info = {"name": name, "version": RELEASE}
            capabilities = {"experimentalApi": True}
            await client.call("initialize", {"clientInfo": info, "capabilities": capabilities})
            yield client

    async def _listen(self, url: str, auth: "Auth | None", advertise: str | None) -> Listener:
        if router := self.services.router:
            from turngate.cluster.address import check_address

            check_address(url, advertise)
            auth = auth and router.guard(auth)
        elif advertise:
            raise ListenError("--advertise needs --store postgresql://HOST/DATABASE")
        self._listeners.append(listener := await listen(url, self.hub, self.home.socket, auth))
        if router and url.startswith("ws://"):
            await router.advertise(advertise or listener.url)
        return listener

    def _start_periodic(self) -> None:
        while self._periodic:
            work, seconds = self._periodic.pop(0)
            Periodic(work.__name__, work, seconds, self.services.workers)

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
            warnings = (await self.services.config.load(os.curdir)).warnings
        except RpcError as error:
            warnings = [ConfigWarning(error.message)]
        for warning in warnings:
            connection.notify(warning)

    def _greet(self, connection: Connection, client: ClientInfo) -> InitializeResult:
        if not connection.is_relay:
            self.services.workers.spawn(f"welcome {connection.id}", self._welcome(connection))
        system, terminal = os.uname(), self.services.environ.get("TERM") or "unknown"
        return InitializeResult(
            f"{client.name}/{PROTOCOL_VERSION} ({system.sysname} {system.release};"
            f" {system.machine}) {terminal} ({client.name}; {client.version}) turngate/{RELEASE}",
            str(self.home.root),
            "unix",
            "macos" if sys.platform == "darwin" else sys.platform,
        )
