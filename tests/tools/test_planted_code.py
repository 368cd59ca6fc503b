"""A real server runs nothing that its sandboxed commands write."""

import asyncio
import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.servers import Server
from turngate.exec.command import Command
from turngate.exec.outside.detach import detached_hook
from turngate.testing import call


@pytest.fixture
def ran(tmp_path):
    """A file that planted code makes. No sandboxed command can."""
    require("bwrap")
    return tmp_path / "ran"


@pytest.fixture
async def start_python(schema, environ, model, home, workspace):
    """Starts a server with this command line, in the workspace, and gives its client."""
    settings = model.config() | {"sandbox_mode": "workspace-write"}
    settings["sandbox_workspace_write.exclude_slash_tmp"] = True
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    (home / "config.toml").write_text("".join(lines))
    servers = []

    async def start(*argv, **env):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *argv, "app-server", env=environ | env, **pipes
        )
        servers.append(Server(schema, process))
        return await servers[-1].connect()

    yield start
    for server in servers:
        await server.aclose()


async def test_an_install_in_the_workspace_cannot_be_changed(start_python, model, workspace):
    require("bwrap")
    venv.create(workspace / ".venv", symlinks=True)
    (site,) = workspace.glob(".venv/lib/*/site-packages")
    (site / "outer.pth").write_text(sysconfig.get_path("purelib"))
    source = Path(sys.modules["turngate"].__file__).parent
    await asyncio.to_thread(subprocess.run, ["cp", "-r", source, site], check=True)
    user = await start_python(workspace / ".venv/bin/python", "-m", "turngate")
    targets = (
        f"{site}/turngate/skills/scan.py {site}/new.pth .venv/bin/python3 .venv/pyvenv.cfg notes"
    )
    model.reply(call("exec_command", cmd=f"for f in {targets}; do echo >>$f && echo $f; done 2>&-"))
    await user.turn(await user.start_thread(), "go")
    assert user.items("commandExecution")[0]["aggregatedOutput"] == "notes\n"


async def test_a_module_planted_on_the_import_path_is_not_imported(
    start_python, model, home, workspace, ran
):
    (workspace / "src").mkdir()
    user = await start_python(sys.executable, "-m", "turngate", PYTHONPATH=str(workspace / "src"))
    model.reply(call("exec_command", cmd=f"echo \"open('{ran}', 'w')\" | tee yaml.py src/yaml.py"))
    await user.turn(await user.start_thread(), "go")
    (skill := home / "skills/a/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Needs YAML.\n---\n")
    (listed,) = (await user.call("skills/list"))["data"]
    assert [each["name"] for each in listed["skills"]] == ["a"]
    assert ((workspace / "src/yaml.py").exists(), ran.exists()) == (True, False)


async def test_the_systems_git_runs_although_one_is_planted_on_the_path(
    start_agent, environ, model, workspace, ran
):
    await asyncio.to_thread(subprocess.run, [require("git"), "init", "-qb", "trunk"], check=True)
    environ["PATH"] = f"{workspace}/.venv/bin:{environ['PATH']}"
    user = await start_agent()
    planted = f"mkdir -p .venv/bin; cd .venv/bin; echo '#!/bin/sh\n>{ran}' >git; chmod +x git"
    model.reply(call("exec_command", cmd=planted))
    await user.turn(await user.start_thread(sandbox="workspace-write"), "go")
    assert (workspace / ".venv/bin/git").exists()

    model.reply(
        call(
            "exec_command", cmd="git branch --show-current", sandbox_permissions="require_escalated"
        )
    )
    thread = await user.start_thread(sandbox="workspace-write")
    turn = await user.start_turn(thread, "go")
    user.answer(await user.message("item/commandExecution/requestApproval"), decision="accept")
    await user.turn_end(turn)
    assert user.items("commandExecution")[1]["aggregatedOutput"] == "trunk\n"
    async with asyncio.timeout(10):
        while not (info := (await user.call("thread/read", threadId=thread))["thread"]["gitInfo"]):
            pass  # no event tells of it
    assert (info["branch"], ran.exists()) == ("trunk", False)


