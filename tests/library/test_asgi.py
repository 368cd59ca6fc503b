import asyncio
import json

import pytest

from turngate import Limits
from turngate.protocol.handshake import WarningNotice

HELLO = {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "a", "version": "1"}}}
STATUS = {"id": 2, "method": "turngate/status"}


class Peer:
    """The web server's side of one ASGI connection."""

    def __init__(self, endpoint, headers=(), query=b""):
        self.incoming, self.sent = asyncio.Queue(), asyncio.Queue(1)
        self.incoming.put_nowait({"type": "websocket.connect"})
        self.incoming.put_nowait({"type": "websocket.receive", "text": json.dumps(HELLO)})
        scope = {"type": "websocket", "headers": list(headers), "query_string": query}
        self.served = asyncio.ensure_future(endpoint(scope, self.incoming.get, self.sent.put))

    async def until_closed(self):
        while (message := await self.sent.get())["type"] != "websocket.close":
            pass
        await self.served
        return message


async def anyone(scope):
    return True


@pytest.mark.parametrize(
    ("verdict", "origin"), [(False, None), ("truthy", None), (True, b"https://evil.invalid")]
)
async def test_only_the_hosts_plain_yes_lets_a_client_in_and_never_a_strange_page(
    app, verdict, origin
):
    async def authenticate(scope):
        return verdict

    peer = Peer(
        app.asgi(authenticate, origins=["https://mine.invalid"]),
        [(b"origin", origin)] * bool(origin),
    )
    assert await peer.sent.get() == {"type": "websocket.close"}
    await peer.served
    with pytest.raises(TypeError):
        app.asgi(None)


async def test_a_listed_origin_is_served_until_the_shutdown_says_goodbye(app):
    peer = Peer(
        app.asgi(anyone, origins=["https://mine.invalid"]), [(b"origin", b"https://mine.invalid")]
    )
    assert (await peer.sent.get())["type"] == "websocket.accept"
    assert "userAgent" in (await peer.sent.get())["text"]
    _, goodbye = await asyncio.gather(app.__aexit__(), peer.until_closed())
    assert (goodbye["code"], app._services.hub.connections) == (1001, set())


async def test_a_client_that_stops_reading_is_dropped_with_a_reason(start_app):
    app = await start_app(limits=Limits(backlog_bytes=1 << 20))
    peer = Peer(app.asgi(anyone))
    await peer.sent.get()
    await peer.sent.get()
    while app._services.hub.connections:
        app._services.hub.notify_local_clients(WarningNotice("x" * 100_000))
        await asyncio.sleep(0)
    assert "too far behind" in (await peer.until_closed())["reason"]


async def test_a_full_server_says_so_and_still_gives_its_status(start_app):
    app = await start_app(limits=Limits(connections=1))
    endpoint = app.asgi(anyone)
    async with app.connect():
        refusal = await Peer(endpoint).until_closed()
        assert (refusal["code"], "overloaded" in refusal["reason"]) == (1013, True)
        peer = Peer(endpoint, query=b"status=")
        peer.incoming.put_nowait({"type": "websocket.receive", "text": json.dumps(STATUS)})
        *_, reply = [await peer.sent.get() for _ in range(3)]
        assert len(json.loads(reply["text"])["result"]["connections"]) == 1
    await asyncio.gather(app.__aexit__(), peer.until_closed())
    assert app._services.hub.reserved == set()
