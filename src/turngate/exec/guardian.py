"""A program of its own, which forks a keeper for each command that the server sends it.

A keeper is its command's parent and adopts every orphan below it, so neither `setsid` nor a double
fork leaves the tree. It ends the tree when its line to the server closes, for whatever reason.
On the line it reports the pid or a negated errno, then the exit code; it hangs up when the tree is
gone. To stay small this file imports little, and of turngate only confine.py.

It also makes and enters network namespaces for the server, which cannot, since it has threads.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import fcntl
import marshal
import os
import select
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from turngate.exec import confine

    Spawn = Callable[[], int]
    Files = list[tuple[bytes, bool]]
    Sandbox = tuple[list[bytes], Files, list[bytes], list[bytes], bytes]
else:
    sys.path.append(os.path.dirname(__file__))
    import confine

GRACE_SECONDS = 0.5
CLEANUP_SECONDS = 20
_PR_SET_CHILD_SUBREAPER = 36
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_ALL_SIGNALS = signal.valid_signals()


class Keeper:
    """The parent of one command, which reports on it and ends its whole tree."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.pid = 0
        self.exit_code: int | None = None
        self.gate: _socket.socket | None = None
        """Leads to the shell that keeps the command's sandbox open until this is closed."""
        self.placeholders: dict[bytes, int] = {}
        self.cleanup: list[bytes] = []
        self.env: dict[bytes, bytes] = {}
        self.child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    def start(self, order: int, stdio: list[int], network: int | None) -> int:
        """Start the command, and return the leader of the group that ends it if it is killed."""
        argv, cwd, self.env, terminal, placeholders, locks, sandbox, self.cleanup = marshal.loads(
            os.pread(order, os.fstat(order).st_size, 0)
        )
        for path in locks:
            fcntl.flock(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_SH)
        for path, is_file in placeholders.items():
            self.placeholders[path] = hold_placeholder(path, is_file)

        def spawn_command() -> int:
            os.chdir(cwd)
            os.putenv(b"PATH", self.env.get(b"PATH", os.defpath))
            return (spawn_on_terminal if terminal else spawn)(argv, self.env, stdio)

        def spawn_in_network() -> list[int]:
            assert network is not None
            confine.enter([network])
            return [spawn_command()]

        try:
            if sandbox:
                pids = self.start_sandboxed(sandbox, stdio[2], network, spawn_command)
            elif network is not None:
                pids = self.await_child(in_child(spawn_in_network))
            else:
                pids = [spawn_command()]
        finally:
            os.chdir("/")
            for descriptor in stdio:
                os.close(descriptor)
        self.pid = pids[-1]
        return pids[0]

    def start_sandboxed(
        self, sandbox: "Sandbox", stderr: int, network: int | None, spawn_command: "Spawn"
    ) -> list[int]:
        """Start bubblewrap, then the command in it. ESTALE if the sandbox could not be built."""
        argv, files, mount_points, writable, seccomp = sandbox
        points = {path: open_resolved(path) for path in mount_points}
        gate, far_end = _socket.socketpair()
        gate.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        self.gate = gate

        def build_and_join() -> list[int]:
            passed = [(open_resolved if is_path else memory_file)(each) for each, is_path in files]
            if network is not None:
                confine.enter([network])
            bubblewrap = spawn(argv, {}, [far_end.fileno(), far_end.fileno(), stderr, *passed])
            far_end.close()
            os.dup2(stderr, 1)
            confine.join(await_holder(gate), writable, seccomp)
            return [bubblewrap, spawn_command()]

        try:
            answer = in_child(build_and_join)
            far_end.close()
            return self.await_child(answer)
        except OSError:
            self.end_tree()  # first, or bubblewrap might yet make a mount point
            raise
        finally:
            for path, held in points.items():
                attempt(remove_if_recreated, path, held)

    def await_child(self, answer: int) -> list[int]:
        """The pids that `in_child` reports, unless the server hangs up first."""
        if answer not in select.select([answer, self.line], [], [])[0]:
            raise OSError(errno.ECANCELED, "the server has hung up")
        said = [*map(int, os.read(answer, 64).split())] or [-errno.ECHILD]
        if said[0] < 0:
            raise OSError(-said[0], "cannot start it")
        return said

    def close_gate(self) -> None:
        """Let the sandbox fold, which it does as soon as no background job is left in it."""
        if self.gate:
            self.gate.close()
            self.gate = None

    def watch(self) -> None:
        """Return when the tree is gone, or the server has hung up."""
        reported = False
        while self.reap():
            if self.exit_code is not None and not reported:
                if self.cleanup:  # what is left is the engine's own, and the report comes last
                    return
                # A sandbox takes a moment to fold. Its placeholders should go before the report.
                if self.placeholders and self.gone_within(0.05):
                    return
                self.report(self.exit_code)
                reported = True
            if self.line in select.select([self.line, self.child_ended], [], [])[0]:
                return

    def end_tree(self) -> None:
        if not self.pid:
            self.close_gate()
        if self.reap():
            signal_descendants(signal.SIGTERM, signal.SIGCONT)
            patience = GRACE_SECONDS
            # Again and again, since one may fork between the listing and the signal.
            while not self.gone_within(patience) and signal_descendants(signal.SIGKILL):
                patience = 0.05

    def clean_up(self) -> None:
        """Run the order's last command, which ends what an engine keeps outside the tree."""
        if self.cleanup and attempt(os.posix_spawn, self.cleanup[0], self.cleanup, self.env):
            self.gone_within(CLEANUP_SECONDS)
            self.end_tree()

    def gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.reap():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            select.select([self.child_ended], [], [], left)
        return True

    def reap(self) -> bool:
        """Collect the dead. True if any child is left."""
        if select.select([self.child_ended], [], [], 0)[0]:
            os.read(self.child_ended, 1 << 16)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid and self.exit_code is None:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code
                    self.close_gate()
        except ChildProcessError:
            return False
        return True

    def report(self, number: int) -> None:
        attempt(os.write, self.line, b"%d\n" % number)


