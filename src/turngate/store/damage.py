"""Finds out whether a SQLite store is damaged. It reads all of it, and blocks."""

import contextlib
from pathlib import Path

import apsw
import msgspec

from turngate.store.records import LARGEST_BODY
from turngate.store.sql import migrations
from turngate.store.sqlite_file import DAMAGE, FILE_NAME, has_lost_its_start

MAX_FORMAT = 0xFFFF
"""A header that names a higher format is garbled, and not from a newer turngate."""
_BUSY_MS = 5000
_SCHEMA = "SELECT name, sql FROM sqlite_schema"


def find_damage(folder: Path) -> str | None:
    """The first sign of damage, or None. A store that cannot be opened at all shows none."""
    path = folder / FILE_NAME
    try:
        if has_lost_its_start(path):
            return "the file is empty"
        with contextlib.closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as db:
            db.set_busy_timeout(_BUSY_MS)
            db.execute("BEGIN")
            return _bad_schema(db) or _bad_page(db) or _bad_value(db)
    except (*DAMAGE, apsw.SQLError) as error:
        return str(error)
    except (apsw.Error, OSError):
        return None


def is_sound(column: str, value: object) -> bool:
    """Whether a value could be as it was stored. Pages have no checksums, but JSON has a form."""
    if isinstance(value, str):
        return column in ("name", "preview") or "\0\0" not in value
    if not isinstance(value, bytes) or column.startswith("folded_"):
        return True
    try:
        if not value.isascii():
            value.decode()
        with contextlib.suppress(RecursionError):
            msgspec.json.decode(value, type=msgspec.Raw)
    except ValueError:
        return False
    return b"\0" not in value


def _bad_schema(db: apsw.Connection) -> str | None:
    version = db.pragma("user_version")
    if not 0 <= version <= MAX_FORMAT:
        return "its header is garbled"
    later = migrations(version, "sqlite")  # refuses a newer format
    with contextlib.closing(apsw.Connection(":memory:")) as model:
        for step in migrations(0, "sqlite"):
            if step not in later:
                model.execute(step[1])
        expected = set(model.execute(_SCHEMA))
    found = set(db.execute(_SCHEMA))
    is_right = expected <= found if version else not found
    return None if is_right else "its tables are not those of its format"


def _bad_page(db: apsw.Connection) -> str | None:
    verdict = str(db.execute("PRAGMA integrity_check(1)").fetchall()[0][0])
    return None if verdict == "ok" else verdict.splitlines()[-1]


def _bad_value(db: apsw.Connection) -> str | None:
    for (table,) in db.execute("SELECT name FROM sqlite_schema WHERE sql LIKE '%) STRICT%'"):
        columns = [str(row[1]) for row in db.execute(f"PRAGMA table_info({table!s})")]
        bounded = f"CASE WHEN length(body) <= {LARGEST_BODY} THEN body END"
        selected = ", ".join(bounded if name == "body" else name for name in columns)
        for row in db.execute(f"SELECT {selected} FROM {table!s}"):
            if not all(map(is_sound, columns, row)):
                return f"a row of `{table!s}` is garbled"
    return None
