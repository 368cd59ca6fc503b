"""Every test gets a throwaway home, and fails on a leak or on an error in the log."""

import asyncio
import gc
import logging
import os

import hypothesis
import psutil
import pytest

from tests.support.client import DirectClient
from tests.support.events import assert_well_formed
from tests.support.programs import newest_codex
from tests.support.schema import Schema

pytest_plugins = [
    "turngate.testing.fixtures",
    "tests.support.isolation",
    "tests.support.servers",
    "tests.support.postgres",
    "tests.support.team",
    "tests.support.browser",
    "tests.support.offline",
]
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "logs_errors: the test makes the server log an error")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Looks for no garbage while tests are found, since nearly all of it lives to the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Keeps the collection after each test short: it skips all that outlived the earlier tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def nothing_frozen_leaks():
    yield
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def descendants():
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()  # psutil would read every process on the machine to find that out
    return set(psutil.Process().children(recursive=True))


@pytest.fixture(autouse=True)
async def nothing_leaks(request, caplog):
    tasks, children = asyncio.all_tasks(), descendants()
    yield
    gc.collect()  # a ResourceWarning belongs to the test that caused it
    assert asyncio.all_tasks() - tasks - {asyncio.current_task()} == set()
    assert descendants() - children == set()
    if not request.node.get_closest_marker("logs_errors"):
        records = [*caplog.get_records("call"), *caplog.records]
        assert [each.getMessage() for each in records if each.levelno >= logging.ERROR] == []


@pytest.fixture(scope="session")
def oldest_schema(tmp_path_factory):
    return Schema(tmp_path_factory.mktemp("schema"))


@pytest.fixture(scope="session")
def newest_schema(tmp_path_factory):
    return Schema(tmp_path_factory.mktemp("schema"), newest_codex())


@pytest.fixture(scope="session")
def schema(oldest_schema):
    """What messages are checked against."""
    return oldest_schema


@pytest.fixture
async def app(start_app):
    return await start_app()


@pytest.fixture
def connect(schema):
    """Opens initialized connections to a server in this process."""
    clients = []

    async def open_client(app, user=None, **capabilities):
        user = user and await app._services.team.admit(user)
        clients.append(client := DirectClient(schema, app, user))
        await client.initialize(**capabilities)
        return client

    yield open_client
    assert [problem for client in clients for problem in client.problems] == []


@pytest.fixture
async def client(app, connect):
    return await connect(app)


@pytest.fixture
async def start_agent(model, start_app, connect):
    """Starts a server on the scripted model and gives a client, whose `app` is that server."""
    clients = []

    async def start(wire_api="responses", limits=None, **config):
        app = await start_app(config=model.config(wire_api) | config, limits=limits)
        clients.append(client := await connect(app))
        return client

    yield start
    for client in clients:
        await client.app.__aexit__()
        await client.connection.outbox.flushed()
        assert_well_formed(client.messages, finished=not client.closed)


@pytest.fixture
async def user(start_agent):
    return await start_agent()
