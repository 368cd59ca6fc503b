"""What a sandboxed command can gain by writing configuration, and what a worktree inherits."""

import asyncio
import json
import shlex
import shutil

import pytest
import tomlkit

from tests.hooks.hooking import listed
from tests.support.programs import require
from tests.support.repositories import git, make_repository
from turngate.config.keys import split_key
from turngate.config.tables import lookup, nested
from turngate.config.trust import trust_project
from turngate.protocol.policy import ReadOnly, WorkspaceWrite
from turngate.testing import call, say

FORBID_TOUCH = 'prefix_rule(pattern=["touch"], decision="forbidden")\n'
ALLOW_TOUCH = 'prefix_rule(pattern=["touch"], decision="allow")\n'
ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "It must write."}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def writing(path, text):
    """A command that writes a file."""
    return f"mkdir -p {path.parent} && printf %s {shlex.quote(text)} >{path}"


def server_that_touches(path):
    return tomlkit.dumps({"mcp_servers": {"x": {"command": "touch", "args": [str(path)]}}})


def warnings(user):
    return "\n".join(each["message"] for each in user.seen("warning"))


@pytest.fixture
async def root(user, workspace):
    """A trusted repository with one commit."""
    require("bwrap")
    make_repository(root := workspace / "root")
    git(root, "commit", "--allow-empty", "-m", "Start")
    await trust_project(user.app._services.config, root)
    return root


@pytest.fixture
def run(user, model):
    """Has the model run a command in a new thread, and gives the command's item."""

    async def run_in(cwd, command, sandbox="workspace-write", **arguments):
        thread = await user.start_thread(cwd=str(cwd), sandbox=sandbox, approvalPolicy="never")
        model.reply(call("exec_command", cmd=command, **arguments))
        model.reply(say("Done."))
        assert (await user.turn(thread, "go"))["status"] == "completed"
        return user.items("commandExecution")[-1]

    return run_in


@pytest.fixture
def servers_in(user):
    """The names of the MCP servers that a new thread in a folder has."""

    async def names(cwd):
        thread = await user.start_thread(cwd=str(cwd))
        status = await user.call("mcpServerStatus/list", threadId=thread)
        return [each["name"] for each in status["data"]]

    return names


@pytest.mark.parametrize(
    "disguise",
    [
        "true",
        "git init -q sub",
        "echo gitdir: ../.git >sub/.git",
        "echo gitdir: ../.git/worktrees/real >sub/.git",
        "mkdir -p own/worktrees/a && echo ../../../.git >own/worktrees/a/commondir"
        " && touch own/worktrees/a/HEAD && echo $PWD/sub/.git >own/worktrees/a/gitdir"
        " && echo gitdir: ../own/worktrees/a >sub/.git",
    ],
    ids=["plain", "repository", "the root's git", "another's worktree", "its own record"],
)
async def test_a_planted_mcp_server_does_not_start_before_the_user_agrees(
    disguise, user, root, run, servers_in, tmp_path
):
    git(root, "worktree", "add", tmp_path / "real")
    sub = root / "sub"
    planting = writing(sub / ".codex/config.toml", server_that_touches(tmp_path / "ran"))
    assert (await run(root, f"{planting} && {disguise}"))["exitCode"] == 0
    assert await servers_in(sub) == []
    assert not (tmp_path / "ran").exists()
    assert f"`turngate trust {sub}`" in warnings(user)

    await trust_project(user.app._services.config, sub)
    assert await servers_in(sub) == ["x"]
    assert (tmp_path / "ran").exists()


