"""Named permission profiles, as commands and file tools meet them."""

import asyncio
import os
import re

import pytest

from tests.support.programs import require
from turngate.protocol.policy import DangerFullAccess, ReadOnly
from turngate.protocol.settings import ThreadSetup
from turngate.testing import call
from turngate.threads.overrides import resolve_settings
from turngate.threads.settings import decode_settings
from turngate.tools.commands import add_host_rule

DAILY = 'default_permissions = "daily"\n[permissions.daily]\nextends = ":workspace"\n'
RULES = """
[permissions.daily.filesystem.":workspace_roots"]
"notes.txt" = "deny"
"**/*.{csv,png}" = "deny"
"vault" = "deny"
"vault/open" = "write"
"docs" = "read"
"later" = "deny"
"""
DENIED = "notes.txt", "src/people.csv", "vault/plans"


@pytest.fixture(autouse=True)
def files(workspace):
    require("bwrap")
    for name in (*DENIED, "vault/open/memo", "docs/guide", "src/main"):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text("private\n" if name in DENIED else f"<{name}>\n")


@pytest.fixture
def configure(home):
    return (home / "config.toml").write_text


@pytest.fixture
def outputs(model):
    """Gives what the model reads after making these calls in one turn."""

    async def run(user, thread, *calls, **params):
        model.reply(*calls)
        await user.turn(thread, "go", **params)
        return model.requests[-1].outputs[-len(calls) :]

    return run


def sh(script, **more):
    return call("exec_command", cmd=script, **more)


async def test_a_profile_that_extends_the_workspace_starts_a_workspace_write_thread(
    user, configure, outputs, workspace
):
    configure(DAILY + 'description = "Mine"')
    started = await user.call("thread/start")
    assert started["sandbox"]["type"] == "workspaceWrite"
    assert started["activePermissionProfile"] == {"id": "daily", "extends": ":workspace"}
    await outputs(user, started["thread"]["id"], sh("touch made; mkdir .codex/x"))
    assert ((workspace / "made").exists(), (workspace / ".codex").exists()) == (True, False)
    listed = (await user.call("permissionProfile/list"))["data"]
    assert listed[3:] == [{"id": "daily", "description": "Mine", "allowed": True}]
    assert not user.seen("configWarning")


async def test_commands_obey_each_kind_of_path_rule(user, configure, outputs, workspace):
    configure(DAILY + RULES)
    (workspace / "alias").symlink_to("notes.txt")
    script = f"""
        mv src moved; mv docs moved; rm -f notes.txt; cat {" ".join(DENIED)} alias moved/*
        cat vault/open/memo docs/guide; touch docs/new vault/new vault/open/new src/new
        echo x > later; touch later/x
    """
    [output] = await outputs(user, await user.start_thread(), sh(script))
    assert "private" not in output
    assert "<vault/open/memo>\n<docs/guide>" in output
    made = {str(path.relative_to(workspace)) for path in workspace.rglob("new")}
    assert made == {"vault/open/new", "src/new"}
    assert (workspace / "notes.txt").read_text() == "private\n"
    assert not (workspace / "later/x").exists()


async def test_every_file_tool_obeys_the_rules(user, model, configure, outputs, workspace):
    configure(DAILY + RULES + '"AGENTS.md" = "deny"')
    (workspace / "AGENTS.md").write_text("A private word")
    (workspace / "shot.png").write_bytes(b"")
    refused = await outputs(
        user,
        await user.start_thread(approvalPolicy="never"),
        *(call("read_file", path=path) for path in DENIED),
        call("view_image", path="shot.png"),
        call("edit_file", path="notes.txt", old_string="priv", new_string="x"),
        call("write_file", path="new.csv", content="x"),
        call("apply_patch", input="*** Begin Patch\n*** Delete File: vault/plans\n*** End Patch"),
        call("write_file", path="docs/guide", content="x"),
    )
    assert all("out of bounds" in each for each in refused[:-1]), refused
    assert "does not allow writing" in refused[-1]
    assert "private word" not in str(model.requests[-1].history)
    assert not (workspace / "new.csv").exists()


