"""One scripted conversation of 60 requests, and what each vendor would bill for it."""

import contextlib
import itertools
import json
import shutil
import sysconfig
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import genai_prices
from aiohttp import web

from bench import cache_rules
from bench.cache_rules import Cache, Charge, Json, Rules, tokens
from bench.client import Client
from bench.launcher import Lab, open_lab
from bench.mock import event, new_id
from bench.scenarios import require
from turngate import testing

REQUESTS = 60
_FILES = ("argparse.py", "configparser.py", "tarfile.py", "smtplib.py", "calendar.py")
_RULES = "".join(
    f"- Rule {n}: keep each public name, and test what you change.\n" for n in range(30)
)
_THOUGHT = "I should look at the code before I decide what to do next. " * 8
_REPORT = "I read the modules, and this is what I found and what I would do about it. " * 10
_SUMMARY = "The user wants the options parsed in one place. These files have been read. " * 40


class Vendor(NamedTuple):
    """A model on a wire API, with the rules of its cache and the name of its prices."""

    wire_api: str
    model: str
    rules: Rules
    priced_as: str


OPENAI = Vendor("responses", "gpt-6.2-sol", cache_rules.openai_breakpoints, "gpt-6.2-sol")
OPENAI_LABEL = "Responses, GPT-6.2 Sol"
_CLAUDE = "claude-sonnet-5-6"
OTHERS = {
    "Chat Completions, GPT-4.1": Vendor("chat", "gpt-4.1", cache_rules.openai_steps, "gpt-4.1"),
    "Chat Completions, Claude Sonnet 5.6": Vendor(
        "chat", "anthropic/claude-sonnet-5.6", cache_rules.anthropic_marks, _CLAUDE
    ),
    "Messages, Claude Sonnet 5.6": Vendor(
        "anthropic", _CLAUDE, cache_rules.anthropic_marks, _CLAUDE
    ),
}


class Answer(NamedTuple):
    """What the model says to one request, and the command that it runs, if any."""

    text: str
    command: str = ""


class Meter:
    """Gives each request the script's next answer, and keeps its charge."""

    def __init__(self, vendor: Vendor) -> None:
        self.vendor = vendor
        self.script: deque[Answer] = deque()
        self.charges: list[Charge] = []
        self.dollars = 0.0
        self._cache = Cache()

    def answer(self, body: Json) -> tuple[Answer, Charge, int]:
        """The answer to a request, the charge for its input, and its output tokens."""
        answer = self.script.popleft()
        charge = self.vendor.rules(self._cache, body)
        output = tokens(_THOUGHT + answer.text + answer.command)
        usage = genai_prices.Usage(
            input_tokens=charge.total,
            cache_read_tokens=charge.read,
            cache_write_tokens=charge.written,
            output_tokens=output,
        )
        self.charges.append(charge)
        self.dollars += float(genai_prices.calc_price(usage, self.vendor.priced_as).total_price)
        return answer, charge, output

    @property
    def total(self) -> Charge:
        return Charge(*map(sum, zip(*self.charges, strict=True)))


async def bill(command: Sequence[str], vendor: Vendor) -> Meter:
    """Have the conversation with one server."""
    meter = Meter(vendor)
    serve = _responses if vendor.wire_api == "responses" else _scripted
    async with serve(meter) as url, open_lab(command, url) as lab:
        _set_up(lab, vendor)
        server = await lab.start()
        await _converse(server.client, lab.root / "work", meter)
    require(len(meter.charges) == REQUESTS, f"the server made {len(meter.charges)} requests")
    return meter


def table(meters: dict[str, Meter]) -> str:
    lines = [
        "| API and model | Server | Input tokens | Cache reads | Cache writes | Bill |",
        "| --- | --- | ---: | ---: | ---: | ---: |",
    ]
    for label, meter in meters.items():
        total, read, written = meter.total
        shares = f"{read / total:.1%} | {written / total:.1%}"
        lines.append(f"| {label} | {total:,} | {shares} | ${meter.dollars:.3f} |")
    return "\n".join(lines)


def _set_up(lab: Lab, vendor: Vendor) -> None:
    settings = {
        '"mock-model"': f'"{vendor.model}"',
        '"responses"': f'"{vendor.wire_api}"',
        '"never"': '"on-request"',
    }
    if vendor is OPENAI:  # by this name the reference compacts as it does on OpenAI's own servers
        settings['name = "mock"'] = 'name = "OpenAI"'
    for old, new in settings.items():
        lab.config.write_text(lab.config.read_text().replace(old, new))
    lab.capabilities = {"experimentalApi": True}
    for name in _FILES:
        shutil.copy(Path(sysconfig.get_path("stdlib"), name), lab.root / "work")
    (lab.root / "work" / "AGENTS.md").write_text(_RULES)


