import asyncio

import pytest

from tests.support.mcp_clients import STATUS, listed, pid, ready_thread, request, said
from tests.support.processes import alive, ended

RELOAD = "config/mcpServer/reload"


class Gate:
    """Stands in for the one step at which a refresh waits, and holds it there."""

    def __init__(self, credentials):
        self.entered, self.open = asyncio.Event(), asyncio.Event()
        self.error, self.tasks = None, []
        self._account, credentials.account = credentials.account, self._pass

    async def _pass(self):
        self.tasks.append(asyncio.current_task())
        self.entered.set()
        await self.open.wait()
        if self.error:
            raise self.error
        return await self._account()


def servers_of(user, thread):
    return user.app._services.threads.resources[thread].mcp_servers


@pytest.fixture
async def thread(user, configure, stub):
    configure(stub=stub())
    return await ready_thread(user)


@pytest.fixture
def gate(user, thread):
    return Gate(user.app._services.credentials)


@pytest.fixture
async def two_threads(user, configure, stub, tmp_path):
    """One is healthy. The other's own configuration has broken since it started."""
    (project := tmp_path / "project" / ".codex").mkdir(parents=True)
    configure(trust := {"projects": {str(project.parent): {"trust_level": "trusted"}}})
    threads = await user.start_thread(), await user.start_thread(cwd=str(project.parent))
    (project / "config.toml").write_text("model = [")
    configure(trust, stub=stub())
    return threads


async def test_one_broken_thread_stops_a_strict_reload_from_touching_any(user, two_threads):
    error = await user.error(RELOAD)
    assert (error["code"], "project/.codex/config.toml" in error["message"]) == (-32603, True)
    assert [await listed(user, threadId=each) for each in two_threads] == [{}, {}]


async def test_an_account_change_reloads_the_healthy_threads(user, two_threads, caplog):
    healthy, broken = two_threads
    for changed in user.app._services.credentials.on_change:
        changed()
    await user.notified(STATUS, threadId=healthy, status="ready")
    assert await listed(user, threadId=broken) == {}
    assert f"thread {broken} was not reloaded" in caplog.text


async def test_a_broken_global_configuration_fails_a_reload_with_no_thread(client, home):
    (home / "config.toml").write_text("[mcp_servers.notes]\nargs = []\n")
    assert "needs `command`" in (await client.error(RELOAD))["message"]


async def test_each_thread_reloads_with_its_own_overrides(user, thread, configure, stub):
    other = await user.start_thread(config={"mcp_servers.new.enabled": False})
    configure(new=stub())
    await user.call(RELOAD)
    states = [(await listed(user, threadId=each))["new"] for each in (thread, other)]
    assert [each["runtimeStatus"] for each in states] == ["connected", "disabled"]


async def test_a_reload_waits_for_no_handshake_and_changes_no_other_setting(
    user, thread, configure, stub
):
    before, since = await pid(user, thread), len(user.messages)
    settings = user.app._services.threads.get(thread).settings
    slow = stub("slow", required=True)
    configure({"approval_policy": "never"}, stub=stub(tool_timeout_sec=9), slow=slow)
    await user.call(RELOAD)
    await user.notified(STATUS, since, name="stub", status="ready")
    assert await pid(user, thread) == before  # and that call waited for its own server alone
    assert user.app._services.threads.get(thread).settings == settings
    configure(stub=stub())
    await user.call(RELOAD)
    await user.notified(STATUS, name="slow", status="cancelled")


async def test_a_reload_in_mid_call_lets_the_call_finish_on_its_old_client(
    user, thread, configure, stub, tmp_path
):
    old, waiting = await pid(user, thread), request(user, thread, "wait", path=f"{tmp_path}/done")
    await stub.until("tools/call", 2)
    configure(stub=stub("changed", disabled_tools=["wait"]))
    await user.call(RELOAD)
    assert (await pid(user, thread) != old, alive(old)) == (True, True)
    (tmp_path / "done").touch()
    assert await said(waiting) == str(old)
    await ended(old)


async def test_a_second_clients_resume_restarts_nothing(user, thread, connect, configure, stub):
    await user.call("thread/name/set", threadId=thread, name="kept")
    before = await pid(user, thread)
    configure(stub=stub("changed"))
    await (await connect(user.app)).call("thread/resume", threadId=thread)
    assert await pid(user, thread) == before


async def test_marks_coalesce_and_the_next_round_reads_the_newest(
    user, thread, gate, configure, stub
):
    published = (servers := servers_of(user, thread)).published
    for version in "abcde":
        configure(stub=stub(version))
        await user.call(RELOAD)
    assert servers.published is published  # which could be read meanwhile
    gate.open.set()
    await servers.refresher.ensure()
    assert len(gate.tasks) == 2
    assert await pid(user, thread) == stub.pids[1]
    assert (len(stub.pids), servers.published.definitions["stub"].config.args[-1]) == (2, "e")


async def test_a_call_waits_out_a_refresh_that_has_claimed_the_mark(
    user, thread, gate, configure, stub
):
    configure(stub=stub("changed"))
    await user.call(RELOAD)
    await gate.entered.wait()
    assert not servers_of(user, thread).refresher.dirty
    reply = request(user, thread, "pid")
    await user.call("thread/read", threadId=thread)  # behind the call in the thread's queue
    assert stub.seen("tools/call") == []
    gate.open.set()
    assert await said(reply) == str(stub.pids[1])


@pytest.mark.parametrize("where", ["at the lock", "at the credentials", "by a failure"])
async def test_a_refresh_that_is_stopped_leaves_the_mark_and_a_call_refreshes(
    user, thread, gate, configure, stub, where
):
    servers = servers_of(user, thread)
    published = servers.published
    configure(stub=stub("changed"))
    await user.app._services.reconfigurer.reload()
    await gate.entered.wait()
    stopped = gate.tasks[:]
    if where == "at the lock":
        stopped.insert(0, asyncio.create_task(servers.current()))
        await asyncio.sleep(0)
    if where == "by a failure":
        gate.error = OSError("unreadable")
        gate.open.set()
    else:
        for task in stopped:
            task.cancel()
    await asyncio.wait(stopped)
    assert (servers.refresher.dirty, servers.published) == (True, published)
    gate.error = None
    gate.open.set()
    assert await pid(user, thread) == stub.pids[1]


async def test_other_credentials_count_as_dirty(user, thread, home):
    servers = servers_of(user, thread)
    assert servers.published.account is None
    (home / "auth.json").write_text('{"OPENAI_API_KEY": "new"}')
    await pid(user, thread)
    assert servers.published.account.mode == "apikey"


async def test_closing_stops_the_prewarmer_before_it_can_start_anything(
    user, thread, gate, configure, stub
):
    servers = servers_of(user, thread)
    configure(stub=stub("changed"))
    await user.call(RELOAD)
    await gate.entered.wait()
    await user.call("thread/delete", threadId=thread)
    assert gate.tasks[0].cancelled()
    assert (servers.published.servers, [alive(each) for each in stub.pids]) == ({}, [False])


@pytest.mark.parametrize(("reload", "names"), [(True, ["new"]), (False, [])])
async def test_a_write_reaches_loaded_threads_only_if_asked_to(user, stub, reload, names):
    thread = await user.start_thread()
    edit = {"keyPath": "mcp_servers.new", "value": stub(), "mergeStrategy": "replace"}
    await user.call("config/batchWrite", edits=[edit], reloadUserConfig=reload)
    assert list(await listed(user, threadId=thread)) == names
