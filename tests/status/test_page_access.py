"""The status page over HTTP."""

import aiohttp


async def test_only_the_token_opens_the_data_and_nothing_writes(start_server):
    server = await start_server("stdio", "--console")
    base, token = (await server.logged(r"status page is at (\S+)#(\S+)")).groups()
    assert (base.startswith("http://127.0.0.1:"), len(token)) == (True, 43)
    good = {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession() as session:

        async def answer(path, headers=None, method="GET"):
            async with session.request(method, base + path, headers=headers) as reply:
                assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
                assert reply.headers["Referrer-Policy"] == "no-referrer"
                return reply.status, str(server.pid) in await reply.text()

        assert await answer("status", good) == (200, True)
        for path in ("", "operator/main.js", "tokens.css"):
            assert (await answer(path))[0] == 200
        assert await answer("%2e%2e/site.py", good) == (404, False)
        for path in ("status", "spending", f"status?token={token}"):
            assert await answer(path) == (401, False)
        for wrong in ("Bearer wrong", "Bearer ", "Bearer é"):
            assert await answer("status", {"Authorization": wrong}) == (401, False)
        assert await answer("status", good | {"Host": "example.com"}) == (403, False)
        assert await answer("status", good, "POST") == (405, False)
    assert (await server.stop(), server.log.count(token)) == (0, 1)