def _commands() -> Iterator[str]:
    """Commands with long, short and no output, in turn."""
    for n, name in enumerate(itertools.cycle(_FILES)):
        yield f"grep -n 'def ' {name} | head -60"
        yield f"sed -n '{n * 40 + 1},+150p' {name}"
        yield f"wc -l {name}"
        yield f"sed -n '{n * 40 + 151},+80p' {name}"
        yield f"test -s {name}"


async def _converse(client: Client, workspace: Path, meter: Meter) -> None:
    thread = await client.start_thread()
    commands = _commands()
    presets = {each["mode"]: each for each in (await client.call("collaborationMode/list"))["data"]}

    def mode(name: str) -> Json:
        """A mode with the effort that the server proposes for it, as the official UI sends it."""
        effort = presets[name].get("reasoning_effort")
        return {"mode": name, "settings": {"model": meter.vendor.model, "reasoning_effort": effort}}

    async def turn(prompt: str, calls: int, **params: object) -> None:
        meter.script += [Answer("I will look.", next(commands)) for _ in range(calls)]
        meter.script.append(Answer(_REPORT))
        since = len(client.notifications)
        await client.turn(thread, prompt, **params)
        ended = [
            each for each in client.notifications[since:] if each["method"] == "item/completed"
        ]
        ran = [each for each in ended if each["params"]["item"].get("exitCode") == 0]
        require(len(ran) == calls, f"{len(ran)} of {calls} commands ran")

    await turn("How do these modules read their options?", 5, collaborationMode=mode("default"))
    await turn("Which of them share code?", 3)
    await turn("Plan how to parse options in one place.", 6, collaborationMode=mode("plan"))
    await turn("Leave the calendar out of the plan.", 0)
    await turn("Carry out the plan.", 8, collaborationMode=mode("default"))
    (workspace / "AGENTS.md").write_text(f"{_RULES}- Add no dependency.\n")
    await turn("I added a rule. Does your work keep to it?", 4)
    online = {"type": "workspaceWrite", "networkAccess": True}
    await turn("You have the network now. Check the mail client.", 5, sandboxPolicy=online)
    meter.script.append(Answer(_SUMMARY))
    since = len(client.notifications)
    await client.call("thread/compact/start", threadId=thread)
    compaction = (await client.notified("turn/completed", since))["turn"]
    require(compaction["status"] == "completed", f"the compaction failed: {compaction}")
    await turn("Now do the same for the archives.", 6)
    await turn("Look for callers that this breaks.", 3)
    await turn("Why did you choose that order?", 0)
    await turn("Check all of it once more.", 8)


@contextlib.asynccontextmanager
async def _scripted(meter: Meter) -> AsyncIterator[str]:
    def respond(request: testing.RecordedRequest) -> list[testing.Step]:
        answer, charge, output = meter.answer(request.body)
        calls = [testing.call("exec_command", cmd=answer.command)] if answer.command else []
        used = testing.usage(charge.total, output, charge.read)
        return [testing.think(_THOUGHT), testing.say(answer.text), *calls, used]

    async with testing.ScriptedModel(models=[meter.vendor.model]) as model:
        model.respond = respond
        yield model.url


@contextlib.asynccontextmanager
async def _responses(meter: Meter) -> AsyncIterator[str]:
    """Serve Responses to both servers. `ScriptedModel` does not know the reference's items."""

    async def respond(request: web.Request) -> web.Response:
        body = await request.json()
        answer, charge, output = meter.answer(body)
        usage = {
            "input_tokens": charge.total,
            "output_tokens": output,
            "total_tokens": charge.total + output,
        }
        response = {"id": new_id("resp")}
        events = [
            event("response.created", response=response),
            *(
                event("response.output_item.done", output_index=index, item=item)
                for index, item in enumerate(_items(answer, body["input"]))
            ),
            event("response.completed", response=response | {"usage": usage}),
        ]
        return web.Response(body=b"".join(events), content_type="text/event-stream")

    app = web.Application(client_max_size=16 << 20)
    app.router.add_post("/v1/responses", respond)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


def _items(answer: Answer, given: list[Json]) -> Iterator[Json]:
    if given[-1].get("type") == "compaction_trigger":
        yield {"type": "compaction", "encrypted_content": answer.text}
        return
    yield {"type": "reasoning", "id": new_id("rs"), "summary": [], "encrypted_content": _THOUGHT}
    said = [{"type": "output_text", "text": answer.text}]
    yield {"type": "message", "id": new_id("msg"), "role": "assistant", "content": said}
    if not answer.command:
        return
    arguments = json.dumps({"cmd": answer.command})
    call = {"type": "function_call", "name": "exec_command", "arguments": arguments}
    if given[0].get("type") == "additional_tools":  # the reference runs its tools from a script
        script = f"text((await tools.exec_command({arguments})).output)"
        call = {"type": "custom_tool_call", "name": "exec", "input": script}
    yield call | {"id": new_id("fc"), "call_id": new_id("call")}
