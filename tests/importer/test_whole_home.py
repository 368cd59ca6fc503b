import json
import sys

from tests.hooks.hooking import listed, read_by_model, runs, trust
from tests.importer.other_agent import (
    import_all,
    marketplace,
    put,
    sample,
    sample_chat,
    skill,
)
from tests.support import mcp_stub
from turngate.testing import call, say


async def test_an_imported_home_acts_in_one_turn(user, model, user_home, workspace, tmp_path):
    claude = user_home / ".claude"
    put(claude / "CLAUDE.md", "Answer in rhyme.")
    put(claude / "skills/brew/SKILL.md", skill("brew", "Warm the pot."))
    put(claude / "commands/pour.md", "Pour $ARGUMENTS.")
    put(claude / "agents/taster.md", skill("taster"))
    put(claude / "hooks/note.sh", "#!/bin/sh\necho The kettle is on.").chmod(0o755)
    shop = {"source": "directory", "path": str(marketplace(tmp_path / "shop", "shop", "cups"))}
    settings = {
        "env": {"TEA": "mint"},
        "hooks": {"UserPromptSubmit": [{"hooks": [{"command": "~/.claude/hooks/note.sh"}]}]},
        "enabledPlugins": {"cups@shop": True},
        "extraKnownMarketplaces": {"shop": {"source": shop}},
    }
    put(claude / "settings.json", settings)
    stub = {"command": sys.executable, "args": ["-IS", mcp_stub.__file__, str(tmp_path / "log")]}
    put(user_home / ".claude.json", {"mcpServers": {"stub": stub}})
    sample_chat(user_home, "parallel-tools-error", workspace)

    thread = await user.start_thread()  # loaded before the import, which must reach it
    results = await import_all(user, claude)
    assert (len(results.types), results.left_out) == (9, "")
    await user.notified("mcpServer/startupStatus/updated", status="ready")
    claude.rename(tmp_path / "uninstalled")
    await user.turn(thread, "untrusted")
    assert runs(user) == []

    await trust(user)
    model.reply(call("mcp__stub__pid"))
    model.reply(say("done"))
    assert (await user.turn(thread, "Use $brew"))["status"] == "completed"
    read = read_by_model(model.requests[-1])
    for words in ("Answer in rhyme.", "Warm the pot.", "The kettle is on.", "About cups"):
        assert words in read
    assert [each["status"] for each in user.items("mcpToolCall")] == ["completed"]
    assert runs(user) == [("userPromptSubmit", "completed")]


async def test_a_repositorys_hook_finds_its_folder_once_trusted(user, model, repo, home):
    put(home / "config.toml", f'projects.{json.dumps(str(repo))}.trust_level = "trusted"')
    put(repo / ".claude/settings.json", sample("claude/settings/inline-shell-hooks.json"))
    await import_all(user, repo, repo)
    assert [each["trustStatus"] for each in (await listed(user))["hooks"]] == ["untrusted"] * 4
    await trust(user)
    await user.turn(await user.start_thread(), "hi")
    assert f"{repo}/notes" in read_by_model(model.requests[-1])
