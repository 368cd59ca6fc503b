"""Only a link's first holder or a user with a token gets in, and only from the console's page."""

import asyncio
import re
import signal

import aiohttp
import pytest
from yarl import URL

from tests.console.acting import assert_fits_and_is_accessible, choose, escalated, ready_button
from tests.support.browser import DESK, PHONE
from tests.support.tls import self_signed
from turngate import Principal
from turngate.status import gateway, sessions
from turngate.store import users
from turngate.transports.binding import bind_tcp
from turngate.transports.listener import ListenError
from turngate.users.tokens import IssuedTokens, digest


async def greet(origin, kind, secret, **headers):
    """What a socket hears up to its welcome or its closing code, or else the HTTP status."""
    headers = {name: value for name, value in ({"Origin": origin} | headers).items() if value}
    heard = {}
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{origin}/socket", headers=headers) as socket,
        ):
            await socket.send_json({"kind": kind, "secret": secret})
            async for message in socket:
                if "release" in (heard := heard | message.json()):
                    return heard
            return socket.close_code
    except aiohttp.WSServerHandshakeError as error:
        return error.status


async def test_the_command_gives_a_link_that_works_once_and_only_from_its_page(
    site, launch, workspace
):
    await site.start()
    process = await launch("console", site.url)
    printed = (await process.stdout.readuntil(b"#link=") + await process.stdout.readline()).decode()
    origin, code = re.search(r"(http://127.0.0.1:\d+)/#link=(\S{43})\n", printed).groups()
    rebound = origin.replace("127.0.0.1", "example.com")
    for headers in (
        {"Origin": None},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": rebound, "Host": rebound.removeprefix("http://")},
    ):
        assert await greet(origin, "link", code, **headers) == 403
    for kind, secret in ("link", ""), ("session", code), ("token", code), ("link", "é"), (1, 2):
        assert await greet(origin, kind, secret) == gateway.NEEDS_LINK
    welcome = await greet(origin, "link", code)
    assert welcome["folder"] == str(workspace)
    assert await greet(origin, "link", code) == gateway.NEEDS_LINK
    assert "release" in await greet(origin, "session", welcome["session"])
    await greet(origin, "signOut", welcome["session"])
    assert await greet(origin, "session", welcome["session"]) == gateway.NEEDS_LINK
    process.send_signal(signal.SIGINT)
    assert (await process.communicate(), process.returncode) == ((b"", b""), 0)


