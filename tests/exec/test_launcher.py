import asyncio
import os
import signal
import sys
import time

import psutil
import pytest
import uvloop

from tests.support.processes import alive, ended, read_all, read_until
from tests.support.programs import require
from turngate.exec.launcher import Command, Launcher
from turngate.runtime import Supervisor

DAEMON = """(setsid env -i /bin/sh -c 'trap "" TERM; echo $$; exec /bin/sleep 100' &)"""


async def test_streams_input_and_exit_code_arrive_whole(launcher, shell):
    data = os.urandom(3 << 20)
    finished = await launcher.run(shell("cat; echo oops >&2; exit 3"), 10, 4 << 20, data)
    assert finished == (3, data, b"oops\n", False)


async def test_run_says_when_it_cut_the_output(launcher, shell):
    assert await launcher.run(shell("echo abcdef"), 10, 3) == (0, b"abc", b"", True)


async def test_run_ends_a_late_command(launcher, shell):
    with pytest.raises(TimeoutError):
        await launcher.run(shell("sleep 100"), 0.05)
    keepers = psutil.Process().children()[0].children()  # the last one waits for the next command
    await ended(*(child.pid for keeper in keepers for child in keeper.children(True)))


def open_files_of_children(process):
    try:
        return [each.num_fds() for each in process.children()]
    except psutil.Error:  # one has just ended
        return None


async def test_one_keeper_stays_for_the_next_command_and_keeps_nothing_open(launcher, shell):
    await asyncio.gather(*(launcher.run(shell(":"), 10) for _ in range(5)))
    (guardian,) = psutil.Process().children()
    deadline = time.monotonic() + 10
    while open_files_of_children(guardian) != [4]:  # the standard three, and its line
        assert time.monotonic() < deadline
        await asyncio.sleep(0.001)
    keepers = guardian.children()
    assert int((await launcher.run(shell("echo $PPID"), 10)).stdout) == keepers[0].pid
    keepers[0].kill()
    await ended(keepers[0].pid)
    assert (await launcher.run(shell("echo on"), 10)).stdout == b"on\n"


async def test_merged_output_keeps_its_order(launcher, shell):
    finished = await launcher.run(shell("echo a; echo b >&2; echo c", merge_stderr=True), 10)
    assert finished.stdout == b"a\nb\nc\n"


async def test_a_command_gets_only_what_it_is_given_and_gits_guard(launcher, shell, workspace):
    found = await launcher.run(Command(["env"], workspace, {"PATH": os.defpath, "a.b": "é"}), 10)
    for_git = "COUNT=1", "KEY_0=safe.bareRepository", "VALUE_0=explicit"
    expected = {f"PATH={os.defpath}", "a.b=é", *(f"GIT_CONFIG_{each}" for each in for_git)}
    assert set(found.stdout.decode().split()) == expected
    assert (await launcher.run(shell("ls /proc/$$/fd"), 10)).stdout.split() == [b"0", b"1", b"2"]
    for number in (signal.SIGPIPE, signal.SIGINT, signal.SIGHUP):
        assert (await launcher.run(shell(f"kill -{number:d} $$"), 10)).exit_code == 128 + number


@pytest.mark.parametrize("sandboxed", [False, True])
async def test_a_failed_start_names_what_is_missing(launcher, workspace, sandbox, sandboxed):
    sandbox = sandbox if sandboxed else None
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        await launcher.start(Command(["no-such-program"], workspace, {}, sandbox))
    with pytest.raises(FileNotFoundError, match="no-such-folder"):
        await launcher.start(Command(["true"], workspace / "no-such-folder", {}, sandbox))
    with pytest.raises(OSError, match="NUL"):
        await launcher.start(Command(["true"], workspace, {"A": "b\0c"}, sandbox))


async def test_an_unread_command_waits_and_a_cancelled_read_loses_nothing(launcher, shell):
    process = await launcher.start(shell("seq 200000"))
    for _ in range(20):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await process.read()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(process.wait(), 0.1)
    assert (await read_all(process)).split() == [b"%d" % n for n in range(1, 200_001)]


async def test_a_background_job_lives_and_may_write_until_the_close(launcher, shell, workspace):
    os.mkfifo(workspace / "done")
    process = await launcher.start(shell("(seq 50000 >&2; echo >done; exec sleep 100) & echo $!"))
    output = b""
    while chunk := await process.read():
        output += chunk[1] if chunk[0] == "stdout" else b""
    await asyncio.to_thread((workspace / "done").read_text)
    assert (await process.wait(), alive(int(output))) == (0, True)
    process.close()
    await ended(int(output))


