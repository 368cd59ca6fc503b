"""`AppServer` joins the parts. It sets no signal handler, loop policy or log handler."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from turngate.config.home import Home
from turngate.methods import FAMILIES
from turngate.methods.services import Services
from turngate.protocol.handshake import ClientInfo, InitializeResult
from turngate.rpc.connection import Connection
from turngate.rpc.hub import Hub
from turngate.rpc.limits import Limits
from turngate.rpc.registry import Registry
from turngate.runtime import Supervisor
from turngate.version import PROTOCOL_VERSION, RELEASE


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

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in list(self.hub.connections):
            connection.close()
        await asyncio.sleep(0)
        await self.services.closers.aclose()
        await self.services.tasks.stop(5)

    def _greet(self, connection: Connection, client: ClientInfo) -> InitializeResult:
        system, terminal = os.uname(), self.services.environ.get("TERM") or "unknown"
        return InitializeResult(
            f"{client.name}/{PROTOCOL_VERSION} ({system.sysname} {system.release};"
            f" {system.machine}) {terminal} ({client.name}; {client.version}) turngate/{RELEASE}",
            str(self.home.root),
            "unix",
            "macos" if sys.platform == "darwin" else sys.platform,
        )
