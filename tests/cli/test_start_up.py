"""What the command does not do before its first answer."""

import asyncio
import re
import sys

from tests.support.repositories import git
from tests.support.tls import self_signed
from turngate.testing import say

_UNUSED_BY_A_PLAIN_TURN = """
    PIL anyio cryptography dotenv genai_prices html jsonschema jwt mcp opentelemetry pydantic rich
    tomlkit watchfiles yaml aiohttp.web turngate.cluster turngate.containers turngate.importer
    turngate.mcp.pool turngate.providers.anthropic_stream turngate.providers.chat_stream
    turngate.status turngate.subagents turngate.tools.patch.planner turngate.users
"""
_MOST_OWN_MODULES = 460
"""Each costs a start about 0.3 ms."""

_FETCH = """
import ssl, sys, uvloop
from turngate.cli.late_certificates import put_off_certificates
put_off_certificates()
import aiohttp
async def main():
    trusted = aiohttp.connector._SSL_CONTEXT_VERIFIED.cert_store_stats
    print(trusted()["x509"], ssl.create_default_context().cert_store_stats()["x509"])
    async with aiohttp.ClientSession() as session:
        for url in sys.argv[1:]:
            try:
                print((await session.get(url)).status)
            except aiohttp.ClientConnectorCertificateError:
                print("refused")
uvloop.run(main())
"""


async def test_a_plain_turn_loads_no_part_that_it_does_not_use(start_server, model, workspace):
    git(workspace, "init")
    flags = [part for item in model.config().items() for part in ("-c", "=".join(item))]
    server = await start_server("stdio", *flags, env={"PYTHONVERBOSE": "1"})
    client = await server.connect()
    model.reply(say("hello"))
    turn = await client.start_turn(await client.start_thread(sandbox="workspace-write"), "hi")
    assert (await client.turn_end(turn))["status"] == "completed"
    await server.stop()
    loaded = set(re.findall(r"import '([\w.]+)' # ", server.log))
    assert {"aiohttp", "turngate.providers.responses_stream"} <= loaded
    assert loaded & set(_UNUSED_BY_A_PLAIN_TURN.split()) == set()
    assert sum(name.startswith("turngate") for name in loaded) <= _MOST_OWN_MODULES


async def test_certificates_are_read_at_the_first_tls_connection_and_checked(launch, tmp_path):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    async def listen(name):
        (tmp_path / name).mkdir()
        context = await self_signed(tmp_path / name)
        return await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context)

    async with await listen("known") as known, await listen("other") as other:
        urls = [f"https://127.0.0.1:{each.sockets[0].getsockname()[1]}" for each in (known, other)]
        env = {"SSL_CERT_FILE": str(tmp_path / "known" / "cert.pem")}
        process = await launch("-c", _FETCH, *urls, program=[sys.executable], env=env)
        printed, _ = await process.communicate()
    assert printed.decode().split() == ["0", "1", "204", "refused"]
