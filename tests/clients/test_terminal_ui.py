"""The official terminal UI, unmodified, in its oldest and its newest release.

Each test is one sitting, as starting the UI is slow.
"""

import asyncio
import contextlib
import itertools
import json
import re
import signal
import subprocess
from collections import deque

import psutil
import pytest

from tests.support.reference import flags
from tests.support.tap import SocketTap
from tests.support.terminal_ui import TerminalUi
from turngate.testing import call, pause, say, think

pytestmark = pytest.mark.timeout(300)
in_the_ui = pytest.mark.offline("tmux", "bwrap", "git")

POINTER = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
THREAD_IS_OPEN = "skills/list"  # the UI ignores Enter while it opens one, and then asks for this
INTERRUPTED = "■ Conversation interrupted"
# The UI asks for this unprompted, and does not show that it is refused.
OPTIONAL = {"account/bedrock/checkGovCloudRequirements"}
STALE_READ_STATE = "thread/readState/update", "the read state has changed"  # of two, one loses


def wants_a_title(request):
    schema = request.body.get("text", {}).get("format", {}).get("schema", {})
    return "title" in schema.get("properties", {})


def latest(model):
    return [request for request in model.requests if not wants_a_title(request)][-1]


@pytest.fixture
def answers(model):
    """A queue for the model. The UI's request for a title may come at any time, and skips it."""

    def respond(request):
        return say('{"title": "A title"}') if wants_a_title(request) else queue.popleft()

    model.respond, queue = respond, deque()
    return queue


@pytest.fixture
async def serve(start_server, release, environ, socket_folder, answers):
    """Starts a server, and gives a tap on it and a function that opens a UI."""
    program, schema = release
    numbers = itertools.count()
    async with contextlib.AsyncExitStack() as stack:

        async def start(transport, config, **options):
            server = await start_server(transport, *flags(config), **options)
            tap = await stack.enter_async_context(SocketTap(schema, server.url, socket_folder))

            async def open_ui(*arguments):
                folder = socket_folder / f"ui{next(numbers)}"
                ui = TerminalUi(folder, environ["PATH"], tap.url, *arguments, codex=program)
                async with tap.until_called(THREAD_IS_OPEN):
                    await stack.enter_async_context(ui)
                    await ui.shows(r"(?m)^ +\S.* · /")
                return Sitting(ui, tap, answers, server)

            return open_ui

        yield start


class Sitting:
    def __init__(self, ui, tap, answers, server=None):
        self.ui, self.tap, self._answers, self.server = ui, tap, answers, server
        self.shows, self.press = ui.shows, ui.press

    async def say(self, text, *answers, until=None):
        self._answers.extend(answers)
        await self.ui.submit(text)
        return await self.shows(until) if until else None

    async def settles(self, pattern):
        """The screen, once it shows this and the turn is over."""
        await self.shows(pattern)
        return await self.ui.hides("esc to interrupt")

    async def ask(self, text, *answers, until):
        await self.say(text, *answers)
        return await self.settles(until)

    async def choose(self, option):
        """In a numbered menu."""
        screen = await self.shows(rf"\d\. {option}")
        await self.press(re.search(rf"(\d)\. {option}", screen)[1])
        await self.ui.hides(rf"\d\. {option}")

    async def status_shows(self, pattern, tab):
        """The newest UI has tabs in `/status`, which must be left."""
        has_tabs = "Overview" in await self.say("/status", until="Token usage")
        if has_tabs:
            await self.press(*["Right"] * tab)
        await self.shows(pattern)
        if has_tabs:
            await self.press("Escape")
            await self.ui.hides("Overview")

    async def assert_clean(self, *once):
        screen = await self.ui.screen()
        assert re.findall("[■⚠].*", screen.replace(INTERRUPTED, "")) == [], screen
        assert {text: screen.count(text) for text in once} == dict.fromkeys(once, 1), screen
        refused = {error for each in self.tap.recordings for error in each.refused}
        assert [error for error in refused - {STALE_READ_STATE} if error[0] not in OPTIONAL] == []
        sent = {message.get("method") for each in self.tap.recordings for message in each.messages}
        assert sent.isdisjoint({"warning", "configWarning", "error"})


def escalated(command, **more):
    return call("exec_command", cmd=command, sandbox_permissions="require_escalated", **more)


