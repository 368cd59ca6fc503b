"""What a model can do with its sub-agents, and what clients see of that."""

import json

import pytest

from tests.subagents.crew import (
    APPROVAL,
    answers,
    children,
    endings,
    spawn,
    spawned,
    to_child,
    wait_for_all,
)
from turngate.subagents import tools
from turngate.testing import call, overflow, raw_call, refuse, say

LATER_TOOLS = {"wait_agent", "send_input", "close_agent", "resume_agent"}


async def test_a_parent_fans_out_to_other_providers_and_gets_each_answer(start_agent, model, crew):
    others = model.config("chat", "second") | model.config("anthropic", "third")
    user = await start_agent(**others | {"model_provider": "scripted"})
    spawns = [spawn("a", model_provider="second"), spawn("b", model="small@third"), spawn("c")]
    crew.on("go", spawns, wait_for_all)
    crew.on("c", refuse(400, "no way"))
    await user.turn(root := await user.start_thread(), "go")
    ids = children(user)
    states = json.loads(crew.outputs("go")[-1])["status"]
    assert [states[ids[task]] for task in "ab"] == [{"completed": "did a"}, {"completed": "did b"}]
    assert "no way" in states[ids["c"]]["errored"]
    assert [crew.requests[task][0].wire_api for task in "abc"] == ["chat", "anthropic", "responses"]
    first, second, _ = crew.requests["go"]
    assert set(second.tools) - set(first.tools) == LATER_TOOLS
    assert not {"spawn_agent", *LATER_TOOLS} & set(crew.requests["a"][0].tools)
    waited = user.items("collabAgentToolCall")[-1]
    assert (waited["senderThreadId"], waited["status"]) == (root, "completed")
    assert waited["agentsStates"][ids["a"]] == {"status": "completed", "message": "did a"}
    assert (len(user.seen("thread/started")), len(endings(user))) == (1, 4)


async def test_a_child_is_a_stored_thread_that_lists_show_only_when_asked(start_agent, crew):
    user = await start_agent(**{"agents.max_depth": 2})
    crew.on("go", spawn("a", agent_type="worker"), wait_for_all)
    crew.on("a", spawn("b"), wait_for_all)
    await user.turn(root := await user.start_thread(), "go")
    a, b = (children(user)[task] for task in "ab")
    await user.app.__aexit__()
    user = await start_agent()

    async def listed(**params):
        return {each["id"] for each in (await user.call("thread/list", **params))["data"]}

    assert await listed() == {root}
    assert await listed(parentThreadId=root) == {a}
    assert await listed(ancestorThreadId=root) == await listed(sourceKinds=["subAgent"]) == {a, b}
    read = (await user.call("thread/read", threadId=b))["thread"]
    origin = {"parent_thread_id": a, "depth": 2, "agent_nickname": "Alder", "agent_role": "default"}
    assert read["source"] == {"subAgent": {"thread_spawn": origin}}
    assert (read["sessionId"], read["parentThreadId"], read["preview"]) == (root, a, "b")

    crew.on("more", to_child("send_input", message="again"), wait_for_all)
    await user.call("thread/resume", threadId=root)
    await user.turn(root, "more")
    assert answers(crew.outputs("more")[-1]) == [{"completed": "did a"}]
    assert "again" in crew.requests["a"][-1].texts("user")


async def test_a_child_takes_more_input_and_can_be_closed_and_opened(user, crew):
    crew.on("a", crew.held())
    crew.on("b")
    crew.on("go", spawn("a"))
    crew.on(
        "more",
        call("send_input", target="Alder", message="b", interrupt=True),
        wait_for_all,
        to_child("close_agent"),
        to_child("resume_agent", "id"),
        call("wait_agent", targets=[root := await user.start_thread()]),
        call("close_agent", target=root),
    )
    await user.turn(root, "go")
    await crew.asked("a")
    await user.turn(root, "more")
    *_, closed, resumed, unknown, refused = crew.outputs("more")
    assert json.loads(closed) == {"previous_status": {"completed": "did b"}}
    assert json.loads(resumed) == {"status": {"completed": "did b"}}
    assert (answers(unknown), "no sub-agent" in refused) == (["not_found"], True)
    statuses = [each["status"] for each in user.items("collabAgentToolCall")]
    assert statuses == ["completed"] * 5 + ["failed"] * 2
    await user.notified("thread/status/changed", status={"type": "notLoaded"})


