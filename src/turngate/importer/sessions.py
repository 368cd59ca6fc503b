"""Imports one chat history into its thread, or what it has gained since the last time.

Each batch is saved together with the place in the file that it reaches. A new thread is listed
only with the last one, so nobody sees half of it, and after a crash the next import goes on.
"""

import asyncio
import time
from concurrent.futures import Executor
from typing import Any

import msgspec
from msgspec.structs import replace

from turngate.config.loader import ConfigLoader
from turngate.filesystem import in_pool
from turngate.importer.recorder import ChatEvent, Recorder, State
from turngate.importer.transcript import ChatFile, Position
from turngate.principal import name_of
from turngate.protocol.imports import Success
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import new_id
from turngate.providers.pool import Providers
from turngate.store.imports import ImportedSession, Imports
from turngate.store.records import Field, ThreadRecord
from turngate.text import CHARS_PER_TOKEN
from turngate.threads.overrides import configured
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

_STEP_SECONDS = 0.005


class _Bookmark(msgspec.Struct):
    """How far the import of a chat has come, as the ledger stores it."""

    position: Position = msgspec.field(default_factory=Position)
    state: State = msgspec.field(default_factory=State)
    title: str | None = None
    """The name that the import gave the thread. Another one is the user's, and stays."""


async def blank_record(cwd: str, loader: ConfigLoader, providers: Providers) -> ThreadRecord:
    """The record of an empty thread with the user's own settings.

    If they name no model, the first resume picks one.
    """
    config = await loader.load(cwd)
    settings = Settings(
        cwd=cwd,
        model=config.settings.model or "",
        model_provider=await providers.default_provider(config),
        **configured(config),
    )
    return ThreadRecord(
        id=new_id(),
        source="vscode",  # which the UI's resume picker asks for
        owner=name_of(config.user),
        created_ms=0,
        updated_ms=0,
        recency_ms=0,
        **settings.columns(),
    )


async def extend(thread: Thread, path: str, ledger: Imports, pool: Executor) -> Success | None:
    """Add what is new in a chat's file to its thread, or give None if nothing is.

    The caller holds the thread's queue.
    """
    if thread.turn:
        raise ValueError(f"thread {thread.id} is in the middle of a turn; retry when that ends")
    await thread.log.commit()
    session = await ledger.session(path)  # another server may have moved it before our claim
    assert session
    bookmark = msgspec.json.decode(session.bookmark, type=_Bookmark)
    await _rejoin(thread, bookmark.state)
    transcript = ChatFile(path, bookmark.position)
    recorder = Recorder(thread.record.cwd, thread.log.next_seq, bookmark.state)
    grown = session.stamp is None
    start = bookmark.position.offset
    while not transcript.at_end:
        events = await in_pool(pool, transcript.read)
        await _record(recorder, events)
        fields = _times(thread.record, events)
        grown = grown or bool(events)
        if events:
            last = TokenCounts(bookmark.state.context_bytes // CHARS_PER_TOKEN)
            fields["usage"] = replace(thread.record.usage, last=last)
        if transcript.at_end:
            fields |= _names(thread.record, bookmark)
        stamp = transcript.stamp if transcript.at_end else None
        session = ImportedSession(path, thread.id, stamp, bookmark=msgspec.json.encode(bookmark))
        changes = [*recorder.take(), *(Field(name, value) for name, value in fields.items())]
        await ledger.extend_session(session, changes)
        thread.history.unload()
        for name, value in fields.items():
            setattr(thread.record, name, value)
    left_out = _left_out(transcript, recorder)
    success = Success(
        "SESSIONS",
        cwd=thread.record.cwd,
        source=path,
        target=thread.id,
        title=bookmark.title,
        left_out=left_out,
    )
    return success if grown or (left_out and bookmark.position.offset > start) else None


async def drop_if_stranded(thread: Thread, path: str, ledger: Imports, pool: Executor) -> None:
    """Delete the half of a new thread that a crash left, if its file can no longer finish it."""
    if thread.record.listed or not (session := await ledger.session(path)):
        return
    position = msgspec.json.decode(session.bookmark, type=_Bookmark).position
    try:
        await in_pool(pool, ChatFile(path, position).read)
    except (OSError, ValueError):
        await thread.log.store.delete(thread.id)


async def _rejoin(thread: Thread, state: State) -> None:
    """Make what is new start a turn of its own, if the thread has gone its own way since."""
    if state.turn and state.turn.id != await thread.log.store.latest_turn_id(thread.id):
        state.turn = None
        state.awaited = {}
        state.mark = 0
        state.bytes_since_mark = 0
        state.context_bytes = thread.record.usage.last.total_tokens * CHARS_PER_TOKEN


async def _record(recorder: Recorder, events: list[ChatEvent]) -> None:
    """Record events on the loop, which numbers the thread's log, and let other work in between."""
    began = time.monotonic()
    for event in events:
        recorder.add(event)
        if time.monotonic() - began >= _STEP_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()


def _times(record: ThreadRecord, events: list[ChatEvent]) -> dict[str, Any]:
    if not events:
        return {}
    latest = max(event.at_ms for event in events)
    return {
        "created_ms": record.created_ms or events[0].at_ms,
        "updated_ms": max(record.updated_ms, latest),
        "recency_ms": max(record.recency_ms, latest),
    }


def _names(record: ThreadRecord, bookmark: _Bookmark) -> dict[str, Any]:
    position = bookmark.position
    renamed = record.name != bookmark.title
    bookmark.title = position.title
    name = record.name if renamed else position.title
    return {"name": name, "preview": record.preview or position.preview, "listed": True}


def _left_out(transcript: ChatFile, recorder: Recorder) -> list[str]:
    counts = {**transcript.left_out, "tool results with no call": recorder.stray_results}
    notes = [f"{what}: {count}" for what, count in counts.items() if count]
    if transcript.first_lost_line:
        notes.append(f"the first line that could not be read is line {transcript.first_lost_line}")
    if recorder.shortened:
        notes.append("the start of the chat can be read, but is too far back for a model to see")
    return notes