async def test_a_link_to_a_fixed_port_has_a_name_that_no_earlier_page_had(site, launch):
    await site.start()
    with bind_tcp("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    process = await launch("console", site.url, "--listen", f"127.0.0.1:{port}")
    printed = (await process.stdout.readuntil(b"#link=") + await process.stdout.readline()).decode()
    host, code = re.search(rf"http://(\w{{16}}\.localhost:{port})/#link=(\S+)", printed).groups()
    named = {"Host": host, "Origin": f"http://{host}"}
    assert "release" in await greet(f"http://127.0.0.1:{port}", "link", code, **named)
    with pytest.raises(ListenError):  # a browser tries this address first
        bind_tcp("::1", port)


async def test_nobody_signs_in_to_a_server_that_asks_for_no_token(site, turngate):
    await site.start()
    await site.serve_console(sign_in=True)
    assert await greet(site.origin, "token", "anything") == gateway.NEEDS_TOKEN
    refused = await asyncio.gather(
        turngate("console", site.url, "--sign-in"), turngate("console", "--listen", "0.0.0.0:0")
    )
    assert [each.status for each in refused] == [2, 2]
    assert ("--ws-auth" in refused[0].log, "--public-url" in refused[1].log) == (True, True)


def test_links_and_sessions_lapse_and_one_user_pushes_out_no_other(monkeypatch):
    kept = sessions.Sessions()
    old, new = kept.new_link(), kept.new_link()
    assert [kept.spend_link(each) for each in (old, new, new)] == [False, True, False]
    monkeypatch.setattr(sessions, "LINK_SECONDS", -1)
    assert not kept.spend_link(kept.new_link())
    bob = kept.add(sessions.Session({"Authorization": "bob"}))
    keys = [kept.add(sessions.Session({})) for _ in range(sessions.SESSIONS_PER_TOKEN + 1)]
    assert [bool(kept.find(each)) for each in (bob, *keys[:2])] == [True, False, True]
    monkeypatch.setattr(sessions, "IDLE_SECONDS", -1)
    assert not kept.find(bob)


@pytest.fixture
async def tls_proxy(tmp_path):
    """Its `url` leads to its `port`, with TLS taken off."""

    async def pipe(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        except OSError:
            pass
        finally:
            writer.transport.abort()

    async def relay(reader, writer):
        handlers[asyncio.current_task()] = writer
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(pipe(reader, inner_writer), pipe(inner_reader, writer))

    handlers = {}
    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=await self_signed(tmp_path))
    server.url = URL(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/team/agents/")
    yield server
    server.close()
    for writer in handlers.values():
        writer.transport.abort()
    await asyncio.gather(*handlers)


async def test_users_behind_tls_and_a_prefix_see_only_their_own_and_an_admin_whose_it_is(
    site, page, model, connect, tls_proxy, tmp_path
):
    site.url = "ws://127.0.0.1:0"
    await site.start(
        workspaces=tmp_path / "team", auth=lambda app: IssuedTokens(app._services.team, b"")
    )

    async def give_token(name, token):
        record = users.UserRecord(Principal(name, admin=name == "admin"), digest(token))
        await site.app._services.store.database.write(lambda db: users.put(db, record))
        await site.app._services.team.refresh()

    async def sign_in(token):
        await page.until("$('#token')")
        await page.click("#token")
        await page.type(token)
        await page.press("Enter")

    await give_token("alice", "token-of-alice")
    await give_token("bob", "token-of-bob")
    alice = await connect(site.app, user=Principal("alice"))
    model.reply(escalated("echo secret"))
    model.reply(escalated("echo more"))
    thread = await alice.start_thread(cwd=None, approvalPolicy="untrusted")
    await alice.start_turn(thread, "Alice's plan")
    await site.serve_console(sign_in=True, public_url=tls_proxy.url)
    public = str(tls_proxy.url.origin())
    assert "release" in await greet(
        site.origin, "token", "token-of-bob", Origin=public
    )  # no prefix
    tls_proxy.port = URL(site.origin).port
    await page.send("Security.setIgnoreCertificateErrors", ignore=True)
    await page.emulate(PHONE)
    await page.go(f"{str(tls_proxy.url).removesuffix('/')}#thread/{thread}")

    await sign_in("wrong")
    await page.says("#gate", "not accepted")
    await assert_fits_and_is_accessible(page)
    await sign_in("token-of-bob")
    await page.says("#view", "thread not found")
    await page.tap("#back")
    assert "Alice" not in await page.says("#threads", "no threads yet")
    await page.tap("#sign-out")
    await sign_in("token-of-alice")
    await page.says("#threads", "Alice's plan")
    await page.tap(".row")
    await page.tap(await ready_button(page, "decline", "echo secret"))
    await page.says(".question", "echo more")

    held = "JSON.stringify([{ ...sessionStorage }, { ...localStorage }, location.href])"
    assert "token-of" not in await page.value(held) + str(page.seen("Network.requestWillBeSent"))
    assert (await page.send("Network.getCookies"))["cookies"] == []
    await give_token("alice", "another")
    await page.until("$('#token')")
    assert "Alice" not in await page.value("document.body.textContent")

    await give_token("admin", "token-of-admin")
    await page.emulate(DESK)
    await sign_in("token-of-admin")
    await page.says(".heading .facts > :first-child", "alice")
    await page.click("#waiting")
    await page.says(".asked > a", "alice: Alice's plan")
    await choose(page, "accept", "echo more")
    await page.says("#view", "Nothing waits")