async def test_a_close_asks_first_and_keeps_the_last_words(launcher, shell):
    script = "trap 'echo bye; exit 7' TERM; echo ready; while :; do sleep 0.01; done 2>&-"
    process = await launcher.start(shell(script))
    await read_until(process, b"ready\n")
    process.close()
    assert (await process.wait(), await read_all(process)) == (7, b"bye\n")


async def test_a_daemon_is_killed_half_a_second_after_its_own_close(launcher, shell):
    first, second = [await launcher.start(shell(DAEMON + "; sleep 100")) for _ in range(2)]
    doomed, spared = [int(await read_until(each, b"\n")) for each in (first, second)]
    began = time.monotonic()
    first.close()
    assert await first.wait() == 128 + signal.SIGTERM
    await ended(doomed)
    assert time.monotonic() - began >= 0.5
    assert alive(spared)


async def test_nothing_outlives_a_killed_server(workspace, tmp_path):
    require("bwrap")
    server = f"""
import asyncio, os
from pathlib import Path
from turngate.exec.launcher import Command, Launcher
from turngate.protocol.policy import WorkspaceWrite
from turngate.runtime import Supervisor
async def main():
    launcher = Launcher(Supervisor(""), os.environ, [], [], state=Path({str(tmp_path)!r}))
    for sandbox in None, launcher.sandbox(WorkspaceWrite(), ["."]):
        process = await launcher.start(Command(["sh", "-c", {DAEMON!r}], ".", os.environ, sandbox))
        await process.wait()
    print(flush=True)
    await asyncio.Future()
asyncio.run(main())
"""
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", server, stdout=-1)
    await child.stdout.readline()
    tree = [each.pid for each in psutil.Process(child.pid).children(recursive=True)]
    child.kill()
    await child.communicate()
    assert len(tree) >= 6
    await ended(*tree)
    assert list(workspace.iterdir()) == []


async def test_a_killed_guardian_is_replaced_and_a_killed_keeper_ends_its_command(launcher, shell):
    process = await launcher.start(shell("exec sleep 100"))
    keeper = psutil.Process(process.pid).parent()
    (guardian := keeper.parent()).kill()
    await ended(guardian.pid)
    assert (await launcher.run(shell("echo on"), 10)).stdout == b"on\n"
    keeper.kill()
    assert await process.wait() == 128 + signal.SIGKILL
    await ended(process.pid)


@pytest.mark.parametrize("sandboxed", [False, True])
async def test_a_terminal_has_a_size_ctrl_c_and_an_end(launcher, shell, sandbox, sandboxed):
    script = "trap 'echo caught' INT; stty size </dev/tty; read a; stty size; cat; cat; exit 5"
    process = await launcher.start(shell(script, tty=(10, 20), sandbox=sandboxed and sandbox))
    await read_until(process, b"10 20")
    process.resize(30, 40)
    await process.write(b"\nping\n")
    output = await read_until(process, b"30 40")
    while output.count(b"ping") < 2:  # the echo, then `cat`
        output += await read_until(process, b"\n")
    await process.write(b"\x03")
    await read_until(process, b"caught")
    await process.write(b"half a line")
    process.close_stdin()
    assert await process.wait() == 5


async def test_a_blocked_write_ends_with_the_command(launcher, shell):
    process = await launcher.start(shell("sleep 100", stdin=True))
    asyncio.get_running_loop().call_soon(process.close)
    with pytest.raises(BrokenPipeError):
        await process.write(bytes(1 << 20))


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_starts_and_cancellations_leave_no_descriptor_on_either_loop(
    new_loop, shell, environ, tmp_path
):
    async def work():
        tasks = Supervisor("tests")
        launcher = Launcher(tasks.child("processes"), environ, [], [], state=tmp_path)
        runs = [launcher.run(shell("cat"), 30, stdin=b"%d" % n * 50_000) for n in range(10)]
        assert [each.stdout[:1] for each in await asyncio.gather(*runs)] == [
            b"%d" % n for n in range(10)
        ]
        for steps in range(12):
            start = tasks.spawn("start", launcher.start(shell("sleep 9", tty=(1, 1))))
            for _ in range(steps):
                await asyncio.sleep(0)
            start.cancel()
        await launcher.close()
        assert await tasks.join(5) == []

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(work())
        before = psutil.Process().num_fds()
        runner.run(work())
        assert psutil.Process().num_fds() == before
