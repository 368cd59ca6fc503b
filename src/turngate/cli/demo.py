"""`turngate demo`: the real server in a throwaway home, with a scripted model."""

import argparse
import asyncio
import contextlib
import tempfile
from collections.abc import Awaitable
from pathlib import Path

from rich.text import Text

from turngate import AppServer, Call, Params, ToolCall, exclusive, shared
from turngate.cli import console_flag, process
from turngate.cli.tables import PlainConsole, table
from turngate.limits import Limits
from turngate.protocol.status import Work
from turngate.runtime import Supervisor
from turngate.server.app import services_of
from turngate.server.client import Client
from turngate.status.view import StatusView, duration
from turngate.status.work import recent
from turngate.testing import RecordedRequest, ScriptedModel, Step, call, say, usage

_PRICES = {"costs.prices.scripted.scripted-model": {"input": 2, "output": 10}}
_SENTENCE = "nothing lost, stuck or leaked"
_BAR = 24


class _Slow(Params):
    """The params of a demo method, which does nothing but take time."""

    seconds: float
    thread_id: str = ""


class _Output(PlainConsole):
    """A console that falls silent when its reader has gone."""

    def on_broken_pipe(self) -> None:
        """Goes quiet. Rich would exit on the spot, and leave the throwaway home behind."""
        self.quiet = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    console_flag.add_arguments(parser)


async def run(arguments: argparse.Namespace) -> int:
    out = _Output()
    out.print("This is the real server. Its model is scripted, and its prices are made up.")
    with tempfile.TemporaryDirectory(prefix="turngate-demo-") as folder:
        async with ScriptedModel() as model:
            model.respond = _respond
            app = _server(Path(folder), model)
            async with console_flag.if_asked(app, arguments), app, app.connect("editor") as editor:
                tasks = Supervisor("demo")
                story = _Story(app, model=model, editor=editor, out=out)
                telling = tasks.spawn("story", story.tell(folder, arguments.console is not None))
                process.on_stop_signals(tasks.cancel)
                await tasks.join()
    if telling.cancelled():
        return process.INTERRUPTED
    return process.FAILED if telling.exception() else 0


def _server(folder: Path, model: ScriptedModel) -> AppServer:
    app = AppServer(
        folder / "home",
        config=model.config() | _PRICES,
        environ={"HOME": str(folder)},
        limits=Limits(turn_grace_seconds=0),
    )
    # An administrator's settings could pick a real model.
    services_of(app).home.system = folder / "etc"

    @app.tool()
    async def count_words(call: ToolCall, text: str) -> str:
        """Count the words of a text."""
        return str(len(text.split()))

    async def take_time(call: Call, params: _Slow) -> None:
        await asyncio.sleep(params.seconds)

    app.method("demo/read", scope=shared("config"))(take_time)
    app.method("demo/write", scope=exclusive("config"))(take_time)
    app.method("demo/edit", scope=lambda params: exclusive("thread", params.thread_id))(take_time)
    return app


def _respond(request: RecordedRequest) -> list[Step]:
    last = request.body["input"][-1]
    if last.get("type") == "function_call_output":
        return [say(f"It has {last['output']} words."), usage(2400, 60)]
    if _SENTENCE in str(last):
        return [call("count_words", text=_SENTENCE), usage(2200, 40)]
    return [say("Noted."), usage(2600, 20)]


