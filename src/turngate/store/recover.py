"""Replaces a damaged SQLite store by a new one with all that could be read. All of it blocks.

The damaged files are only read, and then moved into a folder of their own.
"""

import contextlib
import fcntl
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from turngate.disk import sync_folder
from turngate.principal import Principal
from turngate.protocol.wire import now_ms
from turngate.store import privacy, rows, users
from turngate.store.damage import MAX_FORMAT
from turngate.store.keys import KeyFolder
from turngate.store.locks import Locks
from turngate.store.pages import PageFile
from turngate.store.records import StoreError, ThreadRecord
from turngate.store.salvage import Losses, Salvage
from turngate.store.sql import insert, migrations
from turngate.store.sqlite_file import FILE_NAME, SqliteConnection, opening, store_files

SettingsMaker = Callable[[str, str, str], bytes]
"""Gives the settings for a thread that has lost its own, from its folder, model and provider."""
UNKNOWN_OWNER = "lost+found"
"""The removed user who gets each thread whose owner is lost."""
_DRAFT = "store.recovering"


class Recovery(NamedTuple):
    """What a recovery did."""

    names: dict[str, str]
    """The name, or else the first prompt, of each thread in the new store."""
    losses: Losses
    kept_in: Path
    """The folder that now has the damaged files."""


def recover(folder: Path, keys: KeyFolder, make_settings: SettingsMaker) -> Recovery:
    files = store_files(folder / FILE_NAME)
    draft = files[0].with_name(_DRAFT) / FILE_NAME
    try:
        with opening(folder), _reading_alone(files) as source:
            version = source.user_version or 0
            if version <= MAX_FORMAT:
                migrations(version, "sqlite")  # refuses a newer format
            shutil.rmtree(draft.parent, ignore_errors=True)
            privacy.make_folder(draft.parent)
            try:
                with contextlib.closing(SqliteConnection(draft, Locks(None), keys)) as target:
                    names, losses = _fill(target, source, make_settings)
                return Recovery(names, losses, _swap(files, draft))
            finally:
                shutil.rmtree(draft.parent, ignore_errors=True)
    except (apsw.Error, OSError) as error:
        raise StoreError(f"it was not recovered: {error}") from None


