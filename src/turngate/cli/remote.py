"""Calls a running server over its socket, and explains why one cannot be reached."""

import argparse
import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import cast

import aiohttp
from yarl import URL

from turngate.cli.process import UsageError
from turngate.config.home import Home
from turngate.protocol.wire import Json
from turngate.transports.listen import socket_path
from turngate.transports.listener import UNIX
from turngate.version import RELEASE

Socket = aiohttp.ClientWebSocketResponse
_PATIENCE_SECONDS = 10


class RemoteError(OSError):
    """The server has answered a request with an error, which has this JSON-RPC code."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.code = code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", nargs="?", default=UNIX, metavar="URL", help="unix://[PATH] or ws[s]://HOST:PORT")
    add("--token-env", metavar="NAME", help="the variable with the server's bearer token")


def bearer_headers(variable: str | None) -> dict[str, str]:
    """The headers for the token in the variable that `--token-env` names."""
    if variable is None:
        return {}
    token = os.environ.get(variable, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(
            "--token-env takes the name of a variable that holds the token, on one line"
        )
    return {"Authorization": f"Bearer {token}"}


def _route(url: str) -> tuple[Callable[[], aiohttp.BaseConnector], URL, str]:
    """What makes the connector, the address to ask for, and the place as messages name it."""
    if url.startswith(UNIX):
        path = socket_path(url) or Home(None, os.environ).socket
        return partial(aiohttp.UnixConnector, str(path)), URL("ws://localhost/"), f"{UNIX}{path}"
    with contextlib.suppress(ValueError):
        address = URL(url)
        if address.scheme in ("ws", "wss") and address.host and not address.user:
            return aiohttp.TCPConnector, address, str(address.origin())
    raise UsageError("give the server's address as unix://[PATH] or ws://HOST:PORT")


@contextlib.asynccontextmanager
async def opened(
    url: str, headers: dict[str, str] | None, *, for_status: bool = False
) -> AsyncIterator[Socket]:
    """A WebSocket to the server, on which nothing has been said. It raises aiohttp's errors."""
    connector, address, _ = _route(url)
    if for_status:
        address = address.extend_query(status="")
    async with aiohttp.ClientSession(connector=connector()) as session:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            socket = await session.ws_connect(address, headers=headers, max_msg_size=0)
        async with socket:
            yield socket


@contextlib.asynccontextmanager
async def connected(
    url: str, headers: dict[str, str] | None = None, *, for_status: bool = False
) -> AsyncIterator[Socket]:
    """An initialized connection. One `for_status` gets in even when the server is full."""
    *_, place = _route(url)
    try:
        async with opened(url, headers, for_status=for_status) as socket:
            info = {"name": "turngate-status" if for_status else "turngate", "version": RELEASE}
            await call(socket, "initialize", {"clientInfo": info})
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
            " `turngate ui`, or give its URL. A server on stdio has no"
            " address: start that one with --console."
        ) from None
    except (aiohttp.ClientError, ConnectionResetError):
        raise OSError(f"the server at {place} closed the connection") from None
    except TimeoutError:
        late = f"{place} gave no answer in {_PATIENCE_SECONDS} s"
        raise OSError(f"{late}: it is out of reach, or its event loop is blocked") from None


async def call(socket: Socket, method: str, params: Json) -> Json:
    """The result of one request. Notifications that come before it are dropped."""
    async with asyncio.timeout(_PATIENCE_SECONDS):
        await socket.send_json({"id": method, "method": method, "params": params})
        async for message in socket:
            said = message.json() if message.type is aiohttp.WSMsgType.TEXT else {}
            if said.get("id") == method:
                if "result" not in said:
                    error = said.get("error") or {}
                    problem = f"{method} failed: {error.get('message')}"[:1000]
                    raise RemoteError(problem, error.get("code"))
                return cast(Json, said["result"])
    raise ConnectionResetError
