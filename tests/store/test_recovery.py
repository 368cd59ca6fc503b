"""Damage is found and named, and a recovery saves all that it did not touch."""

import asyncio
import contextlib
import os
import random
import shutil
import stat
import subprocess
from collections import Counter

import apsw
import pytest

from tests.store import released
from tests.store.released import MIGRATIONS
from tests.support.events import texts
from tests.support.programs import TURNGATE
from turngate.store.checkpoints import Checkpoint, Checkpoints
from turngate.store.damage import find_damage
from turngate.store.keys import KeyFolder
from turngate.store.locks import Locks
from turngate.store.records import SeqRange, StoreError
from turngate.store.recover import recover
from turngate.store.sqlite_file import PAGE_BYTES, SqliteConnection
from turngate.threads.log import ThreadLog
from turngate.threads.progress import Progress

PAGE = 4096
OWNERS = ["thread_owners", "thread_owners_by_name", "sqlite_autoindex_thread_owners_1"]
TABLES = "threads", "turns", "items", "context", "requests"


def rows_in(folder):
    with contextlib.closing(apsw.Connection(str(folder / "store.sqlite"))) as db:
        return {(table, row) for table in TABLES for row in db.execute(f"SELECT * FROM {table}")}


def run_recovery(folder):
    return recover(folder, KeyFolder(folder / "home"), lambda *_: released.settings())


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """The file of a store in each format, and the rows of both. One thread was deleted."""
    folder, chance = tmp_path_factory.mktemp("store"), random.Random(0)
    rows = []
    for number in range(16):
        sizes = chance.choices([1, 10, 100, 2000], [8, 8, 4, 1], k=12)
        rows += released.thread_rows(f"thread-{number}", [f"é{number} " * size for size in sizes])
    rows += released.thread_rows("deleted", ["deleted " * 100] * 40)
    with released.sqlite_store(folder, rows) as db:
        db.wal_checkpoint()
        for table in TABLES:
            column = "id" if table == "threads" else "thread_id"
            db.execute(f"DELETE FROM {table} WHERE {column} = 'deleted'")
    files = [(folder / "store.sqlite").read_bytes()]
    with contextlib.closing(SqliteConnection(folder / "store.sqlite", Locks(None), None)) as store:
        store.raw.pragma("journal_mode", "delete")  # to give it the pages of a new store
        store.raw.pragma("page_size", PAGE_BYTES)
        store.raw.execute("VACUUM")
        store.raw.pragma("journal_mode", "wal")
    return [*files, (folder / "store.sqlite").read_bytes()], rows_in(folder)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "store").mkdir()
    return path


