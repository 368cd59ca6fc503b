"""Opens the proxy's connections to the outside: to a checked address, or to the user's proxy."""

import asyncio
import base64
import contextlib
import functools
import os
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from aiohappyeyeballs import AddrInfoType, start_connection

from turngate import certificates
from turngate.http_proxy import proxy_for
from turngate.network.proxy_client import HostRefusedError, unlisted
from turngate.network.relay import Stream, streaming
from turngate.network.rules import DEFAULT_PORTS, Destination, NetworkRules, address_of

_CONNECT_SECONDS = 30
_NEXT_ADDRESS_SECONDS = 0.25
_Variables = tuple[tuple[str, str], ...]


class Upstream(NamedTuple):
    """The user's own proxy."""

    place: Destination
    tls_variables: _Variables | None
    """The variables that name authorities to trust. None if it has no TLS."""
    headers: list[tuple[bytes, bytes]]
    """Its login, which no command gets to see."""


def upstream_for(
    destination: Destination, scheme: str, environ: Mapping[str, str]
) -> Upstream | None:
    """The proxy that the server's variables name for a destination, if any."""
    given = proxy_for(f"{scheme}://{destination}", environ)
    if not given or destination.host.endswith(".localhost"):  # it would mean the proxy's machine
        return None
    try:
        url = urlsplit(given)
        default_port = DEFAULT_PORTS[url.scheme]
        place = Destination(url.hostname or "", url.port or default_port)
    except (KeyError, ValueError):
        raise HostRefusedError("the user's own proxy has no http:// or https:// address") from None
    login = f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()
    headers = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))]
    variables = tuple((name, environ[name]) for name in certificates.VARIABLES if name in environ)
    tls_variables = variables if url.scheme == "https" else None
    return Upstream(place, tls_variables, headers if url.username else [])


@functools.lru_cache(maxsize=1)
def _tls_context(variables: _Variables) -> ssl.SSLContext:
    """The context for all connections to the user's proxy. Making it blocks."""
    return certificates.load_authorities(dict(variables)).context or ssl.create_default_context()


@contextlib.asynccontextmanager
async def dial(
    destination: Destination,
    upstream: Upstream | None,
    rules: NetworkRules,
    lookups: asyncio.Semaphore,
) -> AsyncIterator[Stream]:
    """A connection that leads to an allowed destination. A name is looked up once at most."""
    place = upstream.place if upstream else destination
    tls = {}
    if upstream and upstream.tls_variables is not None:
        context = await asyncio.to_thread(_tls_context, upstream.tls_variables)
        tls = {"ssl": context, "server_hostname": place.host}
    async with asyncio.timeout(_CONNECT_SECONDS):
        async with lookups:
            found = await asyncio.get_running_loop().getaddrinfo(*place, type=socket.SOCK_STREAM)
        usable = [each for each in found if upstream or may_dial(each, rules)]
        if not usable:
            address = _place(found[0][4])
            if rules.judge(address) == "deny":
                raise HostRefusedError(f"it leads to {address.host}, which the user's rules deny")
            raise unlisted(address)
        connected = await start_connection(
            usable, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS, socket_factory=marked_socket
        )
    async with streaming(connected, **tls) as stream:
        yield stream


def may_dial(found: AddrInfoType, rules: NetworkRules) -> bool:
    address = _place(found[4])
    # This machine's services answer on its public addresses too.
    return rules.may_dial(address) and (rules.lists(address) or not is_own_address(address.host))


def is_own_address(host: str) -> bool:
    """Whether an address is one of this machine's. Finding out sends nothing."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        if family == socket.AF_INET:  # or an interface's first address would speak for its others
            probe.bind((host, 0))
        probe.connect((host, DEFAULT_PORTS["http"]))
        return address_of(probe.getsockname()[0]) == address_of(host)
    return False


def _place(socket_address: tuple[object, ...]) -> Destination:
    host = str(socket_address[0])
    return Destination(str(address_of(host) or host), int(str(socket_address[1])))


def marked_socket(info: AddrInfoType) -> socket.socket:
    """A socket with no permission bits, by which transports/peers.py knows it for a command's."""
    marked = socket.socket(*info[:3])
    os.fchmod(marked.fileno(), 0)
    return marked
