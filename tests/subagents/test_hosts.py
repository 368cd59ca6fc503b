"""A host's tool has sub-agents work for it."""

import asyncio

from tests.subagents.crew import children, endings
from turngate import AppServer, ToolCall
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

    crew.on("go", call("survey", tasks=["a", "b"]), call("survey", tasks=["c"]), call("impatient"))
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

        turn = await user.start_turn(root, "more")
        await crew.asked("slower")
        await user.call("turn/interrupt", threadId=root, turnId=turn)
        await user.turn_end(turn)
        assert endings(user)[children(user)["slower"]] == "interrupted"
