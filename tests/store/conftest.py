import contextlib
import shutil

import pytest

from turngate.protocol.wire import new_id
from turngate.runtime import Supervisor
from turngate.store.keys import KeyFolder
from turngate.store.postgres import Postgres
from turngate.store.records import ThreadRecord
from turngate.store.sqlite import Sqlite
from turngate.store.store import Store
from turngate.store.url import DatabaseUrl


@pytest.fixture
async def open_store(home):
    """Opens a folder or a URL, each time as another server would."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(place, lease=10, home=home, on_lost=lambda _: None, **environ):
            keys = KeyFolder(home / "turngate")
            if not isinstance(place, str):
                stack.push_async_callback((store := Store(Sqlite(place, keys))).close)
                return store
            store = Store(
                Postgres(
                    DatabaseUrl(place, environ),
                    Supervisor("store"),
                    lease,
                    keys=keys,
                    on_lost=on_lost,
                )
            )
            stack.push_async_callback(store.close)
            await store.database.node.join()
            return store

        yield start


@pytest.fixture
def set_free_space(monkeypatch):
    """Has the disk report so many free bytes."""
    usage = shutil.disk_usage("/")
    return lambda free: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=free)
    )


@pytest.fixture
def record():
    def make(time=1, **fields):
        times = dict.fromkeys(("created_ms", "updated_ms", "recency_ms"), time)
        usual = {"cwd": "/", "model": "m", "provider": "p", "effort": None, "source": "vscode"}
        return ThreadRecord(**{"id": new_id(), "settings": b"{}", **times, **usual, **fields})

    return make
