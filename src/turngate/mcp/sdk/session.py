"""One connection to a server. Results leave it as plain JSON, and failures as `McpError`."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any, cast

import mcp_types as types
import msgspec
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import LoginRequiredError, McpError, SessionExpiredError
from turngate.mcp.sdk.health import TransportHealth
from turngate.mcp.sdk.listing import plain, split_pages, whole_list
from turngate.mcp.sdk.mending import mend_results
from turngate.mcp.sdk.questions import Requests
from turngate.mcp.sdk.structured import pack_structured, unpacked
from turngate.protocol.mcp import ToolCallResult
from turngate.protocol.wire import Json
from turngate.runtime import Refresher, Supervisor
from turngate.runtime.fairness import let_others_reply
from turngate.version import RELEASE

log = logging.getLogger(__name__)
_LIST_SECONDS = 30
_LISTEN_AGAIN_SECONDS = 5


class McpSession:
    """The SDK's client for one run of a server, with a tool list that it keeps current."""

    def __init__(
        self,
        transport: Any,
        *,
        mode: str,
        health: TransportHealth,
        owner: McpCaller | None,
        tasks: Supervisor,
    ) -> None:
        self.tools: dict[str, Json] = {}
        self.info: Json | None = None
        self.capabilities: Json = {}
        self.instructions = ""
        self.greeted = False
        self.has_answered = False
        self._health = health
        self._tasks = tasks.child("session")
        self._requests = Requests(health.name, owner)
        self._tool_list = Refresher(f"tool list of {health.name}", self._list_again, self._tasks)
        self._client = Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="turngate", version=RELEASE),
            elicitation_callback=self._requests.elicit,
            message_handler=self._notified,
            validate_tool_results=False,  # the tool has run, so its result must be shown
            middleware=[split_pages, mend_results, pack_structured],
            cache=None,
        )

    @property
    def lost(self) -> bool:
        return self._health.lost.is_set()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._client as client:
            try:
                self.greeted = True
                self.capabilities = plain(client.server_capabilities)
                self.info = plain(client.server_info) if client.server_info else None
                self.instructions = (client.instructions or "").strip()
                await self._list_tools()
                changes = self.capabilities.get("tools", {}).get("listChanged")
                if changes and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    self._tasks.spawn("changes", self._listen())
                yield
            finally:
                self._tool_list.stop()
                self._tasks.cancel()

    async def until_lost(self) -> None:
        await self._health.lost.wait()
        assert self._health.error
        raise self._health.error

    async def call_tool(
        self, name: str, arguments: Json, meta: Json, caller: McpCaller, seconds: float
    ) -> ToolCallResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            if caller.on_progress:
                caller.on_progress(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        async with self._request(caller, seconds):
            result = await self._client.call_tool(
                name, arguments, progress_callback=report, meta=cast(Any, meta)
            )
        self.has_answered = True
        with contextlib.suppress(TimeoutError, McpError):  # for the model's very next step
            async with asyncio.timeout(1):
                await self._tool_list.ensure()
        whole = msgspec.convert(unpacked(plain(result)), ToolCallResult)
        await let_others_reply()
        return whole

    async def read_resource(
        self, uri: str, meta: Json | None, caller: McpCaller | None, seconds: float
    ) -> list[Json]:
        async with self._request(caller, seconds):
            result = await self._client.read_resource(uri, meta=cast(Any, meta))
        self.has_answered = True
        return [plain(each) for each in result.contents]

    async def resources(self, seconds: float) -> list[Json]:
        async with self._request(None, seconds):
            return await whole_list(self._client.list_resources, "resources")

    async def resource_templates(self, seconds: float) -> list[Json]:
        async with self._request(None, seconds):
            return await whole_list(self._client.list_resource_templates, "resource_templates")

    @contextlib.asynccontextmanager
    async def _request(self, caller: McpCaller | None, seconds: float) -> AsyncIterator[None]:
        if self._health.error:
            raise McpError(self._health.error.message, self._health.error.reason)
        try:
            async with self._requests.one(caller, seconds):
                yield
        except TimeoutError:
            late = f"MCP server `{self._health.name}` did not answer in {seconds:g} s"
            raise McpError(f"{late}; the request may still take effect", "mcpTimeout") from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError):  # the owner task is about to learn why
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._health.lost.wait(), 1)
            failure = self._health.failure(error)
            if isinstance(failure, LoginRequiredError | SessionExpiredError):
                self._health.lose(failure)
            raise failure from None

    async def _list_tools(self) -> None:
        if "tools" in self.capabilities:
            listed = await whole_list(self._client.list_tools, "tools")
            self.tools = {tool["name"]: tool for tool in listed}

    async def _list_again(self) -> None:
        try:
            await asyncio.wait_for(self._list_tools(), _LIST_SECONDS)
        except Exception as error:
            raise self._health.failure(error) from None

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tool_list.mark()

    async def _listen(self) -> None:
        """Ask to hear of changed tools, as a client must from protocol 2026-07-28 on."""
        while True:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._tool_list.mark()  # for what changed before it listened
                    async for _ in changes:
                        self._tool_list.mark()
            except Exception as error:
                log.debug("%s does not report changes: %r", self._health.name, error)
            await asyncio.sleep(_LISTEN_AGAIN_SECONDS)
