"""Lists Codex's threads in our store, in the background, and copies one when its history is wanted.

A copy follows its file until the thread is continued here. From then on it is ours.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from turngate.config.loader import ConfigLoader
from turngate.importer.codex import files
from turngate.importer.codex.head import read_head
from turngate.importer.codex.replay import Replay
from turngate.importer.transcript import stamp_of
from turngate.protocol.errors import RpcError
from turngate.protocol.settings import ThreadSetup
from turngate.providers.pool import Providers
from turngate.runtime import Refresher, Supervisor
from turngate.store.records import END, Erase, ThreadRecord
from turngate.store.rollouts import Rollout, Rollouts
from turngate.threads.loaded import Threads
from turngate.threads.settings import set_up
from turngate.threads.thread import Thread

T = TypeVar("T")
log = logging.getLogger(__name__)
_FILES_A_BATCH, _LINES_A_BATCH = 50, 200
_QUICK_SECONDS, _RESCAN_SECONDS, _FIRST_PAGE_SECONDS = 0.02, 10, 0.5


class CodexThreads:
    def __init__(
        self,
        root: Path,
        threads: Threads,
        loader: ConfigLoader,
        providers: Providers,
        pool: Executor,
        workers: Supervisor,
    ) -> None:
        self._root, self._threads, self._pool = root, threads, pool
        self._loader, self._providers = loader, providers
        self._known = Rollouts(threads.store.database)
        self.indexer = Refresher("index of Codex's threads", self._index, workers)
        self._first_page = asyncio.Event()
        self._scanned_at, self._scan_seconds = -float(_RESCAN_SECONDS), float("inf")

    async def before_listing(self) -> None:
        """A small home is looked at anew. A large one holds up only the first list, briefly."""
        if self._scan_seconds < _QUICK_SECONDS and not self.indexer.refreshing:
            self._first_page.clear()
            self.indexer.mark()
        elif time.monotonic() - self._scanned_at > _RESCAN_SECONDS and not self.indexer.refreshing:
            self.indexer.mark()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_PAGE_SECONDS):
                await self._first_page.wait()

    async def id_at(self, path: str) -> str:
        try:
            rollout, record = await self._off_loop(self._head, path)
        except (OSError, ValueError) as error:
            raise RpcError(f"no rollout found at {path}: {error}", "threadNotFound") from None
        if not await self._known.get(record.id):
            await self._known.note([(rollout, record)])
        return record.id

    async def fetch(self, thread_id: str, history: bool) -> None:
        """Before a thread that is not loaded is read or claimed: index it, and copy its history."""
        known = await self._known.get(thread_id)
        if not (known or await self._threads.store.thread(thread_id)):
            known = await self._index_one(thread_id)
        if (
            known
            and history
            and (stamp := await self._off_loop(_stamp, known.path)) != known.copied_stamp
        ):
            known = known if stamp else await self._index_one(thread_id) or known
            async with self._threads.queue_of(thread_id):
                await self._copy_if_due(known.thread_id)

    async def _index(self) -> None:
        started = time.monotonic()
        try:
            known = await self._known.all()
            names = await self._off_loop(files.read_names, self._root)
            changed, gone = await self._off_loop(self._compare, known, names)
            while changed:
                batch, changed = changed[:_FILES_A_BATCH], changed[_FILES_A_BATCH:]
                await self._known.note(await self._off_loop(self._heads, batch, names))
                self._first_page.set()
            if gone:
                await self._known.forget(gone)
        finally:
            self._first_page.set()
            self._scanned_at = time.monotonic()
            self._scan_seconds = self._scanned_at - started

    def _compare(
        self, known: dict[str, Rollout], names: dict[str, str]
    ) -> tuple[list[str], list[str]]:
        """The files that have changed, newest first, and the threads whose files are gone."""
        current, changed = files.current_files(self._root), []
        for thread_id, path in sorted(current.items(), reverse=True):
            seen = known.get(thread_id)
            if not seen or (seen.path, seen.stamp, seen.name) != (
                path,
                _stamp(path),
                names.get(thread_id),
            ):
                changed.append(path)
        missing = (each for each in known.values() if each.thread_id not in current)
        return changed, [
            each.thread_id for each in missing if not (each.copied_stamp or _stamp(each.path))
        ]

    def _head(self, path: str) -> tuple[Rollout, ThreadRecord]:
        return read_head(os.path.abspath(path), self._root, files.read_names(self._root))

    def _heads(self, paths: list[str], names: dict[str, str]) -> list[tuple[Rollout, ThreadRecord]]:
        heads = []
        for path in paths:
            try:
                heads.append(read_head(path, self._root, names))
            except (OSError, ValueError) as error:
                log.info("skipped a rollout: %s", error)
        return heads

    async def _index_one(self, thread_id: str) -> Rollout | None:
        if path := (await self._off_loop(files.current_files, self._root)).get(thread_id):
            names = await self._off_loop(files.read_names, self._root)
            await self._known.note(await self._off_loop(self._heads, [path], names))
        return await self._known.get(thread_id)

    async def _copy_if_due(self, thread_id: str) -> None:
        known = await self._known.get(thread_id)
        stamp = await self._off_loop(_stamp, known.path) if known else None
        if not known or stamp == known.copied_stamp or thread_id in self._threads.loaded:
            return
        try:
            async with self._threads.claimed(thread_id) as thread:
                if stamp and known.copied_state in (None, _state(thread)):
                    await self._copy(thread, known.path)
                    await self._known.copied(thread_id, stamp, _state(thread))
        except (OSError, ValueError) as error:
            raise RpcError(
                f"cannot read the rollout of {thread_id}: {error}", "rolloutUnreadable"
            ) from None
        except RpcError as error:
            # Another server writes it, so it is theirs. If it was deleted here, the caller says so.
            if not (
                error.reason == "threadNotFound"
                or (error.reason == "threadHasWriter" and known.copied_stamp)
            ):
                raise

    async def _copy(self, thread: Thread, path: str) -> None:
        lines = await self._off_loop(files.whole_history, path, self._root)
        await self._known.copied(thread.id, None, None)  # so that a crash leads to a new copy
        await thread.commit(
            Erase(0, END), reverts=thread.record.reverts + bool(thread.log.last_seq)
        )
        thread.log.last_seq = 0
        replay = Replay(thread.record.cwd, thread.log.next_seq)
        while await self._off_loop(_read_batch, lines, replay):
            await thread.commit(*replay.changes())
        await thread.commit(usage=replay.usage, **await self._settings(thread, replay))
        thread.log.last_seq = await self._threads.store.last_seq(thread.id)

    async def _settings(self, thread: Thread, replay: Replay) -> dict[str, Any]:
        """The thread's folder and model, and the user's own policies rather than the file's."""
        kept = thread.settings
        setup = ThreadSetup(cwd=str(replay.settings.get("cwd") or kept.cwd))
        config = await self._loader.load(setup.cwd)
        with contextlib.suppress(RpcError):  # a provider that is not configured any more
            config.provider(kept.model_provider)
            model = str(replay.settings.get("model") or kept.model) or None
            setup = replace(setup, model=model, model_provider=kept.model_provider)
        settings, _ = await set_up(None, setup, self._loader, self._providers)
        return settings.columns()

    async def _off_loop(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)


def _read_batch(lines: Iterator[files.Line], replay: Replay) -> bool:
    any_read = False
    for line in itertools.islice(lines, _LINES_A_BATCH):
        replay.read(line)
        any_read = True
    return any_read


def _state(thread: Thread) -> str:
    return f"{thread.record.reverts}.{thread.log.last_seq}"


def _stamp(path: str) -> str | None:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None