class _Story:
    """The demo's four scenes, played by two clients and told on the terminal."""

    def __init__(
        self, app: AppServer, *, model: ScriptedModel, editor: Client, out: _Output
    ) -> None:
        self._app = app
        self._model = model
        self._editor = editor
        self._out = out
        self._beat = 0.05

    async def tell(self, folder: str, repeats: bool) -> None:
        self._beat = 0.5 if repeats else self._beat
        thread = await self._editor.start_thread(cwd=folder)
        while True:
            async with self._app.connect("script") as script:
                await self._use_a_tool(thread)
                since = StatusView(services_of(self._app)).now_ms
                await self._race(script, thread)
                await self._share(script)
                await self._leave(script, thread)
            self._show_queues(since)
            if not repeats:
                self._out.print("\nTo watch it in a browser: turngate demo --console")
                return
            self._out.print("\nIt goes on for the status page until you press Ctrl-C.")
            self._out.quiet = True
            self._model.requests.clear()  # each holds the whole history

    async def _use_a_tool(self, thread: str) -> None:
        self._title("1. A turn with a tool")
        prompt = f"How long is {_SENTENCE!r}?"
        self._say(f"editor: {prompt}")
        async for event in self._editor.turn(thread, prompt):
            item = event["params"]["item"] if event["method"] == "item/completed" else {}
            if "tool" in item:
                self._say(f"tool:   {item['tool']}, {item['status']}")
            elif item.get("type") == "agentMessage":
                self._say(f"model:  {item['text']}")

    async def _race(self, script: Client, thread: str) -> None:
        self._title("2. Two clients race on one thread")
        self._say("While a slow edit holds the thread, the script and then the editor rename it.")
        await asyncio.gather(
            self._slowly(self._editor, "demo/edit", beats=2, thread=thread),
            _rename(script, thread, "from the script"),
            self._slowly(script, "demo/edit", beats=1, thread=thread),
            _rename(self._editor, thread, "from the editor"),
        )
        self._say(f"They ran in order of arrival, so its name is {await self._name(thread)}")

    async def _share(self, script: Client) -> None:
        self._title("3. Readers share, and none overtakes a writer")
        self._say("Two reads, a write and one more read arrive together.")
        await asyncio.gather(
            self._slowly(self._editor, "demo/read", beats=2),
            self._slowly(script, "demo/read", beats=3),
            self._slowly(self._editor, "demo/write", beats=2),
            self._slowly(script, "demo/read", beats=1),
        )

    async def _leave(self, script: Client, thread: str) -> None:
        self._title("4. A disconnect")
        self._say("The script starts an edit, asks for a rename, and leaves.")

        async def leave() -> None:
            await asyncio.sleep(2 * self._beat)
            script.close()

        *_, name = await asyncio.gather(
            _until_gone(self._slowly(script, "demo/edit", beats=4, thread=thread)),
            _until_gone(_rename(script, thread, "from the script")),
            leave(),
            self._name(thread),
        )
        self._say(f"Its edit ran to its end and its rename never began: the name is {name}")

    def _show_queues(self, since: float) -> None:
        self._title("What the queues did (· waiting, █ exclusive, ▒ shared, ✕ dropped)")
        ended = recent(StatusView(services_of(self._app)))
        works = [work for work in ended if work.queue and work.queued_at_ms >= since]
        works.sort(key=lambda work: work.queued_at_ms)
        span = max(w.queued_at_ms + w.waited_ms + w.held_ms for w in works) - since
        rows = [
            (str(w.queue).split()[0], w.name, w.origin, w.state, _bar(w, since, span))
            for w in works
        ]
        headers = "Queue", "Request", "From", "Fate", duration(span)
        self._out.print(*table(headers, rows))

    async def _slowly(self, client: Client, method: str, *, beats: int, thread: str = "") -> None:
        await client.call(method, {"seconds": beats * self._beat, "threadId": thread})

    async def _name(self, thread: str) -> str:
        read = await self._editor.call("thread/read", {"threadId": thread})
        return f"“{read['thread']['name']}”."

    def _title(self, text: str) -> None:
        self._out.print(Text(f"\n{text}", "bold"))

    def _say(self, text: str) -> None:
        self._out.print(f"   {text}")


async def _rename(client: Client, thread: str, name: str) -> None:
    await client.call("thread/name/set", {"threadId": thread, "name": name})


async def _until_gone(request: Awaitable[None]) -> None:
    with contextlib.suppress(ConnectionError):
        await request


def _bar(work: Work, since: float, span: float) -> str:
    def column(after_ms: float) -> int:
        return round((work.queued_at_ms + after_ms - since) / span * _BAR)

    queued = column(0)
    started = column(work.waited_ms)
    ended = column(work.waited_ms + work.held_ms)
    mark = "✕" if work.state == "dropped" else "▒" if work.shared else "█"
    return " " * queued + "·" * (started - queued) + mark * max(1, ended - started)
