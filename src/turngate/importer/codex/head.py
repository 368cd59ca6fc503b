"""What a list of threads shows of a rollout. It comes from the start of the file alone."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from turngate.importer.codex.files import NAME, RolloutFiles, RolloutLine, own_lines
from turngate.importer.codex.shown import MALFORMED, item_of
from turngate.importer.transcript import stamp_of
from turngate.protocol.items import TextInput, UserMessage
from turngate.protocol.policy import ReadOnly
from turngate.protocol.threads import GitInfo
from turngate.protocol.wire import UUID
from turngate.store.records import ThreadRecord
from turngate.store.rollouts import Rollout
from turngate.threads.settings import Settings
from turngate.threads.views import PREVIEW_CHARS

_HEAD_LINES = 200
_SOURCES = {"cli": "cli", "vscode": "vscode", "exec": "exec", "mcp": "appServer"}


class _Git(msgspec.Struct):
    """The checkout that a thread began on, as its first record gives it."""

    commit_hash: str | None = None
    branch: str | None = None


class _Meta(msgspec.Struct):
    """The `session_meta` record, which says whose thread a rollout holds."""

    id: Annotated[str, msgspec.Meta(pattern=rf"^{UUID}\Z")]
    cwd: str
    source: Any = "cli"
    originator: str | None = None
    model_provider: str | None = None
    forked_from_id: str | None = None
    git: _Git | None = None


def read_head(path: str, files: RolloutFiles) -> tuple[Rollout, ThreadRecord]:
    """A rollout's index entry and thread record. Raises OSError or ValueError if it is none."""
    path = os.path.abspath(path)
    status = os.stat(path)
    meta, first = _meta(path)
    changed = status.st_mtime_ns // 1_000_000
    created, model, preview = _opening(files.whole_history(path), meta.id)
    # The copy gives it the user's own policies, before any turn can run.
    settings = Settings(
        cwd=os.path.abspath(meta.cwd),
        model=model,
        model_provider=meta.model_provider or "openai",
        approval_policy="untrusted",
        approvals_reviewer="user",
        sandbox_policy=ReadOnly(),
    )
    archived = Path(path).is_relative_to(files.archive)
    record = ThreadRecord(
        id=meta.id,
        created_ms=created or first.at_ms,
        updated_ms=changed,
        recency_ms=changed,
        source=_SOURCES.get(str(meta.source), "unknown"),
        originator=meta.originator,
        forked_from_id=meta.forked_from_id,
        name=files.names.get(meta.id),
        preview=(preview or "").strip()[:PREVIEW_CHARS],
        listed=preview is not None,
        archived=archived,
        git_info=GitInfo(meta.git.commit_hash, meta.git.branch) if meta.git else None,
        **settings.columns(),
    )
    return Rollout(meta.id, path, stamp_of(status), name=record.name, archived=archived), record


def _meta(path: str) -> tuple[_Meta, RolloutLine]:
    """A rollout's own description, and the line that it comes from.

    If the first line is torn, the file's name still gives the id, and a turn the folder.
    """
    named = NAME.fullmatch(os.path.basename(path))
    for line in itertools.islice(own_lines(path), _HEAD_LINES):
        if line.type == "turn_context" and named:
            return msgspec.convert({"id": named[1], "cwd": line.payload.get("cwd")}, _Meta), line
        if line.type == "session_meta":
            meta = msgspec.convert(line.payload, _Meta)
            if named and meta.id != named[1]:
                raise ValueError(f"its name is not that of the thread in it, {meta.id}")
            return meta, line
    raise ValueError("it has no session_meta record")


def _opening(lines: Iterator[RolloutLine], thread_id: str) -> tuple[int, str, str | None]:
    """When the thread began, its first model and its first prompt."""
    created = 0
    model = ""
    for line in itertools.islice(lines, _HEAD_LINES):
        if line.type == "session_meta" and line.payload.get("id") == thread_id:
            created = created or line.at_ms
        elif line.type == "turn_context":
            model = model or str(line.payload.get("model", ""))
        elif line.type == "event_msg":
            with contextlib.suppress(*MALFORMED):
                match item_of(line.payload)[0]:
                    case UserMessage(content=[TextInput(text=prompt), *_]):
                        return created, model, prompt
    return created, model, None
