import json
import tomllib

import pytest

from tests.importer.other_agent import (
    chat,
    detect,
    files_in,
    import_all,
    item,
    line,
    marketplace,
    put,
    run,
    sample,
    skill,
)


def config_of(folder):
    return tomllib.loads((folder / ".codex/config.toml").read_text())


def hooks_of(folder):
    return json.loads((folder / ".codex/hooks.json").read_text())["hooks"]


async def skills_of(client, cwd):
    [entry] = (await client.call("skills/list", cwds=[str(cwd)]))["data"]
    assert entry["errors"] == []
    return {each["name"]: each for each in entry["skills"]}


async def test_invalid_settings_are_named_with_their_line_and_stop_nothing_else(client, repo):
    path = put(repo / ".claude/settings.json", sample("claude/settings/trailing-comma.json"))
    put(repo / "CLAUDE.md", "Ask Claude Code. See CLAUDE.md.\r\n")
    assert "line 10, column 6: a trailing comma" in (await detect(client, repo))[0]["description"]
    results = await import_all(client, repo, repo)
    assert results.left_out == f"{path}: line 10, column 6: a trailing comma; remove it"
    assert (repo / "AGENTS.md").read_bytes() == (repo / "CLAUDE.md").read_bytes()
    assert not (repo / ".codex").exists()


async def test_hooks_on_unknown_events_and_foreign_settings_are_reported(client, repo):
    put(repo / ".claude/settings.json", sample("claude/settings/thirteen-hook-events.json"))
    results = await import_all(client, repo, repo)
    commands = [groups[0]["hooks"][0]["command"] for groups in hooks_of(repo).values()]
    assert commands == [f"true {n}" for n in (1, 2, 4, 5, 6, 7, 8, 9, 10, 12)]
    for name in ("Notification", "PostToolUseFailure", "Setup", "permissions", "statusLine"):
        assert name in results.left_out


@pytest.mark.parametrize("start_of_file", [b"", b"\xef\xbb\xbf\r\n"])
async def test_variables_and_inline_hooks_arrive_as_written(client, repo, start_of_file):
    content = sample("claude/settings/inline-shell-hooks.json")
    put(repo / ".claude/settings.json", start_of_file + content)
    results = await import_all(client, repo, repo)
    variables = {"DEMO_HOST_APP": "Claude Code", "DEMO_WAIT_MS": "1500"}
    assert config_of(repo) == {"shell_environment_policy": {"set": variables}}
    assert hooks_of(repo) | {"Stop": []} == json.loads(content)["hooks"]
    assert "Stop" not in hooks_of(repo)
    assert (results.failures, results.left_out.split(":")[0]) == ([], "`includeCoAuthoredBy`")


def echo(*args, **rest):
    return {"command": "echo", "args": [*args], **rest}


ATLAS = "https://example.invalid/atlas"
SERVERS = {
    "env-placeholders": {
        "notes": echo("-n", "@demo/notes", env_vars=["NOTES_HOST", "NOTES_TOKEN"]),
        "clock": echo("-n", "@demo/clock"),
    },
    "mixed-http-stdio": {
        "shelf": {"url": "https://example.invalid/mcp?shelf_id=7"},
        "clock": echo("@demo/clock@latest", "--zone", "utc"),
        "word-count-tool": echo(
            "/mnt/d/demo/count/main.js",
            env={"COUNT_DIR": "/mnt/d/demo/data", "COUNT_SPACES": "false"},
        ),
        "win-tool": {"command": "C:/Demo/bin/true.exe"},
    },
    "header-default-empty": {
        "atlas": {"url": ATLAS, "env_http_headers": {"Authorization": "ATLAS_KEY"}}
    },
    "no-wrapper": {"almanac": {"url": "https://example.invalid/v2/almanac"}},
}


@pytest.mark.parametrize("name", SERVERS)
async def test_mcp_servers_are_converted(client, repo, name):
    put(repo / ".mcp.json", sample(f"claude/mcp/{name}.mcp.json"))
    assert (await import_all(client, repo, repo)).left_out == ""
    assert config_of(repo) == {"mcp_servers": SERVERS[name]}


async def test_a_mistyped_server_never_reaches_the_configuration(client, repo):
    put(repo / ".mcp.json", {"bad": echo("1", tool_timeout_sec="soon"), "good": echo("2")})
    assert "tool_timeout_sec" in (await import_all(client, repo, repo)).left_out
    assert config_of(repo) == {"mcp_servers": {"good": echo("2")}}


async def test_cursors_servers_are_converted_or_reported(client, repo):
    put(repo / ".cursor/mcp.json", sample("cursor/mcp.json"))
    results = await import_all(client, repo, repo, "Cursor")
    atlas = {"url": ATLAS, "bearer_token_env_var": "ATLAS_KEY"}
    assert config_of(repo)["mcp_servers"] == {"clock": echo("@demo/clock@latest"), "atlas": atlas}
    assert results.left_out.startswith("notes: `${workspaceFolder}` and `envFile`")


