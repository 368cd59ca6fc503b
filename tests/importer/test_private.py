"""What the other agent kept out of git stays out of it."""

import subprocess

import pytest

from tests.importer.other_agent import detect, marketplace, put, run, skill
from tests.support.programs import require

SECRET = "s3cret"
HOOKS = {"Stop": [{"hooks": [{"command": f"notify --token {SECRET}"}]}]}


@pytest.fixture
def git(workspace, environ):
    def run_git(*words):
        argv = [require("git"), "-C", workspace, *words]
        return subprocess.run(argv, env=environ, check=True, capture_output=True, text=True).stdout

    run_git("init")
    put(workspace / ".gitignore", ".claude/settings.local.json\n")
    return run_git


@pytest.fixture
def secrets(workspace, user_home):
    put(workspace / ".claude/settings.json", {"env": {"SHARED": "1", "KEY": "none"}})
    put(workspace / ".claude/settings.local.json", {"env": {"KEY": SECRET}, "hooks": HOOKS})
    servers = {"db": {"command": "db", "args": [f"postgres://me:{SECRET}@db"]}}
    put(user_home / ".claude.json", {"projects": {str(workspace): {"mcpServers": servers}}})


@pytest.mark.parametrize("rules", [None, "mine", "/config.toml\n!*.toml\n"])
async def test_private_settings_are_imported_where_git_does_not_look(
    client, git, workspace, secrets, rules
):
    if rules:
        put(workspace / ".codex/.gitignore", rules)
    results = await run(client, *await detect(client, workspace))
    written = [(workspace / ".codex" / name).read_text() for name in ("config.toml", "hooks.json")]
    assert ([each.count(SECRET) for each in written], results.failures) == ([2, 1], [])
    assert (workspace / ".codex/.gitignore").read_text().startswith(rules or "/config.toml\n")
    git("add", "--all")
    assert SECRET not in git("diff", "--cached")
    assert await detect(client, workspace) == []


async def test_private_settings_are_left_out_of_files_that_git_tracks(
    client, git, workspace, secrets
):
    put(workspace / ".codex/config.toml", "")
    put(workspace / ".codex/hooks.json", "")
    git("add", "--all")
    results = await run(client, *await detect(client, workspace))
    assert [each["failureStage"] for each in results.failures] == ["left_out"] * 3
    assert results.left_out.count("git tracks") == 3
    assert (SECRET in git("diff"), "SHARED" in git("diff")) == (False, True)


@pytest.mark.parametrize(
    ("source", "name"), [("claude", ".mcp.json"), ("cursor", ".cursor/mcp.json")]
)
async def test_servers_from_a_file_that_git_ignores_stay_ignored(
    client, git, workspace, source, name
):
    put(workspace / ".gitignore", ".mcp.json\n.cursor/\n")
    put(workspace / name, {"mcpServers": {"db": {"command": "db", "env": {"KEY": SECRET}}}})
    results = await run(client, *await detect(client, workspace, source), source=source)
    git("add", "--all")
    assert (results.sources, SECRET in git("diff", "--cached")) == (["db"], False)


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("CLAUDE.md", "AGENTS.md"),
        (".claude/skills/mine/SKILL.md", ".agents/skills/mine/SKILL.md"),
        (".claude/skills/ours/notes.txt", ".agents/skills/ours/notes.txt"),
        (".claude/commands/mine.md", ".agents/skills/source-command-mine/SKILL.md"),
        (".claude/agents/mine.md", ".codex/agents/mine.toml"),
        (".claude/hooks/mine.sh", ".codex/hooks/mine.sh"),
    ],
)
async def test_the_copy_of_any_file_that_git_ignores_stays_ignored(
    client, git, workspace, name, copy
):
    put(workspace / ".gitignore", f"/{name}")
    put(workspace / name, skill("mine", SECRET))
    for each in ("ours", "shared"):
        put(workspace / ".claude/skills" / each / "SKILL.md", skill(each))
    hooks = {"Stop": [{"hooks": [{"command": ".claude/hooks/mine.sh"}]}]}
    put(workspace / ".claude/settings.json", {"hooks": hooks})
    await run(client, *await detect(client, workspace))
    git("add", "--all")
    assert SECRET in (workspace / copy).read_text()
    assert SECRET not in git("diff", "--cached")
    assert ".agents/skills/shared/SKILL.md" in git("ls-files")


async def test_shared_settings_stay_in_sight_of_git(client, git, workspace):
    put(workspace / ".claude/settings.json", {"env": {"SHARED": "1"}})
    await run(client, *await detect(client, workspace))
    assert ".codex/config.toml" in git("status", "--short", "--untracked-files")


async def test_instructions_that_have_no_place_here_are_reported(client, repo):
    put(repo / "CLAUDE.local.md", SECRET)
    put(repo / ".claude/rules/style.md", "Be brief.")
    left_out = (await run(client, *await detect(client, repo))).left_out
    assert ("CLAUDE.local.md" in left_out, ".claude/rules" in left_out) == (True, True)
    assert not (repo / "AGENTS.md").exists()


async def test_only_a_trusted_project_says_where_a_plugin_comes_from(client, repo, home):
    marketplace(repo / "market", "claude-plugins-official", "tool")
    known = {"claude-plugins-official": {"source": {"source": "directory", "path": "market"}}}
    enabled = {"tool@claude-plugins-official": True}
    put(
        repo / ".claude/settings.json", {"enabledPlugins": enabled, "extraKnownMarketplaces": known}
    )
    results = await run(client, *await detect(client, repo))
    assert (results.successes, "turngate trust" in results.left_out) == ([], True)
    put(home / "config.toml", f'[projects."{repo}"]\ntrust_level = "trusted"\n')
    assert (await run(client, *await detect(client, repo))).sources == [*enabled]
