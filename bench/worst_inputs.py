"""The worst inputs that we know within the limits. Each case's docstring is its row's label."""

import asyncio
import base64
import contextlib
import io
import json
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from bench import mock
from bench.client import CHEAP, Client, Json, RpcError
from bench.growth import seeding, turns_of_items
from bench.launcher import HERE, Lab
from bench.scenarios import require
from turngate.limits import MIB

FRAME = 32 * MIB - 1000
VALUES = 499_000


@dataclass
class Trial:
    """A new server's first client, with a thread."""

    lab: Lab
    client: Client
    thread: str

    @property
    def work(self) -> Path:
        return self.lab.root / "work"

    async def call(self, method: str, **params: Any) -> Json:
        return await self.client.call(method, threadId=self.thread, **params)

    async def turn(self, text: str = "hello", **params: Any) -> str:
        return await self.client.turn(self.thread, text, **params)

    async def prompt(self, parts: list[Json], **params: Any) -> None:
        since = len(self.client.notifications)
        await self.call("turn/start", input=parts, **params)
        turn = (await self.client.notified("turn/completed", since))["turn"]
        require(turn["status"] == "completed", f"the turn has failed: {turn['error']}")

    async def model_sends(self, *events: bytes, **params: Any) -> str:
        (file := self.lab.root / "events").write_bytes(b"".join(events))
        return await self.turn(f"replay: {file}", **params)

    async def model_calls(self, tool: str, **arguments: object) -> str:
        """The output of the call."""
        return await self.model_sends(mock.call(tool, 0, {}, **arguments))

    async def patch(self, *lines: str) -> None:
        patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
        output = await self.model_calls("apply_patch", input=patch)
        require(output.startswith("Done"), f"the patch has failed: {output[:200]}")

    def configure(self, text: str) -> None:
        self.lab.config.write_text(self.lab.config.read_text() + text)

    async def use_mcp(self, tools: list[Json], result: Json) -> None:
        """Go on in a thread whose MCP server has these tools, which all give this result."""
        replies = {"tools/list": {"tools": tools}, "tools/call": result}
        (file := self.lab.root / "replies.json").write_text(json.dumps(replies))
        arguments = json.dumps([str(HERE / "mcp_server.py"), str(file)])
        self.configure(f"[mcp_servers.big]\ncommand = '{sys.executable}'\nargs = {arguments}\n")
        self.configure("required = true\nstartup_timeout_sec = 60\n")
        self.thread = await self.client.start_thread()

    async def reopen(self) -> None:
        """Read the thread from the store in each way that a client can."""
        await self.call("thread/archive")
        await self.call("thread/unarchive")
        await self.call("thread/resume")
        await self.call("thread/items/list", limit=1000)
        await self.call("thread/turns/list", limit=1000, itemsView="full")
        await self.call("thread/fork")
        await self.call("thread/fork", ephemeral=True, excludeTurns=True)
        await self.turn()


Case = Callable[[Trial], Awaitable[None]]
CASES: list[Case] = []


def case(function: Case) -> Case:
    CASES.append(function)
    return function


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def said(words: str) -> bytes:
    item = {"type": "message", "role": "assistant"}
    item_with_text = {**item, "content": [{"type": "output_text", "text": words}]}
    return mock.event("response.output_item.done", output_index=0, item=item_with_text)


def mcp_tool(name: str, fields: int = 0) -> Json:
    properties = {f"field{each}": {"type": "string"} for each in range(fields)}
    return {
        "name": name,
        "description": f"Looks {name} up. " * 50,
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": True},
    }


@case
async def first_use(trial: Trial) -> None:
    """The first turn, command, MCP server and cost report, with their imports"""
    await trial.use_mcp([mcp_tool("look")], {"content": [text("found")]})
    await trial.turn("run: true")
    await trial.client.call("turngate/cost/read")


@case
async def frame_string(trial: Trial) -> None:
    """A message of 32 MiB: one string"""
    await trial.client.call(CHEAP, padding="x" * FRAME)