@contextlib.contextmanager
def _reading_alone(files: list[Path]) -> Iterator[PageFile]:
    database_path, wal_path, _ = files
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(database_path.open("r+b"))  # the lock needs the "+"
        try:  # each SQLite connection to it holds a lock of this kind for as long as it is open
            fcntl.lockf(database, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise StoreError(f"{database_path} is in use; stop its servers first") from None
        wal = stack.enter_context(wal_path.open("rb")) if wal_path.exists() else None
        yield PageFile.open(database, wal)


def _fill(
    target: SqliteConnection, source: PageFile, make_settings: SettingsMaker
) -> tuple[dict[str, str], Losses]:
    db = target.raw
    db.pragma("journal_mode", "delete")  # in the log, a write's time grows with its size squared
    with target.transaction():
        salvage = Salvage(source, db)
        losses = salvage.run()
        for (thread_id,) in db.execute("SELECT thread_id FROM deletions").fetchall():
            losses.named.pop(str(thread_id), None)
        with_history = {str(row[0]) for row in db.execute(_WITHOUT_A_THREAD)}
        for thread_id in sorted({*with_history, *salvage.thread_remains}):
            if not db.execute("SELECT 1 FROM threads WHERE id = ?", (thread_id,)).get:
                remains = salvage.thread_remains.get(thread_id, {})
                record = _stand_in(db, thread_id, remains=remains, make_settings=make_settings)
                target.perform(partial(rows.apply, thread_id=thread_id, changes=[record]))
                losses.named[thread_id]["threads"] = 1
        if "turns" in losses.unnamed or any(lost["turns"] for lost in losses.named.values()):
            db.execute(_STAND_IN_TURNS)
        _restore_owners(target, salvage, losses)
    target.seal()
    target.rewrite()
    db.pragma("journal_mode", "wal")
    names = db.execute("SELECT id, coalesce(name, preview) FROM threads")
    return {str(thread_id): str(name) for thread_id, name in names}, losses


def _restore_owners(target: SqliteConnection, salvage: Salvage, losses: Losses) -> None:
    """Leave no user's thread without an owner, since it would then run as the server itself."""
    db = target.raw
    for thread_id, owner in salvage.indexed_owners():
        db.execute(_PUT_OWNER, (thread_id, owner))
        if lost := losses.named.get(thread_id):
            del lost["thread_owners"]
            if not lost:
                del losses.named[thread_id]
    if not db.execute(_HAS_HAD_USERS).get:
        return
    unowned = (str(row[0]) for row in db.execute(_WITHOUT_AN_OWNER).fetchall())
    if orphans := [*filter(salvage.may_have_had_an_owner, unowned)]:
        nobody = users.UserRecord(Principal(UNKNOWN_OWNER), removed=True)
        target.perform(lambda db: users.put(db, nobody))
    for thread_id in orphans:
        db.execute(_PUT_OWNER, (thread_id, UNKNOWN_OWNER))
        losses.named[thread_id]["thread_owners"] = 1


def _stand_in(
    db: apsw.Connection, thread_id: str, *, remains: dict[str, Any], make_settings: SettingsMaker
) -> ThreadRecord:
    """A record for a thread whose own is lost, from what is left of that and of its history."""
    provider, model = db.execute(_LAST_MODEL, (thread_id,)).get or ("", "")
    first_ms, last_ms = db.execute(_TIMES, (thread_id,)).get
    fields: dict[str, Any] = {"cwd": "/", "model": model, "provider": provider, "source": "vscode"}
    fields |= {"name": "Recovered thread", "preview": ""}
    fields |= {name: remains[name] for name in fields if isinstance(remains.get(name), str)}
    plain_settings = make_settings(fields["cwd"], fields["model"], fields["provider"])
    return ThreadRecord(
        id=thread_id,
        created_ms=first_ms or now_ms(),
        updated_ms=last_ms or now_ms(),
        recency_ms=last_ms or now_ms(),
        effort=None,
        listed=True,
        archived=remains.get("archived") == 1,
        settings=remains.get("settings") or plain_settings,
        **fields,
    )


def _swap(files: list[Path], draft: Path) -> Path:
    """Moves the damaged files aside and the new store into their place."""
    folder = files[0].parent
    prefix = time.strftime("before-recovery-%Y-%m-%d-")
    kept_in = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
    for path in files:
        if path.exists():
            privacy.restrict(path.rename(kept_in / path.name), 0o600)
    sync_folder(kept_in)
    sync_folder(folder)  # the old log must be gone before the new store could be taken for its own
    draft.rename(files[0])
    sync_folder(folder)
    return kept_in


_WITHOUT_A_THREAD = """
    SELECT thread_id FROM items UNION SELECT thread_id FROM context
    UNION SELECT thread_id FROM turns
    EXCEPT SELECT id FROM threads EXCEPT SELECT thread_id FROM deletions"""
_PUT_OWNER = insert("thread_owners", 2)
_WITHOUT_AN_OWNER = "SELECT id FROM threads EXCEPT SELECT thread_id FROM thread_owners"
_HAS_HAD_USERS = """
    SELECT 1 FROM users UNION ALL SELECT 1 FROM thread_owners UNION ALL SELECT 1 FROM charges
    UNION ALL SELECT 1 FROM audit LIMIT 1"""
_LAST_MODEL = """
    SELECT provider, model FROM requests ORDER BY thread_id = ? DESC, turn_ms DESC LIMIT 1"""
_TIMES = "SELECT min(started_ms), max(started_ms) FROM items WHERE thread_id = ?"
# A turn's number comes before those of its items.
_STAND_IN_TURNS = """
    INSERT INTO turns
    SELECT thread_id, min(seq) - 1, turn_id, 'interrupted', min(started_ms), max(completed_ms), NULL
    FROM items WHERE (thread_id, turn_id) NOT IN (SELECT thread_id, id FROM turns)
    GROUP BY thread_id, turn_id ON CONFLICT DO NOTHING"""