def damage(content, kind, chance):
    """The damaged bytes of a file."""
    data, pages = bytearray(content), len(content) // PAGE
    if kind == "cut":
        return data[: chance.randrange(len(data) // 4, len(data))]
    if kind == "start":
        size = chance.choice([16, 100, PAGE, 4 * PAGE, 40 * PAGE])
        return bytes(size) + data[size:]
    for _ in range(chance.choice([1, 1, 4])):
        at, size = chance.randrange(pages) * PAGE, PAGE
        if kind == "sector":
            at, size = at + chance.randrange(8) * 512, 512
        data[at : at + size] = chance.randbytes(size) if kind == "noise" else bytes(size)
    return data


@pytest.mark.parametrize("seed", range(int(os.environ.get("TURNGATE_DAMAGES", 30))))
def test_a_recovery_saves_what_is_untouched_invents_nothing_and_owns_up_to_the_rest(
    originals, folder, seed
):
    is_current, kind = seed % 2, ["zeros", "noise", "sector", "cut", "start"][seed % 5]
    files, before = originals
    damaged = damage(files[is_current], kind, random.Random(seed))
    (folder / "store.sqlite").write_bytes(damaged)
    was_noticed = find_damage(folder)

    _, losses, kept_in = run_recovery(folder)
    assert ((kept_in / "store.sqlite").read_bytes(), find_damage(folder)) == (damaged, None)
    after = rows_in(folder)
    lost = before - after
    assert was_noticed or not lost
    for table, row in lost:
        assert table in losses.unnamed or losses.named[row[3 if table == "requests" else 0]][table]
    named = sum(losses.named.values(), Counter())
    named["threads"] -= losses.may_have_revived and "deleted" in losses.named
    assert all(named[table] <= sum(name == table for name, _ in lost) for table in TABLES)
    for table, row in after - before:  # only stand-ins for what was lost
        is_revived = losses.may_have_revived and "deleted" in row
        assert is_revived or (table in ("threads", "turns") and lost)

    # A short item is lost only with the page that holds it.
    pages = {at: files[is_current][at : at + PAGE] for at in range(0, len(files[is_current]), PAGE)}
    touched = [page for at, page in pages.items() if page != damaged[at : at + PAGE]]
    for table, row in lost:
        if table == "items" and len(row[-1]) < 400:
            assert any(row[-1] in page and row[3].encode() in page for page in touched)


@pytest.mark.parametrize("is_current", [False, True])
@pytest.mark.parametrize("part", ["header", "version", "first page", "indexes", "branches"])
def test_nothing_is_lost_with_pages_that_hold_no_rows(originals, folder, is_current, part):
    files, before = originals
    (path := folder / "store.sqlite").write_bytes(data := bytearray(files[is_current]))
    conditions = {
        "indexes": "name IN (SELECT name FROM sqlite_schema WHERE type = 'index')",
        "branches": "name IN ('items', 'context') AND pagetype = 'internal'",
    }
    with contextlib.closing(apsw.Connection(str(path))) as db:
        found = db.execute(f"SELECT pageno FROM dbstat WHERE {conditions.get(part, 'false')}")
        page = db.pragma("page_size")
        spans = [((number - 1) * page, page) for (number,) in found]
    spans = spans or [{"header": (0, 100), "version": (60, 4), "first page": (0, page)}[part]]
    for start, size in spans:
        data[start : start + size] = bytes(size)
    path.write_bytes(data)
    assert find_damage(folder)
    losses = run_recovery(folder).losses
    assert (rows_in(folder), losses.named) == (before, {})
    # Without its list of tables, nothing tells that an older file never had the newer ones.
    is_unknowable = part == "first page" and not is_current
    older = " ".join(step.read_text() for step in sorted(MIGRATIONS.glob("0[1-4]_*")))
    assert [name for name in losses.unnamed if f"TABLE {name} " in older or not is_unknowable] == []


@pytest.mark.parametrize("start", [b"", bytes(PAGE)])
async def test_what_a_crash_left_in_the_log_is_saved(open_store, folder, tmp_path, start):
    rows = list(released.thread_rows("late", ["only in the log"]))
    with released.sqlite_store(tmp_path / "running", rows) as db:
        db.pragma("cache_size", 1)
        db.execute("BEGIN; UPDATE items SET body = zeroblob(99000)")  # spills, and never commits
        shutil.copy(tmp_path / "running" / "store.sqlite-wal", folder)
    (folder / "store.sqlite").write_bytes(start)
    if not start:
        with pytest.raises(StoreError, match="turngate store recover"):
            await (await open_store(folder)).thread("late")
        assert find_damage(folder)
    run_recovery(folder)
    assert rows_in(folder) == set(rows)


def test_a_store_of_a_newer_format_is_left_alone(folder):
    with released.sqlite_store(folder, []) as db:
        db.pragma("user_version", 999)
    with pytest.raises(StoreError, match="newer turngate"):
        run_recovery(folder)
    assert {path.name for path in folder.iterdir()} == {"store.sqlite", "locks"}


async def test_from_zeroed_pages_back_to_working_threads(start_agent, home, environ):
    async def turngate(*arguments):
        options = {"env": environ, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, [TURNGATE, *arguments], **options)

    user, path = await start_agent(), home / "turngate" / "store.sqlite"
    short, long = await user.start_thread(), await user.start_thread()
    await user.turn(short, "hello")
    await user.turn(long, "x" * 9000 + "the end")
    assert "is in use; stop its servers" in (await turngate("store", "recover")).stderr
    await user.app.__aexit__()
    with contextlib.closing(apsw.Connection(str(path))) as db:
        sql = """SELECT max(pageno) FROM dbstat
            WHERE name IN ('threads', 'turns', 'turns_by_id') AND pagetype = 'leaf'
            OR name = 'items' AND pagetype = 'overflow' GROUP BY name"""
        numbers = [number for (number,) in db.execute(sql)]
    with path.open("r+b") as file:
        for number in numbers:
            file.seek((number - 1) * PAGE_BYTES)
            file.write(bytes(PAGE_BYTES))

    way_out = f"`turngate store recover {path.parent}`"
    user = await start_agent()
    assert way_out in (await user.error("thread/list"))["message"]
    await user.app.__aexit__()
    assert way_out in (await turngate("doctor")).stdout.partition("FAIL  store")[2]
    done = await turngate("store", "recover")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"Lost of thread {long} (Recovered thread): items: 1; its record" in done.stdout
    assert "no trace of how many: turns' times and outcomes." in done.stdout
    assert {stat.S_IMODE(each.stat().st_mode) for each in path.parent.rglob("store.*")} == {0o600}

    user = await start_agent()
    assert {each["id"] for each in (await user.call("thread/list"))["data"]} == {short, long}
    resumed = await user.call("thread/resume", threadId=short)
    assert resumed["sandbox"]["type"] == "readOnly"
    assert texts(resumed["thread"]["turns"]) == [["hello", "ok"]]
    assert (await user.turn(short, "again"))["status"] == "completed"


async def test_a_zeroed_end_of_an_item_is_an_error_and_not_a_broken_reply(open_store, folder):
    with released.sqlite_store(folder, released.thread_rows("t", ["x" * 9000])) as db:
        db.execute("UPDATE items SET body = CAST(substr(body, 1, 5000) || zeroblob(99) AS BLOB)")
    assert find_damage(folder) == "a row of `items` is garbled"
    with pytest.raises(StoreError, match="turngate store recover"):
        await (await open_store(folder)).history("t", SeqRange())


async def test_what_an_open_turn_keeps_is_not_taken_for_damage(open_store, folder, record):
    store = await open_store(folder)
    await store.create(thread := record())
    log = ThreadLog(store, thread.id, 0)
    progress = Progress(Checkpoint("t", "s", b"{}", b"{}"), fate=None, log=log, on_rest=list)
    progress.update()
    progress.keep("ends in zeros", b"\xff\0\0")
    await log.commit()
    assert (await Checkpoints(store.database).of(thread.id)).notes.keys() == {"ends in zeros"}
    await store.close()
    assert find_damage(folder) is None


@pytest.mark.parametrize(
    ("lost", "has_users", "expected"),
    [
        (["thread_owners"], True, {"hers": "alice"}),
        (["thread_owners", "thread_owners_by_name"], True, {"hers": "lost+found"}),
        (OWNERS, True, {"hers": "lost+found", "servers": "lost+found"}),
        (OWNERS, False, {}),
    ],
)
def test_a_users_thread_never_comes_back_as_the_servers_own(folder, lost, has_users, expected):
    path = folder / "store.sqlite"
    rows = [*released.thread_rows("hers", ["a"]), *released.thread_rows("servers", ["b"])]
    with released.sqlite_store(folder, rows):
        pass
    with contextlib.closing(SqliteConnection(path, Locks(None), None)) as store:
        if has_users:
            store.raw.execute("INSERT INTO users VALUES ('alice', 0, NULL, NULL, 0, 1)")
            store.raw.execute("INSERT INTO thread_owners VALUES ('hers', 'alice')")
        roots = dict(store.raw.execute("SELECT name, rootpage FROM sqlite_schema"))
    with path.open("r+b") as file:
        for name in lost:
            os.pwrite(file.fileno(), bytes(PAGE), (roots[name] - 1) * PAGE)

    named = run_recovery(folder).losses.named
    orphans = {thread for thread, owner in expected.items() if owner == "lost+found"}
    assert {thread for thread, tables in named.items() if tables["thread_owners"]} == orphans
    with contextlib.closing(apsw.Connection(str(path))) as db:
        assert dict(db.execute("SELECT * FROM thread_owners")) == expected
        removed = db.execute("SELECT name FROM users WHERE removed").get
    assert removed == ("lost+found" if orphans else None)