@case
async def frame_escapes(trial: Trial) -> None:
    """The same, all escapes"""
    for character in '"\\\n':
        await trial.client.call(CHEAP, padding=character * (FRAME // 2))


@case
async def frame_values(trial: Trial) -> None:
    """The same, with 500,000 members, or nested 128 deep"""
    await trial.client.call(CHEAP, padding={f"{each:056}": "" for each in range(VALUES)})
    await trial.client.call(CHEAP, padding=[json.loads("[" * 125 + "]" * 125)] * (VALUES // 125))


@case
async def frame_malformed(trial: Trial) -> None:
    """The same, malformed at its end"""
    with contextlib.suppress(RpcError):
        await trial.client.call(CHEAP, padding="\n" * (FRAME // 2) + "\ud800")


@case
async def prompt_text(trial: Trial) -> None:
    """A prompt of 1 Mi characters"""
    await trial.turn("$a @b " * (MIB // 6))


@case
async def prompt_parts(trial: Trial) -> None:
    """A prompt of 10,000 parts"""
    await trial.prompt([text("word ")] * 10_000)
    await trial.reopen()


@case
async def prompt_context(trial: Trial) -> None:
    """4 Mi characters of context beside a prompt"""
    page = {"kind": "untrusted", "value": "<p>" * (4 * MIB // 3 - 10)}
    await trial.turn(additionalContext={"page": page})


@case
async def prompt_images(trial: Trial) -> None:
    """A prompt with an image of 20 MB, inline and as a file"""
    Image.frombytes("RGB", (2550, 2550), os.urandom(3 * 2550**2)).save(png := io.BytesIO(), "PNG")
    (trial.work / "noise.png").write_bytes(png.getvalue())
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    await trial.prompt([{"type": "image", "url": url}])
    await trial.prompt([{"type": "localImage", "path": "noise.png"}])
    await trial.reopen()


@case
async def injected_items(trial: Trial) -> None:
    """20,000 injected messages, and their compaction"""
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "a"}]}
    await trial.call("thread/inject_items", items=[item] * 20_000)
    await trial.reopen()
    since = len(trial.client.notifications)
    await trial.call("thread/compact/start")
    await trial.client.notified("turn/completed", since)


@case
async def long_thread(trial: Trial) -> None:
    """Resuming, listing, forking and reverting 10,000 turns with 50,000 items"""
    async with seeding(trial.lab) as seed:
        trial.thread = await seed(1, turns_of_items(turns=10_000, items_each=5))
    turns = (await trial.call("thread/resume"))["thread"]["turns"]
    await trial.reopen()
    await trial.call("thread/revert", beforeTurnId=turns[1]["id"])


@case
async def imported_chat(trial: Trial) -> None:
    """Importing a chat with messages of 15 MB"""
    (folder := trial.lab.root / "home" / ".claude" / "projects" / "work").mkdir(parents=True)
    with (folder / "chat.jsonl").open("w") as chat:
        for role in ["user", "assistant"] * 2:
            message = {"role": role, "content": [text("a line\n" * 1_900_000)]}
            print(json.dumps({"type": role, "cwd": str(trial.work), "message": message}), file=chat)
    found = await trial.client.call("externalAgentConfig/detect", includeHome=True)
    require(bool(found["items"]), "the chat was not found")
    await trial.client.call("externalAgentConfig/import", migrationItems=found["items"])
    await trial.client.notified("externalAgentConfig/import/completed")


@case
async def output_schema(trial: Trial) -> None:
    """An output schema of 10,000 fields, and one whose pattern backtracks"""
    fields = {f"field{each}": {"type": "integer"} for each in range(10_000)}
    answer = said(json.dumps(dict.fromkeys(fields, 1)))
    await trial.model_sends(answer, outputSchema={"type": "object", "properties": fields})
    slow = {"type": "string", "not": {"pattern": "^(a+)+$"}}
    await trial.model_sends(said(f'"{"a" * 23}b"'), outputSchema=slow)


@case
async def client_tools(trial: Trial) -> None:
    """A client's tool with a schema of 100,000 fields"""
    tool = {"type": "function", **mcp_tool("look", 100_000)}
    started = await trial.client.call("thread/start", dynamicTools=[tool])
    trial.thread = started["thread"]["id"]
    await trial.turn()


@case
async def model_message(trial: Trial) -> None:
    """A message of the model's that fills a response, in one event"""
    words = 'é "a"\n' * (16 * MIB // 21 - 100)
    await trial.model_sends(mock.delta(b"msg", words), said(words))
    await trial.reopen()


@case
async def model_streamed(trial: Trial) -> None:
    """A message of 8 Mi characters, streamed"""
    await trial.turn("stream 8300 wide 1000")


@case
async def model_deltas(trial: Trial) -> None:
    """600,000 deltas at once"""
    await trial.turn("stream 600000")


@case
async def model_calls(trial: Trial) -> None:
    """5,000 calls in one response"""
    calls = (mock.call("update_plan", each, {}, plan=[]) for each in range(5000))
    await trial.model_sends(*calls)


@case
async def model_plan(trial: Trial) -> None:
    """A plan of 30,000 steps"""
    await trial.model_calls("update_plan", plan=[{"step": "Do", "status": "pending"}] * 30_000)


@case
async def model_values(trial: Trial) -> None:
    """A call of a million values, which is refused"""
    try:
        outcome = await trial.model_calls("update_plan", plan=[1] * 1_000_000)
    except RpcError as error:
        outcome = str(error)
    require("values" in outcome, f"it was not refused for its values: {outcome[:200]}")


@case
async def model_loose_json(trial: Trial) -> None:
    """A call with 1 Mi characters of arguments that are not quite JSON, and are repaired"""
    arguments = "{'path': 'new.txt', 'content': '" + "a\n" * (MIB // 2 - 100) + "',}"
    item = {"type": "function_call", "call_id": "a", "name": "write_file", "arguments": arguments}
    await trial.model_sends(mock.event("response.output_item.done", output_index=0, item=item))
    require((trial.work / "new.txt").exists(), "the arguments were not repaired")


@case
async def model_file(trial: Trial) -> None:
    """A call of 8 Mi characters that writes a file"""
    await trial.model_calls("write_file", path="new.txt", content='é "a"\n' * (8 * MIB // 15))
    require((trial.work / "new.txt").exists(), "the file was not written")


@case
async def model_response(trial: Trial) -> None:
    """A response of 16 Mi characters, in two events of reasoning and a message"""
    item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "a\n" * 2 * MIB}]}
    thought = mock.event("response.output_item.done", output_index=0, item=item)
    await trial.model_sends(thought, thought, said("a line\n" * 500_000))


@case
async def patch_lines(trial: Trial) -> None:
    """Patches that add 450,000 lines, and change and delete a file of a million"""
    await trial.patch("*** Add File: new.txt", *(f"+{each}" for each in range(450_000)))
    (trial.work / "long.txt").write_text("".join(f"{each}\n" for each in range(1_000_000)))
    hunks = (f"@@\n-{each}\n+changed" for each in range(0, 1_000_000, 100))
    await trial.patch("*** Update File: long.txt", *hunks)
    await trial.model_calls("read_file", path="long.txt", offset=900_000)
    await trial.patch("*** Delete File: long.txt")


@case
async def patch_files(trial: Trial) -> None:
    """A patch that deletes 500 files of 64 MiB in all"""
    for each in range(500):
        (trial.work / f"{each}.txt").write_text(("x" * 63 + "\n") * 2048)
    await trial.patch(*(f"*** Delete File: {each}.txt" for each in range(500)))


@case
async def command_script(trial: Trial) -> None:
    """Commands of 128 KiB and of 2 Mi characters"""
    for size in (120_000, 2 * MIB - 100):
        await trial.model_calls("exec_command", cmd=": 'a' $(:); " * (size // 12))


@case
async def command_output(trial: Trial) -> None:
    """Commands that print 100 MB of lines, or of random bytes"""
    await trial.turn("run: yes 'Bearer http://a' | head -c 100000000")
    await trial.turn("run: head -c 100000000 /dev/urandom")
    await trial.client.call(
        "command/exec", command=["head", "-c", "16000000", "/dev/urandom"], disableOutputCap=True
    )


@case
async def mcp_results(trial: Trial) -> None:
    """An MCP result of 16 MiB and 100,000 values"""
    rows = [{"id": each} for each in range(45_000)]
    result = {"content": [text("a line\n" * 900)] * 2000, "structuredContent": {"rows": rows}}
    await trial.use_mcp([mcp_tool("look")], result)
    require("a line" in await trial.model_calls("mcp__big__look"), "the model got no result")
    await trial.call("mcpServer/tool/call", server="big", tool="look")


@case
async def mcp_tools(trial: Trial) -> None:
    """An MCP server with 10,000 tools"""
    await trial.use_mcp([mcp_tool(f"look{each}") for each in range(10_000)], {"content": []})
    require("look77" in await trial.model_calls("find_tools", query="look77"), "it was not found")
    await trial.call("mcpServerStatus/list")


@case
async def instructions(trial: Trial) -> None:
    """An `AGENTS.md` of 32 MiB, and 2,000 skills"""
    (trial.work / "AGENTS.md").write_text("- A rule.\n" * (FRAME // 10))
    for each in range(1990):
        (folder := trial.lab.config.parent / "skills" / f"skill{each}").mkdir(parents=True)
        head = f"---\nname: skill{each}\ndescription: {'Does a thing. ' * 70}\n---\n"
        (folder / "SKILL.md").write_text(head + "A step.\n" * (130_000 if each < 10 else 1))
    await trial.client.call("skills/list", forceReload=True)
    await trial.turn(" ".join(f"$skill{each}" for each in range(10)))


@case
async def config_file(trial: Trial) -> None:
    """A `config.toml` of 4 MiB: read, used and written"""
    entry = '[projects."/home/someone/projects/{:040}"]\ntrust_level = "trusted"\n'
    trial.configure("".join(map(entry.format, range(40_000))))
    await trial.client.call("config/read", includeLayers=True)
    await trial.turn()
    await trial.client.call(
        "config/value/write", keyPath="model", value="a", mergeStrategy="replace"
    )


@case
async def config_edits(trial: Trial) -> None:
    """1,000 edits of the configuration, and 100,000 overrides of a thread's"""
    edit = {"value": "trusted", "mergeStrategy": "replace"}
    edits = [{"keyPath": f'projects."/{each}".trust_level', **edit} for each in range(1000)]
    await trial.client.call("config/batchWrite", edits=edits)
    overrides = {f"shell_environment_policy.set.NAME{each}": "a" for each in range(100_000)}
    await trial.client.call("thread/start", config=overrides)


@case
async def rules_file(trial: Trial) -> None:
    """A rules file of 4 MiB"""
    rule = 'prefix_rule(pattern=["program{:040}", "run"], decision="prompt")\n'
    (folder := trial.lab.config.parent / "rules").mkdir()
    (folder / "default.rules").write_text("".join(map(rule.format, range(40_000))))
    require("done" in await trial.turn("run: echo done"), "the command has not run")


@case
async def files(trial: Trial) -> None:
    """Writing a file of 24 MiB, and reading one of 32 MiB"""
    path = trial.work / "large"
    await trial.client.call("fs/writeFile", path=str(path), dataBase64="A" * (FRAME // 4 * 4))
    path.write_bytes(bytes(FRAME))
    await trial.client.call("fs/readFile", path=str(path))


@case
async def folders(trial: Trial) -> None:
    """Listing, watching and searching 100,000 files"""
    for each in range(99_990):
        os.mknod(trial.work / f"{'a' * 60}{each}.py")
    await trial.client.call("fs/readDirectory", path=str(trial.work))
    await trial.client.call("fs/watch", watchId="all", path=str(trial.work))
    for query in ("a9", "a" * 30 + "b"):
        await trial.client.call("fuzzyFileSearch", query=query, roots=[str(trial.work)])


@case
async def loaded_threads(trial: Trial) -> None:
    """5,000 loaded threads, with the garbage collections that they cause"""
    for _ in range(500):
        threads = await asyncio.gather(*(trial.client.start_thread() for _ in range(10)))
        await asyncio.gather(*(trial.client.turn(each, "hello") for each in threads))
        trial.client.notifications.clear()
