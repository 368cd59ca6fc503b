import os
import socket
import sys

import pytest

from tests.support.processes import read_all, read_until
from turngate.exec.guardian.confine import FIRST_WITH_SOCKETS, landlock_version
from turngate.exec.launcher import Command
from turngate.exec.sandbox.unix_sockets import hosts_sockets
from turngate.protocol.policy import ReadOnly, WorkspaceWrite


@pytest.fixture
def python(launcher, workspace, sandbox):
    """The last line that a script prints in a sandbox, be it an error."""

    async def run(script, network=False, revealed=(), **options):
        confined = launcher.sandbox(ReadOnly(network), [str(workspace)], revealed)
        argv = [sys.executable, "-IS", "-c", f"from socket import *\n{script}\nprint('done')"]
        command = Command(argv, workspace, {}, confined, merge_stderr=True, **options)
        return (await launcher.run(command, 20)).stdout.decode().splitlines()[-1]

    return run


@pytest.mark.parametrize("kind", ["tcp", "path", "relative", "renamed", "abstract"])
async def test_the_hosts_ports_need_the_network_and_its_unix_sockets_the_users_word(
    python, workspace, kind
):
    family, address = {
        "tcp": (socket.AF_INET, ("127.0.0.1", 0)),
        "path": (socket.AF_UNIX, f"/proc/{os.getpid()}/cwd/test.sock"),
        "relative": (socket.AF_UNIX, "test.sock"),
        "renamed": (socket.AF_UNIX, f"/proc/{os.getpid()}/cwd/draft.sock"),
        "abstract": (socket.AF_UNIX, f"\0turngate-test-{os.getpid()}"),
    }[kind]
    with socket.socket(family) as listener:
        listener.bind(address)
        listener.listen()
        if kind == "renamed":
            os.rename("draft.sock", "test.sock")
        target = listener.getsockname() if kind in ("tcp", "abstract") else "test.sock"
        script = f"socket({family:d}).connect({target!r})"
        assert "Error" in await python(script)
        assert (await python(script, network=True) == "done") == (kind == "tcp")
        if kind == "path":
            revealed = [str(workspace / "test.sock")]
            assert await python(script, network=True, revealed=revealed) == "done"


async def test_with_the_network_commands_have_unix_sockets_of_their_own(
    launcher, sandbox, workspace
):
    if landlock_version() < FIRST_WITH_SOCKETS and any(name[0] == "@" for name in hosts_sockets()):
        pytest.skip("this kernel cannot keep commands from the host's abstract sockets")
    online = launcher.sandbox(WorkspaceWrite(network_access=True), [str(workspace)])

    def command(script):
        argv = [sys.executable, "-IS", "-c", f"from socket import *; s = socket(AF_UNIX); {script}"]
        return Command(argv, workspace, {}, online, stdin=True, merge_stderr=True)

    serving = "s.bind('db.sock'); s.listen(); print('up', flush=True); input()"
    await read_until(await launcher.start(command(serving)), b"up")
    using = "s.connect('db.sock'); import multiprocessing as m; print(m.Manager().list([1]))"
    assert (await launcher.run(command(using), 20)).stdout == b"[1]\n"


async def test_the_servers_socket_is_hidden_even_with_the_network(python, home, workspace):
    (home / "turngate").mkdir()
    for path in ("../server.sock", "../user/.codex/turngate/app-server.sock"):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
            listener.listen()
            script = f"socket(AF_UNIX).connect({path!r})"
            assert "Error" in await python(script, True, [os.path.abspath(path)])


@pytest.mark.skipif(landlock_version() < 2, reason="the kernel has no Landlock")
async def test_a_named_pipe_is_writable_only_in_a_writable_folder(
    launcher, shell, sandbox, tmp_path
):
    os.mkfifo(tmp_path / "pipe")
    script = "mkdir a b; mkfifo a/p; ln a/p b; for f in b/p ../pipe; do (: 3<>$f) && echo $f; done"
    assert (await launcher.run(shell(script, sandbox=sandbox), 20)).stdout == b"b/p\n"


