"""A provider behind HTTP, on any of the wire APIs."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from urllib.parse import urlsplit

import aiohttp
import msgspec

from turngate.providers import (
    anthropic_request,
    anthropic_stream,
    catalog,
    chat_request,
    chat_stream,
    failures,
    responses,
)
from turngate.providers.access import Access
from turngate.providers.http import Http, read_up_to
from turngate.providers.model import Event, ModelRequest, ProviderError
from turngate.providers.reader import Reader
from turngate.providers.sse import EventSplitter

_LIST_SECONDS = 5
_MAX_JSON_BYTES = 16 << 20
_WIRES: dict[str, tuple[str, Callable[[ModelRequest, str], bytes], type[Reader]]] = {
    "responses": (responses.PATH, responses.encode, responses.Reader),
    "chat": (chat_request.PATH, chat_request.encode, chat_stream.Reader),
    "anthropic": (anthropic_request.PATH, anthropic_request.encode, anthropic_stream.Reader),
}


async def stream(
    http: Http, provider_id: str, access: Access, request: ModelRequest
) -> AsyncGenerator[Event, None]:
    provider = access.provider
    path, encode, reader_type = _WIRES[provider.wire_api]
    host = urlsplit(provider.base_url).netloc.rpartition("@")[2]
    origin = f"{provider_id} {provider.wire_api} {host} {request.model}"
    request = msgspec.structs.replace(request, effort=catalog.effort_to_send(request.effort))
    reader, splitter = reader_type(origin, request.history), EventSplitter()
    patience = provider.stream_idle_timeout_ms / 1000
    headers = {"content-type": "application/json", "accept": "text/event-stream"}
    if provider.wire_api == "anthropic":
        headers |= anthropic_request.beta(request)
    async with http.open(access, path, headers, encode(request, origin), patience) as response:
        if response.content_type in ("application/json", "text/html"):
            raise await _not_a_stream(response, patience)
        while not reader.done:
            # Only this wait is timed, so a slow consumer is never taken for a silent provider.
            async with asyncio.timeout(patience):
                chunk = await response.content.readany()
            failure = _read(reader, splitter, chunk)
            if reader.done:
                http.linger(response)
            for event in reader.take():
                yield event
            if failure:
                raise failure


def _read(reader: Reader, splitter: EventSplitter, chunk: bytes) -> ProviderError | None:
    """Returns a failure, so that the events before it in the chunk can go out first."""
    try:
        for data in splitter.feed(chunk or b"\n\n"):
            reader.read(data)
            if reader.done:
                return None
        if not chunk:
            reader.read_end()
    except ProviderError as failure:
        return failure
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        if chunk:
            return ProviderError("serverError", f"The provider sent a malformed event: {error!s}")
    if chunk or reader.done:
        return None
    return ProviderError("streamCut", "The provider's stream ended before the response did.")


async def _not_a_stream(response: aiohttp.ClientResponse, patience: float) -> ProviderError:
    async with asyncio.timeout(patience):
        body = await read_up_to(response, _MAX_JSON_BYTES)
    said = failures.from_reply(200, body, response.headers)
    if b'"error"' in body and response.content_type == "application/json":
        return said
    advice = "The provider did not answer with a stream; check its base_url and wire_api."
    return ProviderError("badRequest", f"{advice} It said: {said}")


class _Listed(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Listed] | None


async def list_models(http: Http, access: Access) -> list[str]:
    async with http.open(access, "/models", {}, None, _LIST_SECONDS) as response:
        async with asyncio.timeout(_LIST_SECONDS):
            body = await read_up_to(response, _MAX_JSON_BYTES)
        try:
            return [each.id for each in msgspec.json.decode(body, type=_Listing).data or ()]
        except msgspec.DecodeError as error:
            raise ProviderError("badRequest", f"/models gave no list of models: {error}") from None
