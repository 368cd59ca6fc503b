"""A server's life: starting, listening and stopping."""

import asyncio
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from turngate.host import NodeLink
from turngate.server import startup
from turngate.server.shutdown import Shutdown
from turngate.services import Services
from turngate.transports.listen import listen
from turngate.transports.listener import Listener, ListenError

if TYPE_CHECKING:
    from turngate.server.client import Client
    from turngate.transports.tokens import Auth


class Lifecycle:
    """Starts a server's parts and its listeners, and ends them, once."""

    def __init__(self, services: Services, node_link: NodeLink | None) -> None:
        self.services = services
        self.listeners: list[Listener] = []
        self.clients: weakref.WeakSet[Client] = weakref.WeakSet()
        self.has_started = False
        self._node_link = node_link
        self._stopping = asyncio.Event()
        self._shutdown = Shutdown(services)
        self._warming: asyncio.Task[None] | None = None
        self._unstarted_workers: list[Callable[[], object]] = []

    async def start(self) -> None:
        if not self.services.phase.ready:
            raise RuntimeError("a server runs once: make a new AppServer")
        if not self.has_started:  # a host may call `serve` inside `async with`
            try:
                await startup.prepare(self.services)
                if self._node_link:
                    await self._listen_for_nodes(self._node_link)
            except BaseException:
                await self.end(hand_over=True)
                raise
        self.has_started = True
        host = self.services.host
        if host.resumes_turns and not host.reads_resume_turns:  # the command waits until it listens
            self.warm_up()
        while self._unstarted_workers:
            self._unstarted_workers.pop(0)()

    async def serve(
        self,
        url: str,
        *,
        auth: "Auth | None",
        advertise: str | None,
        on_ready: Callable[[str], object] | None,
    ) -> None:
        """Listen until `stop`, or until the listener's input ends."""
        listener = await self._listen(url, auth, advertise)
        self.services.workers.spawn("end of input", self._stop_with(listener))
        if listener.reconnects:
            self.warm_up()
        if on_ready:
            on_ready(listener.url)
        await self._stopping.wait()

    def stop(self, *, hand_over: bool) -> None:
        """Ask `serve` to end. Asked again, the shutdown hurries."""
        if not hand_over:
            self._shutdown.stop_turns()
        if self._stopping.is_set():
            self._shutdown.hurry()
        self._stopping.set()

    async def end(self, *, hand_over: bool) -> None:
        """Shut down, and then close the clients in this process."""
        if not hand_over:
            self._shutdown.stop_turns()
        self._stopping.set()
        await self._shutdown.run(self.listeners, self._let_runs_catch_up)
        for client in list(self.clients):
            client.close()

    def add_worker(self, start: Callable[[], object]) -> None:
        if self.has_started:
            start()
        else:
            self._unstarted_workers.append(start)

    def warm_up(self) -> asyncio.Task[None]:
        """Load what turns need and start the workers, once."""
        if not self._warming:
            self._warming = self.services.workers.spawn("warm up", startup.warm_up(self.services))
        return self._warming

    async def _listen(self, url: str, auth: "Auth | None", advertise: str | None) -> Listener:
        # With a link for the nodes, any later listener is for clients alone.
        router = None if self._node_link and self.has_started else self.services.router
        if router:
            from turngate.cluster.address import check_address

            check_address(url, advertise)
            auth = auth and router.guard(auth)
        elif advertise and self._node_link:
            raise ListenError("give `advertise` to the NodeLink alone")
        elif advertise:
            raise ListenError("--advertise needs --store postgresql://HOST/DATABASE")
        listener = await listen(url, self.services.hub, self.services.home.socket, auth=auth)
        self.listeners.append(listener)
        if router and url.startswith("ws://"):
            await router.advertise(advertise or listener.url)
        return listener

    async def _listen_for_nodes(self, link: NodeLink) -> None:
        from turngate.transports.tokens import CapabilityToken

        if not link.listen.startswith("ws://"):
            raise ListenError('give a NodeLink listen="ws://IP:PORT"')
        await self._listen(link.listen, CapabilityToken.of(link.secret), link.advertise)
        self.warm_up()

    async def _let_runs_catch_up(self) -> None:
        if self.clients:
            from turngate.server.client import let_runs_catch_up

            await let_runs_catch_up(self.clients)

    async def _stop_with(self, listener: Listener) -> None:
        await listener.finished.wait()
        self._stopping.set()