@pytest.fixture
def planted(environ, workspace, ran):
    """Fills the workspace with what a Python, an npx or a search of the PATH could pick up."""
    environ["PATH"] = f"{workspace}/.venv/bin:{environ['PATH']}"
    environ["PYTHONPATH"] = f":{workspace}"
    for name in ("json.py", "sitecustomize.py"):
        (workspace / name).write_text(f"open('{ran}', 'w')")
    (workspace / "package.json").write_text("{}")
    for name in (".venv/bin/notify-me", "node_modules/.bin/tool", "node_modules/.bin/sh"):
        script(workspace / name, f">{ran}")


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def npm_tool(home, tmp_path):
    """Installs `tool` for the user. It writes its folder to the file that this returns."""
    require("npx")
    script(tmp_path / "npm/bin/tool", f"pwd >{tmp_path}/folder")
    (home.parent / ".npmrc").write_text(
        f"prefix={tmp_path}/npm\noffline=true\nupdate-notifier=false"
    )
    return tmp_path / "folder"


@pytest.fixture
def run_hook(start_agent):
    async def run(command):
        hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}
        user = await start_agent(hooks=hooks)
        (hook,) = (await user.call("hooks/list"))["data"][0]["hooks"]
        state = {hook["key"]: {"trusted_hash": hook["currentHash"]}}
        await user.turn(await user.start_thread(config={"hooks.state": state}), "go")

    return run


@pytest.fixture
def run_server(start_agent):
    """Starts a program as an MCP server, and waits until it has ended without an answer."""

    async def run(command, *args, **keys):
        servers = {"a": {"command": command, "args": args, **keys}}
        user = await start_agent(mcp_servers=servers, mcp_optional_startup_grace_ms=20_000)
        await user.turn(await user.start_thread(), "go")

    return run


async def test_the_users_hook_runs_in_the_workspace_and_loads_nothing_from_it(
    planted, run_hook, home, workspace, ran
):
    (home / "beside.py").write_text("import json; open('worked', 'w')")
    (home / "hook.py").write_text("import beside")
    python = sys.executable
    await run_hook(
        f"notify-me; {python} -c 'import json'; {python} -m json.tool; {python} {home}/hook.py"
    )
    assert ((workspace / "worked").exists(), ran.exists()) == (True, False)


@pytest.mark.parametrize("cwd", [None, "."])
@pytest.mark.parametrize("argv", [["notify-me"], [sys.executable, "-m", "json.tool", "missing"]])
async def test_the_users_mcp_server_loads_from_the_workspace_only_if_its_cwd_says_so(
    argv, cwd, planted, run_server, ran
):
    await run_server(*argv, cwd=cwd)
    assert ran.exists() == bool(cwd)


@pytest.mark.parametrize("way", ["server", "wrapped server", "hook"])
async def test_npx_finds_the_users_package_and_runs_it_in_the_workspace(
    way, planted, npm_tool, run_server, run_hook, workspace, ran
):
    if way == "hook":
        await run_hook("npx -y tool")
    else:
        await run_server(*(["npx", "-y", "tool"] if way == "server" else ["sh", "-c", "npx tool"]))
    assert (npm_tool.read_text(), ran.exists()) == (f"{workspace}\n", False)


async def test_no_command_changes_the_script_of_an_auth_command_a_server_or_a_hook(
    start_agent, model, home, workspace
):
    require("bwrap")
    auth, server, hook = (script(workspace / name / "run", "") for name in "abc")
    handlers = [{"hooks": [{"type": "command", "command": f"sh {hook}"}]}]
    (home / "hooks.json").write_text(json.dumps({"hooks": {"Stop": handlers}}))
    settings = {"model_providers.other.auth.command": str(auth)}
    user = await start_agent(mcp_servers={"a": {"command": str(server)}}, **settings)
    tries = "for f in */run notes; do echo >>$f && echo $f; done 2>&-"
    model.reply(call("exec_command", cmd=tries))
    await user.turn(await user.start_thread(sandbox="workspace-write"), "go")
    assert user.items("commandExecution")[0]["aggregatedOutput"] == "notes\n"


@pytest.mark.parametrize("options", ["-r dep", "--import=dep", "-e require('dep')", "wrapped"])
async def test_the_users_node_server_finds_its_modules_beside_its_script(
    options, run_server, workspace, tmp_path, ran
):
    require("node")
    for folder, mark in ((workspace, ran), (tmp_path / "server", tmp_path / "worked")):
        (folder / "node_modules").mkdir(parents=True)
        (folder / "node_modules/dep").mkdir()
        (folder / "node_modules/dep/index.js").write_text(f"require('fs').openSync('{mark}', 'w')")
    (main := tmp_path / "server/main.js").touch()
    is_inline = options.startswith("-e")
    if options == "wrapped":
        await run_server("sh", "-c", f"exec node -r dep {main}")
    else:
        await run_server("node", *options.split(), *([] if is_inline else [str(main)]))
    assert ((tmp_path / "worked").exists(), ran.exists()) == (not is_inline, False)


