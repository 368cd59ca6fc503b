"""Two users at once in the official terminal UI: as the manual sets a team up, and on two nodes."""

import asyncio
import contextlib
import re
import subprocess
from collections import defaultdict, deque
from pathlib import Path

import pytest

from tests.clients.test_terminal_ui import POINTER, Sitting, adding, escalated, wants_a_title
from tests.support.installing import CHECKOUT
from tests.support.programs import CODEX, TURNGATE
from tests.support.servers import Server
from tests.support.terminal_ui import TerminalUi
from turngate.testing import call, say

pytestmark = pytest.mark.timeout(300)
in_the_ui = pytest.mark.offline("tmux", "bwrap", "git")
NAMES = "ann", "ben"
SETTINGS = """\
openai_base_url = "{url}"
model = "scripted-model"
sandbox_mode = "read-only"
costs.prices.openai.scripted-model = {{ input = 1, output = 1 }}
costs.prices.openai.second-model = {{ input = 1, output = 1 }}
"""


def manuals_commands():
    section = (CHECKOUT / "docs/deployment.md").read_text().split("\n## ")[1]
    return re.findall(r"(?m)^    (.*?)(?: +#.*)?$", section)


class Office:
    """An admin's shell, the model's script for each user, and their terminals."""

    def __init__(self, model, environ, folder, stack):
        self.path = f"{Path(TURNGATE).parent}:{Path(CODEX).parent}:{environ['PATH']}"
        self.env = environ | {"PATH": self.path}
        self.folder, self._stack = folder, stack
        self._answers = defaultdict(deque)
        self._terminals = 0
        model.key = "sk-shared"
        model.models.append("second-model")
        model.respond = self._respond

    async def start(self, line):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return await asyncio.create_subprocess_shell(line, cwd=self.folder, env=self.env, **pipes)

    async def run(self, line):
        process = await self.start(line)
        output, errors = await process.communicate(b"sk-shared\n")
        assert process.returncode == 0, errors
        return output.decode()

    async def open_ui(self, name, line):
        self._terminals += 1
        ui = TerminalUi(self.folder / f"ui{self._terminals}", self.path, "")
        await self._stack.enter_async_context(ui.through({}, self.folder, "sh", "-c", line))
        return Sitting(ui, tap=None, answers=self._answers[name])

    async def work(self, name, line, line_to_resume):
        """Ann also chooses another model."""
        (other,) = set(NAMES) - {name}
        user = await self.open_ui(name, line)
        await user.shows(rf"scripted-model.* · \S*/workspaces/{name}")
        await self._submit(user, f"hello from {name}", say("Good day"))
        await user.settles(f"Errand of {name}")
        listing = call("exec_command", cmd="echo found $(ls ..)")
        await user.ask("look", listing, say("Looked"), until=f"(?s)└ found {name}\n.*Looked")
        await user.say("edit", adding("edited"), escalated("echo $USER > approved"), say("Done"))
        for question in "following edits", "following command":
            await user.shows(question)
            await user.press("Enter")
        await user.settles("Done")
        await user.ask("!cat edited approved", until=rf"└ new\n +{name}")
        model = "second-model" if name == "ann" else "scripted-model"
        if name == "ann":
            await user.say("/model")
            await user.choose(model)
            await user.choose("None")
            await user.shows(f"Model changed to {model}")

        again = await self.open_ui(name, line_to_resume)
        await again.shows(rf"{model}.* · \S*/workspaces/{name}")
        listed = await again.say("/resume", until=rf"(ago|now) .*Errand of {name}")
        assert f"Errand of {other}" not in listed
        while not re.search(rf"{POINTER} .*(ago|now) .*Errand of {name}", await again.ui.screen()):
            await again.press("Down")
        await again.press("Enter")
        await again.shows("(?s)Looked.*Done")
        await self._submit(again, "go on", say("Resumed"))
        for sitting in (user, again):
            assert not {"■", "⚠"} & set(await sitting.settles("Resumed")), await sitting.ui.screen()

    async def _submit(self, user, text, answer):
        user._answers.append(answer)
        await user.ui.type(text)
        async with asyncio.timeout(30):
            while user._answers:  # it ignores Enter while it opens a thread
                await user.press("Enter")

    def _respond(self, request):
        (name,) = set(re.findall(r"hello from (\w+)", str(request.body)))
        if wants_a_title(request):
            return say(f'{{"title": "Errand of {name}"}}')
        return self._answers[name].popleft()


@pytest.fixture
async def office(model, home, environ, socket_folder):
    (home / "config.toml").write_text(settings := SETTINGS.format(url=model.url))
    async with contextlib.AsyncExitStack() as stack:
        yield Office(model, environ, socket_folder, stack)
    assert (home / "config.toml").read_text() == settings


@in_the_ui
async def test_the_manuals_commands_lead_to_two_users_at_work(office, schema):
    """Installing needs the network, and the tunnel a second machine. The rest runs as written."""
    packages, installing, *setup, serve, tunnel, ui = commands = manuals_commands()
    assert [each.split()[0] for each in (packages, installing, tunnel)] == ["sudo", "pipx", "ssh"]
    assert len(commands) < 10
    for line in setup:
        await office.run(line)
    not_as_root = await office.start(f"exec unshare --map-user=1000 --map-group=1000 {serve}")
    async with contextlib.aclosing(Server(schema, not_as_root)) as server:
        await server.listening()
        lines = {name: ui.replace("ben.token", f"{name}.token") for name in NAMES}
        await asyncio.gather(*(office.work(name, line, line) for name, line in lines.items()))


@in_the_ui
async def test_two_users_work_at_once_on_two_nodes(office, start_server, database):
    """Each starts on a node of their own, and resumes on the other."""
    (secret := office.folder / "secret").write_text("s" * 32)
    await office.run("turngate login --with-api-key")
    for name in NAMES:
        await office.run(f"turngate user add {name} --store {database.url} > {name}.token")
    flags = ["--ws-auth", "users", "--workspaces", str(office.folder / "workspaces")]
    flags += ["--store", database.url, "--ws-shared-secret-file", str(secret)]
    nodes = await asyncio.gather(start_server("ws", *flags), start_server("ws", *flags))

    def lines(name, nodes):
        ui = manuals_commands()[-1].replace("ben.token", f"{name}.token")
        return [re.sub(r"ws://\S+", node.url, ui) for node in nodes]

    await asyncio.gather(
        office.work("ann", *lines("ann", nodes)), office.work("ben", *lines("ben", nodes[::-1]))
    )
