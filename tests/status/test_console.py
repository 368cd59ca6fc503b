"""The console, over HTTP and in Chromium."""

import asyncio

import aiohttp

from tests.status.browser import browser
from turngate.status.console import serve_console
from turngate.testing import say, usage

MARKUP = "<img src=x onerror=document.title='run'>"


async def test_only_the_token_opens_the_data_and_nothing_writes(start_server):
    server = await start_server("stdio", "--console")
    base, token = (await server.logged(r"console is at (\S+)#(\S+)")).groups()
    assert (base.startswith("http://127.0.0.1:"), len(token)) == (True, 43)
    good = {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession() as session:

        async def answer(path, headers=None, method="GET"):
            async with session.request(method, base + path, headers=headers) as reply:
                assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
                assert reply.headers["Referrer-Policy"] == "no-referrer"
                return reply.status, str(server.pid) in await reply.text()

        assert await answer("status", good) == (200, True)
        assert (await answer(""))[0] == 200
        for path in ("status", "spending", f"status?token={token}"):
            assert await answer(path) == (401, False)
        for wrong in ("Bearer wrong", "Bearer ", "Bearer é"):
            assert await answer("status", {"Authorization": wrong}) == (401, False)
        assert await answer("status", good | {"Host": "example.com"}) == (403, False)
        assert await answer("status", good, "POST") == (405, False)
    assert (await server.stop(), server.log.count(token)) == (0, 1)


async def test_the_page_draws_the_queues_and_keeps_names_as_text(
    start_agent, model, priced, hold, socket_folder
):
    user = await start_agent()
    app = user.app
    release = hold(app)
    model.reply(say("hi"), usage(1_000_000, 0))
    await user.turn(await user.start_thread(), "hi")
    async with (
        serve_console(app._services) as link,
        browser(socket_folder) as page,
        app.connect(MARKUP) as other,
    ):
        base, _, token = link.partition("#")
        await page.send("Page.navigate", url=base)
        await page.until("document.body.innerText.includes('Open the link that the server')")
        await user.call("config/read")
        await user.error(MARKUP)
        held = asyncio.gather(*(other.call("test/hold", {"key": MARKUP}) for _ in range(2)))
        await page.send("Page.navigate", url=link)
        for kind in ("waiting", "shared", "exclusive", "dropped"):
            await page.until(f"!!document.querySelector('.bar.{kind}')")
        await page.until("document.getElementById('spent').textContent == '$2.00'")
        for part in ("timeline", "findings", "connections"):
            assert MARKUP in await page.value(f"document.getElementById('{part}').innerText")
        assert "turn costs" in await page.value("document.getElementById('workers').innerText")
        state = await page.value("[document.images.length, document.title, location.href]")
        assert state == [0, "turngate console", base]
        backgrounds = set()
        for scheme in ("light", "dark"):
            wish = {"name": "prefers-color-scheme", "value": scheme}
            await page.send("Emulation.setEmulatedMedia", features=[wish])
            backgrounds.add(await page.value("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
        release.set()
        await held
    asked = [each["request"] for each in page.seen("Network.requestWillBeSent")]
    assert all(each["url"].startswith(base) and token not in each["url"] for each in asked)
    assert not any(each["headers"].get("Referer") for each in asked)
    assert page.seen("Runtime.exceptionThrown") == []
    assert [e for e in page.seen("Log.entryAdded") if e["entry"]["source"] == "security"] == []
