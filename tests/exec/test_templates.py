"""A layout's mounts are made once, and serve a command only if they are still the right ones."""

import asyncio
import contextlib
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import psutil
import pytest

from tests.support.processes import ended, read_until
from tests.support.programs import require
from turngate.exec.guardian import held_files, seals
from turngate.exec.guardian.confine import may_make_user_namespaces
from turngate.exec.guardian.template import BoundSources
from turngate.exec.launcher import Command
from turngate.exec.namespace import Namespace
from turngate.protocol.policy import ReadOnly


def templates():
    """The process of each template, with the first processes of its sandboxes."""
    found = {}
    for guardian in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            named = (each for each in guardian.children() if each.name() == "turngate-init")
            found |= {each: each.children() for each in named}
    return found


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
def template(run, launcher):
    """Runs a command. Gives the process of its template, and that of the next sandbox."""

    async def build():
        assert not await launcher.sandbox_problem()
        others = {*templates()}
        await run(":")
        used = {*(await until(lambda: {*templates()} - others))}.pop()
        await until(lambda: len(used.children()) == 1 and not launcher._processes)
        return used, max(used.children(), key=psutil.Process.create_time)

    return build


async def test_commands_share_a_template_but_no_namespace_and_nothing_that_they_write(
    launcher, shell, sandbox, run, template, home
):
    (home.parent / ".cache/pip").mkdir(parents=True)
    used, _ = await template()
    folders = "/dev /dev/shm ~/.cache ~/.cache/pip ~/.npm ~ / /run"
    own = "user" if may_make_user_namespaces() else "uts"
    names = f"cd /proc/self/ns; readlink {own} mnt pid ipc net"
    script = f"{names}; exec 3<>/dev/ptmx; for f in {folders}; do mkdir $f/left; done 2>&-"
    first = await launcher.start(shell(f"{script}; echo up; read _", sandbox=sandbox, stdin=True))
    theirs = (await read_until(first, b"up\n")).decode().split()
    ours = (await run(f"{names}; for f in {folders}; do ls -d $f/left; done; ls /dev/pts")).split()
    assert (len(theirs), {*ours} & {*theirs}, ours[5:]) == (6, set(), ["ptmx"])
    assert psutil.Process(first.pid).parent() == used


async def test_a_command_gets_nothing_of_its_sandboxs_first_process(launcher, run, sandbox, shell):
    script = "cd /proc/1; tr -d '\\0' <cmdline; cat environ maps; readlink exe cwd fd/*"
    assert await run(f"kill -9 1; {script}; echo .") == "turngate-init.\n"
    running = await launcher.start(shell("echo up; read _", sandbox=sandbox, stdin=True))
    await read_until(running, b"up\n")
    if os.geteuid() == 0:  # nobody else may look
        held = f"/proc/{running.pid}/fd"
        assert not any(os.path.isdir(f"{held}/{name}") for name in os.listdir(held))
        assert os.readlink(f"{held}/0") == os.devnull


@pytest.mark.parametrize(
    ("name", "change"),
    [(".mcp.json", "sed -i s/a/b/ .mcp.json"), (".codex", "rmdir .codex")],
)
async def test_a_command_is_ended_when_the_user_lifts_the_mount_of_a_protected_path(
    launcher, shell, sandbox, workspace, name, change
):
    (workspace / ".mcp.json").write_text("a")
    script = "trap 'touch late' TERM; echo up; read _"
    running = await launcher.start(shell(script, sandbox=sandbox, stdin=True))
    await read_until(running, b"up\n")
    await launcher.run(shell(change), 20)
    async with asyncio.timeout(10):
        result = await running.finish(1000)
    assert result.exit_code == 137
    assert f"ended, because {workspace}/{name} must" in result.stderr.decode()
    assert not (workspace / "late").exists()


def test_a_protected_path_that_is_renamed_is_noticed_with_no_event(monkeypatch, tmp_path):
    monkeypatch.setattr(seals, "_CHECK_SECONDS", 0.01)
    monkeypatch.chdir("/proc/self")
    watched = seals.Seals([path := bytes(tmp_path / "renamed")], 2)
    assert (watched.wait([]), watched.broken) == ([], path)
    os.close(watched._table)
    os.close(watched._output)


async def test_a_command_goes_on_when_the_user_saves_a_secret_or_gits_settings(
    launcher, shell, sandbox, workspace
):
    setup = "git init -q; git remote add o https://a:pass1234@x.test; echo TOKEN=abcd1234 > .env"
    await launcher.run(shell(setup), 20)
    running = await launcher.start(shell("echo up; read _", sandbox=sandbox, stdin=True))
    await read_until(running, b"up\n")
    await launcher.run(shell("sed -i s/a/b/ .env; git config user.name A"), 20)
    await running.feed(b"\n")
    assert await running.finish(1000) == (0, b"", b"", False)


