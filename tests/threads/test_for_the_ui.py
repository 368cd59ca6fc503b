"""Where the terminal UI is treated differently from other clients, and only it."""

import pytest

from turngate.protocol.handshake import TERMINAL_UI
from turngate.testing import call

ENDS_THE_UI = {
    "thread/shellCommand": {"command": "true"},
    "thread/compact/start": {},
    "review/start": {"target": {"type": "uncommittedChanges"}},
    "thread/backgroundTerminals/clean": {},
    "thread/approveGuardianDeniedAction": {"event": {"id": "a"}},
}


@pytest.fixture
async def ui(user, connect):
    return await connect(user.app, name=TERMINAL_UI)


async def waiting_turn(user, model):
    model.reply(call("exec_command", cmd="touch made"))
    thread = await user.start_thread(approvalPolicy="untrusted")
    turn = await user.start_turn(thread, "go")
    await user.message("item/commandExecution/requestApproval")
    return thread, turn


@pytest.mark.parametrize("method", ENDS_THE_UI)
async def test_an_error_that_would_end_the_ui_is_shown_to_it_instead(user, ui, method):
    thread = await ui.start_thread()
    await user.call("thread/delete", threadId=thread)
    refused = await user.error(method, threadId=thread, **ENDS_THE_UI[method])
    await ui.call(method, threadId=thread, **ENDS_THE_UI[method])
    shown = await ui.notified("error", threadId=thread)
    assert shown["error"]["message"] == f"Nothing was done: {refused['message']}"


async def test_a_hidden_reason_is_shown_but_never_as_the_end_of_a_running_turn(user, ui, model):
    thread, turn = await waiting_turn(user, model)
    await ui.error("thread/goal/set", threadId=thread)
    await ui.error("memory/reset")
    assert (len(ui.seen("warning")), ui.seen("error")) == (2, [])
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await user.turn_end(turn)
    for client in (user, ui):
        await client.error("thread/goal/set", threadId=thread)
    assert [each["error"]["message"] for each in ui.seen("error")] == [
        f"thread {thread} has no goal; give an `objective`"
    ]
    assert user.seen("warning") == user.seen("error") == []


@pytest.mark.parametrize("interrupter", ["ui", "another ui", "program"])
async def test_an_interrupt_withdraws_only_the_steers_that_a_ui_will_send_again(
    user, ui, model, connect, interrupter
):
    thread, turn = await waiting_turn(user, model)
    clients = {"ui": ui, "another ui": await connect(user.app, name=TERMINAL_UI), "program": user}
    for name, client in clients.items():
        steer = {"input": [{"type": "text", "text": name}], "clientUserMessageId": name}
        await client.call("turn/steer", threadId=thread, expectedTurnId=turn, **steer)
    await clients[interrupter].call("turn/interrupt", threadId=thread, turnId=turn)
    await user.turn_end(turn)
    await user.turn(thread, "next")

    kept = [name for name in clients if name != interrupter or name == "program"]
    read = await user.call("thread/read", threadId=thread, includeTurns=True)
    stored = [item for each in read["thread"]["turns"] for item in each["items"]]
    for items in (stored, user.items("userMessage")):
        texts = [each["content"][0]["text"] for each in items if each["type"] == "userMessage"]
        assert texts == ["go", *kept, "next"]
    assert [text for text in model.requests[-1].texts("user") if text in clients] == kept


@pytest.mark.parametrize("method", ["thread/resume", "thread/fork"])
async def test_the_uis_own_mcp_server_is_not_brought_back_with_its_thread(start_agent, method):
    async def servers(client, thread):
        listed = await client.call("mcpServerStatus/list", threadId=thread)
        return sorted(each["name"] for each in listed["data"])

    server = {"command": "true", "enabled": False}
    first = await start_agent()
    thread = await first.start_thread(
        config={"mcp_servers.codex_tui": server, "mcp_servers.own": server}
    )
    await first.call("thread/resume", threadId=thread)  # as a second client would
    assert await servers(first, thread) == ["codex_tui", "own"]
    await first.app.__aexit__()
    user = await start_agent()
    opened = (await user.call(method, threadId=thread))["thread"]["id"]
    assert await servers(user, opened) == ["own"]