async def test_a_wait_ends_with_the_first_child_a_timeout_or_the_users_words(
    user, crew, monkeypatch
):
    monkeypatch.setattr(tools, "SHORTEST_WAIT_MS", 0)
    crew.on("slow", crew.held())

    def briefly(request):
        return call("wait_agent", targets=[children(user)["slow"]], timeout_ms=1)

    first = lambda request: call("wait_agent", targets=spawned(request))  # noqa: E731
    crew.on("go", [spawn("slow"), spawn("quick")], first, *[briefly] * 5, wait_for_all)
    turn = await user.start_turn(root := await user.start_thread(), "go")
    await user.until(lambda _: len(user.items("collabAgentToolCall")) == 8)
    await user.notified("item/started", len(user.messages), threadId=root)
    await user.start_turn(root, "never mind")
    assert (await user.turn_end(turn))["status"] == "completed"
    outputs = [json.loads(each) for each in crew.outputs("go")[2:8]]
    assert list(outputs[0]["status"].values()) == [{"completed": "did quick"}]
    assert [each["timed_out"] for each in outputs] == [False, *[True] * 5]
    assert user.seen("warning") == []  # patience is no loop

    crew.gate.set()
    await user.notified("turn/completed", threadId=children(user)["slow"])
    await user.turn(root, "and now?")
    assert f"{children(user)['slow']} has completed" in "".join(
        crew.requests["go"][-1].texts("user")
    )


async def test_a_childs_question_reaches_a_client_that_joins_late(user, connect, crew, workspace):
    crew.on("go", spawn("a"), wait_for_all)
    crew.on("a", call("exec_command", cmd="touch made"))
    root = await user.start_thread(approvalPolicy="untrusted", sandbox="danger-full-access")
    turn = await user.start_turn(root, "go")
    asked = await user.message(APPROVAL)
    late = await connect(user.app)
    await late.call("thread/resume", threadId=root)
    assert await late.message(APPROVAL) == asked
    await late.notified("item/started", threadId=asked["params"]["threadId"])
    late.answer(asked, decision="accept")
    await late.turn_end(turn)
    assert (workspace / "made").exists()
    await late.call("thread/unsubscribe", threadId=root)
    assert late.connection.subscriptions == {}


async def test_a_forked_child_knows_the_conversation_but_not_its_own_spawn(user, crew):
    crew.on("go", [say("I delegate."), spawn("a", fork_context=True)], wait_for_all)
    crew.on("a")
    await user.turn(root := await user.start_thread(), "the word is tea")
    await user.turn(root, "go")
    (request,) = crew.requests["a"]
    assert request.texts("user")[-3:] == ["the word is tea", "go", "a"]
    assert (request.texts("assistant"), request.outputs) == (["did the word is tea"], [])


async def test_the_tools_take_the_arguments_that_models_know_from_elsewhere(user, crew):
    texts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    spawns = [
        call("spawn_agent", items=texts, task_name="first"),
        call("spawn_agent", prompt="c", items=[], subagent_type="explorer", description="Reads"),
        call("spawn_agent", items=[{"type": "image", "image_url": "data:,"}]),
        spawn("d", items=texts),
    ]
    crew.on("go", spawns, call("wait_agent", ids="Alder"), to_child("close_agent", "id"))
    await user.turn(await user.start_thread(), "go")
    _, _, image, twice, waited, closed = crew.outputs("go")
    assert children(user).keys() == {"a\n\nb", "c"}
    assert ("cannot use `items`" in image, "cannot use `items`" in twice) == (True, True)
    assert (len(answers(waited)), "previous_status" in closed) == (1, True)


async def test_a_call_id_that_comes_again_after_a_compaction_spawns_anew(user, crew):
    first, second = (raw_call("spawn_agent", f'{{"message":"{task}"}}', "call_0") for task in "ab")
    crew.on("go", first, overflow(), second)
    await user.turn(await user.start_thread(), "go")
    assert len({*children(user).values()}) == 2


@pytest.mark.parametrize(
    "config",
    [{"features.multi_agent": False}, {"agents.enabled": False}, {"model_context_window": 8192}],
)
async def test_the_tools_are_left_out_if_switched_off_or_too_large(user, model, config):
    await user.turn(await user.start_thread(config=config), "hi")
    assert ("spawn_agent" in model.requests[0].tools, user.seen("configWarning")) == (False, [])
