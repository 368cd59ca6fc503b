"""Keeps up with the skill roots that anyone has registered, and says which files changed.

The watcher only prompts a new scan; comparing scans gives the changes. A slow poll covers what is
not watched, such as a root that does not exist, so a user with no skills never starts the watcher.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable

from turngate.files.watcher import POLL_SECONDS, Watch, Watcher
from turngate.runtime import Supervisor
from turngate.skills.roots import Root
from turngate.skills.scan import Scan, Scans

MAX_WATCHES_PER_ROOT = 256
_POLLED_PATHS_PER_SECOND = 200


class Registration:
    """One holder's interest in some roots, which lasts until it is closed."""

    def __init__(self, follower: "Follower", roots: Iterable[Root]) -> None:
        self._follower = follower
        self.roots = tuple(roots)

    def close(self) -> None:
        roots = self.roots
        self.roots = ()
        for root in roots:
            self._follower._release(root)


class Followed:
    """What is known of one root that somebody holds, and the watches on its paths."""

    def __init__(self, root: Root, scan: Scan | None) -> None:
        self.root = root
        self.holders = 0
        self.since = time.time_ns()
        self.scan = scan
        """The state that clients are taken to know."""
        self.watches: dict[str, Watch] = {}

    def changes(self, scan: Scan) -> set[str]:
        """Take a newer scan, and give the files that differ in it."""
        old = self.scan
        self.scan = scan
        if old:
            return {path for path, _ in old.contents.items() ^ scan.contents.items()}
        return scan.changed_since(self.since)

    def keep_only(self, paths: Iterable[str]) -> None:
        for path in self.watches.keys() - paths:
            self.watches.pop(path).close()


class Follower:
    """Scans the registered roots again whenever a watch or the poll prompts it."""

    def __init__(
        self,
        tasks: Supervisor,
        scans: Scans,
        watcher_factory: Callable[[], Watcher],
        changed: Callable[[set[str]], None],
    ) -> None:
        self._tasks = tasks
        self._scans = scans
        self._changed = changed
        self._watcher_factory = watcher_factory
        self.followed: dict[Root, Followed] = {}
        self._due: set[Root] = set()
        self._wake = asyncio.Event()
        self._running = False

    def register(self, roots: Iterable[Root]) -> Registration:
        held = []
        for root in roots:
            if root not in self.followed:
                self.followed[root] = Followed(root, self._scans.latest.get(root))
                self._prompt(root)
            self.followed[root].holders += 1
            held.append(self.followed[root].root)  # one copy for all holders
        if self.followed and not self._running:
            self._running = True
            self._tasks.spawn("follow skills", self._follow())
        return Registration(self, held)

    async def close(self) -> None:
        await self._tasks.stop()
        while self.followed:
            self.followed.popitem()[1].keep_only(())

    def _release(self, root: Root) -> None:
        if followed := self.followed.get(root):
            followed.holders -= 1
            if not followed.holders:
                self.followed.pop(root).keep_only(())
        if not self.followed:
            self._wake.set()

    def _prompt(self, root: Root) -> None:
        self._due.add(root)
        self._wake.set()

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        polled_at = loop.time()
        try:
            while self.followed:
                self._wake.clear()
                due = self._due
                self._due = set()
                await self._check([root for root in due if root in self.followed])
                # The more there is to poll, the more rarely, so that an idle server stays idle.
                paths = sum(len(each.scan.stamps) for each in self.followed.values() if each.scan)
                pause = max(POLL_SECONDS, paths / _POLLED_PATHS_PER_SECOND)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(polled_at + pause):
                        await self._wake.wait()
                if not self._wake.is_set() or loop.time() >= polled_at + pause:
                    polled_at = loop.time()
                    self._due.update(self.followed)
        finally:
            self._running = False

    async def _check(self, roots: list[Root]) -> None:
        changed: set[str] = set()
        scans = await self._scans.current(roots)
        for scan in scans:
            if followed := self.followed.get(scan.root):
                changed |= followed.changes(scan)
        self._changed(changed)
        for scan in scans:
            if followed := self.followed.get(scan.root):
                await self._watch(scan, followed)

    async def _watch(self, scan: Scan, followed: Followed) -> None:
        # Of a tree that is too large, only the root and the skills themselves.
        whole = not scan.truncated and len(scan.stamps) <= MAX_WATCHES_PER_ROOT
        wanted = list(scan.stamps) if whole else [scan.root.path, *scan.contents]
        wanted = [path for path in wanted if scan.stamps[path]][:MAX_WATCHES_PER_ROOT]
        followed.keep_only(wanted)
        if missing := [path for path in wanted if path not in followed.watches]:
            starts = [self._start(path, scan.root, followed) for path in missing]
            await asyncio.wait([self._tasks.spawn("start a watch", each) for each in starts])

    async def _start(self, path: str, root: Root, followed: Followed) -> None:
        with contextlib.suppress(OSError):  # the poll covers it
            watch = await self._watcher_factory().watch(path, lambda _: self._prompt(root))
            followed.watches[path] = watch
            self._prompt(root)  # for what changed between the scan and now
            if not followed.holders:
                followed.keep_only(())