def attempt(action: "Callable[..., object]", *arguments: object) -> bool:
    """Call an action, and say whether it went without an OSError."""
    try:
        action(*arguments)
    except OSError:
        return False
    return True


def spawn(argv: list[bytes], env: dict[bytes, bytes], descriptors: list[int]) -> int:
    """Start a program in a session of its own, with these as its descriptors 0 and up."""
    # By way of higher numbers, so that no copy overwrites one that is still needed.
    sources = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, len(descriptors)) for each in descriptors]
    actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(sources)]
    try:
        return os.posix_spawnp(
            argv[0],
            argv,
            env,
            file_actions=actions,
            setsid=True,
            setsigdef=_ALL_SIGNALS,
            setsigmask=(),
        )
    finally:
        for source in sources:
            os.close(source)


def spawn_on_terminal(argv: list[bytes], env: dict[bytes, bytes], stdio: list[int]) -> int:
    """As `spawn`, which is quicker, but cannot give a session its terminal."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.login_tty(stdio[0])
            for number in _ALL_SIGNALS - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            confine.execute(argv, env)
        except OSError as error:
            os.write(writing, b"%d" % (error.errno or errno.EIO))
        finally:
            os._exit(127)
    os.close(writing)
    failure = os.read(reading, 32)
    os.close(reading)
    if failure:
        raise OSError(int(failure), "cannot start it")
    return pid


def in_child(spawn_all: "Callable[[], list[int]]") -> int:
    """Spawn from a child, which may enter namespaces. Gives a pipe for the pids or a negated errno.

    The keeper adopts them. It stays outside, where it has the right to remove its placeholders.
    """
    reading, writing = os.pipe()
    if os.fork() == 0:
        try:
            os.write(writing, b" ".join(b"%d" % pid for pid in spawn_all()))
        except OSError as error:
            os.write(writing, b"%d" % -(error.errno or errno.EIO))
        finally:
            os._exit(0)
    os.close(writing)
    return reading


def await_holder(gate: _socket.socket) -> int:
    """The pid of the shell in a new sandbox, once that speaks. ESTALE if it never does."""
    said, sender, _, _ = gate.recvmsg(1, 64)
    gate.close()
    if not said:
        raise OSError(errno.ESTALE, "no sandbox")
    return memoryview(sender[0][2]).cast("i")[0]


def new_network() -> list[int]:
    """Make a network namespace whose loopback is up, in a user namespace for this user alone."""
    user = os.geteuid()
    group = os.getegid()
    confine.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNET)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
    is_up = b"lo".ljust(16, b"\0") + bytes(ctypes.c_short(1)).ljust(24, b"\0")
    fcntl.ioctl(_socket.socket(_socket.AF_INET).detach(), _SIOCSIFFLAGS, is_up)
    return [os.open("/proc/self/ns/net", os.O_RDONLY)]


def new_sockets(network: int) -> list[int]:
    """Make TCP sockets that belong to a network: for IPv4, and for IPv6 if the system has it."""
    confine.enter([network])
    made = [_socket.socket(_socket.AF_INET).detach()]
    attempt(lambda: made.append(_socket.socket(_socket.AF_INET6).detach()))
    return made


def run_errand(errand: bytes, line: int, *arguments: int) -> None:
    """Send the server the descriptors that it has asked for, or else a negated errno."""
    server = _socket.socket(fileno=line)
    try:
        made = new_sockets(*arguments) if errand == b"s" else new_network()
    except OSError as error:
        server.send(b"%d\n" % -(error.errno or errno.EIO))
    else:
        rights = b"".join(bytes(ctypes.c_int(each)) for each in made)
        server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])


def signal_descendants(*numbers: int) -> bool:
    """Signal every process below this one. False if none could be, as when all are root's."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    tree = children.pop(os.getpid(), [])
    for pid in tree:
        tree += children.pop(pid, [])
    return sum(attempt(os.kill, pid, number) for pid in tree for number in numbers) > 0


