"""One server across its restarts. It runs while a thread holds it or a call uses it."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import LoginRequiredError, McpDefinition, McpError
from turngate.protocol.mcp import ConnectionStatus, StartupState
from turngate.runtime import Supervisor

if TYPE_CHECKING:
    from turngate.mcp.sdk.connector import Connector
    from turngate.mcp.sdk.session import McpSession

Holder = Callable[["McpConnection", StartupState], None]
"""What keeps a connection for a thread, and is told of each change in its state."""
log = logging.getLogger(__name__)

IDLE_SECONDS = 60.0
_LONGEST_BACKOFF = 60


class McpConnection:
    """Starts a server when it is needed, stops it when idle, and restarts it after failures."""

    def __init__(
        self,
        definition: McpDefinition,
        owner: McpCaller | None,
        connector: Callable[[], Awaitable["Connector"]],
        tasks: Supervisor,
    ) -> None:
        """Start nothing yet. `owner`, if any, takes the questions that belong to no single call."""
        self.definition = definition
        self.status: ConnectionStatus = "notStarted"
        self.error: McpError | None = None
        self.session: McpSession | None = None
        """The latest session, which keeps its tool list after it has ended."""
        self.holders: set[Holder] = set()
        self.tasks = tasks
        self._owner = owner
        self._connector = connector
        self._running: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._settled.set()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._called = False
        self._uses = 0
        self._failures = 0
        self._retry_at = 0.0

    @property
    def in_use(self) -> bool:
        return bool(self.holders or self._uses)

    def hold(self, holder: Holder) -> None:
        """Start the server unless its tools are known and good, and tell the holder its state."""
        self.holders.add(holder)
        if self.status == "starting":
            holder(self, "starting")
        elif self.session and not self.error:
            holder(self, "ready")
        else:
            self._failures = 0
            self._start()

    def release(self, holder: Holder) -> None:
        self.holders.discard(holder)
        if self.status == "starting":
            holder(self, "cancelled")
        self._stop_if_unneeded()

    @contextlib.contextmanager
    def use(self, *, is_call: bool) -> Iterator[None]:
        """Keep the server running for the block.

        A call may leave state in the server, so after one it is never stopped for being idle.
        """
        self._uses += 1
        self._called |= is_call
        try:
            yield
        finally:
            self._uses -= 1
            self._stop_if_unneeded()

    async def settled(self) -> None:
        await self._settled.wait()

    async def connected(self) -> "McpSession":
        """Start the server if need be, and wait for it."""
        if self.session and self.session.lost and self.status == "connected" and self._running:
            await asyncio.wait([self._running])
        if self.status not in ("starting", "connected"):
            if self.error and (wait := self._retry_at - time.monotonic()) > 0:
                again = f"it can be started again in {math.ceil(wait)} s"
                raise McpError(f"{self.error.message}; {again}", self.error.reason)
            self._start()
        await self._settled.wait()
        if self.status != "connected" or not self.session:
            error = self.error or McpError(f"MCP server `{self.definition.name}` was stopped")
            raise McpError(error.message, error.reason)
        return self.session

    def stop(self) -> None:
        """Tell the server to stop. `tasks.join()` waits until it is gone."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._running:
            self._running.cancel()
            self._running = None
            self.status = "notStarted"
            self._settled.set()

    def _stop_if_unneeded(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if not self.in_use:
            self.stop()
        elif self.status == "connected" and not (self._called or self._uses):
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.stop)

    def _start(self) -> None:
        waking = self.session is not None and not self.error  # to clients it was ready all along
        self.status = "starting"
        self.error = None
        self._settled.clear()
        self._running = self.tasks.spawn(self.definition.name, self._run(announce=not waking))
        if not waking:
            self._tell("starting")

    async def _run(self, *, announce: bool) -> None:
        """Hold one session until it is lost. The SDK wants it entered and left by one task."""
        session = None
        try:
            connector = await self._connector()
            async with connector.connect(self.definition, self._owner, self.tasks) as session:
                if self._running is not asyncio.current_task():
                    return  # the SDK swallowed the cancellation of `stop`
                self.session = session
                self.status = "connected"
                self._settled.set()
                self._stop_if_unneeded()
                if announce:
                    self._tell("ready")
                await session.until_lost()
        except McpError as error:
            if self._running is asyncio.current_task():
                self._failed(error, had_worked=bool(session and session.has_answered))

    def _failed(self, error: McpError, *, had_worked: bool) -> None:
        log.warning("%r", error.message)  # its stderr must not pass for lines of our own
        self._failures = 1 if had_worked else self._failures + 1
        self._retry_at = time.monotonic() + min(2 ** (self._failures - 1) - 1, _LONGEST_BACKOFF)
        self._running = None
        self.error = error
        self.status = (
            "authenticationRequired" if isinstance(error, LoginRequiredError) else "failed"
        )
        self._settled.set()
        self._tell("failed")

    def _tell(self, state: StartupState) -> None:
        for holder in list(self.holders):
            holder(self, state)
