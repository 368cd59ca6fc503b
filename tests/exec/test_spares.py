"""A sandbox is built ahead of its command, and serves it only if it is still the right one."""

import asyncio
import contextlib
import os
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from turngate.exec import spares
from turngate.exec.launcher import Command


def holders():
    """The shells that hold a sandbox open, with its starter inside."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError, psutil.Error):
            inside = os.readlink(f"/proc/{process.pid}/ns/mnt")
            if inside != os.readlink("/proc/self/ns/mnt") and process.name() != "bwrap":
                found.setdefault(inside, {})[process.name() == "sh"] = process
    return {inside: each[True] for inside, each in found.items() if len(each) == 2}


async def until(condition):
    async with asyncio.timeout(10):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.002)
    return value


@pytest.fixture
def run(launcher, shell, sandbox):
    async def output(script):
        return (await launcher.run(shell(script, sandbox=sandbox), 20)).stdout.decode()

    return output


@pytest.fixture
def spare(run):
    """Runs commands until there is a spare. Gives its namespace's name, and its shell."""

    async def build():
        await run(":")
        await run(":")
        return (await until(holders)).popitem()

    return build


async def test_a_spare_has_its_stand_ins_only_while_its_command_runs(run, spare, workspace):
    inside, _ = await spare()
    assert os.listdir(workspace) == []
    script = "readlink /proc/self/ns/mnt; touch .codex/a || rmdir .codex || mv .git b || echo kept"
    assert await run(script) == f"{inside}\nkept\n"
    assert os.listdir(workspace) == []


async def test_a_secret_that_is_saved_after_the_build_is_hidden(run, spare, workspace):
    await spare()
    (workspace / ".env").write_text("A_KEY=FAKE\n")
    assert await run("cat .env >>seen; cat seen") == "A_KEY=\n"


async def test_a_secret_that_is_saved_over_a_spares_mount_stays_hidden(run, spare, workspace):
    for name in (".env", "draft"):
        (workspace / name).write_text("A_KEY=FAKE\n")
    await spare()
    os.rename(workspace / "draft", workspace / ".env")
    assert await run("cat .env") == "A_KEY=\n"


async def test_a_workspace_that_is_made_anew_is_the_one_that_is_used(run, spare, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    await spare()
    workspace.rename(workspace.with_name("old"))
    subprocess.run(["git", "init", "-q", workspace], check=True)
    assert await run("touch made; touch .git/a || echo kept") == "kept\n"
    assert sorted(os.listdir(workspace)) == [".git", "made"]


async def test_a_package_cache_that_is_made_anew_is_the_one_that_is_shown(run, spare, home):
    cache = home.parent / ".cache/pip"
    (cache / "old").mkdir(parents=True)
    await spare()
    cache.rename(cache.with_name("put-away"))
    (cache / "new").mkdir(parents=True)
    assert await run(f"ls {cache}") == "new\n"


@pytest.mark.parametrize("levels_up", [0, 4], ids=["its shell", "its keeper"])
async def test_a_spare_that_was_killed_is_replaced(run, spare, levels_up):
    _, holder = await spare()
    [holder, *holder.parents()][levels_up].kill()
    await until(lambda: not holder.is_running() or holder.status() == "zombie")
    assert await run("echo ran") == "ran\n"


async def test_an_unused_spare_ends(spare, monkeypatch):
    monkeypatch.setattr(spares, "KEPT_SECONDS", 0.3)
    _, holder = await spare()
    await until(lambda: not holder.is_running())


@pytest.mark.parametrize("when", ["in stock", "being built"])
async def test_a_spare_ends_with_its_loopback(launcher, shell, sandbox, monkeypatch, when):
    loopback = await launcher.new_loopback()
    prepare, prepared = launcher._guardian.prepare, []

    async def give():
        return loopback

    async def noting(preparation):
        prepared.append(await prepare(preparation))
        if len(prepared) == 3:  # after the two commands
            await until(holders)
            if when == "being built":
                loopback.close()
            built.set()
        return prepared[-1]

    assert not await launcher.sandbox_problem()
    built = asyncio.Event()
    monkeypatch.setattr(launcher._guardian, "prepare", noting)
    for _ in range(2):
        await launcher.run(replace(shell(":", sandbox=sandbox), loopback=give), 20)
    await asyncio.wait_for(built.wait(), 10)
    loopback.close()
    await until(lambda: not holders())


async def test_a_start_that_is_cancelled_leaves_nothing(run, spare, launcher, home, workspace):
    await spare()
    starting = asyncio.create_task(run("sleep 20"))
    await until(lambda: os.listdir(workspace))
    starting.cancel()
    await asyncio.wait([starting])
    await launcher.close()
    assert (os.listdir(workspace), os.listdir(home / "turngate/sandbox/running")) == ([], [])


async def test_a_script_with_no_first_line_is_the_shells(launcher, sandbox, workspace, environ):
    (workspace / "script").write_text('echo "$1"\n')
    (workspace / "script").chmod(0o755)
    command = Command(["./script", "a $b"], workspace, environ, sandbox=sandbox)
    assert (await launcher.run(command, 20)).stdout == b"a $b\n"


def test_a_note_that_another_server_removes_before_it_is_locked_is_written_anew(tmp_path):
    note = tmp_path / "note"
    script = (
        "import fcntl, os, sys; import turngate.exec.guardian\n"
        "from held_files import hold_lock\n"
        "lock = fcntl.flock\n"
        "def late(*arguments): os.unlink(sys.argv[1]); fcntl.flock = lock; lock(*arguments)\n"
        "fcntl.flock = late; hold_lock(os.fsencode(sys.argv[1]), b'reach')"
    )
    subprocess.run([sys.executable, "-c", script, note], check=True)
    assert note.read_text() == "reach"
