"""One thing, done by each of its routes, has one result."""

import asyncio

import msgspec
import pytest

from tests.hooks.hooking import trust, write_hooks
from turngate import Call, Params, ToolCall
from turngate.protocol import items
from turngate.providers.model import Usage
from turngate.testing import call, say, usage

BUDGET = "costs.thread_budget_usd"
APPROVAL = "item/commandExecution/requestApproval"
SWITCHES = ("sandbox_approval", "rules", "mcp_elicitations")


class Backend:
    def __init__(self, run_turn):
        self.run_turn = run_turn


@pytest.fixture
def with_backend(start_app, connect):
    async def start(run_turn, **config):
        return await connect(await start_app(backend=Backend(run_turn), config=config))

    return start


def add_file(name):
    return call("apply_patch", input=f"*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch")


async def test_the_diff_keeps_earlier_patches_when_input_comes_as_the_answer_ends(
    user, model, home, tmp_path
):
    gate = tmp_path / "gate"
    write_hooks(home, Stop=f"until test -e {gate}; do sleep 0.01; done")
    await trust(user)
    for step in (add_file("first"), say("one"), add_file("second"), say("two")):
        model.reply(step)
    thread = await user.start_thread(sandbox="danger-full-access")
    turn = await user.start_turn(thread, "go")
    await user.notified("hook/started")
    assert await user.start_turn(thread, "more") == turn
    gate.touch()
    await user.turn_end(turn)
    last = user.seen("turn/diff/updated")[-1]["diff"]
    assert ("b/first" in last, "b/second" in last) == (True, True)


@pytest.mark.parametrize(
    ("policy", "asks"),
    [
        ("never", False),
        ("on-request", True),
        ({"granular": dict.fromkeys(SWITCHES, False)}, False),
        ({"granular": dict.fromkeys(SWITCHES, True)}, True),
    ],
)
async def test_a_backends_question_and_a_hosts_tool_obey_one_policy(
    user, with_backend, model, policy, asks
):
    done = []

    @user.app.tool(approval=True)
    async def act(call: ToolCall) -> None:
        """Act."""
        done.append("tool")

    async def confirming(turn):
        if await turn.confirm("act"):
            done.append("backend")

    model.reply(call("act"))
    for client in (user, await with_backend(confirming)):
        turn = await client.start_turn(await client.start_thread(approvalPolicy=policy), "go")
        if asks:
            client.answer(await client.message(APPROVAL), decision="accept")
        await client.turn_end(turn)
        assert len(client.seen(APPROVAL)) == asks
    assert done == (["tool", "backend"] if asks else [])


async def test_a_hosts_backend_and_the_built_in_agent_keep_one_budget(
    start_agent, with_backend, model
):
    async def spending(turn):
        while True:
            await turn.before_request()
            turn.responded(Usage(input_tokens=1000, output_tokens=100))

    price = {"input": 2, "output": 10}
    model.respond = lambda _: [call("no_such_tool"), usage(1000, 100)]
    built_in = await start_agent(**{"costs.prices.scripted.scripted-model": price})
    outcomes = []
    for client in (built_in, await with_backend(spending, **{"costs.prices.host.host": price})):
        thread = await client.start_thread(config={BUDGET: 0.006})
        error = (await client.turn(thread, "go"))["error"]
        cost = await client.call("turngate/cost/read", threadId=thread)
        tokens = client.seen("thread/tokenUsage/updated")[-1]["tokenUsage"]["total"]
        outcomes.append((error, cost["total"], tokens))
    assert outcomes[0] == outcomes[1]
    assert "spent $0.006 of its budget of $0.006" in outcomes[0][0]["message"]


async def test_a_spent_budget_stops_a_backend_that_announces_no_request(with_backend):
    ran = []

    async def silent(turn):
        ran.append(turn)

    client = await with_backend(silent)
    turn = await client.turn(await client.start_thread(config={BUDGET: 0}), "go")
    assert (turn["error"]["codexErrorInfo"], ran) == ("sessionBudgetExceeded", [])


ITEMS = [
    items.AgentMessage("id"),
    items.Plan("id"),
    items.Reasoning("id"),
    items.CommandExecution("id", "ls", "/", []),
    items.DynamicToolCall("id", "tool", None, {}),
    items.FunctionCallOutput("id", "tool", None, ""),
    items.UserMessage("id", []),
    items.EnteredReviewMode("id", ""),
    items.ExitedReviewMode("id", ""),
]
WITHOUT_TEXT = [
    items.CollabAgentToolCall(id="i", tool="wait", sender_thread_id="t", receiver_thread_ids=[]),
    items.FileChange("id", []),
    items.ImageView("id", "/"),
    items.WebSearch("id"),
    items.ContextCompaction("id"),
]


def test_every_kind_of_item_is_tried():
    kinds = {each for each in vars(items).values() if items.Item in getattr(each, "__mro__", ())}
    assert kinds - {items.Item, items.Action} == set(map(type, ITEMS + WITHOUT_TEXT))


async def test_text_that_is_appended_to_any_item_is_shown_and_stored(with_backend):
    async def appending(turn):
        for number, item in enumerate(ITEMS):
            opened = turn.start(msgspec.structs.replace(item, id=str(number)))
            opened.append(["one ", "two"])
            opened.complete()
        for item in WITHOUT_TEXT:
            with pytest.raises(TypeError, match=f"{type(item).__name__} has no text"):
                turn.start(msgspec.structs.replace(item, id=type(item).__name__)).append(["x"])

    client = await with_backend(appending)
    thread = await client.start_thread()
    assert (await client.turn(thread, "go"))["status"] == "completed"
    read = await client.call("thread/read", threadId=thread, includeTurns=True)
    stored = [each for each in read["thread"]["turns"][0]["items"] if each["id"].isdigit()]
    shown = [each["item"] for each in client.seen("item/completed")][: len(ITEMS)]
    assert stored == shown
    assert ["one two" in str(each) for each in stored] == [True] * len(ITEMS)


async def test_each_action_after_a_reply_runs_in_its_order(app, client):
    ran, both = [], asyncio.Event()

    @app.method("test/twice")
    async def twice(call: Call, params: Params):
        call.after_reply(lambda: ran.append("first"))
        call.after_reply(lambda: ran.append("second"))
        call.after_reply(both.set)

    await client.call("test/twice")
    await both.wait()
    assert ran == ["first", "second"]


async def test_a_budget_does_not_stop_a_backend_that_makes_no_request(with_backend):
    async def parrot(turn):
        await turn.say("hello")

    client = await with_backend(parrot)
    turn = await client.turn(await client.start_thread(config={BUDGET: 5}), "go")
    assert turn["status"] == "completed"


async def test_a_review_keeps_its_task_when_the_history_grows_behind_it(user, model):
    thread, target = await user.start_thread(), {"type": "custom", "instructions": "THE TASK"}
    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "x"}]}
    for _ in range(10):
        started = user.request("review/start", threadId=thread, target=target)
        await user.call("thread/inject_items", threadId=thread, items=[said])
        await user.turn_end((await started)["result"]["turn"]["id"])
        assert "THE TASK" in str(model.requests[-1].history)


async def test_a_review_that_cannot_begin_still_enters_and_leaves_its_mode(user, home):
    thread = await user.start_thread()
    (home / "config.toml").write_text("broken =")
    started = await user.call(
        "review/start", threadId=thread, target={"type": "uncommittedChanges"}
    )
    assert (await user.turn_end(started["turn"]["id"]))["status"] == "failed"
    assert (len(user.items("enteredReviewMode")), len(user.items("exitedReviewMode"))) == (1, 1)
