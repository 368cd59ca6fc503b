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