def remove_if_recreated(path: bytes, held: int) -> None:
    """Remove the empty file or folder that bubblewrap made in place of one that had just gone."""
    before = os.fstat(held)
    os.close(held)
    if not os.path.samestat(before, now := os.lstat(path)):
        remove_if_empty(path, now)


def remove_if_empty(path: bytes, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        attempt(os.rmdir, path)
    elif stat.S_ISREG(status.st_mode) and not status.st_size:
        attempt(os.unlink, path)


def memory_file(content: bytes) -> int:
    descriptor = os.memfd_create("turngate")
    os.pwrite(descriptor, content, 0)
    return descriptor


def open_resolved(path: bytes) -> int:
    """A handle on a path that had no link in it when the server looked, and must have none now."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError):
        descriptor = -1
    if descriptor < 0 or os.readlink(b"/proc/self/fd/%d" % descriptor) != path:
        raise OSError(errno.ESTALE, "it has changed")
    return descriptor


def hold_placeholder(path: bytes, is_file: bool) -> int:
    """Make or share an empty folder or file to mount over. The sticky bit marks it as ours."""
    for _ in range(200):
        if is_file:
            attempt(os.mknod, path, stat.S_IFREG | stat.S_ISVTX | 0o644)
        else:
            attempt(os.mkdir, path, stat.S_ISVTX | 0o777)
        try:
            held = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            continue
        # Its last user may be removing it right now.
        locked = attempt(fcntl.flock, held, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if locked and os.fstat(held).st_nlink and os.path.lexists(path):
            return held
        os.close(held)
        time.sleep(0.005)
    raise OSError(errno.ESTALE, "its folder is gone")


def drop_placeholder(path: bytes, held: int) -> None:
    """Let go of a placeholder. Its last user removes it, which lifts its mount everywhere."""
    fcntl.flock(held, fcntl.LOCK_UN)
    if attempt(fcntl.flock, held, fcntl.LOCK_EX | fcntl.LOCK_NB):
        status = os.fstat(held)
        if status.st_nlink and status.st_mode & stat.S_ISVTX:
            remove_if_empty(path, status)
    os.close(held)


def keep(
    line: int, order: int, stdin: int, stdout: int, stderr: int, network: int | None = None
) -> None:
    """The life of a keeper, from the server's order to the last report."""
    keeper = Keeper(line)
    failure = None
    try:
        keeper.report(keeper.start(order, [stdin, stdout, stderr], network))
        keeper.watch()
    except OSError as error:
        failure = -(error.errno or errno.EIO)
    finally:
        keeper.end_tree()
        keeper.clean_up()
        for path, held in keeper.placeholders.items():
            drop_placeholder(path, held)
    if (outcome := failure or keeper.exit_code) is not None:
        keeper.report(outcome)


def reap_keepers(options: int) -> None:
    while os.waitpid(-1, options)[0]:
        pass


def main() -> None:
    """Fork a keeper for each message, until the server hangs up."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # Not SIG_IGN, which would drop the commands' CPU time from the server's account.
    signal.signal(signal.SIGCHLD, lambda *_: attempt(reap_keepers, os.WNOHANG))
    server = _socket.socket(fileno=0)
    while True:
        message, rights, _, _ = server.recvmsg(1, 256, _socket.MSG_CMSG_CLOEXEC)
        if not message:
            break
        descriptors = list(memoryview(rights[0][2]).cast("i"))
        try:
            if os.fork() == 0:
                try:
                    os.dup2(1, 0)  # the server must notice if the guardian dies
                    confine.call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
                    if message == b".":
                        keep(*descriptors)
                    else:
                        run_errand(message, *descriptors)
                finally:
                    os._exit(0)
        except OSError as error:
            attempt(os.write, descriptors[0], b"%d\n" % -(error.errno or errno.EIO))
        for descriptor in descriptors:
            os.close(descriptor)
    attempt(reap_keepers, 0)
    notes, *will = sys.argv[1:]
    has_died = not attempt(server.send, b".")
    if has_died and os.path.isdir(notes) and os.listdir(notes):
        os.execv(will[0], will)
    os._exit(0)


if __name__ == "__main__":
    main()
