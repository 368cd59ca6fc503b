"""`turngate status`: ask a running server what it is doing."""

import argparse
import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

import aiohttp
import msgspec
from rich.console import Console
from rich.live import Live
from yarl import URL

from turngate.cli import process
from turngate.cli.process import UsageError
from turngate.cli.status_view import overview
from turngate.cli.text import write_all
from turngate.config.home import Home
from turngate.protocol.handshake import STATUS
from turngate.protocol.status import Status
from turngate.protocol.wire import Json
from turngate.transports.listen import socket_path
from turngate.transports.listener import UNIX
from turngate.version import RELEASE

_PATIENCE_SECONDS = 10
_WATCH_SECONDS = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", nargs="?", default=UNIX, metavar="URL", help="unix://[PATH] or ws[s]://HOST:PORT")
    add("--watch", action="store_true", help="ask again each second")
    add("--json", action="store_true", help=f"print the result of {STATUS}, one a line")
    add("--tasks", action="store_true", help="also list the tasks, with the line that each awaits")
    add("--token-env", metavar="NAME", help="the variable with the server's bearer token")


async def run(arguments: argparse.Namespace) -> int:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a pipe has no edge to wrap at
    redraws = arguments.watch and console.is_terminal and not arguments.json
    stopped = asyncio.Event()
    async with _connected(arguments.url, _headers(arguments.token_env)) as socket:
        if arguments.watch:
            process.on_stop_signals(stopped.set)
        with (
            Live(console=console, auto_refresh=False)
            if redraws
            else contextlib.nullcontext() as live
        ):
            while not stopped.is_set():
                result = await _call(socket, STATUS, {})
                if arguments.json:
                    write_all(1, msgspec.json.encode(result).decode() + "\n")
                elif live:
                    live.update(overview(_typed(result), arguments.tasks), refresh=True)
                else:
                    console.print(overview(_typed(result), arguments.tasks))
                if not arguments.watch:
                    break
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stopped.wait(), _WATCH_SECONDS)
    return 0


def _typed(result: object) -> Status:
    try:
        return msgspec.convert(result, Status)
    except msgspec.ValidationError:
        raise OSError("the server is of another release: use --json, or its own command") from None


def _headers(variable: str | None) -> dict[str, str]:
    if variable is None:
        return {}
    token = os.environ.get(variable, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(
            "--token-env takes the name of a variable that holds the token, on one line"
        )
    return {"Authorization": f"Bearer {token}"}


def _route(url: str) -> tuple[aiohttp.BaseConnector, URL, str]:
    """The connector, the address to ask for, and the place as messages name it."""
    if url.startswith(UNIX):
        path = socket_path(url) or Home(None, os.environ).socket
        return aiohttp.UnixConnector(str(path)), URL("ws://localhost/"), f"{UNIX}{path}"
    with contextlib.suppress(ValueError):
        address = URL(url)
        if address.scheme in ("ws", "wss") and address.host and not address.user:
            return aiohttp.TCPConnector(), address, str(address.origin())
    raise UsageError("give the server's address as unix://[PATH] or ws://HOST:PORT")


@contextlib.asynccontextmanager
async def _connected(
    url: str, headers: dict[str, str]
) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    connector, address, place = _route(url)
    try:
        async with aiohttp.ClientSession(connector=connector) as session:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                socket = await session.ws_connect(address.extend_query(status=""), headers=headers)
            async with socket:
                info = {"name": "turngate-status", "version": RELEASE}
                await _call(socket, "initialize", {"clientInfo": info})
                yield socket
    except aiohttp.WSServerHandshakeError as error:
        advice = {
            401: "put its token in a variable, and name that with --token-env",
            403: "give --token-env, or run this as the server's own user, outside any sandbox."
            " Inside another web application, check the path too, with its last slash",
            503: "too many are watching it; close one",
        }.get(error.status, "check that this is the address after --listen")
        raise OSError(f"{place} answered {error.status}: {advice}") from None
    except aiohttp.ClientSSLError:
        raise OSError(f"TLS to {place} failed: check its certificate, or use ws://") from None
    except aiohttp.ClientConnectorError as error:
        raise OSError(
            f"nothing answers at {place} ({os.strerror(error.errno or 0)}). Start a server with"
            " `turngate app-server --listen unix://`, or give its URL. A server on stdio has no"
            " address: start that one with --console."
        ) from None
    except (aiohttp.ClientError, ConnectionResetError):
        raise OSError(f"the server at {place} closed the connection") from None
    except TimeoutError:
        late = f"{place} gave no answer in {_PATIENCE_SECONDS} s"
        raise OSError(f"{late}: it is out of reach, or its event loop is blocked") from None


async def _call(socket: aiohttp.ClientWebSocketResponse, method: str, params: Json) -> object:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        await socket.send_json({"id": method, "method": method, "params": params})
        async for message in socket:
            said = message.json() if message.type is aiohttp.WSMsgType.TEXT else {}
            if said.get("id") == method:
                if "result" not in said:
                    raise OSError(f"{method} failed; is this turngate? {said.get('error')}"[:300])
                return said["result"]
    raise ConnectionResetError
