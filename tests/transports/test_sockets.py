import asyncio
import socket
import stat

import aiohttp
import pytest

from turngate import Limits
from turngate.transports import binding, websocket
from turngate.transports.listener import ListenError

both = pytest.mark.parametrize("url", ["ws://127.0.0.1:0", "unix://"])
LARGE = b'{"id":0,"result":"%s"}' % (b"x" * 100_000)


async def refusal(opening):
    with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
        await opening
    return caught.value.status


def raw(endpoint):
    return asyncio.open_connection("127.0.0.1", int(endpoint.url.rpartition(":")[2]))


@both
async def test_readiness_follows_the_server_and_health_does_not(open_listener, url):
    endpoint = await open_listener(url)
    assert [await endpoint.status(path) for path in ("/readyz", "/healthz", "/")] == [200, 200, 400]
    endpoint.app._services.phase.enter(1)
    assert [await endpoint.status(path) for path in ("/readyz", "/healthz")] == [503, 200]


@both
@pytest.mark.parametrize("origin", ["https://example.invalid", "null", ""])
async def test_a_web_page_is_refused(open_listener, url, origin):
    endpoint = await open_listener(url)
    assert await refusal(endpoint.open({"Origin": origin})) == 403
    assert await endpoint.status("/readyz", {"origin": origin}) == 403


async def test_a_client_past_the_limit_is_told_to_retry(open_listener):
    endpoint = await open_listener(limits=Limits(connections=1))
    first = await endpoint.connect()
    assert await refusal(endpoint.open()) == 503
    assert await endpoint.status("/healthz") == 200
    first.close()
    await first.gone()
    assert (await endpoint.connect()).messages[0]["result"]["userAgent"]


@both
async def test_a_client_too_far_behind_is_told_why_and_delays_nobody(open_listener, url):
    endpoint = await open_listener(url, limits=Limits(backlog_bytes=1 << 20))
    slow = await endpoint.connect()
    (connection,) = endpoint.app._services.hub.connections
    other = await endpoint.connect()
    slow.reading.clear()
    while connection in endpoint.app._services.hub.connections:
        connection.outbox.send(LARGE)
        assert (await other.error("no/such"))["code"] == -32601
    await slow.gone()
    assert slow.goodbye == (1013, "too far behind: reconnect and resume the thread")


@both
async def test_closing_delivers_what_waits_and_then_says_goodbye(open_listener, url):
    client = await (endpoint := await open_listener(url)).connect()
    (connection,) = endpoint.app._services.hub.connections
    for _ in range(100):
        connection.outbox.send(LARGE)
    await endpoint.listener.close(30)
    await client.gone()
    assert (len(client.messages), client.goodbye) == (101, (1001, "the server is shutting down"))


async def test_closing_does_not_wait_for_a_client_that_never_reads(open_listener):
    client = await (endpoint := await open_listener()).connect()
    client.reading.clear()
    (connection,) = endpoint.app._services.hub.connections
    for _ in range(300):
        connection.outbox.send(LARGE)
    await endpoint.listener.close(0.05)
    assert endpoint.app._services.hub.connections == set()


async def test_a_socket_that_says_nothing_is_dropped(open_listener, monkeypatch):
    monkeypatch.setattr(websocket, "HANDSHAKE_SECONDS", 0.01)
    reader, writer = await raw(await open_listener())
    assert await reader.read() == b""
    writer.close()


async def test_idle_sockets_cannot_keep_a_client_out(open_listener, monkeypatch):
    monkeypatch.setattr(binding, "BACKLOG", 4)
    endpoint = await open_listener(limits=Limits(connections=4))
    idle = [await raw(endpoint) for _ in range(4)]
    await endpoint.connect()
    assert await idle[0][0].read() == b""
    for _, writer in idle:
        writer.close()


@pytest.mark.parametrize(
    ("sent", "status"), [(b"hello\r\n\r\n", b"400"), (b"GET /" + b"x" * 20_000, b"431")]
)
async def test_what_is_not_a_handshake_gets_an_http_error(open_listener, sent, status):
    reader, writer = await raw(await open_listener())
    writer.write(sent)
    assert (await reader.read()).split()[1] == status
    writer.close()


async def test_the_socket_is_private_and_goes_with_its_server(open_listener, socket_folder):
    endpoint = await open_listener("unix://")
    path = socket_folder / "new" / "s.sock"
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    await endpoint.listener.close(1)
    assert list(path.parent.iterdir()) == []


async def test_a_dead_servers_socket_is_replaced_but_not_a_live_ones(open_listener, socket_folder):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(socket_folder / "s"))
    endpoint = await open_listener(f"unix://{socket_folder}/s")
    with pytest.raises(ListenError, match="another server is listening"):
        await open_listener(endpoint.url)
    assert await endpoint.status("/readyz") == 200


async def test_a_file_is_never_replaced_by_the_socket(open_listener, socket_folder):
    (path := socket_folder / "notes").write_text("mine")
    with pytest.raises(ListenError, match="not a socket"):
        await open_listener(f"unix://{path}")
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("ws://0.0.0.0:0", "--ws-auth"),
        ("ws://[::]:0", "--ws-auth.*in a Python program, mount app.asgi"),
        ("ws://localhost:0", "an IP address and a port"),
        ("ws://127.0.0.1", "an IP address and a port"),
        ("ws://127.0.0.1:99999", "an IP address and a port"),
        ("http://127.0.0.1:0", "use stdio://"),
        ("unix:///tmp/" + "x" * 110, "a shorter one"),
    ],
)
async def test_an_address_that_cannot_work_is_explained(open_listener, url, advice):
    with pytest.raises(ListenError, match=advice):
        await open_listener(url)


async def test_a_port_in_use_is_explained(open_listener):
    with pytest.raises(ListenError, match="already in use"):
        await open_listener((await open_listener()).url)
