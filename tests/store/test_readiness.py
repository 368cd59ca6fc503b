"""`/readyz` fails for as long as a server cannot use its database."""

import asyncio
import contextlib

import pytest

from turngate import Limits


@pytest.fixture
async def link(postgres):
    """A way to the database, at `port`. While it is not set, it carries nothing."""
    is_up, relays = asyncio.Event(), []

    async def carry(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while (data := await reader.read(1 << 16)) and await is_up.wait():
                writer.write(data)

    async def relay(from_node, to_node):
        relays.append(asyncio.current_task())
        from_database, to_database = await asyncio.open_connection("127.0.0.1", postgres.port)
        await asyncio.gather(carry(from_node, to_database), carry(from_database, to_node))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        is_up.set()
        is_up.port = server.sockets[0].getsockname()[1]
        yield is_up
        is_up.set()
        await asyncio.gather(*relays)


async def until_readyz(server, status):
    async with asyncio.timeout(20):
        while await server.status("/readyz") != status:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_a_node_is_not_ready_while_it_is_cut_off_or_cannot_write(
    link, serve, postgres, database
):
    url = database.url.replace(f":{postgres.port}/", f":{link.port}/")
    node = await serve(store=url, limits=Limits(lease_seconds=1))
    await until_readyz(node, 200)
    link.clear()
    await until_readyz(node, 503)
    assert await node.status("/healthz") == 200
    link.set()
    await until_readyz(node, 200)

    await database.fetch("ALTER TABLE nodes ADD CONSTRAINT no_writes CHECK (false) NOT VALID")
    await until_readyz(node, 503)
    await database.fetch("ALTER TABLE nodes DROP CONSTRAINT no_writes")
    await until_readyz(node, 200)
    await (await node.connect()).call("thread/list")


async def test_a_server_is_not_ready_while_its_own_store_does_not_open(serve, tmp_path):
    (path := tmp_path / "store.sqlite").write_text("no database" * 100)
    server = await serve(store=tmp_path)
    assert await server.status("/readyz") == 503
    path.unlink()
    assert await server.status("/readyz") == 200
