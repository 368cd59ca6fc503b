"""One Stop, one budget, and a queue for a whole tree."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.subagents.crew import answers, children, endings, sleepers, spawn, wait_for_all
from turngate.cli.tables import as_tree
from turngate.subagents.places import PlaceClaim
from turngate.testing import call, pause, say, usage
from turngate.threads.thread import Thread

PRICES = {"costs.prices.scripted.scripted-model": {"input": 1, "output": 0}}


@pytest.mark.parametrize("method", ["turn/interrupt", "thread/archive", "thread/delete"])
async def test_stopping_a_parent_stops_all_below_it(start_agent, crew, method):
    user = await start_agent(**{"agents.max_depth": 2, "agents.max_threads": 1})
    crew.on("go", spawn("a"), wait_for_all)
    crew.on("a", [spawn("b"), spawn("c")], wait_for_all)
    for task in "bc":
        crew.on(task, call("exec_command", cmd="echo up; exec sleep 600", yield_time_ms=30_000))
    root = await user.start_thread(sandbox="danger-full-access")
    turn = await user.start_turn(root, "go")
    await user.notified("item/commandExecution/outputDelta")
    await user.call(method, threadId=root, **({"turnId": turn} if "turn" in method else {}))
    await user.turn_end(turn)
    tree = {root, *children(user).values()}
    assert (endings(user), len(tree)) == (dict.fromkeys(tree, "interrupted"), 4)
    assert len(crew.requests.keys() & {"b", "c"}) == 1  # the other never left the queue
    assert sleepers() == []
    if method != "turn/interrupt":
        for thread in tree:
            await user.notified(f"{method}d", threadId=thread)
        archived = await user.call("thread/list", ancestorThreadId=root, archived=True)
        assert len(archived["data"]) == (3 if method == "thread/archive" else 0)
    if method == "thread/archive":
        await user.call("thread/unarchive", threadId=root)
        assert len((await user.call("thread/list", ancestorThreadId=root))["data"]) == 3


async def test_an_archive_just_before_the_first_spawn_leaves_no_child_out(user, crew, monkeypatch):
    async def commit_slowly(thread, *changes, **fields):
        if fields.get("archived") and thread.turn:
            crew.gate.set()
            await crew.asked("a")
        await commit(thread, *changes, **fields)

    commit = Thread.commit
    monkeypatch.setattr(Thread, "commit", commit_slowly)
    crew.on("go", [pause(crew.gate), spawn("a")], wait_for_all)
    await user.start_turn(root := await user.start_thread(), "go")
    await crew.asked("go")
    await user.call("thread/archive", threadId=root)
    assert (await user.call("thread/list", ancestorThreadId=root))["data"] == []


async def test_an_idle_parent_stays_for_its_children_and_can_stop_them(start_agent, connect, crew):
    user = await start_agent(thread_unload_delay_secs=0)
    crew.on("go", spawn("a"))
    crew.on("a", crew.held())
    await user.turn(root := await user.start_thread(), "go")
    other = await connect(user.app)
    await user.call("thread/resume", threadId=children(user)["a"])
    await user.call("thread/unsubscribe", threadId=root)
    await other.call("turn/interrupt", threadId=root, turnId="")
    await user.notified("turn/completed", threadId=children(user)["a"])
    await user.call("thread/unsubscribe", threadId=children(user)["a"])
    await other.notified("thread/closed", threadId=root)
    assert (await other.call("thread/loaded/list"))["data"] == []


async def test_children_past_the_limit_wait_their_turn_and_waiting_ones_hold_no_place(
    start_agent, crew
):
    user = await start_agent(**{"agents.max_depth": 2, "agents.max_threads": 2})
    tasks = [f"task {number}" for number in range(5)]
    crew.on("go", [*map(spawn, tasks)], wait_for_all)
    for task in tasks:
        crew.on(task, spawn(f"{task}, part"), wait_for_all)
        crew.on(f"{task}, part", crew.held())
    turn = await user.start_turn(root := await user.start_thread(), "go")
    await crew.until(lambda: sum("part" in each for each in crew.requests) == 2)
    status = await user.call("turngate/status")
    assert sum("part" in each for each in crew.requests) == 2
    below = [each for each in status["threads"] if each["parentId"] == root]
    assert (len(below), all("(default)" in each["agent"] for each in below)) == (5, True)
    crew.gate.set()
    await user.turn_end(turn)
    said = sorted(each["completed"] for each in answers(crew.outputs("go")[-1]))
    assert said == [f"did {task}" for task in tasks]


@pytest.mark.parametrize("ephemeral", [False, True])
async def test_one_budget_binds_the_tree_and_its_cost_is_the_roots(start_agent, crew, ephemeral):
    user = await start_agent(**PRICES, **{"agents.max_threads": 1})
    crew.on("go", [spawn("a"), spawn("b"), spawn("c"), usage(0)], lambda r: [wait_for_all(r)])
    for task in "abc":
        crew.on(task, [call("update_plan", plan=[]), usage(600_000)], [usage(0)])
    config = {"costs.thread_budget_usd": 1, "model_auto_compact_token_limit": 10**9}
    root = await user.start_thread(config=config, ephemeral=ephemeral)
    ended = await user.turn(root, "go")
    assert ended["error"]["codexErrorInfo"] == "sessionBudgetExceeded"
    await user.until(lambda _: len(endings(user)) == 4)
    assert len(crew.requests.keys() & set("abc")) == 2
    assert "spent $1.2" in (await user.turn(root, "again"))["error"]["message"]
    report = await user.call("turngate/cost/read", threadId=root, groupBy="thread")
    rows = as_tree(report["groups"], lambda each: (each["key"], each["parentThreadId"]))
    assert [indent for indent, _ in rows] == ["", "└ ", "└ "]
    assert report["total"]["usd"].startswith("1.2")


async def test_a_goals_budget_binds_the_tree_and_no_later_turn(start_agent, crew):
    user = await start_agent(**{"agents.max_threads": 1})
    crew.on("the goal", [*map(spawn, "abc")], wait_for_all)
    for task in "abc":
        crew.on(task, [usage(600), say("done")])
    root = await user.start_thread()
    await user.call("thread/goal/set", threadId=root, objective="the goal", tokenBudget=1000)
    await user.notified("turn/completed", threadId=root)
    assert sorted(endings(user).values()) == ["completed"] * 3 + ["failed"]
    goal = (await user.call("thread/goal/get", threadId=root))["goal"]
    assert (goal["status"], goal["tokensUsed"]) == ("budgetLimited", 2 * 600 + 3 * 15)
    crew.on("more", spawn("d"), lambda _: call("wait_agent", targets=[children(user)["d"]]))
    await user.turn(root, "more")
    assert answers(crew.outputs("more")[-1]) == [{"completed": "did d"}]


async def test_a_child_that_is_resumed_alone_charges_its_roots_goal_but_never_starts_it(
    start_agent, crew
):
    user = await start_agent()
    crew.on("go", spawn("a"), wait_for_all)
    await user.turn(root := await user.start_thread(), "go")
    for method in ("archive", "unarchive"):
        await user.call(f"thread/{method}", threadId=root)
    await user.call("thread/goal/set", threadId=root, objective="the goal", tokenBudget=1000)
    await user.call("thread/resume", threadId=(child := children(user)["a"]))
    crew.on("more", [usage(2000), call("update_plan", plan=[])])
    turn = await user.turn_end(await user.start_turn(child, "more"))
    goal = (await user.call("thread/goal/get", threadId=root))["goal"]
    assert (goal["status"], goal["tokensUsed"], turn["status"]) == ("budgetLimited", 2000, "failed")
    assert len((await user.call("thread/turns/list", threadId=root))["data"]) == 1


_PAUSE = st.integers(0, 3)


@given(st.integers(1, 3), st.lists(st.tuples(st.lists(_PAUSE, max_size=3), _PAUSE, st.booleans())))
def test_no_place_is_lost_or_given_twice_whatever_waits_and_is_cancelled(count, turns):
    working = set()

    async def pass_time(steps):
        for _ in range(steps):
            await asyncio.sleep(0)

    async def wait(place, steps):
        async with place.lent():
            await pass_time(steps)

    async def work(places, waits):
        task = asyncio.current_task()
        place = PlaceClaim(places, lambda: not (task.cancelling() or task.done()))
        async with place.held():
            await asyncio.gather(*(wait(place, steps) for steps in waits))
            working.add(place)
            try:
                assert len(working) <= count
                await pass_time(2)
            finally:
                working.remove(place)

    async def main():
        places = [asyncio.Semaphore(count + 1), asyncio.Semaphore(count)]
        async with asyncio.timeout(2), asyncio.TaskGroup() as group:
            for waits, delay, is_cancelled in turns:
                task = group.create_task(work(places, waits))
                await pass_time(delay)
                if is_cancelled:
                    task.cancel()
        await pass_time(2)
        assert [each._value for each in places] == [count + 1, count]

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(main())
