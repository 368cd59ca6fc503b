"""The examples, and the Python code in the README and the docs, run as printed."""

import asyncio
import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.servers import Server
from turngate.providers.history import text_of
from turngate.testing import call, pause, say

ROOT = Path(__file__).parents[2]
BLOCKS = {
    f"{page.name} {number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()), 1)
}
STRICT = ["-Werror", "-Wignore::ResourceWarning:openai_codex.api"]  # the SDK leaves its pipes open
PRINTED = {
    "Say hello.": "ok",
    "shop/buy": "{'left': 4}",
    "refund": "turn/completed",
    "@app.cron": "audit: completed",
    "Parrot": "You said: hello",
    "Oracle": "Forty-two.",
    "Gate()": "ran\nran\n",
    "pytest_plugins": "3 passed",
}


@pytest.mark.parametrize("name", BLOCKS)
async def test_the_code_in_the_docs_runs_as_printed(name, scripted_home, environ, workspace):
    (script := workspace / "printed.py").write_text(code := BLOCKS[name])
    settings = "-oasyncio_mode=auto", "-oasyncio_default_fixture_loop_scope=function"
    runner = ["-m", "pytest", *settings] if "def test_" in code else STRICT
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        *runner,
        script,
        env=environ | {"PATH": f"{Path(sys.executable).parent}:{environ['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    out, log = await process.communicate()
    assert (process.returncode, log.decode()) == (0, "")
    assert next(text for marker, text in PRINTED.items() if marker in code) in out.decode()


@pytest.fixture
async def start_example(schema, environ, workspace, scripted_home):
    async with contextlib.AsyncExitStack() as stack:

        async def start(*arguments, **env):
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                *arguments,
                env=environ | env,
                **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
            )
            stack.push_async_callback((server := Server(schema, process)).aclose)
            return server

        yield start


async def test_the_notes_example_has_its_own_method_and_tool(start_example, model):
    client = await (server := await start_example(ROOT / "examples" / "notes.py")).connect()
    thread = await client.start_thread()
    model.reply(call("read_note"))
    client.request("acme/note/set", threadId=thread, text="buy tea")
    await client.turn(thread, "What is pinned?")
    assert text_of(model.requests[1].history[-1].content) == "buy tea"
    client.close()
    assert await server.exited() == 0


async def test_the_environment_example_works_on_a_copy_and_loads_nothing_of_containers(
    start_example, model, workspace, tmp_path
):
    require("bwrap")
    (workspace / "note").write_text("original")
    (copies := tmp_path / "copies").mkdir()
    example = ROOT / "examples" / "own_environment.py"
    server = await start_example("-v", example, workspace, TMPDIR=str(copies))
    client = await server.connect()
    model.reply(call("exec_command", cmd="cat note; rm note"))
    await client.turn(await client.start_thread(cwd="/workspace", sandbox="workspace-write"), "go")
    assert text_of(model.requests[1].history[-1].content) == "Exit code: 0\nOutput:\noriginal"
    client.close()
    assert await server.exited() == 0
    assert ((workspace / "note").exists(), [*copies.iterdir()]) == (True, [])
    assert "import 'turngate.tools.environments.choice'" in server.log
    assert "turngate.containers" not in server.log


async def test_the_fastapi_example_serves_only_those_with_its_token(start_example, model):
    uvicorn = "-m", "uvicorn", "--app-dir", ROOT / "examples", "fastapi_host:api", "--port", "0"
    server = await start_example(*uvicorn, AGENT_TOKEN="sesame")
    server.url = "ws://" + (await server.logged(r"running on http://(\S+)"))[1]
    token = {"Authorization": "Bearer sesame"}
    with pytest.raises(Exception, match="403"):
        await server.connect({"Authorization": "Bearer guess"})
    client = await server.connect(token)
    model.reply(call("exec_command", cmd="env"))
    assert (await client.turn(await client.start_thread(), "hi"))["status"] == "completed"
    assert "sesame" not in str(model.requests[1].body)
    assert (await server.status("/previews"), await server.status("/previews", token)) == (401, 200)
    await server.stop()


async def test_the_fastapi_example_serves_a_thread_from_two_nodes_through_a_stop(
    start_example, model, database
):
    uvicorn = "-m", "uvicorn", "--app-dir", ROOT / "examples", "fastapi_host:api", "--port", "0"
    node = {"AGENT_STORE": database.url, "AGENT_NODE_IP": "127.0.0.1", "AGENT_NODE_SECRET": "hush"}
    servers = [await start_example(*uvicorn, AGENT_TOKEN="sesame", **node) for _ in range(2)]
    clients = []
    for server in servers:
        server.url = "ws://" + (await server.logged(r"running on http://(\S+)"))[1]
        assert await server.status("/readyz") == 200
        clients.append(await server.connect({"Authorization": "Bearer sesame"}))
    thread = await clients[0].start_thread()
    await clients[1].call("thread/resume", threadId=thread)
    model.reply(say("Almost"), pause(go_on := asyncio.Event()), say("Done."))
    turn = await clients[1].start_turn(thread, "go")
    await clients[1].message("item/agentMessage/delta")
    servers[0].process.terminate()
    await servers[0].logged("Waiting for application shutdown")
    go_on.set()
    assert (await clients[1].turn_end(turn))["status"] == "completed"
    assert (await clients[1].turn(thread, "again"))["status"] == "completed"
    await servers[0].exited()
    await servers[1].stop()
