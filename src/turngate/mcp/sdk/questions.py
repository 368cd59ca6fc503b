"""The requests in flight on one connection, and which of them a server's question belongs to."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar

import mcp_types as types

from turngate.mcp.caller import McpCaller
from turngate.protocol.mcp import Elicitation
from turngate.protocol.wire import Json, new_id

# Clients decode a form strictly, and refuse the whole of one that has any other key.
_FIELD_KEYS = {
    *("type", "title", "description", "default", "format", "minLength", "maxLength"),
    *("minimum", "maximum", "enum", "enumNames", "oneOf", "items", "minItems", "maxItems"),
}


class _Request:
    """One request in flight, with its time limit."""

    def __init__(self, caller: McpCaller | None, seconds: float) -> None:
        self.caller = caller
        self.clock = asyncio.timeout(seconds)
        self._seconds = seconds
        self._questions = 0

    def count_question(self, change: int) -> None:
        """Count a question in or out. The clock stands while any is open, then starts afresh."""
        self._questions += change
        if not self.clock.expired():
            now = asyncio.get_running_loop().time()
            self.clock.reschedule(None if self._questions else now + self._seconds)


# The SDK keeps a request's context for a question that arrives in reply to that request.
_current: ContextVar[_Request | None] = ContextVar("MCP request", default=None)


class Requests:
    """Times the requests on one connection, and puts a server's question to the right user."""

    def __init__(self, server: str, owner: McpCaller | None) -> None:
        self._server = server
        self._owner = owner
        self._open: list[_Request] = []

    @contextlib.asynccontextmanager
    async def one(self, caller: McpCaller | None, seconds: float) -> AsyncIterator[None]:
        request = _Request(caller, seconds)
        self._open.append(request)
        token = _current.set(request)
        try:
            async with request.clock:
                yield
        finally:
            _current.reset(token)
            self._open.remove(request)
            if caller:
                caller.tasks.cancel()

    async def elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        known = _current.get()
        suspects = [each for each in self._open if known in (None, each)]
        caller = suspects[0].caller if len(suspects) == 1 else self._owner
        if caller is None:
            return types.ElicitResult(action="decline")
        for request in suspects:
            request.count_question(+1)
        try:
            answer = await caller.elicit(self._question(caller, params))
        finally:
            for request in suspects:
                if request in self._open:
                    request.count_question(-1)
        content = answer.content if answer.action == "accept" else None
        return types.ElicitResult(action=answer.action, content=content)

    def _question(self, caller: McpCaller, params: types.ElicitRequestParams) -> Elicitation:
        # Without the server's `_meta`, with which it could pose as one of our approvals.
        question = Elicitation(
            thread_id=caller.thread.id,
            turn_id=caller.turn_id,
            server_name=self._server,
            mode=params.mode,
            message=params.message,
            meta=None,
        )
        if isinstance(params, types.ElicitRequestURLParams):
            question.url = params.url
            question.elicitation_id = params.elicitation_id or new_id()
        else:
            question.requested_schema = _form(params.requested_schema)
        return question


def _form(schema: Json) -> Json:
    fields = {
        name: {key: value for key, value in field.items() if key in _FIELD_KEYS}
        for name, field in schema.get("properties", {}).items()
    }
    return {"type": "object", "properties": fields, "required": schema.get("required")}