async def test_a_projects_own_servers_come_along_and_refused_ones_do_not(client, repo, user_home):
    put(repo / ".mcp.json", {"mcpServers": {"shared": echo("a"), "refused": echo("b")}})
    entry = {"mcpServers": {"my.own": echo("c")}, "disabledMcpjsonServers": ["refused"]}
    put(user_home / ".claude.json", {"projects": {str(repo): entry}, "numStartups": 3})
    (inner := repo / "src").mkdir()
    assert (await import_all(client, repo, inner)).left_out.startswith(
        "refused: it is switched off"
    )
    assert config_of(repo)["mcp_servers"] == {"shared": echo("a"), "my.own": echo("c")}


@pytest.mark.parametrize(
    ("file", "description", "explained", "left_out"),
    [
        ("outline", "Use when asked for the /outline command.", ["`$ARGUMENTS` stands"], []),
        ("shelf_report", "Say what is on the shelf", ["Run each", "Read each"], ["allowed-tools"]),
        (
            "write_card",
            "Write a greeting card",
            ["`$1`, `$2`", "[occasion] [tone]"],
            ["model", "disallowed-tools", "hooks"],
        ),
        ("kit.lookup", "単語の意味を調べる", ["argument `word`", "Run each"], ["allowed-tools"]),
    ],
)
async def test_a_command_becomes_a_skill(client, repo, file, description, explained, left_out):
    source = put(repo / f".claude/commands/{file}.md", sample(f"claude/commands/{file}.md"))
    results = await import_all(client, repo, repo)
    name = f"source-command-{file.replace('.', '-')}"
    assert (await skills_of(client, repo))[name]["description"] == description
    text = (repo / ".agents/skills" / name / "SKILL.md").read_text()
    assert text.endswith(source.read_text().rpartition("---\n")[2])
    assert [note for note in explained if note not in text] == []
    assert [note.split("`")[1] for note in results.left_out.splitlines()] == left_out


async def test_skills_keep_their_files_and_who_may_start_them(client, user_home, workspace):
    only_user = skill("ship").replace("---\n", "---\ndisable-model-invocation: true\n", 1)
    put(user_home / ".claude/skills/ship/SKILL.md", only_user)
    put(user_home / ".claude/skills/ship/bin/go", "#!/bin/sh").chmod(0o755)
    await import_all(client, user_home / ".claude")
    target = user_home / ".agents/skills/ship"
    assert [*await skills_of(client, workspace)] == ["ship"]
    assert (target / "bin/go").stat().st_mode & 0o777 == 0o755
    assert "allow_implicit_invocation: false" in (target / "agents/openai.yaml").read_text()


async def test_subagents_and_memory_take_the_formats_of_codex(client, user_home, home):
    put(home / "config.toml", "features.external_agent_memory_import = true")
    fields = (
        "name: checker\ndescription: Checks\neffort: max\npermissionMode: readOnly\ntools: Read"
    )
    put(user_home / ".claude/agents/check.md", f"---\n{fields}\n---\nBe Claude.\n")
    for name, tools in [("reader", "Read, Grep"), ("runner", "[Read, Bash]")]:
        fields = f"name: {name}\ndescription: d\ntools: {tools}"
        put(user_home / f".claude/agents/{name}.md", f"---\n{fields}\n---\nWork.\r\nWell.\r\n")
    put(user_home / ".claude/agents/README.md", "Not an agent.")
    put(user_home / ".claude/projects/demo/memory/notes/tea.md", "Mint.")
    chat(user_home, line("user", "hi", cwd="/somewhere"))
    assert "`tools`" not in (await import_all(client, user_home / ".claude")).left_out
    assert tomllib.loads((home / "agents/check.toml").read_text()) == {
        "name": "checker",
        "description": "Checks",
        "model_reasoning_effort": "xhigh",
        "sandbox_mode": "read-only",
        "developer_instructions": "Be Claude.",
        "web_search": "disabled",
        "tools": {"enabled_tools": ["exec_command", "read_file", "view_image", "write_stdin"]},
    }
    roles = (await client.app._services.config.load()).roles
    assert [roles[name].sandbox_mode for name in ("reader", "runner")] == ["read-only"] * 2
    assert roles["reader"].developer_instructions == "Work.\nWell."
    memory = home / "memories_v2/extensions/external_agent_import/resources/demo"
    assert json.loads((memory / "scope.json").read_text()) == {"cwd": "/somewhere"}
    assert (memory / "notes/tea.md").read_text() == "Mint."


