"""A turn that the last release left open does not go on.

With TURNGATE_TEST_RELEASE, the `turngate` program of that release writes the store, and is killed.
"""

import os
import signal

import pytest
from yarl import URL

from tests.restarts.conftest import APPROVAL
from tests.store import released
from turngate.protocol.wire import new_id
from turngate.server.app import services_of
from turngate.testing import call

RELEASE = os.environ.get("TURNGATE_TEST_RELEASE")


@pytest.fixture(params=["sqlite", "postgres"])
def shared(request):
    """The database, or None for SQLite."""
    return request.getfixturevalue("database") if request.param == "postgres" else None


@pytest.fixture
async def thread(shared, home, start_server, scripted_home, model, monkeypatch):
    """A stored thread whose one turn is open."""
    if RELEASE:
        with monkeypatch.context() as patch:
            patch.setattr("tests.support.servers.TURNGATE", RELEASE)
            flags = ("--store", shared.bare_url, "--lease", "2") if shared else ()
            env = {"PGPASSWORD": URL(shared.url).password} if shared else {}
            server = await start_server("stdio", *flags, env=env)
        client = await server.connect()
        model.reply(call("exec_command", cmd="touch ran"))
        await client.start_turn(
            thread := await client.start_thread(approvalPolicy="untrusted"), "a"
        )
        await client.message(APPROVAL)
        await server.stop(signal.SIGKILL)
        model.requests.clear()
        while shared and await shared.fetch("SELECT 1 FROM owners"):
            pass
        return thread
    thread = new_id()
    rows = [
        (table, (*row[:3], "inProgress", 1, None, None) if table == "turns" else row)
        for table, row in released.thread_rows(thread, ["a"])
    ]
    if shared:
        await released.fill_postgres(shared, rows)
    else:
        with released.sqlite_store(home / "turngate", rows):
            pass
    return thread


async def test_its_open_turn_stays_interrupted(thread, shared, start_app, connect, model):
    config = model.config() | {"resume_turns": True}
    app = await start_app(config=config, store=shared and shared.url)
    client = await connect(app)
    for _ in range(2):  # a node passes over a thread at its first look
        await services_of(app).recovery._look()
    read = await client.call("thread/read", threadId=thread, includeTurns=True)
    (turn,) = read["thread"]["turns"]
    assert (turn["status"], turn["endReason"], model.requests) == ("interrupted", "crash", [])
    assert (await client.call("turngate/approval/list"))["data"] == []
    if RELEASE:
        assert (await client.call("thread/resume", threadId=thread))["thread"]["turns"] == [turn]
        assert (await client.turn(thread, "b"))["status"] == "completed"
        assert (len(model.requests), os.listdir()) == (1, [])