async def test_stand_ins_are_there_only_while_a_command_runs(run, template, workspace):
    await template()
    assert os.listdir(workspace) == []
    assert await run("touch .codex/a || rmdir .codex || mv .git b || echo kept") == "kept\n"
    assert os.listdir(workspace) == []


async def test_a_secret_that_is_saved_after_the_build_is_hidden(run, template, workspace):
    await template()
    (workspace / ".env").write_text("A_KEY=FAKE\n")
    assert await run("cat .env >>seen; cat seen") == "A_KEY=\n"


async def test_a_secret_that_is_saved_over_a_templates_mount_stays_hidden(run, template, workspace):
    for name in (".env", "draft"):
        (workspace / name).write_text("A_KEY=FAKE\n")
    await template()
    os.rename(workspace / "draft", workspace / ".env")
    assert await run("cat .env") == "A_KEY=\n"


async def test_a_protected_folder_that_is_made_anew_stays_read_only(run, template, workspace):
    (folder := workspace / ".codex").mkdir()
    await template()
    for old in ("first", "second"):
        folder.rename(workspace / old)
        if old == "second":  # so that the layout after it is an earlier one, and not the last
            assert await run("touch .codex/a || echo kept") == "kept\n"
        folder.mkdir()
        assert await run("touch .codex/a || echo kept") == "kept\n"