async def test_a_cursor_home_comes_along(client, user_home, home, workspace):
    cursor = user_home / ".cursor"
    handlers = {"beforeSubmitPrompt": [{"command": "sh ./hooks/a.sh"}], "afterFileEdit": [{}]}
    put(cursor / "hooks.json", {"version": 1, "hooks": handlers})
    put(cursor / "hooks/a.sh", "true")
    put(cursor / "cli-config.json", {"env": {"A": 1, "B": None}})
    put(cursor / "skills-cursor/one/SKILL.md", skill("one"))
    marketplace(cursor / "plugins/marketplaces/shop", "shop", "used", "unused")
    (cursor / "plugins/cache/shop/used").mkdir(parents=True)
    results = await import_all(client, cursor, source="cursor")
    assert results.left_out == "the afterFileEdit hooks: turngate has no such event"
    [group] = hooks_of(user_home)["UserPromptSubmit"]
    assert group["hooks"] == [{"type": "command", "command": f"sh {home}/hooks/a.sh"}]
    assert config_of(user_home)["shell_environment_policy"] == {"set": {"A": "1"}}
    assert config_of(user_home)["plugins"] == {"used@shop": {"enabled": True}}
    assert "one" in await skills_of(client, workspace)


async def test_hooks_follow_their_scripts_and_no_other_path(client, repo):
    command = '"$CLAUDE_PROJECT_DIR"/{0}/hooks/a.sh {0}/hooks/b ~/.claude/hooks/c'
    handlers = [{"command": command.format(".claude")}, {"command": "x", "if": "Bash(git *)"}]
    put(repo / ".claude/settings.json", {"hooks": {"Stop": [{"hooks": handlers}]}})
    put(repo / ".claude/hooks/a.sh", "true")
    assert "without `if`" in (await import_all(client, repo, repo)).left_out
    [handler] = hooks_of(repo)["Stop"][0]["hooks"]
    assert handler["command"] == command.format(".codex")
    assert (repo / ".codex/hooks/a.sh").read_text() == "true"


@pytest.mark.parametrize("in_repo", [True, False])
async def test_nothing_of_the_users_is_overwritten(client, repo, user_home, in_repo):
    root = repo if in_repo else user_home
    mine = '# mine\r\n[mcp_servers.a]\r\ncommand = "x"\r\n'
    mine += '[shell_environment_policy.set]\r\nA = "0"\r\n'
    put(root / ".codex/config.toml", mine)
    kept = ["AGENTS.md" if in_repo else ".codex/AGENTS.md", ".codex/hooks.json"]
    kept = [put(root / name, "{}") for name in (*kept, ".agents/skills/s/SKILL.md")]
    stop = {"Stop": [{"hooks": [{"command": "true"}]}]}
    put(root / ".claude/settings.json", {"env": {"A": "1"}, "hooks": stop})
    put(root / ".mcp.json", {"mcpServers": {"a": echo("1"), "b": echo("2")}})
    put(root / ".claude/CLAUDE.md", "Theirs.")
    put(root / ".claude/skills/s/SKILL.md", skill("s"))
    results = await import_all(client, root / ".claude", repo if in_repo else None)
    assert (results.sources, results.left_out.count("is kept")) == (["b"], 5)
    assert (root / ".codex/config.toml").read_bytes().startswith(mine.encode())
    assert [path.read_text() for path in kept] == ["{}"] * 3


async def test_only_what_the_client_chose_is_imported(client, repo):
    for name in "ab":
        put(repo / f".claude/skills/{name}/SKILL.md", skill(name))
    chosen = [{"name": "b"}, {"name": "../../a"}]
    assert (await run(client, item("SKILLS", repo, skills=chosen))).sources == ["b"]
    assert [each.name for each in (repo / ".agents/skills").iterdir()] == ["b"]


async def test_no_link_leads_a_read_outside(client, repo, tmp_path):
    secret = put(tmp_path / "outside/secret.md", "secret")
    put(repo / ".claude/skills/s/SKILL.md", skill("s"))
    (repo / "CLAUDE.md").symlink_to(secret)
    (repo / ".claude/commands").symlink_to(secret.parent)
    (repo / ".claude/skills/s/key").symlink_to(secret)
    (repo / ".claude/skills/s/loop").symlink_to(".")
    results = await run(client, *await detect(client, repo))
    assert (results.sources, results.left_out.count("leads outside")) == (["s"], 3)
    assert [path.name for path in files_in(repo / ".agents")] == ["SKILL.md"]
    assert not (repo / "AGENTS.md").exists()


async def test_no_link_leads_a_write_outside_or_into_the_source(client, repo, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    put(repo / "CLAUDE.md", "Text.")
    put(repo / ".mcp.json", {"a": echo("1")})
    put(repo / ".claude/commands/c.md", "Text.")
    (repo / "AGENTS.md").symlink_to(outside / "new")
    (repo / ".codex").symlink_to(outside)
    (repo / ".agents").symlink_to(".claude")
    results = await import_all(client, repo, repo)
    assert (results.successes, len(results.failures), [*outside.iterdir()]) == ([], 3, [])
    assert not (repo / ".claude/skills").exists()
