"""The examples, and the Python code in the README and the docs, run as printed."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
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
    "Triage this": "urgent: True",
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
async def test_the_code_in_the_docs_runs_as_printed(name, scripted_home, model, environ, workspace):
    (script := workspace / "printed.py").write_text(code := BLOCKS[name])
    if "Triage this" in code:
        model.reply(say('{"is_urgent": true}'))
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
    assert [await server.status("/approvals", each) for each in (None, token)] == [401, 200]
    assert await server.status("/chats/1", {"Authorization": "Basic bWU6Z3Vlc3M="}) == 401
    assert await server.status("/chats/1/events", {"Authorization": "Basic bWU6c2VzYW1l"}) == 400
    await server.stop()


async def test_the_fastapi_example_is_a_whole_product_on_two_nodes(start_example, model, database):
    async def start_node():
        uvicorn = "-m", "uvicorn", "--app-dir", ROOT / "examples", "fastapi_host:api", "--port", "0"
        link = {"AGENT_NODE_IP": "127.0.0.1", "AGENT_NODE_SECRET": "hush"}
        node = await start_example(*uvicorn, AGENT_TOKEN="sesame", AGENT_STORE=database.url, **link)
        node.url = (await node.logged(r"running on (http://\S+)"))[1]
        assert await node.status("/readyz") == 200
        return node

    async def ask(node, path, method="POST", **body):
        token = {"Authorization": "Bearer sesame"}
        async with web.request(method, node.url + path, json=body, headers=token) as response:
            return response.status, await response.json()

    def watch(node):
        login = {"Authorization": "Basic bWU6c2VzYW1l"}  # me:sesame
        return web.get(f"{node.url}/chats/{chat}/events", headers=login)

    async def read(stream, page, *, until):
        """Do as the page's script does."""
        while until not in page.values():
            event = json.loads((await stream.content.readuntil(b"\n\n")).removeprefix(b"data: "))
            page[event["id"]] = (page.get(event["id"], "") if event["more"] else "") + event["text"]

    first, second = await asyncio.gather(start_node(), start_node())
    message = {"id": "delivery-1", "text": "It came broken."}
    triage = {"urgency": "low", "reply": "Refunded."}
    model.reply(say("I will refund it."), call("refund", euros=5))
    model.reply(say(json.dumps(triage)))
    page = {}
    async with aiohttp.ClientSession() as web:
        _, chat = await ask(first, "/chats?customer=42")
        hook = f"/chats/{chat}/messages"
        while not (waiting := (await ask(second, "/approvals", "GET"))[1]):
            assert (await ask(second, f"{hook}?wait=0.2", **message))[0] == 503
        async with watch(first) as stream:
            await read(stream, page, until="I will refund it.")
        await asyncio.gather(first.stop(), second.stop())

        third, fourth = await asyncio.gather(start_node(), start_node())
        assert (await ask(third, "/approvals", "GET"))[1] == waiting
        ((approval, shown),) = waiting.items()
        async with watch(third) as stream:
            assert await ask(fourth, f"/approvals/{approval}?decision=accept") == (200, None)
            await read(stream, page, until=json.dumps(triage))
        for node in (fourth, third):
            assert await ask(node, hook, **message) == (200, triage)
        assert (await ask(fourth, hook, **message | {"text": "Other words."}))[0] == 400
        assert (await ask(fourth, hook, id="delivery-2", text=""))[0] == 422  # not worth a retry
        async with watch(fourth) as stream:
            await read(stream, anew := {}, until=json.dumps(triage))
    assert (shown, page, len(page)) == ('refund {"euros":5}', anew, 2)
    assert (len(model.requests), "exec_command" in model.requests[0].tools) == (2, False)

    clients = []
    for node in (third, fourth):
        node.url = node.url.replace("http:", "ws:")
        clients.append(await node.connect({"Authorization": "Bearer sesame"}))
    thread = await clients[0].start_thread()
    await clients[1].call("thread/resume", threadId=thread)
    model.reply(say("Almost"), pause(go_on := asyncio.Event()), say("Done."))
    turn = await clients[1].start_turn(thread, "go")
    await clients[1].message("item/agentMessage/delta")
    third.process.terminate()
    await third.logged("Waiting for application shutdown")
    go_on.set()
    assert (await clients[1].turn_end(turn))["status"] == "completed"
    assert (await clients[1].turn(thread, "again"))["status"] == "completed"
    await asyncio.gather(third.exited(), fourth.stop())
    logs = "".join(node.log for node in (first, second, third, fourth))
    assert logs.count("refunded 5 euros to customer 42") == 1


async def test_a_scripted_response_ends_by_repeating_its_items_as_the_real_api_does(model):
    model.reply(say("hello"), call("look", at="this"))
    body = {"model": "scripted-model", "input": [{"role": "user", "content": "hi"}], "stream": True}
    async with aiohttp.request("POST", f"{model.url}/responses", json=body) as response:
        last = json.loads((await response.text()).rpartition("data: ")[2])
    message, called = last["response"]["output"]
    assert last["type"] == "response.completed"
    assert (message["content"][0]["text"], called["name"]) == ("hello", "look")
