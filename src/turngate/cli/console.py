"""`turngate console`: read, answer and steer a running server's threads in a browser."""

import argparse
import asyncio
import contextlib
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from functools import partial

from yarl import URL

from turngate.cli import process, remote
from turngate.cli.process import UsageError
from turngate.cli.remote import bearer_headers, connected, opened
from turngate.status.gateway import Gateway
from turngate.status.sessions import LINK_SECONDS
from turngate.status.site import read_pages, serving
from turngate.transports.binding import bind_tcp, tcp_address
from turngate.transports.listener import UNIX, ListenError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It runs until Ctrl-C, and outlasts restarts of the server."
    add = parser.add_argument
    remote.add_arguments(parser)
    add("--sign-in", action="store_true", help="give no link: each user enters their own token")
    add("--listen", default="127.0.0.1:0", metavar="IP:PORT", help="a free local port by default")
    add("--public-url", type=_public_url, metavar="URL", help="its address behind a TLS proxy")


def _public_url(text: str) -> URL:
    url = URL(text)
    if url.scheme != "https" or not url.host or url.user or url.query_string or url.fragment:
        raise argparse.ArgumentTypeError("give it as https://HOST[:PORT][/PATH]")
    return url.with_path(url.path.rstrip("/") + "/")


async def run(arguments: argparse.Namespace) -> int:
    if arguments.sign_in and arguments.token_env is not None:
        raise UsageError("with --sign-in each user has their own token: leave --token-env out")
    try:
        host, port = tcp_address(f"ws://{arguments.listen}")
    except ListenError:
        raise UsageError("give --listen as IP:PORT, such as 127.0.0.1:4600") from None
    if str(host) not in ("127.0.0.1", "::1") and not arguments.public_url:
        raise UsageError("other machines need TLS: put a proxy in front, and add --public-url")
    gateway = await _gateway(arguments)
    stopping = asyncio.Event()
    process.on_stop_signals(stopping.set, on_sigterm=stopping.set)
    name = str(host)
    hosts = [name]
    if port and not (arguments.public_url or arguments.sign_in):
        # An earlier page on this port may have left a service worker, which would read the link.
        # A new name has none. It leads to both loopback addresses, so nobody else may have one.
        name = f"{secrets.token_hex(8)}.localhost"
        hosts = _loopback_addresses()
    async with contextlib.AsyncExitStack() as stack:
        for each in hosts:
            bound = stack.enter_context(bind_tcp(each, port))
            await stack.enter_async_context(serving(gateway.answer, bound))
        local = URL.build(scheme="http", host=name, port=bound.getsockname()[1], path="/")
        address = arguments.public_url or local
        if arguments.public_url:
            print(f"Listening on {local}")
        if arguments.sign_in:
            print(f"Users sign in at {address}", flush=True)
        else:
            _print_link(gateway, address)
            stack.enter_context(_on_enter(partial(_print_link, gateway, address)))
        await stopping.wait()
    return 0


def _loopback_addresses() -> list[str]:
    try:
        bind_tcp("::1", 0).close()
    except ListenError:  # the machine has no IPv6
        return ["127.0.0.1"]
    return ["127.0.0.1", "::1"]


def _print_link(gateway: Gateway, address: URL) -> None:
    link = f"{address}#link={gateway.sessions.new_link()}"
    print(f"This link works once, within {LINK_SECONDS // 60} minutes:\n  {link}", flush=True)


async def _gateway(arguments: argparse.Namespace) -> Gateway:
    """A gateway to the server, or an error that says why it cannot serve."""
    is_own = arguments.url.startswith(UNIX) and not arguments.sign_in
    headers = None if arguments.sign_in else bearer_headers(arguments.token_env)
    gateway = Gateway(
        partial(opened, arguments.url),
        await asyncio.to_thread(read_pages, "threads.html"),
        own_headers=headers,
        public_url=arguments.public_url,
        folder=os.getcwd() if is_own else "",
    )
    try:
        async with connected(arguments.url, headers):
            pass
    except OSError:
        if not arguments.sign_in:  # a team's console may start ahead of its server
            raise
    else:
        if arguments.sign_in:
            raise UsageError("--sign-in needs a server that asks for tokens: see its --ws-auth")
    return gateway


@contextlib.contextmanager
def _on_enter(act: Callable[[], None]) -> Iterator[None]:
    """Act on each line that is typed, if this runs in the foreground of a terminal."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        if _is_in_foreground() and os.read(0, 4096):
            act()
        else:
            loop.remove_reader(0)

    if not _is_in_foreground():
        yield
        return
    print("Press Enter for another link, or Ctrl-C to close the console.", file=sys.stderr)
    loop.add_reader(0, read)
    try:
        yield
    finally:
        loop.remove_reader(0)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
