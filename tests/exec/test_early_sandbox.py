"""A command's sandbox is built from the last one's plan, while the new plan is worked out."""

import asyncio
import contextlib
import os
import subprocess
import time

import psutil
import pytest

from turngate.exec.bubblewrap import wrap
from turngate.exec.guardian_client import Guardian


@pytest.fixture
def run(launcher, shell, sandbox):
    async def output(script):
        return (await launcher.run(shell(script, sandbox=sandbox), 20)).stdout.decode()

    return output


@pytest.fixture
def plans(monkeypatch):
    """The plans that keepers have been given."""
    given = []
    prepare = Guardian.prepare

    async def noted(self, command, plan, loopback):
        given.append(plan)
        return await prepare(self, command, plan, loopback)

    monkeypatch.setattr(Guardian, "prepare", noted)
    return given


def has_joined(process):
    with contextlib.suppress(OSError, psutil.Error):
        is_inside = not os.path.samefile(f"/proc/{process.pid}/ns/mnt", "/proc/self/ns/mnt")
        return is_inside and "guardian.py" in " ".join(process.cmdline())
    return False


def once_built(monkeypatch, action=lambda: None):
    """Hold the next plan back until the early sandbox is ready, and this is done."""

    def late(*arguments, **abilities):
        monkeypatch.setattr("turngate.exec.launcher.wrap", wrap)
        deadline = time.monotonic() + 10
        while not any(map(has_joined, psutil.Process().children(recursive=True))):
            assert time.monotonic() < deadline
        action()
        return wrap(*arguments, **abilities)

    monkeypatch.setattr("turngate.exec.launcher.wrap", late)


@pytest.mark.parametrize("is_repository", [True, False])
async def test_an_unchanged_sandbox_is_built_once_and_early(
    run, plans, monkeypatch, workspace, is_repository
):
    if is_repository:
        subprocess.run(["git", "init", "-q", workspace], check=True)
    await run("echo a >made")
    plans.clear()
    once_built(monkeypatch)
    assert (await run("cat made"), len(plans)) == ("a\n", 1)


async def test_a_start_that_is_cancelled_leaves_nothing(
    run, launcher, monkeypatch, home, workspace
):
    await run(":")
    starting = asyncio.create_task(run("touch ran"))
    loop = asyncio.get_running_loop()
    once_built(monkeypatch, lambda: loop.call_soon_threadsafe(starting.cancel))
    await asyncio.wait([starting])
    await run(":")
    await launcher.close()
    assert (os.listdir(workspace), os.listdir(home / "turngate/sandbox/running")) == ([], [])


async def test_no_command_runs_in_an_outdated_sandbox(run, plans, monkeypatch, workspace):
    await run(":")
    plans.clear()
    once_built(monkeypatch, lambda: (workspace / ".env").write_text("A_KEY=FAKE\n"))
    assert await run("cat .env >>seen; cat seen") == "A_KEY=\n"
    assert len(plans) == 2


async def test_a_secret_that_is_saved_over_an_early_mount_stays_hidden(run, monkeypatch, workspace):
    def save():
        (workspace / "draft").write_text("A_KEY=FAKE\n")
        os.rename(workspace / "draft", workspace / ".env")

    save()
    await run(":")
    once_built(monkeypatch, save)
    assert await run("cat .env") == "A_KEY=\n"


@pytest.mark.parametrize("is_outdated", [False, True])
async def test_an_early_stand_in_is_not_taken_for_the_users_folder(
    run, plans, monkeypatch, workspace, is_outdated
):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    subprocess.run(["git", "-C", workspace, "config", "core.hooksPath", "tools/hooks"], check=True)
    await run(":")
    plans.clear()
    if is_outdated:
        subprocess.run(["git", "-C", workspace, "config", "--unset", "core.hooksPath"], check=True)
    once_built(monkeypatch)
    assert await run("ls") == ("" if is_outdated else "tools\n")
    assert (len(plans), os.listdir(workspace)) == (1 + is_outdated, [".git"])