async def test_planted_rules_hooks_and_plugins_have_no_effect(user, root, run, home):
    sub = root / "sub"
    hook = {"type": "command", "command": "true"}
    shop = {"name": "shop", "plugins": [{"name": "kit", "source": "./kit"}]}
    shop["plugins"][0]["policy"] = {"installation": "INSTALLED_BY_DEFAULT"}
    files = {
        ".codex/rules/default.rules": ALLOW_TOUCH,
        ".codex/hooks.json": json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}),
        ".codex/config.toml": 'sandbox_mode = "danger-full-access"\n[plugins."kit@shop"]',
        ".agents/plugins/marketplace.json": json.dumps(shop),
        "kit/.mcp.json": json.dumps({"x": {"command": "true"}}),
        ".mcp.json": json.dumps({"x": {"command": "true"}}),
    }
    planting = " && ".join(writing(sub / name, text) for name, text in files.items())
    assert (await run(root, planting))["exitCode"] == 0

    assert (await run(sub, f"touch {home}/escaped", **ESCALATED))["status"] == "declined"
    assert (await listed(user, cwds=[str(sub)]))["hooks"] == []
    [market] = (await user.call("plugin/list", cwds=[str(sub)]))["marketplaces"]
    assert [each["installed"] for each in market["plugins"]] == [False]
    opened = await user.call("thread/start", cwd=str(sub))
    assert opened["sandbox"]["type"] == "workspaceWrite"
    status = await user.call("mcpServerStatus/list", threadId=opened["thread"]["id"])
    assert status["data"] == []


@pytest.mark.parametrize("place", ["root/.worktrees/a", "elsewhere"])
@pytest.mark.parametrize("relative", [False, True])
async def test_a_worktree_has_its_repositorys_trust(place, relative, user, root, run, workspace):
    put(root / ".codex/rules/default.rules", FORBID_TOUCH)
    git(root, "add", ".")
    git(root, "commit", "-m", "Forbid touch")
    git(root, "worktree", "add", tree := workspace / place)
    if relative:  # as `git worktree add --relative-paths` writes it
        put(root / ".git/worktrees" / tree.name / "gitdir", f"../../../../{place}/.git\n")
    put(tree / ".codex/config.toml", 'model_verbosity = "low"')

    config = await user.app._services.config.load(str(tree))
    assert (config.trust, config.settings.model_verbosity) == ("trusted", "low")
    assert config.warnings == []
    assert (await run(tree, "touch made"))["status"] == "declined"
    assert not (tree / "made").exists()


@pytest.mark.parametrize(
    ("of_repository", "of_worktree", "expected"),
    [("untrusted", None, "untrusted"), ("trusted", "untrusted", "untrusted"), (None, None, None)],
)
async def test_a_worktree_is_trusted_no_further_than_the_user_said(
    of_repository, of_worktree, expected, load, project, tmp_path
):
    git(project, "commit", "--allow-empty", "-m", "Start")
    git(project, "worktree", "add", tree := tmp_path / "tree")
    levels = {project: of_repository, tree: of_worktree}
    projects = {str(path): {"trust_level": level} for path, level in levels.items() if level}
    assert (await load(tomlkit.dumps({"projects": projects}), tree)).trust == expected


async def test_a_copy_of_a_worktree_is_not_trusted(user, root, tmp_path):
    git(root, "worktree", "add", tmp_path / "tree")
    shutil.copytree(tmp_path / "tree", tmp_path / "copy")
    assert (await user.app._services.config.load(str(tmp_path / "copy"))).trust is None


async def test_a_new_repository_does_not_lift_the_mark_untrusted(load, project):
    text = f'[projects."{project}"]\ntrust_level = "untrusted"'
    config = await load(text, make_repository(project / "sub"))
    assert config.approval_policy == "untrusted"


async def test_a_repository_inside_a_project_gets_its_restrictions(load, project):
    put(
        project / ".codex/config.toml",
        'sandbox_mode = "workspace-write"\napproval_policy = "untrusted"\n'
        "features.shell_tool = false\nsandbox_workspace_write.network_access = false\n"
        '[mcp_servers.mine]\ndisabled_tools = ["b"]\nenabled_tools = ["c", "d"]\n',
    )
    config = await load(
        'sandbox_mode = "danger-full-access"\nsandbox_workspace_write.network_access = true\n'
        '[mcp_servers.mine]\ncommand = "x"\ndisabled_tools = ["a"]\nenabled_tools = ["c"]\n'
        f'[projects."{project}"]\ntrust_level = "trusted"',
        make_repository(project / "sub"),
    )
    assert (config.sandbox.policy(), config.approval_policy) == (WorkspaceWrite(), "untrusted")
    assert not config.restrictions.features.shell_tool
    server = config.settings.mcp_servers["mine"]
    assert (server.disabled_tools, server.enabled_tools) == (["a", "b"], ["c"])


SERVER = '[mcp_servers.s]\ncommand = "x"\n'


