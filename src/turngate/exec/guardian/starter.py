"""Starts programs, and passes descriptors between processes."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import fcntl
import marshal
import os

from . import confine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ALL_SIGNALS = signal.valid_signals()
_CLOSE_RANGE = 436
_PAST_ALL_DESCRIPTORS = 1 << 31


def start(order: int, stdio: list[int]) -> int:
    """Start an order's command from this process, and return its pid."""
    (argv, cwd, env, has_terminal), *_ = load(order)
    os.chdir(cwd)
    os.putenv(b"PATH", env.get(b"PATH", os.defpath))
    try:
        return _spawn_on_terminal(argv, env, stdio[0]) if has_terminal else spawn(argv, env, stdio)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # A script with no `#!` is the shell's, as it is for `execvp`.
        return spawn([b"/bin/sh", b"-c", b'exec "$0" "$@"', *argv], env, stdio)
    finally:
        os.chdir("/")


def spawn(argv: list[bytes], env: dict[bytes, bytes], descriptors: list[int]) -> int:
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
    """As `spawn`, which is quicker, but cannot give a session its terminal."""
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
        raise OSError(errno.ESTALE, "files kept changing while the sandbox was built")
    return descriptor


def close_all_but(*kept: int, listed_in: str = "/proc/self/fd") -> None:
    """Close every other descriptor of this process, besides the standard three."""
    spared = sorted({0, 1, 2, *kept})
    gaps = zip(spared, [*spared[1:], _PAST_ALL_DESCRIPTORS], strict=True)
    try:
        for below, above in gaps:
            if above - below > 1:
                confine.call("syscall", _CLOSE_RANGE, below + 1, above - 1, 0)
    except OSError:  # before Linux 5.9. A listing is slow, as /proc makes an inode for each entry
        for descriptor in {*map(int, os.listdir(listed_in))}.difference(spared):
            attempt(os.close, descriptor)


def reap_children(options: int) -> None:
    """Collect the children as they end. OSError when there is none."""
    while os.waitpid(-1, options)[0]:
        pass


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
