"""A team's user's part of the machine: a mount namespace that shows their files and no others.

Their commands start inside it. So does the server's own work on their files: a thread takes the
enclosure for its root, and from then on the kernel resolves every path and link there. Descriptors
hold the namespace, so an idle user has no process.
"""

import contextlib
import ctypes
import errno
import os
import pkgutil
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

from turngate.exec.guardian import confine
from turngate.exec.team.enclosure_mounts import Contents, mount_options
from turngate.filesystem import WHOLE_MACHINE, Filesystem, here, in_pool

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 4
_CLONE_FS = 0x200
_CAP_SYS_CHROOT = 18
_FOLDER = os.O_PATH | os.O_DIRECTORY
# The first shell has the machine's /proc, without which no sandbox can be built. The second has
# none, since a thread of the server would find the server's own secrets there.
_HOLDERS = (
    'echo $$; "$0" --unshare-user --dev-bind / / --tmpfs /proc --remount-ro /proc'
    " /bin/sh -c 'echo $$; read _'; :"
)
_latest = threading.local()


class _Handles(NamedTuple):
    """The descriptors that keep an enclosure."""

    for_commands: int
    for_threads: int
    root: int
    """The top folder of the namespace for threads."""


class Enclosure(Filesystem):
    """What one user sees of the disk. It is built on first use."""

    is_enclosed = True

    def __init__(
        self, contents: Contents, bwrap: Callable[[], str], settings_folders: Collection[Path]
    ) -> None:
        """The server alone writes the `settings_folders`, which lie outside."""
        self.bwrap = bwrap
        self._contents = contents
        self._settings_folders = settings_folders
        self._handles: _Handles | None = None
        self._lock = threading.Lock()
        self._closed = False
        # Its own, so that a user whose files are slow holds up nobody else.
        self._pool = self.new_pool(_THREADS, "turngate-user")

    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_pool(self._pool, work, *args, **kwargs)

    def new_pool(self, size: int, name: str) -> ThreadPoolExecutor:
        return _EnclosedPool(self, size, name)

    def holding(self, settings_folder: Path) -> Filesystem:
        return WHOLE_MACHINE if settings_folder in self._settings_folders else self

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if here.filesystem is self:
            yield
            return
        assert here.filesystem is WHOLE_MACHINE
        with contextlib.ExitStack() as way_back:

            def held(descriptor: int) -> int:
                way_back.callback(os.close, descriptor)
                return descriptor

            door = _Door(
                self,
                inside=held(self._duplicate("root")),
                root=held(os.open("/", _FOLDER)),
                cwd=held(os.open(".", _FOLDER)),
                descriptors=held(os.open("/proc/self/fd", _FOLDER)),
                rights=_capabilities(),
            )
            way_back.callback(door.leave)
            door.enter()
            _latest.door = door
            yield

    async def namespace(self) -> int:
        """A descriptor of the namespace for commands, for the caller to close."""
        if not self._handles:
            await self.run(lambda: None)
        return self._duplicate("for_commands")

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            for descriptor in self._handles or ():
                os.close(descriptor)
            self._handles = None

    def _duplicate(self, name: str) -> int:
        with self._lock:
            if self._closed:
                raise OSError(errno.ESHUTDOWN, "the server is shutting down")
            self._handles = self._handles or self._build()
            return os.dup(getattr(self._handles, name))

    def _build(self) -> _Handles:
        for entry in sys.path:  # or a first import inside would note it as missing for good
            pkgutil.get_importer(entry)
        for folder in self._contents.writable.values():
            os.makedirs(folder, mode=0o700, exist_ok=True)
        bwrap = self.bwrap()
        options = mount_options(self._contents, bwrap)
        # Not by the launcher, for which a thread cannot wait. It ends when its input closes.
        with subprocess.Popen(
            [bwrap, "--unshare-user", *options, "/bin/sh", "-c", _HOLDERS, bwrap],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            env={},
            start_new_session=True,
        ) as holders:
            assert holders.stdout
            pids = []
            for _ in range(2):
                said = holders.stdout.readline().decode(errors="replace").strip()
                if not said.isdigit():
                    raise OSError(errno.EIO, f"the user's environment was not built: {said}")
                pids.append(said)
            first, second = pids
            return _Handles(
                for_commands=os.open(f"/proc/{first}/ns/mnt", os.O_RDONLY),
                for_threads=os.open(f"/proc/{second}/ns/mnt", os.O_RDONLY),
                root=os.open(f"/proc/{second}/root", _FOLDER),
            )


class _Door(NamedTuple):
    """What one thread needs to go in and out of an enclosure."""

    enclosure: Enclosure
    inside: int
    root: int
    cwd: int
    descriptors: int
    rights: tuple[int, ...]

    def enter(self) -> None:
        _take_root(self.inside)
        _set_capabilities(0, *self.rights[1:3], 0, *self.rights[4:])  # none in effect, even as root
        here.filesystem = self.enclosure
        here.descriptors = self.descriptors

    def leave(self) -> None:
        here.filesystem = WHOLE_MACHINE
        here.descriptors = None
        _set_capabilities(*self.rights)
        _take_root(self.root)
        os.fchdir(self.cwd)


class _EnclosedPool(ThreadPoolExecutor):
    """Threads that do each piece of work inside an enclosure."""

    def __init__(self, enclosure: Enclosure, size: int, name: str) -> None:
        super().__init__(size, name)
        self._enclosure = enclosure

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        def enclosed() -> T:
            with self._enclosure.entered():
                return work(*args, **kwargs)

        return super().submit(enclosed)


@contextlib.contextmanager
def outside() -> Iterator[None]:
    """Have the calling thread see the whole machine for a block, if it is in an enclosure."""
    if not here.filesystem.is_enclosed:
        yield
        return
    door: _Door = _latest.door
    door.leave()
    try:
        yield
    finally:
        door.enter()


def may_enter() -> bool:
    """Whether this process's threads may change their root."""
    return bool(_capabilities()[0] >> _CAP_SYS_CHROOT & 1)


def gain_right_to_enter() -> None:
    """Move a process that lacks the right into a user namespace, where it has it.

    The kernel refuses that once the process has a second thread. The server then does not start.
    """
    if not may_enter():
        with contextlib.suppress(OSError):
            confine.new_user_namespace()


def _take_root(folder: int) -> None:
    # Each time, since a thread shares its root with every thread that it has started since.
    confine.call("unshare", _CLONE_FS)
    os.fchdir(folder)
    os.chroot(".")


def _capabilities() -> tuple[int, ...]:
    """This thread's effective, permitted and inheritable sets: the low halves, then the high."""
    sets = ctypes.create_string_buffer(24)
    confine.call("capget", confine.THIS_THREAD, sets)
    return struct.unpack("=6I", sets.raw)


def _set_capabilities(*sets: int) -> None:
    confine.call("capset", confine.THIS_THREAD, struct.pack("=6I", *sets))
