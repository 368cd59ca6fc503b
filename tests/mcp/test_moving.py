"""A thread's servers follow the folder that it really has, and the newest configuration."""

import asyncio

import pytest
import tomlkit

from tests.support.mcp_clients import listed, pid, ready_thread
from tests.support.processes import ended
from tests.support.programs import require
from turngate.providers.choice import choose
from turngate.store.records import StoreError
from turngate.testing import pause, say


@pytest.fixture
def project(tmp_path, configure, stub):
    """A folder with a server of its own."""
    (folder := tmp_path / "project" / ".codex").mkdir(parents=True)
    (folder / "config.toml").write_text(tomlkit.dumps({"mcp_servers": {"theirs": stub()}}))
    configure({"projects": {str(folder.parent): {"trust_level": "trusted"}}}, stub=stub())
    return str(folder.parent)


async def test_a_turn_in_another_folder_brings_that_folders_servers(user, model, project):
    model.reply(say("done"))
    await user.turn(thread := await ready_thread(user), "go", cwd=project)
    assert list(await listed(user, threadId=thread)) == ["stub", "theirs"]


async def test_a_refused_turn_leaves_the_servers_of_the_old_folder(user, model, project, stub):
    thread = await ready_thread(user)
    model.reply(pause(asyncio.Event()))
    said = {"threadId": thread, "input": [{"type": "text", "text": "go"}]}
    await user.call("turn/start", **said)
    error = await user.error("turn/start", **said, cwd=project, outputSchema={"type": "object"})
    assert error["data"]["reason"] == "turnNotSteerable"
    assert list(await listed(user, threadId=thread)) == ["stub"]
    await user.call("config/mcpServer/reload")
    assert list(await listed(user, threadId=thread)) == ["stub"]
    await ended(*set(stub.pids) - {await pid(user, thread)})


async def test_settings_that_are_not_saved_leave_the_servers_too(user, project, monkeypatch):
    async def refuse(*_, **__):
        raise StoreError("the disk is full")

    thread = await ready_thread(user)
    with monkeypatch.context() as patch:
        patch.setattr(type(user.app._services.threads.get(thread)), "commit", refuse)
        await user.error("thread/settings/update", threadId=thread, cwd=project)
    assert list(await listed(user, threadId=thread)) == ["stub"]


async def test_a_reload_reaches_a_thread_that_is_still_starting(user, configure, stub, monkeypatch):
    async def reload_meanwhile(*arguments):
        configure(stub=stub())
        await user.call("config/mcpServer/reload")
        return await choose(*arguments)

    monkeypatch.setattr("turngate.threads.overrides.choose", reload_meanwhile)
    assert list(await listed(user, threadId=await user.start_thread())) == ["stub"]


@pytest.mark.parametrize(
    "route", ["thread/start", "thread/resume", "thread/settings/update", "turn"]
)
async def test_no_environment_turns_local_servers_off_by_every_route(
    user, model, configure, stub, route
):
    configure(stub=stub())
    if route == "thread/start":
        thread = await user.start_thread(environments=[])
    else:
        thread = await ready_thread(user)
    if route in ("thread/resume", "thread/settings/update"):
        await user.call(route, threadId=thread, environments=[])
    await user.turn(thread, "go", **{"environments": []} if route == "turn" else {})
    assert [name for name in model.requests[0].tools if "mcp" in name] == []
    await ended(*stub.pids)


async def test_a_required_server_that_fails_leaves_the_old_servers_running(
    user, tmp_path, configure, stub
):
    (folder := tmp_path / "other" / ".codex").mkdir(parents=True)
    servers = {"needed": {"command": "false", "required": True}, "stub": stub("changed")}
    (folder / "config.toml").write_text(tomlkit.dumps({"mcp_servers": servers}))
    configure({"projects": {str(folder.parent): {"trust_level": "trusted"}}}, stub=stub())
    before = await pid(user, thread := await ready_thread(user))
    error = await user.error("thread/settings/update", threadId=thread, cwd=str(folder.parent))
    assert error["data"]["reason"] == "requiredMcpServerFailed"
    assert (list(await listed(user, threadId=thread)), await pid(user, thread)) == (
        ["stub"],
        before,
    )
    await ended(*set(stub.pids) - {before})


async def test_a_required_server_that_holds_a_lock_moves_with_its_thread(
    user, tmp_path, configure, stub
):
    plain = stub(required=True)
    locked = ["--nonblock", str(tmp_path / "lock"), plain["command"], *plain["args"]]
    configure(stub=plain | {"command": require("flock"), "args": locked})
    before = await pid(user, thread := await user.start_thread())
    await user.call("thread/settings/update", threadId=thread, cwd=str(tmp_path))
    assert await pid(user, thread) != before


async def test_a_required_server_comes_back_if_its_successor_fails(user, tmp_path, configure, stub):
    configure(stub=stub(required=True))
    thread = await user.start_thread()
    broken = {"mcp_servers.stub.command": "false"}
    error = await user.error("thread/resume", threadId=thread, config=broken)
    assert error["data"]["reason"] == "requiredMcpServerFailed"
    assert await pid(user, thread) == stub.pids[-1]


async def test_a_thread_that_is_deleted_while_its_server_starts_does_not_open(
    user, configure, stub
):
    configure(stub=stub("slow", required=True))
    starting = user.request("thread/start")
    thread = (await user.notified("mcpServer/startupStatus/updated"))["threadId"]
    await stub.until("start")
    await user.call("thread/delete", threadId=thread)
    assert (await starting)["error"]["data"]["reason"] == "cancelled"
    await ended(*stub.pids)


async def test_no_server_is_heard_of_before_its_threads_reply(user, configure, stub):
    configure(stub=stub())
    for _ in range(10):
        thread = await user.start_thread()
        assert "result" in next(each for each in user.messages if thread in str(each))