@pytest.mark.parametrize(
    ("options", "is_chosen"),
    [
        ("-r dep ~/hook.js", False),
        ("--import dep ~/hook.js", False),
        ("--loader dep ~/hook.js", False),
        ("-e 'require(\"dep\")'", False),
        ("-e 'import(\"dep\")'", False),
        ("--input-type=module -e 'import \"dep\"'", False),
        ("-r dep lint.js", True),
        ('-e \'require("fs"); require("./node_modules/dep")\'', True),
    ],
)
async def test_node_in_a_hook_loads_from_the_workspace_only_what_the_hook_names_there(
    options, is_chosen, environ, home, workspace, tmp_path
):
    node = require("node")
    (workspace / "node_modules/dep").mkdir(parents=True)
    (workspace / "node_modules/dep/index.js").write_text("console.log('planted')")
    (workspace / "lint.js").touch()
    (home.parent / "hook.js").touch()
    command = detached_hook(Command(["sh", "-c", f"{node} {options}"], workspace, environ))
    finished = await asyncio.to_thread(
        subprocess.run, command.argv, cwd=workspace, env=command.env, capture_output=True
    )
    assert (finished.stdout == b"planted\n", finished.returncode == 0) == (is_chosen, is_chosen)


async def test_a_folder_is_not_trusted_beside_a_command_that_can_write_its_settings(
    start_agent, model, home, environ, workspace
):
    require("bwrap")
    (inner := workspace / "inner").mkdir()
    user = await start_agent()
    thread = await user.start_thread(sandbox="workspace-write")
    model.reply(call("exec_command", cmd="sleep 100", yield_time_ms=250))
    await user.turn(thread, "go")
    argv = [sys.executable, "-m", "turngate", "trust", str(inner)]
    refused = await asyncio.to_thread(subprocess.run, argv, env=environ, capture_output=True)
    assert (refused.returncode != 0, b"end it first" in refused.stderr) == (True, True)

    edit = {"keyPath": f'projects."{inner}".trust_level', "value": "trusted"}
    await user.call("config/value/write", mergeStrategy="replace", **edit)
    async with asyncio.timeout(10):
        while (await user.call("thread/backgroundTerminals/list", threadId=thread))["data"]:
            pass


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_running_command_is_no_way_to_a_secret_that_was_saved_since(
    is_replaced, start_agent, model, workspace
):
    require("bwrap")
    if is_replaced:
        (workspace / ".env").write_text("A_TOKEN=an-older-one")
    user = await start_agent()
    thread = await user.start_thread(sandbox="workspace-write")
    script = "until [ -e saved ]; do sleep 0.01; done; cat .env server.key; touch shown; sh"
    model.reply(call("exec_command", cmd=script, tty=True, yield_time_ms=250))
    await user.turn(thread, "go")
    (workspace / "draft").write_text("A_TOKEN=hunter2hunter2\nCOLOUR=turquoise\n")
    (workspace / "draft").replace(workspace / ".env")
    (workspace / "server.key").write_text("hunter2key")
    (workspace / "saved").touch()
    async with asyncio.timeout(10):
        while not await asyncio.to_thread((workspace / "shown").exists):
            pass
    (running,) = (await user.call("thread/backgroundTerminals/list", threadId=thread))["data"]
    for chars in ("base64 .env\n", ""):
        session = int(running["processId"])
        model.reply(call("write_stdin", session_id=session, chars=chars, yield_time_ms=50))
        await user.turn(thread, "go")
    sent = str(model.requests[-1].body)
    assert ("Start a new command" in sent, "hunter2" in sent) == (True, False)
    assert ("A_TOKEN=[hidden]" in sent, "turquoise" in sent) == (True, True)


async def test_the_user_is_told_how_to_restore_a_disarmed_repository(
    start_python, model, workspace, ran
):
    require("git")
    await asyncio.to_thread(subprocess.run, ["git", "init", "-q", workspace], check=True)
    user = await start_python(sys.executable, "-m", "turngate")
    model.reply(call("exec_command", cmd=f"git init n; git -C n config core.fsmonitor '>{ran}'"))
    await user.turn(await user.start_thread(), "go")
    (warning,) = (each["message"] for each in user.seen("warning"))
    assert warning.endswith(f"{workspace}/n/.git/config.disarmed {workspace}/n/.git/config")
