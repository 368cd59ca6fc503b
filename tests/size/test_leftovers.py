"""What has ended is freed at once, with no wait for a garbage collection."""

import asyncio
import gc
import weakref

import aiohttp
import pytest

from turngate.files.operations import metadata
from turngate.runtime import Scheduler, Supervisor, exclusive
from turngate.server.app import services_of
from turngate.store.sqlite import Sqlite
from turngate.transports.sockets import SocketListener


class Work:
    async def __call__(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_collections():
    gc.disable()
    yield
    gc.enable()


def when_freed(value):
    freed, loop = asyncio.Event(), asyncio.get_running_loop()
    weakref.finalize(value, loop.call_soon_threadsafe, freed.set)
    return asyncio.wait_for(freed.wait(), 5)


async def test_a_job_that_has_ended_is_freed():
    freed = when_freed(work := Work())
    await Scheduler().run("job", exclusive("key"), work, Supervisor("test"))
    del work
    await freed


async def test_an_idle_store_holds_nothing_of_its_last_job():
    database = Sqlite(None)
    freed = when_freed(work := Work())
    await database.write(work)
    del work
    try:
        await freed
    finally:
        await database.close()


async def test_a_socket_that_has_closed_is_freed(start_app):
    app = await start_app()
    listener = await SocketListener.on_tcp("ws://127.0.0.1:0", services_of(app).hub, None)
    try:
        async with aiohttp.ClientSession() as session, session.ws_connect(listener.url):
            [freed] = map(when_freed, listener._sockets)
        await freed
    finally:
        await listener.close(1)


async def test_a_load_of_the_configuration_is_freed(start_app):
    loader = services_of(await start_app()).config
    await when_freed(loader._start((None, b"{}"), {}).ended)


def test_a_look_at_a_files_metadata_leaves_no_garbage():
    metadata(__file__)
    gc.collect()
    metadata(__file__)
    assert gc.collect() == 0
