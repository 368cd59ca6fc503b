"""A provider behind HTTP, on any of the wire APIs."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec

from turngate.protocol.wire import Json
from turngate.providers import failures
from turngate.providers.auth import ProviderAuth
from turngate.providers.http import Http, TimedBody, open_authorized, read_up_to
from turngate.providers.model import Event, ModelRequest, ProviderError
from turngate.providers.reader import StreamReader
from turngate.providers.recipient import (
    CUSTOM_TOOLS,
    Recipient,
    refused_fields,
    refuses_output_schema,
)
from turngate.providers.sse import EventSplitter
from turngate.providers.state import ProviderState
from turngate.runtime.fairness import let_others_reply

_MAX_JSON_BYTES = 16 << 20
_LONG_READ_SECONDS = 0.005
log = logging.getLogger(__name__)


class _Wire(NamedTuple):
    """How one API is asked, and how its answer is read."""

    path: str
    headers: Callable[[ModelRequest, Recipient], dict[str, str]]
    encode: Callable[[ModelRequest, Recipient], list[bytes]]
    reader: type[StreamReader]
    takes_schema: Callable[[Json], bool] = lambda _: True


@cache
def _wire(api: str) -> _Wire:
    """An API by its name. Most servers speak one, so each is loaded on first use."""
    if api == "chat":
        from turngate.providers import chat_request as chat
        from turngate.providers.chat_stream import ChatReader

        return _Wire(chat.PATH, chat.headers, chat.encode, ChatReader)
    if api == "anthropic":
        from turngate.providers import anthropic_request as messages
        from turngate.providers.anthropic_stream import AnthropicReader
        from turngate.providers.output_schemas import is_bounded

        return _Wire(messages.PATH, messages.headers, messages.encode, AnthropicReader, is_bounded)
    from turngate.providers import responses_request as responses
    from turngate.providers.responses_stream import ResponsesReader

    return _Wire(responses.PATH, responses.headers, responses.encode, ResponsesReader)


async def stream(
    http: Http, provider_id: str, state: ProviderState, request: ModelRequest
) -> AsyncGenerator[Event, None]:
    provider = state.auth.provider
    host = urlsplit(provider.base_url).netloc.rpartition("@")[2]
    origin = f"{provider_id} {provider.wire_api} {host} {request.model}"
    reader = _wire(provider.wire_api).reader(origin, request.history)
    splitter = EventSplitter()
    patience = provider.stream_idle_timeout_ms / 1000
    send = partial(_send, http, state, request=request, provider_id=provider_id, origin=origin)
    try:
        async with open_authorized(state.auth, send) as response:
            if response.content_type in ("application/json", "text/html"):
                raise await _not_a_stream(response, patience)
            with contextlib.closing(TimedBody(response, patience)) as body:
                while not reader.done:
                    chunk = await body.read_chunk()
                    began = time.monotonic()
                    _read(reader, splitter, chunk)
                    if reader.done:
                        http.linger(response)
                    if time.monotonic() - began > _LONG_READ_SECONDS:  # showing it takes as long
                        await let_others_reply()
                    for event in reader.take():
                        yield event
    except ProviderError as error:
        if error.kind == "badCall":
            reader.stop("badCall", str(error))
            reader.complete()
        for event in reader.take():  # those that came in one chunk with the failure
            yield event
        if not reader.done:
            raise


@contextlib.asynccontextmanager
async def _send(
    http: Http,
    state: ProviderState,
    auth: ProviderAuth,
    *,
    request: ModelRequest,
    provider_id: str,
    origin: str,
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send a request, and again without each optional field or schema that is refused by name."""
    wire = _wire(auth.provider.wire_api)
    patience = auth.provider.stream_idle_timeout_ms / 1000
    url = urlsplit(auth.provider.base_url)
    place = f"{provider_id} {url.hostname}{url.path.rstrip('/')}"
    asked = (request.model, request.effort)  # one effort may be refused, and another taken
    refused = state.refused_fields.get(asked, frozenset())
    if state.listing and any(each.owner == "llamacpp" for each in state.listing.models or ()):
        refused |= {CUSTOM_TOOLS}  # it skips them with no error
    schema = request.output_schema
    was_refused = state.refused_schemas.get(request.model) == schema
    if schema is not None and (was_refused or not wire.takes_schema(schema)):
        request = _with_schema_in_words(request)
    common = {"content-type": "application/json", "accept": "text/event-stream", **request.trace}
    response = None
    while response is None:
        to = Recipient(origin, place, refused)
        body = wire.encode(request, to)
        headers = common | wire.headers(request, to)
        opening = http.open(auth, wire.path, headers=headers, body=body, patience=patience)
        try:
            async with opening as response:
                # Only now is what was left out known to be the cause.
                if refused:
                    state.refused_fields[asked] = refused
                if schema is not None and request.output_schema is None:
                    state.refused_schemas[request.model] = schema
                yield response
        except ProviderError as error:
            if response is not None:
                raise
            if request.output_schema is not None and refuses_output_schema(error):
                log.warning("%s refuses the output schema: %s", provider_id, error)
                request = _with_schema_in_words(request)
            elif more := refused_fields(error, b"".join(body)) - refused:
                log.warning("%s refuses %s for %s", provider_id, sorted(more), request.model)
                refused |= more
            else:
                raise


def _with_schema_in_words(request: ModelRequest) -> ModelRequest:
    """The request with its output schema in the instructions. The agent checks the answer."""
    schema = msgspec.json.encode(request.output_schema).decode()
    wish = f"Your final answer must be JSON alone, in this schema: {schema}"
    instructions = f"{request.instructions}\n\n{wish}"
    return msgspec.structs.replace(request, instructions=instructions, output_schema=None)


def _read(reader: StreamReader, splitter: EventSplitter, chunk: bytes) -> None:
    """Read one chunk of the body, of which an empty one is the end."""
    for data in splitter.feed(chunk or b"\n\n"):
        reader.feed(data)
        if reader.done:
            return
    if not chunk:
        reader.feed_end()


async def _not_a_stream(response: aiohttp.ClientResponse, patience: float) -> ProviderError:
    async with asyncio.timeout(patience):
        body = await read_up_to(response, _MAX_JSON_BYTES)
    said = failures.from_reply(200, body, response.headers)
    if b'"error"' in body and response.content_type == "application/json":
        return said
    advice = "The provider did not answer with a stream; check its base_url and wire_api."
    return ProviderError("badRequest", f"{advice} It said: {said}")
