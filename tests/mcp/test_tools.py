import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import mcp_modern
from tests.support.mcp_clients import ELICITATION, outputs, ready_thread
from tests.support.mcp_stub import PNG
from turngate.agent.prompts import JUDGE_APPROVED_RETRY
from turngate.mcp.results import for_model
from turngate.protocol.mcp import ToolResult
from turngate.providers.history import Image, Text
from turngate.testing import call, say

GRANULAR = {"granular": {"sandbox_approval": True, "rules": True, "mcp_elicitations": False}}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("wire_api", ["responses", "chat", "anthropic"])
async def test_the_model_sees_flat_functions_whose_names_map_back(
    start_agent, model, configure, stub, wire_api
):
    configure(stub=stub(disabled_tools=["crash"]))
    user = await start_agent(wire_api)
    thread = await ready_thread(user)
    model.reply(say("hello"))
    await user.turn(thread, "go")
    offered = model.requests[0]
    assert {tool.get("type", "function") for tool in offered.body["tools"]} == {"function"}
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in offered.tools)
    assert {"apply_patch", "mcp__stub__write"} <= set(offered.tools)  # the last is on page three
    assert "mcp__stub__crash" not in offered.tools

    model.reply(*(call(name) for name in offered.tools if "odd" in name))
    model.reply(say("done"))
    await user.turn(thread, "go")
    assert sorted(outputs(model)) == ["odd.name", "odd_name"]
    ids = {item["id"] for item in user.items("mcpToolCall")}
    metas = [entry["params"]["_meta"] for entry in stub.seen("tools/call")]
    assert {(meta["threadId"], meta["callId"]) for meta in metas} == {
        (thread, each) for each in ids
    }


async def test_images_structured_and_error_results_reach_the_model_and_the_client(
    user, model, configure, stub
):
    configure(stub=stub())
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    model.reply(call("mcp__stub__reply", content=[image], structuredContent={"n": 1}))
    model.reply(call("mcp__stub__reply", content=[text("no such row")], isError=True))
    model.reply(say("done"))
    await user.turn(await ready_thread(user), "go")
    assert Image(f"data:image/png;base64,{PNG}") in model.requests[1].history[-1].content
    assert ['{"n":1}' in outputs(model)[0], outputs(model)[1]] == [True, "no such row"]
    good, bad = user.items("mcpToolCall")
    assert (good["status"], good["result"]["content"]) == ("completed", [image])
    assert good["result"]["structuredContent"] == {"n": 1}
    assert (bad["status"], bad["result"]["content"]) == ("failed", [text("no such row")])


async def test_a_huge_result_is_cut_for_the_model_and_for_the_history(user, model, configure, stub):
    configure(stub=stub(tools={"raw": {"output_token_limit": 100}}))
    model.reply(call("mcp__stub__raw", hex="61", times=2 << 20))
    model.reply(say("done"))
    await user.turn(await ready_thread(user), "go")
    assert 400 < len(outputs(model)[0]) < 450
    assert len(json.dumps(user.items("mcpToolCall"))) < 1000


@given(st.text(), st.text())
def test_what_is_no_picture_is_never_sent_as_one(data, kind):
    (part,) = for_model(ToolResult([{"type": "image", "mimeType": kind, "data": data}]), None)
    assert isinstance(part, Text)


def test_a_structured_result_is_not_said_twice():
    assert for_model(ToolResult([text('{ "n": 1 }')], {"n": 1}), None) == [Text('{ "n": 1 }')]
    assert for_model(ToolResult([text("1 row")], {"n": 1}), None) == [Text('1 row\n{"n":1}')]


def test_a_text_that_is_too_long_for_the_model_is_never_parsed(monkeypatch):
    monkeypatch.delattr("msgspec.json.decode")
    (part,) = for_model(ToolResult([text(f"[{'[],' * 20_000}0]")], {"n": 1}), None)
    assert part.text.endswith('0]\n{"n":1}')


async def test_the_next_step_is_told_of_a_changed_tool_list(user, model, configure, stub):
    configure(stub=stub())
    model.reply(call("mcp__stub__grow"))
    model.reply(say("done"))
    await user.turn(await ready_thread(user), "go")
    assert "mcp__stub__grown" in model.requests[1].texts("user")[-1]
    assert model.requests[1].tools == model.requests[0].tools


async def test_progress_is_shown_and_an_interrupt_cancels_the_call(user, model, configure, stub):
    configure(stub=stub())
    model.reply(call("mcp__stub__wait", path="never"))
    turn = await user.start_turn(thread := await ready_thread(user), "go")
    await user.notified("item/mcpToolCall/progress", message="waiting")
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    assert (await user.turn_end(turn))["status"] == "interrupted"
    (cancelled,) = await stub.until("notifications/cancelled")
    assert cancelled["params"]["requestId"] == stub.seen("tools/call")[0]["id"]
    assert [item["status"] for item in user.items("mcpToolCall")] == ["failed"]


