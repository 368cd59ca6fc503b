"""Stores as the last release made them: from its migration files, with its own settings."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import apsw

import turngate.store
from turngate.store.pool import translated

MIGRATIONS = Path(turngate.store.__file__).with_name("migrations")
STEPS = ["01_threads.sql", "02_costs.sql", "03_imports.sql", "04_rollouts.sql"]
POSTGRES_STEPS = [*STEPS, "05_nodes.postgres.sql"]


def settings(**config):
    policies = {"approval_policy": "never", "approvals_reviewer": "user"}
    fields = {"cwd": "/", "model": "m", "model_provider": "p", **policies}
    fields |= {"sandbox_policy": {"type": "readOnly"}, **({"config": config} if config else {})}
    return json.dumps(fields, separators=(",", ":")).encode()


def thread_rows(thread_id, texts, **config):
    """A thread with a turn for each text, as pairs of a table and a row."""
    record = thread_id, 1, 2, 3, "/", "m", "p", None, "vscode", None, "ui", "paginated", None
    record += "Name", texts[0][:50], 1, 0, 0, b"null", b'{"revision":"0"}', b"{}"
    yield "threads", (*record, settings(**config), b"name", texts[0][:50].encode())
    for number, text in enumerate(texts):
        seq, turn_id = 3 * number + 1, f"{thread_id}-{number}"
        item = {"type": "agentMessage", "id": f"i{number}", "text": text}
        body = json.dumps(item).encode()
        yield "turns", (thread_id, seq, turn_id, "completed", 1, 2, None)
        yield "items", (thread_id, seq + 1, item["id"], turn_id, item["type"], 1, 2, body)
        yield "context", (thread_id, seq + 2, json.dumps({"text": text}).encode())
        request = number, turn_id, 1, thread_id, 1, "p", None, "m", None, b"null", b"null", 0, None
        yield "requests", request


def insertion(table, row):
    return f"INSERT INTO {table} VALUES ({', '.join(f'?{n + 1}' for n in range(len(row)))})"


@contextlib.contextmanager
def sqlite_store(folder, rows):
    """Format 4. The block gets its connection, as a server of that release would hold it."""
    folder.mkdir(exist_ok=True)
    with contextlib.closing(apsw.Connection(str(folder / "store.sqlite"))) as db:
        db.pragma("journal_mode", "wal")
        db.pragma("synchronous", "off")
        with db:
            for step in STEPS:
                db.execute((MIGRATIONS / step).read_text())
            db.pragma("user_version", len(STEPS))
            for table, row in rows:
                db.execute(insertion(table, row), row)
        yield db


async def fill_postgres(database, rows):
    """Format 5."""
    types = {"INTEGER": "BIGINT", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}
    words = re.compile(r"\b(INTEGER|BLOB|TEXT|STRICT(, WITHOUT ROWID)?)\b")
    async with database.connection() as connection:
        await connection.execute("CREATE TABLE formats (version INT)")
        for number, step in enumerate(POSTGRES_STEPS, 1):
            text = (MIGRATIONS / step).read_text()
            await connection.execute(words.sub(lambda word: types.get(word[0], ""), text))
            await connection.execute("INSERT INTO formats VALUES ($1)", number)
        for table, row in rows:
            await connection.execute(translated(insertion(table, row)), *row)


def bytes_in(folder):
    """All that the files of a SQLite store hold. Another process reads, or our locks would go."""
    return subprocess.run(["cat", *folder.glob("store.sqlite*")], capture_output=True).stdout
