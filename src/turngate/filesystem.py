"""The files as someone sees them: the server's own user here, a team's user in exec/team/.

All work on a path that a user can choose or write goes through their `Filesystem`.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Filesystem:
    """Runs blocking work on files. This one shows the whole machine."""

    is_enclosed = False

    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Do work in another thread, which sees these files."""
        return await asyncio.to_thread(work, *args, **kwargs)

    def new_pool(self, size: int, name: str) -> ThreadPoolExecutor:
        """Threads that see these files, for the caller to shut down."""
        return ThreadPoolExecutor(size, name)

    def entered(self) -> contextlib.AbstractContextManager[None]:
        """Have the calling thread see these files for a block, which must not await."""
        return contextlib.nullcontext()

    def holding(self, settings_folder: Path) -> "Filesystem":
        """The filesystem that has a folder of settings, which may be the server's own."""
        return self


WHOLE_MACHINE = Filesystem()


async def in_pool(pool: Executor, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Do blocking work in one of a pool's threads."""
    return await asyncio.wrap_future(pool.submit(work, *args, **kwargs))


class _Whereabouts(threading.local):
    """The filesystem that a thread has entered, which each thread has for itself."""

    filesystem = WHOLE_MACHINE
    descriptors: int | None = None
    """The folder /proc/self/fd, which an enclosure does not show."""


here = _Whereabouts()
"""What the calling thread sees now."""


def is_missing(path: str | Path) -> bool:
    """Whether nothing has this name, not even a link. False if that cannot be told."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def path_of(descriptor: int) -> str:
    """The real path of an open file, as the calling thread would name it."""
    if here.descriptors is None:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    return os.readlink(str(descriptor), dir_fd=here.descriptors)