async def test_no_command_leaves_a_sandbox_with_denials(user, configure, outputs):
    configure(DAILY + RULES)
    escalated = sh("cat notes.txt", sandbox_permissions="require_escalated")
    [output] = await outputs(user, await user.start_thread(), escalated)
    assert output.startswith("No command may leave the sandbox")


async def test_a_profile_that_extends_nothing_shows_only_what_it_names(
    user, configure, outputs, workspace, tmp_path
):
    for name in ("other", "shared"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(f"<{name}>")
    configure(f"""
        default_permissions = "tight"
        [permissions.tight.filesystem]
        ":minimal" = "read"
        ":workspace_roots" = "write"
        "{tmp_path}/shared" = "read"
    """)
    command, read = await outputs(
        user,
        await user.start_thread(),
        sh("cat ../*/file; touch made ../shared/made"),
        call("read_file", path="../other/file"),
    )
    assert ("<shared>" in command, "<other>" in command + read) == (True, False)
    assert [*tmp_path.glob("*/made")] == [workspace / "made"]


async def test_rules_apply_in_each_workspace_root_and_no_link_redirects_one(
    user, configure, outputs, workspace, tmp_path
):
    (tmp_path / "second/out").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (workspace / "out").symlink_to(tmp_path / "elsewhere")
    configure("""
        [permissions.build]
        extends = ":read-only"
        workspace_roots."../second" = true
        filesystem.":workspace_roots".out = "write"
    """)
    thread = await user.start_thread(permissions="build")
    await outputs(user, thread, sh("touch made out/made ../second/made ../second/out/made"))
    assert [*tmp_path.rglob("made")] == [tmp_path / "second/out/made"]


async def test_plan_mode_keeps_the_denials_and_writes_nothing(user, configure, outputs, workspace):
    configure(DAILY + RULES)
    plan = {"mode": "plan", "settings": {"model": "m"}}
    script = sh("cat notes.txt; touch new vault/open/new")
    [output] = await outputs(user, await user.start_thread(), script, collaborationMode=plan)
    assert ("private" in output, [*workspace.rglob("new")]) == (False, [])


async def test_a_thread_keeps_its_profile_through_an_echo_a_restart_and_a_fork(
    start_agent, configure, outputs
):
    configure((DAILY + RULES).partition("\n")[2])
    user = await start_agent()
    started = await user.call("thread/start", permissions="daily")
    thread, read = started["thread"]["id"], call("read_file", path="notes.txt")
    assert "hides" in (await outputs(user, thread, read, sandboxPolicy=started["sandbox"]))[0]
    await user.app.__aexit__()

    user = await start_agent()
    for method in ("thread/resume", "thread/fork"):
        opened = await user.call(method, threadId=thread)
        assert opened["activePermissionProfile"]["id"] == "daily"
        assert "hides" in (await outputs(user, opened["thread"]["id"], read))[0]
    configure(DAILY)  # an edit holds from the next turn on
    assert "private" in (await outputs(user, thread, read))[0]
    configure("")
    error = await user.error("turn/start", threadId=thread, input=[{"type": "text", "text": "x"}])
    assert "no permission profile `daily`" in error["message"]
    assert "private" in (await outputs(user, thread, read, permissions=":read-only"))[0]


async def test_a_plain_read_only_policy_keeps_the_denials_of_the_profile_it_replaces(
    user, configure, outputs, workspace
):
    configure(DAILY + RULES)
    started = await user.call("thread/start", sandbox="read-only")
    assert (started["sandbox"]["type"], started["activePermissionProfile"]) == ("readOnly", None)
    thread = (await user.call("thread/fork", threadId=started["thread"]["id"]))["thread"]["id"]
    script = sh("cat notes.txt vault/open/memo; touch new vault/open/new")
    [output] = await outputs(user, thread, script)
    assert ("private" in output, "<vault/open/memo>" in output) == (False, True)
    assert [*workspace.rglob("new")] == []
    assert "private" in (await outputs(user, thread, script, permissions=":read-only"))[0]


async def test_a_plain_workspace_write_policy_keeps_the_denials_and_says_where_to_write(
    user, configure, outputs, workspace, tmp_path
):
    for folder in (tmp_path / "profiles", tmp_path / "policys", workspace / "vault/inner"):
        folder.mkdir()
    configure(f'{DAILY}filesystem."{tmp_path}/profiles" = "write"\n{RULES}')
    thread = await user.start_thread(sandbox="danger-full-access")
    await outputs(user, thread, call("read_file", path="src/main"))
    assert any("nothing that `daily` denies" in str(each) for each in user.seen("warning"))
    roots = [f"{tmp_path}/policys", f"{workspace}/vault/inner"]
    policy = {"type": "workspaceWrite", "writableRoots": roots}
    policy |= {"excludeSlashTmp": True, "excludeTmpdirEnvVar": True}
    script = f"""cat {" ".join(DENIED)}
        for at in . docs vault/open vault/inner ../profiles ../policys; do touch $at/new; done"""
    [output] = await outputs(user, thread, sh(script), sandboxPolicy=policy)
    assert "private" not in output
    made = {path.parent for path in tmp_path.rglob("new")}
    assert made == {workspace, workspace / "vault/open", tmp_path / "policys"}


@pytest.mark.parametrize(
    "asked", [{"sandbox": "workspace-write"}, {"config": {"sandbox_mode": "workspace-write"}}]
)
async def test_no_plain_mode_brings_back_a_denied_path_or_host(user, configure, outputs, asked):
    configure(f'{DAILY}network.domains."127.0.0.1:1" = "deny"\n{RULES}')
    script = sh(f"cat notes.txt; {require('curl')} -s --noproxy '' http://127.0.0.1:1")
    [output] = await outputs(user, await user.start_thread(**asked), script)
    assert ("private" in output, "rules deny it" in output) == (False, True)


async def test_a_thread_that_takes_its_sandbox_anew_keeps_its_denials(user, configure, outputs):
    profiles = (DAILY + RULES).partition("\n")[2] + '[permissions.wide]\nextends = ":workspace"'
    configure(profiles)
    thread = await user.start_thread(permissions="daily")
    read = call("read_file", path="notes.txt")
    await outputs(user, thread, read)
    anew = {"threadId": thread, "config": {"sandbox_mode": None}}  # as from `turngate exec`
    copy = (await user.call("thread/fork", **anew))["thread"]["id"]
    assert "hides" in (await outputs(user, copy, read))[0]
    configure(f'default_permissions = "wide"\n{profiles}')
    assert "default_permissions=daily" in (await user.error("thread/fork", **anew))["message"]


@pytest.mark.parametrize("name", [":read-only", ":danger-full-access"])
async def test_the_ui_cannot_bring_in_the_choice_that_it_read_from_a_project(
    start_agent, configure, workspace, name
):
    (workspace / ".codex").mkdir()
    (workspace / ".codex/config.toml").write_text(f'default_permissions = "{name}"')
    configure(f'{DAILY}{RULES}[projects."{workspace}"]\ntrust_level = "trusted"')
    services = (await start_agent()).app._services
    for asked in ({"permissions": name}, {"sandbox": name[1:]}):
        settings, _ = await resolve_settings(
            None,
            ThreadSetup(cwd=str(workspace), **asked),
            services.config,
            services.providers,
            mode_may_mean_profile=True,
        )
        assert settings.profile_name == "daily"
        assert settings.sandbox_policy != DangerFullAccess()


async def test_a_denied_skill_is_neither_listed_nor_loaded(user, model, configure, workspace):
    configure(DAILY + RULES + '".agents/skills/closed" = "deny"')
    for name in ("open", "closed"):
        (folder := workspace / ".agents/skills" / name).mkdir(parents=True)
        text = f"---\nname: {name}\ndescription: About {name}\n---\nText of {name}"
        (folder / "SKILL.md").write_text(text)
    await user.turn(await user.start_thread(), "$open $closed")
    told = re.findall(r"(?:About|Text of) (open|closed)", str(model.requests[-1].history))
    assert set(told) == {"open"}


async def test_a_clients_command_keeps_the_configured_denials_under_any_sandbox(
    user, configure, workspace
):
    configure(DAILY + RULES)
    (workspace / "src/notes.txt").write_text("private")
    command = ["cat", "../notes.txt", "notes.txt", "main"]
    for policy in (None, {"type": "readOnly"}, {"type": "workspaceWrite"}):
        place = {"cwd": str(workspace / "src"), "sandboxPolicy": policy}
        assert (await user.call("command/exec", command=command, **place))[
            "stdout"
        ] == "<src/main>\n"


async def test_a_clients_command_loses_the_open_network_if_a_rule_denies_a_host(user, home):
    asked = {"sandboxPolicy": {"type": "readOnly", "networkAccess": True}}
    asked["command"] = ["readlink", "/proc/self/ns/net"]
    hosts = os.readlink("/proc/self/ns/net") + "\n"
    assert (await user.call("command/exec", **asked))["stdout"] == hosts
    add_host_rule(home / "rules", "a.test", "https", "deny")
    assert (await user.call("command/exec", **asked))["stdout"] not in (hosts, "")


async def test_a_profile_lifts_neither_promise_of_the_sandbox(user, configure, outputs, home):
    (home.parent / ".ssh").mkdir()
    (home.parent / ".ssh/id_rsa").write_text("private")
    (home / "auth.json").write_text('{"x": "private"}')
    configure(f"""{DAILY}
        network = {{enabled = true, unix_sockets."{home.parent}/.ssh" = "allow"}}
        [permissions.daily.filesystem]
        "~" = "read"
        "~/.ssh" = "read"
        "~/.codex" = "read"
        ":workspace_roots" = {{".codex" = "write", ".git" = "write"}}
    """)
    script = "cat ~/.ssh/id_rsa ~/.codex/auth.json; mkdir -p .git/x .codex/x && echo made"
    [output] = await outputs(user, await user.start_thread(), sh(script))
    assert ("private" in output, "made" in output) == (False, False)


async def test_a_profiles_hosts_are_allowed_and_denied_unasked(user, configure, outputs):
    async def greet(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\ngreeting")
        writer.close()

    curl = require("curl")
    async with (
        await asyncio.start_server(greet, "127.0.0.1") as first,
        await asyncio.start_server(greet, "127.0.0.1") as second,
    ):
        hosts = [f"127.0.0.1:{each.sockets[0].getsockname()[1]}" for each in (first, second)]
        configure(f'{DAILY}network.domains = {{"{hosts[0]}" = "allow", "{hosts[1]}" = "deny"}}')
        fetches = (sh(f"{curl} -s --noproxy '' http://{host}") for host in hosts)
        said = await outputs(user, await user.start_thread(), *fetches)
    assert ["greeting" in each for each in said] == [True, False]


def test_the_settings_of_a_released_store_still_open():
    settings = decode_settings(
        b'{"cwd":"/w","model":"m","model_provider":"p","approval_policy":"never",'
        b'"approvals_reviewer":"user","sandbox_policy":{"type":"readOnly"},'
        b'"permissions":":read-only"}'
    )
    assert (settings.sandbox_policy, settings.profile) == (ReadOnly(), None)
    assert settings.on_wire().active_permission_profile.id == ":read-only"
