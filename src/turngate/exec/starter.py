"""Starts a keeper's command, in a sandbox or not. It is a part of the guardian."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import fcntl
import marshal
import os
import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from turngate.exec import confine

    Sandbox = tuple[list[bytes], list[tuple[bytes, bool]], list[bytes], list[bytes], bytes]
else:
    import confine

_ALL_SIGNALS = signal.valid_signals()
_DATA = select.POLLIN
_HANG_UP = select.POLLRDHUP
_NEW_MOUNT = select.POLLPRI


class Starter:
    """A child of the keeper that enters a network, builds and joins a sandbox, and awaits an order.

    The keeper adopts what it starts. It stays outside, where it may remove its placeholders.
    """

    def __init__(
        self, sandbox: "Sandbox", held: dict[bytes, int], network: int | None, stdio: list[int]
    ) -> None:
        """`held` has a descriptor for each path among the sandbox's files."""
        self.channel, keeper = _socket.socketpair()
        self._gate, holder = _socket.socketpair()
        """Leads to the shell that holds the sandbox open until this is closed."""
        self._gate.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        argv, files, self._stand_ins, self._writable, self._seccomp = sandbox
        opened = [held[each] if is_path else _memory_file(each) for each, is_path in files]
        if os.fork() == 0:
            try:
                self.channel.close()
                self._hosts_mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
                if network is not None:
                    confine.enter([network])
                bubblewrap = _spawn(argv, {}, [holder.fileno(), holder.fileno(), stdio[2], *opened])
                holder.close()
                keeper.send(b"%d %d" % (bubblewrap, self._join_and_start(keeper, stdio)))
            except OSError as error:
                keeper.send(failure(error))
            finally:
                os._exit(0)
        for descriptor in (keeper.detach(), holder.detach(), *{*opened}.difference(held.values())):
            os.close(descriptor)

    def answer(self, line: int) -> list[int]:
        """Wait for a 0 when the sandbox is built, and later for bubblewrap's and the command's pid.

        OSError if that step has failed, or the server hangs up on its `line` first.
        """
        if self.channel.fileno() not in _events({self.channel.fileno(): _DATA, line: _HANG_UP}):
            raise OSError(errno.ECANCELED, "the server has hung up")
        said = [*map(int, self.channel.recv(64).split())] or [-errno.ECHILD]
        if said[0] < 0:
            raise OSError(-said[0], "cannot start it")
        return said

    def close(self) -> None:
        """Let the sandbox fold, which it does as soon as no background job is left in it."""
        self.channel.close()
        self._gate.close()

    def _join_and_start(self, keeper: _socket.socket, stdio: list[int]) -> int:
        """Give the command's pid. ESTALE if the sandbox was not built, or has changed since."""
        said, sender, _, _ = self._gate.recvmsg(1, 64)
        if not said:
            raise OSError(errno.ESTALE, "no sandbox")
        member = memoryview(sender[0][2]).cast("i")[0]
        table = os.open(f"/proc/{member}/mountinfo", os.O_RDONLY)
        mounts = _whole(table)
        descriptors = os.open("/proc/self/fd", os.O_PATH)  # the sandbox's /proc has no `self`
        guest = confine.Guest(member, self._writable, stdio[2], self._seccomp)
        os.fchdir(descriptors)
        keeper.send(b"0")
        _, (order,) = receive(keeper)
        signs = {self._gate.fileno(): _HANG_UP, self._hosts_mounts: _NEW_MOUNT}
        # A mount is lifted when an editor saves the file that it covers.
        if _events(signs, timeout=0) or _whole(table) != mounts:
            raise OSError(errno.ESTALE, "it has changed")
        for path in self._stand_ins:
            _make_read_only(path)
        os.chdir("/")
        guest.give_up_rights()
        return start(order, stdio)


def _events(wanted: dict[int, int], timeout: int | None = None) -> list[int]:
    """The descriptors that have the event which is wanted of each."""
    poll = select.poll()
    for descriptor, event in wanted.items():
        poll.register(descriptor, event)
    return [descriptor for descriptor, _ in poll.poll(timeout)]


