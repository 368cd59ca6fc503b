import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.mcp_clients import (
    ELICITATION,
    failure,
    listed,
    pid,
    ready_thread,
    request,
    said,
)
from tests.support.processes import ended
from turngate.mcp.sdk.stdio import parse
from turngate.testing import call


@pytest.mark.parametrize("shared", [False, True])
async def test_a_question_reaches_the_caller_and_stops_the_clock(user, configure, stub, shared):
    configure(stub=stub(shared=shared, tool_timeout_sec=0.3))
    await ready_thread(user)
    reply = request(user, thread := await ready_thread(user), "ask")
    question = await user.message(ELICITATION, threadId=thread, turnId=None, message="Who?")
    assert question["params"]["requestedSchema"]["properties"] == {"name": {"type": "string"}}
    assert (await asyncio.wait([reply], timeout=0.4))[1]
    user.answer(question, action="accept", content={"name": "Ada"})
    assert json.loads(await said(reply)) == {"action": "accept", "content": {"name": "Ada"}}


async def test_a_shared_servers_question_among_two_calls_is_declined(user, configure, stub):
    configure(stub=stub(shared=True))
    request(user, await user.start_thread(), "wait", path="never")
    await stub.until("tools/call")
    assert "decline" in await said(request(user, await user.start_thread(), "ask"))
    assert user.seen(ELICITATION) == []


async def test_a_policy_that_never_asks_declines_a_question(user, configure, stub):
    configure(stub=stub())
    assert "decline" in await said(
        request(user, await user.start_thread(approvalPolicy="never"), "ask")
    )


async def test_an_interrupt_withdraws_a_question_and_keeps_the_server(user, model, configure, stub):
    configure(stub=stub())
    model.reply(call("mcp__stub__ask"))
    turn = await user.start_turn(thread := await ready_thread(user), "go")
    question = await user.message(ELICITATION, turnId=turn)
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.notified("serverRequest/resolved", requestId=question["id"])
    assert [each["result"] for each in await stub.until(None)] == [{"action": "cancel"}]
    assert [await pid(user, thread)] == stub.pids


async def test_status_and_resources_need_no_thread_and_leave_no_process(client, configure, stub):
    configure(a=stub(enabled_tools=["pid"]), b=stub("broken"), c=stub(enabled=False))
    first = await client.call("mcpServerStatus/list", limit=1)
    (good,) = first["data"]
    assert (list(good["tools"]), good["serverInfo"]["name"]) == (["pid"], "stub")
    assert good["resources"] == [{"name": "memo", "uri": "stub://memo"}]
    rest = await listed(client, cursor=first["nextCursor"])
    assert (list(rest), "no database" in rest["b"]["toolsError"]) == (["b", "c"], True)
    read = await client.call("mcpServer/resource/read", server="a", uri="stub://memo")
    assert read["contents"] == [{"uri": "stub://memo", "text": "a memo"}]
    missing = await client.error("mcpServer/resource/read", server="a", uri="stub://none")
    assert "no such thing" in missing["message"]
    assert (await client.error("mcpServerStatus/list", cursor="9"))["data"][
        "reason"
    ] == "invalidCursor"
    await ended(*stub.pids)


async def test_a_client_cannot_call_what_is_filtered_off_or_unknown(user, configure, stub):
    configure(stub=stub(disabled_tools=["pid"]), off=stub(enabled=False))
    thread = await user.start_thread()
    assert "offers no tool" in await failure(request(user, thread, "pid"))
    assert "is off" in await failure(request(user, thread, "pid", "off"))
    assert "choose from stub, off" in await failure(request(user, thread, "pid", "other"))
    assert "no environment" in await failure(
        request(user, await user.start_thread(environments=[]), "env")
    )
    assert stub.seen("tools/call") == []


@pytest.mark.parametrize(
    "table",
    [
        {"command": "a", "args": "-y"},
        {"command": "a", "url": "http://127.0.0.1/"},
        {"command": "a", "default_tools_approval_mode": "ask"},
        {"command": "a", "tool_timeout_sec": 0},
        {"url": "127.0.0.1/mcp"},
        {"args": []},
    ],
)
async def test_a_bad_definition_is_refused_on_write_and_named_on_load(client, configure, table):
    edit = {"keyPath": "mcp_servers.notes", "value": table, "mergeStrategy": "replace"}
    refusal = await client.error("config/value/write", **edit)
    assert refusal["data"]["reason"] == "configValidationError"
    configure(notes=table)
    assert "`mcp_servers.notes" in (await client.error("config/read"))["message"]


async def test_only_servers_that_the_requirements_list_are_started(user, configure, stub):
    table = stub("--safe")
    matchers = '{match = "exact", value = "-IS"}, {match = "prefix", value = "/"},'
    matchers += '{match = "regex", expression = ".*log"}, {match = "regex", expression = "--safe"}'
    exact = f'{{executable = "{table["command"]}", args = [{matchers}]}}'
    user.app._services.home.system.mkdir()
    (user.app._services.home.system / "requirements.toml").write_text(
        f'[mcp_servers]\nplain.identity.command = "{table["command"]}"\n'
        'swapped.identity.url = "http://127.0.0.1/"\n'
        + "".join(f"{name}.identity.command = {exact}\n" for name in ("fits", "longer", "more"))
    )
    others = {"longer": stub("--safe-not"), "more": stub("--safe", "x"), "unlisted": table}
    configure(plain=table, fits=table, swapped=table, **others)
    servers = await listed(user, threadId=await user.start_thread())
    running = [name for name in servers if servers[name]["runtimeStatus"] != "disabled"]
    assert (running, len(stub.pids)) == (["fits", "plain"], 2)
    assert "requirements.toml does not allow it" in servers["unlisted"]["toolsError"]


async def test_a_plugins_servers_yield_to_the_users_and_go_with_the_plugin(
    user, configure, stub, home
):
    root = home / "plugins/cache/market/kit/1.0.0"
    (root / ".codex-plugin").mkdir(parents=True)
    (root / ".codex-plugin/plugin.json").write_text('{"name": "kit"}')
    (root / ".mcp.json").write_text(json.dumps({"mcpServers": {"stub": stub(), "extra": stub()}}))
    configure({"plugins": {"kit@market": {"enabled": True}}}, stub=stub())
    servers = await listed(user, threadId=(thread := await user.start_thread()))
    assert [each["pluginId"] for each in servers.values()] == ["kit@market", None]
    extra = await pid(user, thread, "extra")
    await user.call("thread/settings/update", threadId=thread, disabledPluginIds=["kit@market"])
    assert list(await listed(user, threadId=thread)) == ["stub"]
    await ended(extra)


@given(st.binary(), st.sampled_from([b"", b"\xef\xbb\xbf"]), st.sampled_from([b"", b"\r"]))
def test_any_line_is_a_message_or_junk(middle, start, end):
    line = b'{"jsonrpc":"2.0","id":7,"result":{"text":"%s"}}'
    parsed = parse(start + line % middle + end)
    assert parsed is None or parsed.message.id == 7
    assert parse(start + line % middle.hex().encode() + end).message.result["text"] == middle.hex()