async def test_a_command_gets_its_own_variables_signals_and_terminal(launcher, sandbox, workspace):
    script = "env; grep SigIgn /proc/self/status; echo a >/dev/stderr; echo b >/dev/tty"
    command = Command(["/bin/sh", "-c", script], workspace, {}, sandbox, tty=(24, 80))
    words = (await launcher.run(command, 20)).stdout.decode().split()
    assert [*sorted(words[:2]), *words[4:]] == [f"PWD={workspace}", "TMPDIR=/dev/shm", "a", "b"]
    assert int(words[3], 16) & 0x7FFFFFFF == 0


async def test_a_read_only_command_has_a_temporary_folder_of_its_own(python):
    script = "import os, tempfile; assert not os.listdir(tempfile.gettempdir()); tempfile.mkdtemp()"
    assert [await python(script), await python(script)] == ["done", "done"]


async def test_a_command_may_talk_to_itself(python):
    pair = "a, b = socketpair(); a.send(b'x'); assert b.recv(1) == b'x'"
    loopback = "s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())"
    assert await python(f"{pair}; {loopback}") == "done"


async def test_there_is_no_way_round_the_socket_filter(python):
    assert "PermissionError" in await python("socketpair(type=SOCK_DGRAM)")
    io_uring = "ctypes.CDLL(None, use_errno=True).syscall(425, 0, 0)"
    script = f"import ctypes, errno; {io_uring}; assert ctypes.get_errno() == errno.ENOSYS"
    assert await python(script) == "done"


async def test_a_command_cannot_type_into_its_terminal(python):
    script = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    assert "PermissionError" in await python(script, tty=(24, 80))


async def test_a_command_has_no_privilege_and_its_own_namespaces(launcher, shell, sandbox):
    script = "grep -E '^(Cap(Eff|Prm)|NoNewPrivs)' /proc/self/status; readlink /proc/self/ns/*"
    script += "; test -w /proc/sys/kernel/hostname; echo writable:$?; ls /proc/$$/fd"
    words = (await launcher.run(shell(script, sandbox=sandbox), 20)).stdout.decode().split()
    assert words[1:6:2] == ["0" * 16, "0" * 16, "1"]
    assert words[-4:] == ["writable:1", "0", "1", "2"]
    for kind in ("pid", "user", "net", "ipc"):
        assert any(word.startswith(f"{kind}:") for word in words)
        assert os.readlink(f"/proc/self/ns/{kind}") not in words


async def test_a_command_is_as_confined_as_bubblewraps_own_process(launcher, shell, sandbox):
    facts = "^([UG]id|Groups|Cap...|NoNewPrivs|Seccomp):"
    describe = f"grep -E '{facts}' status; cat uid_map gid_map mountinfo"
    both = shell(f"cd /proc/$$; {describe}; echo ===; cd /proc/2; {describe}", sandbox=sandbox)
    ours, its = (await launcher.run(both, 20)).stdout.decode().split("===\n")
    assert ("CapBnd:\t" + "0" * 16 in ours, "Seccomp:\t2" in ours, ours) == (True, True, its)


async def test_a_sandboxed_command_is_given_time_to_stop(launcher, shell, sandbox):
    script = "trap 'sleep 0.05; echo done; exit 7' TERM; echo up; read _"
    process = await launcher.start(shell(script, sandbox=sandbox, stdin=True))
    await read_until(process, b"up\n")
    process.close()
    assert (await read_all(process), await process.wait()) == (b"done\n", 7)


async def test_a_sandboxed_job_outlives_its_command_and_is_asked_to_stop(
    launcher, shell, sandbox, workspace
):
    job = "(trap 'echo >asked; exit' TERM; echo >ready; while :; do sleep 0.01; done) &"
    script = f"mkfifo ready; {job} read a <ready; echo started"
    process = await launcher.start(shell(script, sandbox=sandbox))
    assert (await read_all(process), await process.wait()) == (b"started\n", 0)
    await launcher.close()
    assert sorted(os.listdir(workspace)) == ["asked", "ready"]
