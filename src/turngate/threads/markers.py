"""The small files that `thread.path` names. They hold no history, and the server never reads one.

Clients take a thread for unsaved unless it has a path, and the official UI also wants a file there.
Neither its folder nor its name nor its content is a rollout's, so Codex takes none for its own.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from turngate.filesystem import in_pool
from turngate.store.records import ThreadRecord
from turngate.store.store import Store

log = logging.getLogger(__name__)
_FOLDER = "thread-markers"
_TEXT = b"turngate keeps this thread in its store. This file only tells clients that it is saved.\n"


def marked_thread(path: str | None) -> str | None:
    """The id of the thread if this is a marker's path, on any machine. The file need not exist."""
    folder, name = os.path.split(path or "")
    return name if name and os.path.basename(folder) == _FOLDER else None


class Markers:
    """Names each stored thread's marker, and writes it once a client could look for it.

    Unless files are `wanted`, there are only the names.
    """

    def __init__(self, parent: Path, *, wanted: Callable[[], bool]) -> None:
        # Two levels down, since a sandbox lists the first level of each hidden folder for links.
        self._folders = (parent, parent / "clients", parent / "clients" / _FOLDER)
        self._folder = str(self._folders[-1])
        self._wanted = wanted
        self._is_swept = False
        self._pool = ThreadPoolExecutor(1, "turngate-markers")  # a read waits for no other work

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def path(self, thread_id: str) -> str:
        return f"{self._folder}/{thread_id}"

    async def write(self, records: Iterable[ThreadRecord]) -> None:
        """Write the missing markers of stored threads. A thread that is still empty gets none."""
        paths = [self.path(record.id) for record in records if record.listed]
        if paths and self._wanted():
            try:
                await in_pool(self._pool, self._write_missing, paths)
            except OSError as error:  # the paths work all the same
                log.info("a thread's marker was not written: %s", error)

    async def remove(self, thread_id: str) -> None:
        with contextlib.suppress(OSError):
            await in_pool(self._pool, os.unlink, self.path(thread_id))

    async def sweep(self, store: Store) -> None:
        """Once in a run, remove the markers of threads that were deleted without `remove`.

        Another node can do that, or a crash, or Codex by removing a rollout.
        """
        if self._is_swept or not self._wanted():
            return
        self._is_swept = True
        with contextlib.suppress(OSError):
            # The folder is listed first, to miss no new thread.
            marked = await in_pool(self._pool, os.listdir, self._folder)
            for thread_id in set(marked).difference(await store.thread_ids()):
                await self.remove(thread_id)

    def _write_missing(self, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                if os.path.getsize(path):  # a crash or a full disk can leave one empty
                    continue
            for folder in self._folders:
                os.makedirs(folder, mode=0o700, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(_TEXT)