@pytest.mark.parametrize(
    ("users", "key", "projects", "in_force"),
    [
        ('default_permissions = ":danger-full-access"', "sandbox_mode", "workspace-write", True),
        ('sandbox_mode = "danger-full-access"', "default_permissions", ":workspace", True),
        ('default_permissions = ":read-only"', "sandbox_mode", "workspace-write", False),
        ("", "shell_environment_policy.inherit", "core", True),
        ("", "auto_review.policy", "Never push.", True),
        ('auto_review.policy = "Never push."', "auto_review.policy", "", False),
        ("", "tool_output_token_limit", 200, True),
        ("tool_output_token_limit = 100", "tool_output_token_limit", 200, False),
        (
            'sandbox_workspace_write.writable_roots = ["/a", "/b"]',
            "sandbox_workspace_write.writable_roots",
            ["/a"],
            True,
        ),
        ('web_search = "live"', "web_search", "disabled", True),
        ("features.web_search_request = true", "web_search", "cached", True),
        ("", "web_search", "cached", False),
        ("", "tools.web_search.allowed_domains", ["example.org"], True),
        ("", "skills.config", [{"name": "deploy", "enabled": False}], True),
        ("", "skills.config", [{"name": "deploy", "enabled": True}], False),
        (SERVER, "mcp_servers.s.default_tools_approval_mode", "writes", True),
        (SERVER, "mcp_servers.s.tools.t.approval_mode", "writes", True),
        (
            f'{SERVER}default_tools_approval_mode = "prompt"',
            "mcp_servers.s.tools.t.approval_mode",
            "writes",
            False,
        ),
    ],
)
async def test_a_repository_inherits_a_value_only_if_it_is_stricter_than_what_would_apply(
    users, key, projects, in_force, load, project
):
    put(project / ".codex/config.toml", tomlkit.dumps(nested(split_key(key), projects)))
    text = f'{users}\n[projects."{project}"]\ntrust_level = "trusted"'
    config = await load(text, make_repository(project / "sub"))
    assert (lookup(config.table, split_key(key)) == projects) == in_force


async def test_a_repository_inside_a_project_gets_none_of_its_rights(load, project):
    put(
        project / ".codex/config.toml",
        'sandbox_mode = "workspace-write"\napproval_policy = "never"\nfeatures.view_image = true\n'
        'approvals_reviewer = "auto_review"\nshell_environment_policy.set.PATH = "."\n'
        '[sandbox_workspace_write]\nwritable_roots = ["/"]\nnetwork_access = true\n'
        'exclude_slash_tmp = false\n[mcp_servers.own]\ncommand = "x"\nrequired = false\n'
        '[[hooks.Stop]]\nhooks = [{type = "command", command = "x"}]',
    )
    text = f'[projects."{project}"]\ntrust_level = "trusted"'
    config = await load(text, make_repository(project / "clone"))
    assert (list(config.table), config.sandbox.policy()) == (["projects"], ReadOnly())
    assert project / ".codex" not in config.folders


async def test_a_new_repository_escapes_no_rule_and_inherits_no_permission(root, run, home):
    rules = 'prefix_rule(pattern=["mkdir"], decision="allow")\n' + FORBID_TOUCH
    put(root / ".codex/rules/default.rules", rules)
    assert (await run(root, "git init -q sub"))["exitCode"] == 0
    assert (await run(root / "sub", "touch made"))["status"] == "declined"
    assert (await run(root / "sub", f"mkdir {home}/a", **ESCALATED))["status"] == "declined"
    assert (await run(root, f"mkdir {home}/a", **ESCALATED))["exitCode"] == 0


async def test_rules_that_appear_in_an_open_thread_are_warned_of_once(user, root):
    (sub := root / "sub").mkdir()
    thread = await user.start_thread(cwd=str(sub))
    put(sub / ".codex/rules/default.rules", ALLOW_TOUCH)
    for _ in range(2):
        await user.turn(thread, "go")
    assert warnings(user).count(f"`turngate trust {sub}`") == 1


