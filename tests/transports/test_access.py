import asyncio
import hashlib
import os
import subprocess
import sys
import time

import aiohttp
import jwt
import pytest

from tests.support.programs import require
from turngate.transports.listener import ListenError
from turngate.transports.peers import Peers
from turngate.transports.tokens import CapabilityToken, SignedTokens

SECRET = "s" * 64
VISITOR = r"""
import os, socket, sys, time
url, trick = sys.argv[1:]
if trick == "other user":
    import encodings.idna
    os.setuid(65534)
if url.startswith("unix"):
    (link := socket.socket(socket.AF_UNIX)).connect(url[7:])
else:
    link = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
if trick == "fork" and os.fork():
    link.close()
    os.wait()
    sys.exit()
link.sendall(b"GET / HTTP/1.1\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
             b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r")
if trick == "in flight":
    left, right = socket.socketpair()
    socket.send_fds(left, [b"."], [link.fileno()])
link.sendall(b"\n")
if trick == "in flight":
    link.close()
    time.sleep(0.1)
    link = socket.socket(fileno=socket.recv_fds(right, 1, 1)[1][0])
print(link.recv(12).split()[1].decode())
"""
both = pytest.mark.parametrize("url", ["ws://127.0.0.1:0", "unix://"])


async def visit(url, trick="", wrapper=()):
    process = await asyncio.create_subprocess_exec(
        *(*wrapper, sys.executable, "-Sc", VISITOR, url, trick),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    return int((await process.communicate())[0])


async def status(endpoint, authorization):
    try:
        await endpoint.connect({"Authorization": authorization})
    except aiohttp.WSServerHandshakeError as error:
        return error.status
    return 101


@both
async def test_another_process_of_the_same_user_gets_in(open_listener, url):
    assert await visit((await open_listener(url)).url) == 101


@both
@pytest.mark.parametrize("trick", ["", "fork", "in flight"])
async def test_a_sandboxed_command_is_refused(open_listener, url, trick):
    sandbox = [require("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--unshare-pid"]
    assert await visit((await open_listener(url)).url, trick, sandbox) == 403


async def test_another_user_is_refused(open_listener, monkeypatch):
    endpoint, user = await open_listener(), os.geteuid()
    if user == 0:
        assert await visit(endpoint.url, "other user") == 403
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    assert await visit(endpoint.url) == 403


@both
async def test_where_peers_are_unknown_a_token_is_required(open_listener, monkeypatch, url):
    monkeypatch.setattr(Peers, "knowable", lambda *_: False)
    with pytest.raises(ListenError, match="--ws-auth"):
        await open_listener(url)
    endpoint = await open_listener(url, CapabilityToken.of("key"))
    assert [await status(endpoint, each) for each in ("Bearer key", "")] == [101, 401]


@pytest.mark.parametrize("flag", ["--ws-token-file", "--ws-token-sha256"])
async def test_only_the_capability_token_gets_in(start_server, tmp_path, flag):
    (path := tmp_path / "token").write_bytes(b"\xef\xbb\xbfkey\r\n")
    value = str(path) if flag.endswith("file") else hashlib.sha256(b"key").hexdigest().upper()
    server = await start_server("ws", "--ws-auth", "capability-token", flag, value)
    tried = ["Bearer key", "bearer key", "Bearer Key", "Bearer ké", "Basic key", "Bearer", "key"]
    assert [await status(server, each) for each in tried] == [101, 101, 401, 401, 401, 401, 401]
    assert await server.status("/readyz") == 200


async def test_a_signed_token_must_meet_every_flag(start_server, tmp_path):
    (path := tmp_path / "secret").write_text(SECRET + "\n")
    server = await start_server(
        *("ws", "--ws-auth", "signed-bearer-token", "--ws-shared-secret-file", str(path)),
        *("--ws-issuer", "us", "--ws-audience", "you", "--ws-max-clock-skew-seconds", "100"),
    )
    good = {"iss": "us", "aud": ["them", "you"], "exp": int(time.time()) - 50}
    changes = [{}, {"iss": "u"}, {"aud": "them"}, {"exp": good["exp"] - 100}]
    tokens = [jwt.encode(good | change, SECRET) for change in changes]
    assert [await status(server, f"Bearer {each}") for each in tokens] == [101, 401, 401, 401]


@pytest.mark.parametrize(
    ("times", "accepted"),
    [
        ({}, False),
        ({"exp": -20}, True),
        ({"exp": -40}, False),
        ({"exp": 99, "nbf": 20}, True),
        ({"exp": 99, "nbf": 60}, False),
        ({"exp": 99, "iat": 999}, True),
    ],
)
async def test_a_signed_tokens_times_count_as_in_codex(times, accepted):
    claims = {name: int(time.time()) + offset for name, offset in times.items()}
    token = jwt.encode({**claims, "aud": "any"}, SECRET)
    assert await SignedTokens(SECRET).identify(token) is accepted


@pytest.mark.parametrize(
    ("key", "algorithm"), [("t" * 64, "HS256"), (SECRET, "HS512"), (None, "none")]
)
async def test_a_token_signed_in_another_way_is_refused(key, algorithm):
    assert not await SignedTokens(SECRET).identify(jwt.encode({"exp": 2**40}, key, algorithm))