async def test_a_workspace_that_is_made_anew_is_the_one_that_is_used(run, template, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    await template()
    workspace.rename(workspace.with_name("old"))
    subprocess.run(["git", "init", "-q", workspace], check=True)
    assert await run("touch made; touch .git/a || echo kept") == "kept\n"
    assert sorted(os.listdir(workspace)) == [".git", "made"]


async def test_a_package_cache_that_is_made_anew_is_the_one_that_is_shown(run, template, home):
    cache = home.parent / ".cache/pip"
    (cache / "old").mkdir(parents=True)
    await template()
    cache.rename(cache.with_name("put-away"))
    (cache / "new").mkdir(parents=True)
    assert await run(f"ls {cache}") == "new\n"


async def test_what_lies_in_a_cache_is_carried_into_each_commands_own(launcher, shell, home):
    cache = home.parent / ".cache"
    for name in ("huggingface/hub", "work", "elsewhere"):
        (cache / name).mkdir(parents=True)
    (cache / "huggingface/token").write_text("FAKE")
    (cache / "huggingface/hub/rc").write_text("A_KEY=abcd1234efgh5678\n")
    (home.parent / ".bashrc").symlink_to(cache / "huggingface/hub/rc")
    (cache / "link").symlink_to("work")
    (cache / "work/a").write_text("seen ")
    sandbox = launcher.sandbox(ReadOnly(), [f"{cache}/work"])
    script = "cd ~/.cache/huggingface/hub; echo x >>rc || touch a && cat ../../link/a ../token rc"
    script += "; cd ../..; touch work/b || mkdir new && ls"
    command = replace(shell(script, sandbox=sandbox), cwd=cache / "link")
    for _ in range(2):
        said = (await launcher.run(command, 20)).stdout
        assert said.split() == [b"seen", b"A_KEY=", b"huggingface", b"link", b"new", b"work"]


NEW_MOUNT = """
import asyncio, os, subprocess, sys
from pathlib import Path
from turngate.exec.launcher import Command, Launcher
from turngate.protocol.policy import ReadOnly
from turngate.runtime import Supervisor
async def main(cache):
    launcher = Launcher(Supervisor(""), os.environ, [], [], state=Path.cwd())
    script = f"cd {cache}; ls disk; touch new disk/new || echo read-only"
    command = Command(["sh", "-c", script], "/", os.environ, launcher.sandbox(ReadOnly(), []))
    print((await launcher.run(command, 20)).stdout.decode(), end="")
    subprocess.run(f"mount -t tmpfs none {cache}/disk; touch {cache}/disk/mounted", shell=True)
    print((await launcher.run(command, 20)).stdout.decode(), end="")
    await launcher.close()
asyncio.run(main(sys.argv[1]))
"""


def test_a_new_mount_is_shown_and_a_cache_that_cannot_be_overlaid_is_read_only(
    environ, home, workspace
):
    require("bwrap")
    cache = home.parent / ".cache/pip"
    (cache / "disk").mkdir(parents=True)  # Linux makes no overlay above a mount of the host's
    command = [require("unshare"), "-rm", sys.executable, "-c", NEW_MOUNT, cache]
    said = subprocess.run(command, env=environ, capture_output=True, text=True, check=True).stdout
    assert (said, os.listdir(cache)) == ("mounted\nread-only\n", ["disk"])


@pytest.mark.parametrize("which", [0, 1], ids=["its process", "its next sandbox"])
async def test_a_template_that_was_killed_is_replaced(run, template, which):
    victim = (await template())[which]
    victim.kill()
    await ended(victim.pid)
    assert await run("echo ran") == "ran\n"


@pytest.mark.parametrize("victim", ["keeper", "first process"])
async def test_a_sandbox_ends_with_either_of_its_guards(launcher, shell, sandbox, victim):
    process = await launcher.start(shell("echo up; exec sleep 100", sandbox=sandbox))
    await read_until(process, b"up\n")
    first = psutil.Process(process.pid)
    (command,) = first.children()
    keepers = {*first.parent().parent().children()} - {*templates()}
    for each in keepers if victim == "keeper" else [first]:
        each.kill()
    assert await process.wait() > 128
    assert not psutil.pid_exists(command.pid)


async def test_an_unused_template_ends(launcher, run, template):
    used, ready = await template()
    launcher._templates._seconds = 0
    await run(":")
    await ended(used.pid, ready.pid)


async def test_a_start_that_is_cancelled_leaves_nothing(run, template, launcher, home, workspace):
    await template()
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


def test_a_note_that_another_server_removes_before_it_is_locked_is_written_anew(
    tmp_path, monkeypatch
):
    note = tmp_path / "note"
    held = []

    def remove_first(descriptor, _operation):
        if not held:
            note.unlink()
        held.append(descriptor)

    monkeypatch.setattr(held_files.fcntl, "flock", remove_first)
    held_files.hold_lock(bytes(note), b"reach")
    os.close(held[-1])
    assert note.read_text() == "reach"


@pytest.mark.parametrize("has_close_range", [True, False])
def test_only_the_named_descriptors_stay_open_on_old_and_new_kernels(has_close_range):
    program = f"""
import os
from turngate.exec.guardian import starter
if not {has_close_range}:
    starter._CLOSE_RANGE = -1
for number in (3, 4, 5, 6, 7, 9, 900):
    os.dup2(1, number)
starter.close_all_but(7, 4, 5)
print(*(number for number in range(1000) if starter.attempt(os.fstat, number)))
"""
    said = subprocess.check_output([sys.executable, "-c", program], stdin=subprocess.DEVNULL)
    assert said == b"0 1 2 4 5 7\n"


def test_a_source_that_is_made_anew_is_noticed_without_the_table_of_mounts(tmp_path):
    for side in ("own", "host"):
        (tmp_path / side / "covered").mkdir(parents=True)
    (tmp_path / "host/bound").touch()
    os.link(tmp_path / "host/bound", tmp_path / "own/bound")
    roots = [os.open(tmp_path / side, os.O_PATH) for side in ("own", "host")]
    sources = BoundSources([b"/bound", b"/covered"], *roots)
    before = sources.hold()
    (tmp_path / "host/bound").unlink()
    (tmp_path / "host/bound").touch()
    after = sources.hold()
    for root in roots:
        os.close(root)
    assert (before, after) == (True, False)


async def test_threads_share_a_template_until_the_last_ends_but_not_their_networks(
    launcher, shell, sandbox
):
    if not may_make_user_namespaces():
        pytest.skip("AppArmor lets only bubblewrap make a user namespace")
    first, second = await asyncio.gather(launcher.new_loopback(), launcher.new_loopback())

    async def network_in(loopback):
        give = partial(asyncio.sleep, 0, loopback)
        command = shell("stat -Lc %i /proc/self/ns/net", sandbox=sandbox, loopback=give)
        return int((await launcher.run(command, 20)).stdout)

    with contextlib.closing(first), contextlib.closing(second):
        expected = [os.fstat(each._descriptor).st_ino for each in (first, second)]
        assert [await network_in(first), await network_in(second)] == expected
        await until(lambda: len(templates()) == 1)
        used = {*templates()}
        first.close()
        assert (await network_in(second), {*templates()}) == (expected[1], used)
    await until(lambda: not templates())


async def test_templates_stay_few_however_many_networks_need_their_own(launcher, shell, sandbox):
    launcher._templates._most = 2
    with contextlib.ExitStack() as threads:
        for _ in range(3):
            loopback = await Namespace.make(launcher._guardian, launcher._templates.release)
            threads.enter_context(contextlib.closing(loopback))
            give = partial(asyncio.sleep, 0, loopback)
            await launcher.run(shell(":", sandbox=sandbox, loopback=give), 20)
        await until(lambda: [*map(len, templates().values())] == [1, 1])
    await until(lambda: not templates())