@pytest.mark.parametrize(
    ("action", "calls", "ending"),
    [
        ("accept", 1, "completed"),
        ("decline", 0, "completed"),
        ("cancel", 0, "interrupted"),
        ("nonsense", 0, "completed"),
    ],
)
async def test_a_tool_that_may_write_runs_only_if_accepted(
    user, model, configure, stub, action, calls, ending
):
    configure(stub=stub())
    model.reply(call("mcp__stub__write", row=1))
    model.reply(say("done"))
    turn = await user.start_turn(await ready_thread(user), "go")
    question = await user.message(ELICITATION, serverName="stub", turnId=turn)
    assert question["params"]["_meta"]["codex_approval_kind"] == "mcp_tool_call"
    assert question["params"]["_meta"]["tool_params"] == {"row": 1}
    user.answer(question, action=action)
    assert (await user.turn_end(turn))["status"] == ending
    assert len(stub.seen("tools/call")) == calls


async def test_an_approval_for_the_session_is_remembered(user, model, configure, stub):
    configure(stub=stub())
    model.reply(call("mcp__stub__write"), call("mcp__stub__write"))
    model.reply(say("done"))
    turn = await user.start_turn(await ready_thread(user), "go")
    user.answer(await user.message(ELICITATION), action="accept", _meta={"persist": "session"})
    await user.turn_end(turn)
    assert outputs(model) == ["write", "write"]


@pytest.mark.parametrize(
    ("policy", "sandbox", "mode", "ran"),
    [
        ("never", "read-only", "auto", ["pid"]),
        (GRANULAR, "danger-full-access", "auto", ["pid"]),
        ("never", "danger-full-access", "auto", ["pid", "write"]),
        ("never", "danger-full-access", "writes", ["pid"]),
        ("never", "danger-full-access", "prompt", []),
        ("never", "read-only", "approve", ["pid", "write"]),
    ],
)
async def test_a_policy_that_rules_out_asking_refuses_what_needs_approval(
    user, model, configure, stub, policy, sandbox, mode, ran
):
    configure(stub=stub(default_tools_approval_mode=mode))
    model.reply(call("mcp__stub__pid"), call("mcp__stub__write"))
    model.reply(say("done"))
    await user.turn(await ready_thread(user, approvalPolicy=policy, sandbox=sandbox), "go")
    assert [entry["params"]["name"] for entry in stub.seen("tools/call")] == ran
    assert user.seen(ELICITATION) == []


@pytest.mark.parametrize(("outcome", "calls"), [("allow", 1), ("deny", 0)])
async def test_an_automatic_review_stands_in_for_the_client(
    user, model, configure, stub, outcome, calls
):
    configure(stub=stub())
    model.reply(call("mcp__stub__write"))
    model.reply(say(json.dumps({"outcome": outcome})))
    model.reply(say("done"))
    await user.turn(await ready_thread(user, approvalsReviewer="auto_review"), "go")
    (review,) = user.seen("item/autoApprovalReview/completed")
    assert review["action"] == {"type": "mcpToolCall", "server": "stub", "toolName": "write"}
    assert (len(stub.seen("tools/call")), user.seen(ELICITATION)) == (calls, [])


async def test_an_approved_retry_needs_the_arguments_that_were_denied(user, model, configure, stub):
    configure(stub=stub())
    thread = await ready_thread(user, approvalsReviewer="auto_review")
    counted_as_approved = []
    for text in "aba":
        for step in call("mcp__stub__write", text=text), say('{"outcome": "deny"}'), say("done"):
            model.reply(step)
        await user.turn(thread, "go")
        counted_as_approved.append(JUDGE_APPROVED_RETRY in model.requests[-2].texts("user")[0])
        first = {"id": user.seen("item/autoApprovalReview/completed")[0]["reviewId"]}
        await user.request("thread/approveGuardianDeniedAction", threadId=thread, event=first)
    assert counted_as_approved == [False, False, True]


async def test_a_server_of_the_newest_protocol_asks_and_changes_its_tools(user, model, configure):
    command = {"command": sys.executable, "args": ["-I", mcp_modern.__file__]}
    configure(modern=command | {"default_tools_approval_mode": "approve", "shared": True})
    model.reply(call("mcp__modern__greet"))
    model.reply(say("done"))
    turn = await user.start_turn(await ready_thread(user, "modern"), "go")
    question = await user.message(ELICITATION, message="Who?", turnId=turn)
    user.answer(question, action="accept", content={"name": "Ada"})
    await user.turn_end(turn)
    assert outputs(model) == ["Hello Ada on 2026-07-28"]
    assert "mcp__modern__leave" in model.requests[1].texts("user")[-1]
