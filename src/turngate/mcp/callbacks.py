"""The loopback listeners to which browsers return from OAuth logins."""

import asyncio
import hmac

from aiohttp import web


class BrowserReturn:
    """The return that one login waits for. Its `state` tells it from the others."""

    def __init__(self) -> None:
        self.state = ""
        self.query = ""
        self.arrived = asyncio.Event()


class Callbacks:
    """Logins with the same fixed port share its listener, so that none holds up another."""

    def __init__(self) -> None:
        self._listeners: dict[int, web.ServerRunner] = {}
        self._ports: dict[BrowserReturn, int] = {}
        self._changing = asyncio.Lock()

    async def expect(self, awaited: BrowserReturn, port: int) -> int:
        """Listen for a return on a port, or on a free one for 0. Gives that port."""
        async with self._changing:
            if port not in self._listeners:
                listener = web.ServerRunner(web.Server(self._callback, access_log=None))
                try:
                    await listener.setup()
                    await web.TCPSite(listener, "127.0.0.1", port).start()
                except BaseException:
                    await listener.cleanup()
                    raise
                port = listener.addresses[0][1]
                self._listeners[port] = listener
            self._ports[awaited] = port
            return port

    async def forget(self, awaited: BrowserReturn) -> None:
        async with self._changing:
            port = self._ports.pop(awaited, None)
            if port and port not in self._ports.values():
                await self._listeners.pop(port).cleanup()

    async def _callback(self, request: web.BaseRequest) -> web.Response:
        state = request.query.get("state", "").encode(errors="replace")
        for awaited in self._ports:
            if awaited.state and hmac.compare_digest(state, awaited.state.encode()):
                awaited.query = awaited.query or request.raw_path
                awaited.arrived.set()
                return web.Response(
                    text="You can close this page. The application shows the outcome."
                )
        return web.Response(status=400, text="This is not the login in progress.")