def adding(name):
    return call("apply_patch", input=f"*** Begin Patch\n*** Add File: {name}\n+new\n*** End Patch")


@in_the_ui
async def test_the_ui_chats_approves_interrupts_and_resumes(serve, model, workspace):
    open_ui = await serve("ws", model.config())
    user = await open_ui()
    await user.ask("hello", [think("**Hm**"), say("Good ", "day")], until="Good day")
    await user.shows("· A title")

    await user.say("run", escalated("touch yes; echo $((6 * 7))"), say("It ran"))
    await user.choose("Yes, proceed")
    await user.settles(r"(?s)└ 42.*It ran")
    await user.say("run another", escalated("touch no"), say("It did not run"))
    await user.choose("No, continue")
    await user.settles("It did not run")
    both = escalated("git add -A && git commit -m x", prefix_rule=["git", "commit"])
    await user.say("commit", both, say("It was allowed"))
    await user.choose("Yes, and don't ask again for commands that start with `git add -A`")
    await user.settles("It was allowed")
    await user.say("patch", adding("patched"), say("It is patched"))
    await user.choose("Yes, proceed")
    await user.settles("It is patched")
    await user.say("patch another", adding("unpatched"))
    await user.choose("No, and tell")
    await user.settles(INTERRUPTED)
    assert sorted(path.name for path in workspace.iterdir()) == ["patched", "yes"]

    await user.say("stall", [say("Cut short\n\n"), pause(asyncio.Event())], until="Cut short")
    await user.press("Escape")
    await user.settles(f"Cut short\n{INTERRUPTED}")
    await user.say("drift", [say("Off course\n\n"), pause(asyncio.Event())], until="Off course")
    await user.ask("steer", say("On course"), until="On course")
    assert len(user.tap.called("turn/steer")) == 1

    await user.say("/rename errand", until="· errand")
    rest = asyncio.Event()
    halves = [say("First half\n\n"), pause(rest), say("Second half")]
    await user.say("go slowly", halves, say("Dequeued"), until="First half")
    await user.ui.type("later")
    await user.press("Tab")
    joiner = await open_ui("resume", "errand")
    await joiner.shows("First half")
    rest.set()
    said = "Good day", "It ran", "Cut short", "On course", "First half", "Second half", "Dequeued"
    for each in (user, joiner):
        await each.settles("Dequeued")
        await each.assert_clean(*said, f"{POINTER} steer", f"{POINTER} later")

    await user.say("/quit", until="exited with 0")
    await joiner.ask("still there?", say("Still here"), until="Still here")
    assert latest(model).texts("assistant")[0] == "Good day"


@in_the_ui
async def test_the_uis_commands_work(serve, model, workspace, home, answers):
    (workspace / "notes.txt").write_text("uncommitted\n")
    (workspace.parent / ".ignore").write_text("!*\n")  # outweighs those above the temporary folder
    subprocess.run(["git", "init", "-q"], check=True)
    model.models.append("second-model")
    config = flags(model.config())[1::2]  # in the file, as flags would override `/model`
    (home / "config.toml").write_text("\n".join(config))
    user = await (await serve("unix", {}))()
    await user.ask("hello", say("Good day"), until="· A title")

    await user.ask("!echo $((6 * 7))", until="└ 42")
    place = {"absolute_file_path": "/notes.txt", "line_range": {"start": 1, "end": 2}}
    finding = {"title": "A finding", "priority": 1, "body": "Why", "code_location": place}
    answers.append(say(json.dumps({"findings": [finding]})))
    await user.say("/review")
    await user.choose("Review uncommitted")
    drawn = r"Review comment:\n\W+\[P1\] A finding — /notes.txt:1-2\n +Why"
    await user.settles(f"(?s)Code review started.*{drawn}.*Code review finished")
    await user.ask("/compact", say("Hidden notes"), until="Context compacted")
    await user.say("/diff", until=r"\+uncommitted")
    await user.press("q")
    await user.say("/model")
    await user.choose("second-model")
    await user.choose("None")
    await user.shows("Model changed to second-model")
    await user.press("-l", "@notes")
    await user.shows(r"notes\.txt")
    await user.press("C-u")
    await user.ui.hides("@notes")
    await user.say("/rename first", until="· first")
    await user.assert_clean("Good day", "A finding")

    await user.say("/fork", until="Fork created")
    await user.ask("and now?", say("In the fork"), until="In the fork")
    assert latest(model).body["model"] == "second-model"
    assert any("Hidden notes" in text for text in latest(model).texts("user"))
    assert "second-model" in (home / "config.toml").read_text()
    await user.assert_clean()
    async with user.tap.until_called(THREAD_IS_OPEN):
        await user.say("/new")
    await user.ui.hides("In the fork")
    await user.say("/resume", until=r"(ago|now) .*first")
    await user.press("-l", "first")
    await user.shows(rf"{POINTER} .*(ago|now) .*first")
    await user.press("Enter")
    await user.shows("(?s)Good day.*A finding")
    await user.status_shows("Thread name: +first", tab=2)
    await user.assert_clean("Good day", "A finding", "└ 42")


