"""Lists Codex's threads in our store, in the background, and copies one when its history is wanted.

A copy follows its file until the thread is continued here. From then on it is ours.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from turngate.config.loader import ConfigLoader
from turngate.core.threads import Threads
from turngate.filesystem import in_pool
from turngate.importer.codex.files import RolloutFiles, RolloutLine
from turngate.importer.codex.head import read_head
from turngate.importer.codex.replay import Replay
from turngate.importer.transcript import stamp_of
from turngate.protocol.errors import RpcError
from turngate.protocol.settings import ThreadSetup
from turngate.providers.pool import Providers
from turngate.runtime import Refresher, Supervisor
from turngate.store.records import END, Erase, ThreadRecord
from turngate.store.rollouts import Rollout, Rollouts
from turngate.threads.overrides import resolve_settings
from turngate.threads.thread import Thread

log = logging.getLogger(__name__)
_FILES_A_BATCH = 50
_OTHER_COPY_SECONDS = 60
_POLL_SECONDS = 0.05
_QUICK_SECONDS = 0.02
_RESCAN_SECONDS = 10
_FIRST_PAGE_SECONDS = 0.5


class CodexThreads:
    """Keeps the store's index of Codex's rollout files, and copies a thread on demand."""

    def __init__(
        self,
        root: Path,
        threads: Threads,
        loader: ConfigLoader,
        providers: Providers,
        pool: Executor,
        workers: Supervisor,
    ) -> None:
        self._root = root
        self._threads = threads
        self._pool = pool
        self._loader = loader
        self._providers = providers
        self._known = Rollouts(threads.store.database)
        self.indexer = Refresher("index of Codex's threads", self._index, workers)
        self._first_page = asyncio.Event()
        self._scanned_at = -float(_RESCAN_SECONDS)
        self._scan_seconds = float("inf")

    async def before_listing(self) -> None:
        """Bring the index up to date for a list of threads.

        A small home is looked at anew. A large one holds up only the first list, briefly.
        """
        is_small = self._scan_seconds < _QUICK_SECONDS
        is_due = is_small or time.monotonic() - self._scanned_at > _RESCAN_SECONDS
        if is_due and not self.indexer.refreshing:
            if is_small:
                self._first_page.clear()
            self.indexer.mark()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_PAGE_SECONDS):
                await self._first_page.wait()

    async def id_at(self, path: str) -> str:
        """The id of the thread in a rollout file, which is indexed if it lies elsewhere."""
        files = await in_pool(self._pool, RolloutFiles, self._root)
        try:
            rollout, record = await in_pool(self._pool, read_head, path, files)
        except (OSError, ValueError) as error:
            raise RpcError(f"no rollout found at {path}: {error}", "threadNotFound") from None
        if record.id not in files.current:  # which would win
            await self._known.note([(rollout, record)])
        return record.id

    async def fetch(self, thread_id: str, history: bool) -> None:
        """Index a thread that is not loaded, and copy its history if that is wanted."""
        stored = await self._threads.store.thread(thread_id)
        known = await self._known.get(thread_id)
        if (stored or known) and not (known and history):
            return
        # The files are looked at anew, since Codex may have moved or reverted the thread.
        files = await in_pool(self._pool, RolloutFiles, self._root)
        path = files.current.get(thread_id) or (known and known.path)
        if not path:
            return
        try:
            rollout, record = await in_pool(self._pool, read_head, path, files)
            await self._known.note([(rollout, record)])
            if history and not (known and known.copied_stamp == rollout.stamp):
                lines = await in_pool(self._pool, files.whole_history, path)
                async with self._threads.queue_of(thread_id):
                    await self._copy_or_wait(rollout, lines)
        except (OSError, ValueError) as error:
            if not await self._is_copied(thread_id):
                raise RpcError(f"cannot read {path}: {error}", "rolloutUnreadable") from None

    async def _index(self) -> None:
        started = time.monotonic()
        try:
            known = await self._known.all()
            files = await in_pool(self._pool, RolloutFiles, self._root)
            deleted = await self._known.deleted()
            changed, gone = await in_pool(self._pool, _compare, known, deleted, files)
            for start in range(0, len(changed), _FILES_A_BATCH):
                batch = changed[start : start + _FILES_A_BATCH]
                await self._known.note(await in_pool(self._pool, _heads, batch, files))
                self._first_page.set()
            if gone:
                await self._known.forget(gone)
        finally:
            self._first_page.set()
            self._scanned_at = time.monotonic()
            self._scan_seconds = self._scanned_at - started

    async def _is_copied(self, thread_id: str) -> bool:
        known = await self._known.get(thread_id)
        return bool(known and known.copied_stamp)

    async def _copy_or_wait(self, rollout: Rollout, lines: Iterator[RolloutLine]) -> None:
        """Copy a thread, or wait while another server that holds it may be copying it."""
        deadline = time.monotonic() + _OTHER_COPY_SECONDS
        while rollout.thread_id not in self._threads.loaded:
            try:
                async with self._threads.claimed(rollout.thread_id) as thread:
                    await self._copy_if_due(thread, rollout.stamp, lines)
                return
            except RpcError as error:
                if error.reason == "threadNotFound":  # deleted here, as the caller will say
                    return
                if error.reason != "threadHasWriter" or time.monotonic() > deadline:
                    raise
            if await self._is_copied(rollout.thread_id):
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _copy_if_due(self, thread: Thread, stamp: str, lines: Iterator[RolloutLine]) -> None:
        known = await self._known.get(thread.id)  # only under the claim does it hold still
        if (
            not known
            or known.copied_stamp == stamp
            or known.copied_state not in (None, _state(thread))
        ):
            return
        await self._known.copied(thread.id, None, None)  # so that a crash leads to a new copy
        await thread.commit(
            Erase(0, END), reverts=thread.record.reverts + bool(thread.log.last_seq)
        )
        thread.log.last_seq = 0
        replay = Replay(thread.record.cwd, thread.log.next_seq)
        while (changes := await in_pool(self._pool, replay.batch, lines)) is not None:
            await thread.commit(*changes)
        await thread.commit(usage=replay.usage, **await self._settings(thread, replay))
        thread.log.last_seq = await self._threads.store.last_seq(thread.id)
        await self._known.copied(thread.id, stamp, _state(thread))

    async def _settings(self, thread: Thread, replay: Replay) -> dict[str, Any]:
        """The thread's folder and model, and the user's own policies rather than the file's."""
        kept = thread.settings
        setup = ThreadSetup(cwd=str(replay.settings.get("cwd") or kept.cwd))
        config = await self._loader.load(setup.cwd)
        with contextlib.suppress(RpcError):  # a provider that is not configured any more
            config.provider(kept.model_provider)
            model = str(replay.settings.get("model") or kept.model) or None
            setup = replace(setup, model=model, model_provider=kept.model_provider)
        settings, _ = await resolve_settings(
            None, setup, loader=self._loader, providers=self._providers
        )
        return settings.columns()


def _compare(
    known: dict[str, Rollout], deleted: set[str], files: RolloutFiles
) -> tuple[list[str], list[str]]:
    """The files that have changed, newest first, and the threads whose files are gone."""
    changed = []
    for thread_id, path in sorted(files.current.items(), reverse=True):
        if thread_id in deleted:
            continue
        seen = known.get(thread_id)
        now = (path, _stamp(path), files.names.get(thread_id))
        if not seen or (seen.path, seen.stamp, seen.name) != now:
            changed.append(path)
    missing = (each for each in known.values() if each.thread_id not in files.current)
    gone = [each.thread_id for each in missing if not (each.copied_stamp or _stamp(each.path))]
    return changed, gone


def _heads(paths: list[str], files: RolloutFiles) -> list[tuple[Rollout, ThreadRecord]]:
    heads = []
    for path in paths:
        try:
            heads.append(read_head(path, files))
        except (OSError, ValueError) as error:
            log.info("%s is not listed: %s", path, error)
    return heads


def _state(thread: Thread) -> str:
    """A mark that changes whenever a thread is continued or reverted here."""
    return f"{thread.record.reverts}.{thread.log.last_seq}"


def _stamp(path: str) -> str | None:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None
