"""A host's tool has sub-agents work for it."""

import asyncio

from tests.subagents.crew import children, endings, spawn, wait_for_all
from turngate import AppServer, ToolCall
from turngate.events import AgentMessage, Asked, CollabAgentToolCall, ItemCompleted
from turngate.testing import call, refuse


async def test_a_tool_gets_its_childrens_answers_and_their_failures_and_stops_them(
    connect, environ, model, crew, workspace
):
    app = AppServer(environ=environ, config=model.config() | {"agents.max_threads": 1})

    @app.tool()
    async def survey(call: ToolCall, tasks: list[str]) -> list[str]:
        return await asyncio.gather(*(call.spawn(task, role="explorer") for task in tasks))

    @app.tool()
    async def impatient(call: ToolCall) -> str:
        asking = asyncio.ensure_future(call.spawn("slow"))
        await crew.asked("slow")
        asking.cancel()
        await asyncio.wait([asking])
        return "gave up"

    @app.tool()
    async def fickle(call: ToolCall) -> str:
        since = len(user.messages)
        asking = asyncio.ensure_future(call.spawn("unwanted"))
        made = await user.notified("thread/status/changed", since, status={"type": "idle"})
        asking.cancel()  # while its turn is being saved
        ended = await user.notified("turn/completed", threadId=made["threadId"])
        return ended["turn"]["status"]

    crew.on("go", call("survey", tasks=["a", "b"]), call("survey", tasks=["c"]), call("impatient"))
    crew.on("waver", call("fickle"))
    crew.on("unwanted", crew.held())
    crew.on("c", refuse(400, "no way"))
    crew.on("slow", crew.held())
    crew.on("more", call("survey", tasks=["slower"]))
    crew.on("slower", crew.held())
    async with app:
        user = await connect(app)
        await user.turn(root := await user.start_thread(), "go")
        both, failure, _ = crew.outputs("go")
        assert (both, "no way" in failure) == ('["did a","did b"]', True)
        assert endings(user)[children(user)["slow"]] == "interrupted"
        assert (await user.call("thread/loaded/list"))["data"] == [root]

        await user.turn(root, "waver")
        assert crew.outputs("waver")[-1] == "interrupted"

        turn = await user.start_turn(root, "more")
        await crew.asked("slower")
        await user.call("turn/interrupt", threadId=root, turnId=turn)
        await user.turn_end(turn)
        assert endings(user)[children(user)["slower"]] == "interrupted"


async def test_a_host_that_follows_one_turn_is_asked_what_its_children_ask(
    start_app, model, crew, workspace
):
    crew.on("go", spawn("a"), wait_for_all)
    crew.on("a", call("exec_command", cmd="touch made"))
    app = await start_app(config=model.config())
    async with app.connect() as client:
        root = await client.start_thread(approval_policy="untrusted")
        events = [each async for each in client.stream(root, "go")]
    assert sum(isinstance(each, Asked) for each in events) == 1
    assert ("nobody could be asked" in crew.outputs("a")[0], list(workspace.iterdir())) == (
        True,
        [],
    )
    items = [each.item for each in events if isinstance(each, ItemCompleted)]
    assert [each.text for each in items if isinstance(each, AgentMessage)] == ["did go"]
    calls = [each.tool for each in items if isinstance(each, CollabAgentToolCall)]
    assert calls == ["spawnAgent", "wait"]
