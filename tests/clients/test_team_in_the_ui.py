"""Two users of one server in the official terminal UI, each with their own settings."""

import asyncio
import sys

import pytest

from tests.clients.test_terminal_ui import Sitting, wants_a_title
from tests.support.programs import CODEX
from tests.support.terminal_ui import TerminalUi
from turngate.testing import say

pytestmark = pytest.mark.timeout(300)


@pytest.mark.offline("tmux", "bwrap", "git")
async def test_what_one_user_chooses_in_the_ui_is_theirs_alone(
    start_server, model, home, environ, socket_folder, tmp_path
):
    async def turngate(*words):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "turngate", *words, env=environ, stdout=asyncio.subprocess.PIPE
        )
        return (await process.communicate())[0].decode().strip()

    async def ui_of(name):
        ui = TerminalUi(socket_folder / name, environ["PATH"], server.url)
        argv = CODEX, "--remote", server.url, "--remote-auth-token-env", "TOKEN"
        return ui.through({"TOKEN": await turngate("user", "add", name)}, tmp_path, *argv)

    def respond(request):
        answer = f"I am {request.body['model']}"
        return say('{"title": "A title"}' if wants_a_title(request) else answer)

    async def greet(ui, name):
        await ui.shows(rf"· \S*/team/{name}")
        await ui.type("hello")
        async with asyncio.timeout(30):
            while "I am" not in await ui.screen():  # it ignores Enter while it opens a thread
                await ui.press("Enter")
        return Sitting(ui, tap=None, answers=[], server=server)

    model.respond = respond
    model.models.append("second-model")
    settings = f'openai_base_url = "{model.url}"\nmodel = "scripted-model"\n'
    (home / "config.toml").write_text(settings)
    flags = "--ws-auth", "users", "--workspaces", str(tmp_path / "team")
    server = await start_server("ws", *flags, env={"OPENAI_API_KEY": "sk-shared"})
    async with await ui_of("alice") as hers:
        alice = await greet(hers, "alice")
        await alice.settles("A title")
        await alice.say("/model")
        await alice.choose("second-model")
        await alice.choose("None")
        await alice.shows("Model changed to second-model")
        await alice.ask("and now?", until="I am second-model")
        async with await ui_of("bob") as his:
            await (await greet(his, "bob")).shows("I am scripted-model")
            assert not {"■", "⚠"} & set(await hers.screen() + await his.screen())

    assert "alice  config/batchWrite  ok" in await turngate("user", "audit")
    assert (home / "config.toml").read_text() == settings
