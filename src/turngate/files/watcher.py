"""One watcher for the whole server, with registrations counted per path.

Changes are found by comparing snapshots; the OS only says when and where to look. So nothing is
lost while the OS watcher is rebuilt for another set of paths, and polling is the same code.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from turngate.files.snapshot import CLOCK_TICK_SECONDS, Snapshot, take_snapshot
from turngate.filesystem import WHOLE_MACHINE, Filesystem, in_pool
from turngate.runtime import Supervisor

if TYPE_CHECKING:
    from watchfiles._rust_notify import RustNotify

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
_STEP_MS = 50
"""How often the listening thread wakes: it bounds idle cost, delay and the time to close."""


class Watch:
    """One registration of a callback for a path. It lasts until it is closed."""

    def __init__(self, watcher: "Watcher", path: str, changed: Callable[[list[str]], None]) -> None:
        self._watcher = watcher
        self.path = path
        self.changed = changed

    def close(self) -> None:
        self._watcher._release(self)


class _Target:
    """A watched path, its last snapshot, and all who watch it."""

    def __init__(self, path: str, snapshot: Snapshot) -> None:
        self.path = path
        self.snapshot = snapshot
        self.watches: set[Watch] = set()


class Watcher:
    """Tells callbacks of changes to paths. One task follows them all, while there are any."""

    def __init__(self, tasks: Supervisor, filesystem: Filesystem = WHOLE_MACHINE) -> None:
        self.polling = False
        """True while the OS refuses to watch."""
        self._tasks = tasks
        self._targets: dict[str, _Target] = {}
        self._outdated = threading.Event()
        self._running = False
        self._closed = False
        self._pool = filesystem.new_pool(3, "turngate-watcher")

    @property
    def paths(self) -> list[str]:
        return sorted(self._targets)

    async def watch(self, path: str, changed: Callable[[list[str]], None]) -> Watch:
        """Report each change from now on to a file, or to a directory's direct children.

        The path need not exist. Raises `OSError` if it cannot be looked at.
        """
        snapshot = await in_pool(self._pool, take_snapshot, path)
        await asyncio.sleep(CLOCK_TICK_SECONDS)  # a later write now leaves another stamp
        if self._closed:
            raise OSError("the server is shutting down")
        if path not in self._targets:
            self._targets[path] = _Target(path, snapshot)
            self._outdated.set()
        watch = Watch(self, path, changed)
        self._targets[path].watches.add(watch)
        if not self._running:
            self._running = True
            self._tasks.spawn("watch files", self._follow())
        return watch

    async def close(self) -> None:
        self._closed = True
        self._targets.clear()
        self._outdated.set()
        await self._tasks.stop()
        await asyncio.to_thread(self._pool.shutdown, cancel_futures=True)

    def _release(self, watch: Watch) -> None:
        if target := self._targets.get(watch.path):
            target.watches.discard(watch)
            if not target.watches:
                del self._targets[watch.path]
                self._outdated.set()

    async def _follow(self) -> None:
        try:
            while self._targets:
                self._outdated.clear()
                await self._listen_until_outdated()
        finally:
            self._outdated.set()
            self._running = False
            self.polling = False

    async def _listen_until_outdated(self) -> None:
        anchors = {each for target in self._targets.values() for each in target.snapshot.anchors}
        try:
            # Dropping the notifier closes it, once the thread that listens has let go too.
            notifier = await in_pool(self._pool, _open_notifier, sorted(anchors))
        except (OSError, RuntimeError, UnicodeError) as error:
            await self._poll_until_outdated(error)
            return
        self.polling = False
        await self._compare(self._targets.values())
        listen = partial(
            notifier.watch,
            debounce_ms=_STEP_MS,
            step_ms=_STEP_MS,
            timeout_ms=0,
            stop_event=self._outdated,
        )
        while not self._outdated.is_set():
            try:
                events = await in_pool(self._pool, listen)
            except RuntimeError:
                return  # it gives up for good on a name that is not UTF-8
            if isinstance(events, str):
                return
            paths = {path for _, path in events}
            if not anchors.isdisjoint(paths):
                return  # an OS watch ends with its directory, even if the name is back already
            places = {os.path.dirname(path) for path in paths}
            await self._compare(
                each for each in self._targets.values() if each.snapshot.anchors & places
            )

    async def _poll_until_outdated(self, error: Exception) -> None:
        await self._compare(self._targets.values())  # which outdates a directory that has just gone
        while not self._outdated.is_set():
            if not self.polling:
                log.warning("the OS cannot watch files (%s); polling instead", error)
                self.polling = True
            await asyncio.sleep(POLL_SECONDS)
            await self._compare(self._targets.values())

    async def _compare(self, targets: Iterable[_Target]) -> None:
        if not (news := await in_pool(self._pool, _look_again, list(targets))):
            return
        # A write that leaves the same stamp comes within this time, so before anyone is told.
        await asyncio.sleep(CLOCK_TICK_SECONDS)
        for target, snapshot, paths in news:
            if snapshot.anchors != target.snapshot.anchors:
                self._outdated.set()
            target.snapshot = snapshot
            for watch in list(target.watches) if paths else ():
                watch.changed(paths)


def _open_notifier(directories: list[str]) -> "RustNotify":
    # Not `awatch`: it does not say when it has started, and takes settings from the environment.
    from watchfiles._rust_notify import RustNotify

    return RustNotify(
        directories,
        debug=False,
        force_polling=False,
        poll_delay_ms=0,
        recursive=False,
        ignore_permission_denied=False,
    )


def _look_again(targets: list[_Target]) -> list[tuple[_Target, Snapshot, list[str]]]:
    news = []
    for target in targets:
        try:
            snapshot = take_snapshot(target.path)
            paths = snapshot.differences(target.snapshot)
        except OSError:
            # It has become unreadable or too large: say that it changed, without naming children.
            snapshot = Snapshot({}, target.snapshot.anchors)
            paths = [target.path]
        if snapshot != target.snapshot:
            news.append((target, snapshot, paths))
    return news