def _whole(file: int) -> bytes:
    os.lseek(file, 0, os.SEEK_SET)
    return b"".join(iter(lambda: os.read(file, 1 << 16), b""))


def _make_read_only(path: bytes) -> None:
    """Mount a path on itself, read-only. The current folder must be that of the descriptors."""
    for step in (confine.bind, confine.seal):
        held = open_resolved(path, descriptors=b".")
        try:
            step(b"%d" % held)
        except OSError as error:
            raise OSError(errno.ESTALE, "it has changed") from error
        os.close(held)


def start(order: int, stdio: list[int]) -> int:
    """Start an order's command from this process, and return its pid."""
    (argv, cwd, env, has_terminal), *_ = load(order)
    os.chdir(cwd)
    os.putenv(b"PATH", env.get(b"PATH", os.defpath))
    try:
        return _spawn_on_terminal(argv, env, stdio[0]) if has_terminal else _spawn(argv, env, stdio)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # A script with no `#!` is the shell's, as it is for `execvp`.
        return _spawn([b"/bin/sh", b"-c", b'exec "$0" "$@"', *argv], env, stdio)
    finally:
        os.chdir("/")


def _spawn(argv: list[bytes], env: dict[bytes, bytes], descriptors: list[int]) -> int:
    """Start a program in a session of its own, with these as its descriptors 0 and up."""
    # One that an earlier copy would overwrite goes by way of a higher number.
    at_risk = {each for target, each in enumerate(descriptors) if each <= target}
    moved = {each: fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, len(descriptors)) for each in at_risk}
    sources = (moved.get(each, each) for each in descriptors)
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
        for descriptor in moved.values():
            os.close(descriptor)


def _spawn_on_terminal(argv: list[bytes], env: dict[bytes, bytes], terminal: int) -> int:
    """As `_spawn`, which is quicker, but cannot give a session its terminal."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.login_tty(terminal)
            for number in _ALL_SIGNALS - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            # Not `os.execvpe`, which imports a module that a sandbox may not show.
            lists = argv, [b"=".join(variable) for variable in env.items()]
            arrays = ((ctypes.c_char_p * (len(each) + 1))(*each) for each in lists)
            confine.call("execvpe", argv[0], *arrays)
        except OSError as error:
            os.write(writing, failure(error))
        finally:
            os._exit(127)
    os.close(writing)
    said = os.read(reading, 32)
    os.close(reading)
    if said:
        raise OSError(-int(said), "cannot start it")
    return pid


def open_resolved(path: bytes, descriptors: bytes = b"/proc/self/fd") -> int:
    """A handle on a path that had no link in it when the server looked, and must have none now."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError):
        descriptor = -1
    if descriptor < 0 or os.readlink(b"%s/%d" % (descriptors, descriptor)) != path:
        raise OSError(errno.ESTALE, "it has changed")
    return descriptor


def _memory_file(content: bytes) -> int:
    descriptor = os.memfd_create("turngate")
    os.pwrite(descriptor, content, 0)
    return descriptor


def load(file: int) -> "Any":
    """The value that the server has written to a file."""
    return marshal.loads(os.pread(file, os.fstat(file).st_size, 0))


def attempt(action: "Callable[..., object]", *arguments: object) -> bool:
    """Call an action, and say whether it went without an OSError."""
    try:
        action(*arguments)
    except OSError:
        return False
    return True


def failure(error: OSError) -> bytes:
    """An error as it is reported: a line with the negated errno."""
    return b"%d\n" % -(error.errno or errno.EIO)


def send(channel: _socket.socket, descriptors: list[int]) -> None:
    rights = b"".join(bytes(ctypes.c_int(each)) for each in descriptors)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])


def receive(channel: _socket.socket) -> tuple[bytes, list[int]]:
    """The next byte, and the descriptors that came with it. Both are empty after a hang-up."""
    message, rights, _, _ = channel.recvmsg(1, 256, _socket.MSG_CMSG_CLOEXEC)
    return message, [*memoryview(rights[0][2]).cast("i")] if rights else []