@in_the_ui
async def test_the_ui_plans_and_keeps_terminals_with_only_a_key(serve, model, workspace, answers):
    model.key = "sk-test"
    config, env = {"openai_base_url": model.url}, {"OPENAI_API_KEY": model.key}
    user = await (await serve("ws", config, env=env))()
    await user.say("/permissions")
    await user.choose("Ask for approval")
    await user.status_shows("Permissions: +Workspace", tab=1)

    await user.say("/plan", until="Plan mode")
    colours = [{"label": name, "description": "A colour"} for name in ("Red", "Blue")]
    question = {"id": "colour", "header": "Colour", "question": "Which?", "options": colours}
    plan = say("Here it is.\n<proposed", "_plan>\nPaint it blue\n</proposed_plan>")
    await user.say("plan", call("request_user_input", questions=[question]), plan)
    await user.choose("Blue")
    await user.shows("(?s)Proposed Plan.*Paint it blue")
    assert "Blue" in latest(model).outputs[-1]
    checklist = call("update_plan", plan=[{"step": "Mix paint", "status": "in_progress"}])
    answers.extend([checklist, adding("paint"), say("Painted")])
    await user.choose("Yes, implement")
    await user.settles("(?s)Mix paint.*Added paint.*Painted")
    assert (workspace / "paint").exists()

    inside = call("exec_command", cmd="sleep 601", yield_time_ms=50)
    await user.say("serve", inside, escalated("sleep 602", yield_time_ms=50), say("Serving"))
    await user.choose("Yes, proceed")
    await user.settles("Serving")
    await user.say("/ps", until=r"Background terminals\n.*sleep 601\n.*sleep 602")
    sleepers = [each for each in psutil.Process().children(True) if each.name() == "sleep"]
    await user.say("/stop", until="Stopping all")
    assert (len(sleepers), (await asyncio.to_thread(psutil.wait_procs, sleepers, 30))[1]) == (2, [])
    await user.assert_clean("Here it is.", "Paint it blue", "Painted")

    await user.say("/plan", until="Plan mode")
    await user.say("plan more", say("<proposed_plan>\nVarnish it\n</proposed_plan>"), say("Shiny"))
    await user.choose("Yes, clear context")
    await user.settles("Shiny")
    assert (latest(model).outputs, "Varnish it" in latest(model).texts("user")[-1]) == ([], True)
    await user.assert_clean("Shiny")


@in_the_ui
async def test_the_ui_stays_through_a_restart_and_is_asked_again(
    serve, start_server, model, workspace
):
    user = await (await serve("ws", model.config()))()
    await user.say("run", [say("Asking first"), escalated("echo once >> log")], say("It ran"))
    await user.shows("Yes, proceed")
    async with user.tap.until_called("thread/resume"):
        await user.server.stop(signal.SIGKILL)
        await user.ui.hides("Yes, proceed")
        await start_server(user.server.url, *flags(model.config()))
    await user.shows(r"1\. Yes, proceed")
    answers = user.tap.recordings[-1].answers
    while not answers:  # just after it has reconnected, the UI may drop a key
        await user.press("1")
        await asyncio.sleep(0.5)
    screen = await user.settles("It ran")
    assert (len(answers), "Yes, proceed" in screen) == (1, False)
    assert (workspace / "log").read_text() == "once\n"
    assert (screen.count("Asking first"), INTERRUPTED in screen) == (1, False), screen
