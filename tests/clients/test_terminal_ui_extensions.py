"""MCP servers and skills in the official terminal UI, unmodified."""

import json
import sys

import pytest

from tests.clients import test_terminal_ui as sittings
from tests.clients.test_terminal_ui import in_the_ui, latest
from tests.support import mcp_stub
from turngate.testing import call, say

pytestmark = pytest.mark.timeout(300)
answers, serve = sittings.answers, sittings.serve


@in_the_ui
async def test_the_ui_lists_and_uses_mcp_tools_and_skills(serve, answers, model, home, tmp_path):
    (skill := home / "skills" / "tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Puts shelves in order\n---\nDust first.\n")
    arguments = ["-IS", mcp_stub.__file__, str(tmp_path / "stub.log")]
    stub = {"mcp_servers.stub.command": sys.executable, "mcp_servers.stub.args": arguments}
    user = await (await serve("ws", model.config() | stub))()

    await user.say("/mcp", until=r"stub.*11 tools")
    await user.say("/mcp verbose", until=r"(?s)odd\.name.*stub://memo")
    await user.say("write it", call("mcp__stub__write"), say("It is written"))
    await user.choose("Allow")
    await user.settles(r"(?s)Called.*stub\.write.*It is written")
    reading = call("read_mcp_resource", server="stub", uri="stub://memo")
    await user.ask("read it", reading, say("It is read"), until=r"(?s)stub\.read_mcp.*It is read")

    await user.say("/skills")
    await user.choose("List skills")
    await user.shows("tidy.*Puts shelves in order")
    await user.press("Enter")
    await user.ui.hides("Puts shelves in order")
    assert "Dust first." not in json.dumps(latest(model).body)
    answers.append(say("It is tidy"))
    await user.shows(r"(?m)^\W*\$tidy$")
    await user.press("Enter")
    await user.settles("It is tidy")
    assert json.dumps(latest(model).body).count("Dust first.") == 1

    await user.ask("Use $tidy again.", say("It is tidier"), until="It is tidier")
    assert json.dumps(latest(model).body).count("Dust first.") == 2
    await user.assert_clean()
