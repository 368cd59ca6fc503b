"""The HTTP sessions of a server. Importing this module is slow, so do it off the loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from urllib.parse import urlsplit

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from turngate.certificates import Authorities
from turngate.http_proxy import proxy_for
from turngate.network.rules import AddressRefusedError, NetworkRules
from turngate.providers import failures
from turngate.providers.auth import ProviderAuth
from turngate.providers.model import ProviderError
from turngate.redaction import redact

_CONNECT_SECONDS = 15
_LINGER_SECONDS = 2
_JOINED_BYTES = 256 << 10
_ONE_WRITE_BYTES = 1 << 20
_MAX_ERROR_BYTES = 1 << 20
_MAX_MESSAGE_CHARS = 4000


class _LongBody(aiohttp.Payload):
    """A request's body, written piece by piece. aiohttp would copy plain bytes whole."""

    @property
    def size(self) -> int:
        return sum(map(len, self._value))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        for piece in self._value:
            for start in range(0, len(piece), _ONE_WRITE_BYTES):
                await writer.write(piece[start : start + _ONE_WRITE_BYTES])


def _payload(body: list[bytes]) -> bytes | _LongBody:
    return b"".join(body) if sum(map(len, body)) <= _JOINED_BYTES else _LongBody(body)


class Http:
    """Sends providers' requests, and turns each failure into an error that holds no secret."""

    def __init__(self, environ: Mapping[str, str], authorities: Authorities) -> None:
        self._environ = environ
        self._tls_advice = authorities.advice
        self._lingering: dict[aiohttp.ClientResponse, asyncio.TimerHandle] = {}
        self._tls = authorities.context
        self._closed = False
        self._sessions: dict[NetworkRules | None, aiohttp.ClientSession] = {}
        """By the rules that all their connections have passed."""

    async def close(self) -> None:
        for response in list(self._lingering):
            self._let_go(response)
        self._closed = True
        for session in self._sessions.values():
            await session.close()

    def _session(
        self, rules: NetworkRules | None, url: str, proxy: str | None
    ) -> aiohttp.ClientSession:
        """The session for an address. One that a team's user chose comes with `rules`."""
        if self._closed:
            raise ProviderError("unreachable", "The server is shutting down.")
        factory = None
        if rules:
            from turngate.network.user_addresses import check_url, checked_socket

            check_url(rules, url, has_proxy=bool(proxy))
            rules = None if proxy else rules  # the connection is then to the admin's proxy
            factory = partial(checked_socket, rules) if rules else None
        if rules not in self._sessions:
            self._sessions[rules] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, ssl=self._tls or True, socket_factory=factory
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            )
        return self._sessions[rules]

    @contextlib.asynccontextmanager
    async def open(
        self,
        auth: ProviderAuth,
        path: str,
        *,
        headers: dict[str, str],
        body: list[bytes] | None,
        patience: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request and yield its good reply. Every failure leaves as a `ProviderError`."""
        token = await auth.token()
        response = None
        url = urlsplit(auth.provider.base_url)
        url = url._replace(path=url.path.rstrip("/") + path)
        place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        proxy = proxy_for(place, self._environ)
        try:
            session = self._session(auth.address_rules, url.geturl(), proxy)
            async with asyncio.timeout(patience):
                response = await session.request(
                    "POST" if body else "GET",
                    url.geturl(),
                    params=auth.provider.query_params,
                    headers=auth.headers(token, headers),
                    data=_payload(body) if body else None,
                    proxy=proxy,
                    allow_redirects=False,
                )
                if response.status != 200:
                    raise await _refusal(response, place)
            yield response
        except (ProviderError, aiohttp.ClientError, OSError, ValueError) as error:
            if isinstance(error, ProviderError) and error.status == 401:
                auth.forget_token()
            passwords = [url.password, urlsplit(proxy or "").password]
            secrets = [*auth.secrets(token), *filter(None, passwords)]
            failure = self._as_failure(error, place, patience, answered=response is not None)
            error.__traceback__ = None  # with `failure`, a cycle that would hold the whole thread
            raise _without(secrets, failure) from None
        finally:
            if response is not None and response not in self._lingering:
                response.close()  # an unfinished body's connection closes, which stops the model

    def _as_failure(
        self, error: Exception, place: str, patience: float, *, answered: bool
    ) -> ProviderError:
        if isinstance(error, ProviderError):
            return error
        if isinstance(refusal := getattr(error, "os_error", error), AddressRefusedError):
            return ProviderError("badRequest", f"Cannot use {place}: {refusal}")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return ProviderError(
                "badRequest", f"TLS with {place} failed: {error}. {self._tls_advice}"
            )
        if isinstance(error, aiohttp.ClientSSLError):
            return ProviderError("badRequest", f"TLS with {place} failed: {error}")
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return ProviderError("unreachable", f"Cannot reach {place}: {error}")
        if isinstance(error, TimeoutError):
            return ProviderError("streamCut", f"{place} sent nothing for {patience:g} s.")
        if isinstance(error, ValueError | aiohttp.NonHttpUrlClientError) and not answered:
            return ProviderError(
                "badRequest", f"Check the address, key and headers of {place}: {error}"
            )
        return ProviderError("streamCut", f"The connection to {place} broke: {error}")

    def linger(self, response: aiohttp.ClientResponse) -> None:
        """Give the end of a body time to arrive, so that its connection can be used again."""
        if not response.content.is_eof():
            loop = asyncio.get_running_loop()
            self._lingering[response] = loop.call_later(_LINGER_SECONDS, self._let_go, response)
            response.content.on_eof(lambda: self._let_go(response))

    def _let_go(self, response: aiohttp.ClientResponse) -> None:
        if timer := self._lingering.pop(response, None):
            timer.cancel()
            response.close()


class TimedBody:
    """A streamed body whose reads fail with a TimeoutError after `patience` seconds of silence.

    Only the waits are timed, so a slow consumer is never taken for a silent provider. One timer
    serves them all: an `asyncio.timeout` for each would add a tenth to the cost of a delta.
    """

    def __init__(self, response: aiohttp.ClientResponse, patience: float) -> None:
        self._content = response.content
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._timer = self._loop.call_later(patience, self._check)

    async def read_chunk(self) -> bytes:
        self._waiting_since = self._loop.time()
        chunk = await self._content.readany()
        self._waiting_since = None
        return chunk

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        waited = 0 if self._waiting_since is None else self._loop.time() - self._waiting_since
        if waited < self._patience:
            self._timer = self._loop.call_later(self._patience - waited, self._check)
        else:
            self._content.set_exception(TimeoutError())


@contextlib.asynccontextmanager
async def open_authorized(
    auth: ProviderAuth,
    send: Callable[[ProviderAuth], contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]],
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send a request, and once more after a 401 if a new token can be had."""
    for_request = await auth.for_request()
    response = None
    try:
        async with send(for_request) as response:
            yield response
            return
    except ProviderError as error:
        if response is not None or error.status != 401 or not await for_request.renew():
            raise
    async with send(await auth.for_request()) as response:
        yield response


async def read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as whole:
        return whole.partial


async def _refusal(response: aiohttp.ClientResponse, place: str) -> ProviderError:
    if 300 <= response.status < 400:
        target = response.headers.get("location", "").partition("?")[0]
        advice = "Redirects are not followed; if you trust that address, put it in base_url."
        return ProviderError(
            "badRequest", f"{place} redirects to {target}. {advice}", response.status
        )
    body = await read_up_to(response, _MAX_ERROR_BYTES)
    error = failures.from_reply(response.status, body, response.headers)
    if error.kind == "badRequest" and response.status in (404, 405):
        error.args = (f"{error} (at {place}; check the provider's base_url and wire_api)",)
    return error


def _without(secrets: list[str], error: ProviderError) -> ProviderError:
    message = redact(str(error), secrets)[:_MAX_MESSAGE_CHARS]
    cleaned = ProviderError(error.kind, message)
    vars(cleaned).update(vars(error))
    return cleaned