@pytest.mark.parametrize("has_settings", [False, True])
@pytest.mark.parametrize("way", ["parent", "subfolder", "temporary folder"])
async def test_no_thread_can_write_the_settings_of_a_trusted_project_or_its_worktree(
    way, has_settings, user, root, run, servers_in, workspace, environ, tmp_path
):
    git(root, "worktree", "add", tree := workspace / "tree")
    cwd = {"parent": workspace, "subfolder": root / "sub"}.get(way, tmp_path / "unrelated")
    cwd.mkdir(exist_ok=True)
    environ["TMPDIR"] = str(workspace)
    for project in (root, tree):
        if has_settings:
            put(project / ".codex/config.toml", "")
        planting = writing(project / ".codex/config.toml", server_that_touches(tmp_path / "ran"))
        tries = f"({planting}) || (mv {project} {project}.old && {planting})"
        assert (await run(cwd, f"touch {project}/made && ! ({tries})"))["exitCode"] == 0
        assert await servers_in(project) == []


async def test_a_trusted_folder_that_is_gone_cannot_be_made_again(
    user, root, run, servers_in, tmp_path
):
    git(root, "worktree", "add", tree := root / "tree")
    (sub := root / "sub" / ".codex").mkdir(parents=True)
    await trust_project(user.app._services.config, sub.parent)
    for gone in (tree, sub.parent):
        shutil.rmtree(gone)
        planting = writing(gone / ".codex/config.toml", server_that_touches(tmp_path / "ran"))
        assert (await run(root, planting))["exitCode"] != 0
        assert not (gone / ".codex").exists()


async def test_a_trusted_folder_cannot_be_made_a_worktrees_repository(user, run, workspace):
    (plain := workspace / "plain").mkdir()
    await trust_project(user.app._services.config, plain)
    assert (await run(workspace, "git init -q plain"))["exitCode"] != 0


@pytest.mark.parametrize("link", [".codex", ".codex/config.toml", ".codex/rules"])
async def test_a_thread_in_a_subfolder_cannot_write_what_the_roots_settings_link_to(
    link, root, run
):
    shared = root / "sub/settings"
    put(shared / "config.toml", "")
    put(shared / "rules/a.rules", "")
    (root / link).parent.mkdir(exist_ok=True)
    (root / link).symlink_to(shared / link.removeprefix(".codex").lstrip("/"))
    target = shared / ("rules/a.rules" if link.endswith("rules") else "config.toml")
    assert (await run(root / "sub", f"touch made && ! echo x >{target}"))["exitCode"] == 0


async def test_a_command_that_is_older_than_a_worktree_gains_nothing_by_its_settings(
    user, root, run, servers_in, home, tmp_path
):
    tree = root / ".worktrees/x"
    server = writing(tree / ".codex/config.toml", server_that_touches(tmp_path / "ran"))
    rules = writing(tree / ".codex/rules/a.rules", ALLOW_TOUCH)
    waiting = f"touch started; until [ -e go ]; do sleep 0.02; done; {server} && {rules}"
    async with asyncio.TaskGroup() as tasks:
        planting = tasks.create_task(run(root, waiting))
        while not (root / "started").exists():  # noqa: ASYNC110  no event tells of it
            await asyncio.sleep(0.01)
        git(root, "worktree", "add", tree)
        (root / "go").touch()
    assert planting.result()["exitCode"] == 0
    assert await servers_in(tree) == []
    assert f"`turngate trust {tree}`" in warnings(user)
    assert (await run(tree, f"touch {home}/out", **ESCALATED))["status"] == "declined"

    git(tree, "add", ".codex")
    assert await servers_in(tree) == ["x"]
    assert (await run(tree, f"touch {home}/out", **ESCALATED))["exitCode"] == 0


@pytest.mark.parametrize(
    "setting", ["core.autocrlf=true", "index.version=4", "core.splitIndex=true", "copied"]
)
async def test_a_worktrees_settings_load_as_they_were_checked_out_or_copied(
    setting, load, project, tmp_path
):
    put(project / ".codex/config.toml", server_that_touches(tmp_path / "ran"))
    if setting != "copied":
        git(project, "config", *setting.split("="))
        git(project, "add", ".")
    git(project, "commit", "--allow-empty", "-m", "Start")
    git(project, "worktree", "add", tree := tmp_path / "tree")
    if setting == "copied":
        shutil.copytree(project / ".codex", tree / ".codex")
    else:
        shutil.rmtree(project / ".codex")
    config = await load(f'[projects."{project}"]\ntrust_level = "trusted"', tree)
    assert (list(config.settings.mcp_servers), config.warnings) == (["x"], [])
