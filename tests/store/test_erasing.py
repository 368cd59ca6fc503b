"""Text that is deleted or reverted leaves the disk, and its space comes back."""

import asyncio
import contextlib
import os
import random
import stat

import apsw
import pytest

from tests.store.released import bytes_in
from tests.store.test_contract import item
from turngate.protocol.imports import History, Success
from turngate.store import cleanup, rows
from turngate.store.imports import HistoryPart, ImportedSession, Imports
from turngate.store.records import END, ContextRecord, Erase, Field, SeqRange

MEGABYTE = 1 << 20


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("store.sqlite*"))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("umask", [0o000, 0o022, 0o277])
async def test_the_files_are_private_in_a_folder_that_is_not(
    open_store, record, folder, home, umask
):
    folder.mkdir()
    folder.chmod(0o755)
    before = os.umask(umask)
    try:
        await (await open_store(folder)).create(record(settings=b'{"config":{"a":"b"}}'))
    finally:
        os.umask(before)
    made = [*folder.rglob("*"), *(home / "turngate").rglob("*")]
    assert len(made) == 7
    for path in made:
        assert stat.S_IMODE(path.stat().st_mode) & ~0o200 == (0o500 if path.is_dir() else 0o400)
    assert stat.S_IMODE((folder / "store.sqlite").stat().st_mode) == 0o600
    assert stat.S_IMODE(folder.stat().st_mode) == 0o755


async def test_a_large_thread_goes_while_others_write(open_store, record, folder):
    store, other_server = await open_store(folder), await open_store(folder)
    body = b"private words " * (MEGABYTE // 14)
    large = record(name="private words")
    await store.create(large, [item(seq, body=body) for seq in range(1, 38)])
    await store.write(large.id, [ContextRecord(seq, body) for seq in range(38, 75)])
    await store.create(ours := record())
    await other_server.create(theirs := record())
    assert size_of(folder) > 74 * MEGABYTE

    deleting, rounds = asyncio.create_task(store.delete(large.id)), 0
    while await store.last_seq(large.id):
        rounds += 1
        await store.write(ours.id, [item(rounds)])
        await other_server.write(theirs.id, [item(rounds)])
        await asyncio.wait([deleting], timeout=0.02)
    await deleting
    assert rounds > 10
    assert (b"private words" in bytes_in(folder), size_of(folder) < MEGABYTE) == (False, True)
    assert await other_server.last_seq(theirs.id) == rounds


async def test_no_piece_stays_among_the_text_of_other_threads(open_store, record, folder):
    store, chance = await open_store(folder), random.Random(1)
    threads = [record(preview=f"<{number}>") for number in range(6)]
    for thread in threads:
        await store.create(thread)
    writes = []
    for _ in range(600):  # items and names grow and shrink in place, as they do in turns
        thread = chance.choice(threads)
        text = thread.preview * chance.choice([3, 30, 300, 3000])
        changes = [item(chance.randrange(1, 40), body=text.encode()), Field("name", text[:900])]
        writes.append(store.write(thread.id, changes))
    await asyncio.gather(*writes)
    for thread in threads:
        assert thread.preview.encode() in bytes_in(folder)
        await store.delete(thread.id)
        assert thread.preview.encode() not in bytes_in(folder)


async def test_what_a_revert_drops_goes_too(open_store, record, folder):
    store = await open_store(folder)
    kept, dropped = item(1, body=b"kept"), item(2, body=b"dropped" * MEGABYTE)
    await store.create(thread := record(), [kept, dropped])
    await store.write(thread.id, [Erase(2, END)])
    assert (b"dropped" in bytes_in(folder), size_of(folder) < MEGABYTE) == (False, True)
    assert await store.history(thread.id, SeqRange()) == [kept]


async def test_a_large_revert_is_one_short_write_and_the_next_server_erases_the_rest(
    open_store, record, folder, monkeypatch
):
    store = await open_store(folder)
    body = b"dropped " * (MEGABYTE // 8)
    kept = item(1, body=b"kept" * MEGABYTE)
    await store.create(thread := record(), [kept, *(item(seq, body=body) for seq in range(2, 8))])
    await store.write(thread.id, [ContextRecord(seq, body) for seq in range(8, 14)])
    await store.database.reclaim()
    with monkeypatch.context() as dying:
        dying.setattr(cleanup, "_erase_slice", lambda _: False)
        await store.database.write(lambda db: rows.apply(db, thread.id, [Erase(2, END)]))
        assert (folder / "store.sqlite-wal").stat().st_size < MEGABYTE // 10
        assert await store.history(thread.id, SeqRange()) == [kept]
        await store.database.close()
    await (store := await open_store(folder)).database.reclaim()
    assert (b"dropped" in bytes_in(folder), size_of(folder) < 5 * MEGABYTE) == (False, True)
    assert await store.history(thread.id, SeqRange()) == [kept]


async def test_free_pages_never_pile_up_since_sqlite_would_search_them_for_each_one(
    open_store, record, folder
):
    store = await open_store(folder)
    await store.create(thread := record(), [item(1, body=b"x" * MEGABYTE), item(2)])
    await store.write(thread.id, [Erase(1, 2)])
    assert await store.database.read(lambda db: db.fetch("PRAGMA freelist_count")) == [(0,)]


async def test_an_imported_thread_takes_its_title_along(open_store, record, folder):
    imports = Imports((store := await open_store(folder)).database)
    await imports.begin_session("chat", thread := record())
    await imports.extend_session(ImportedSession("chat", thread.id, "1", b'"my title"'), [])
    successes = [Success("SESSIONS", target=thread.id, title="my title"), Success("CONFIG")]
    history = History("i", None, 1, successes, [])
    await imports.save_history(history, finished=True, part=HistoryPart(0, history))
    await store.delete(thread.id)
    successes[0].title = None
    history.successes = [*reversed(successes), *successes]
    assert (b"my title" in bytes_in(folder), await imports.histories()) == (False, [history])


async def test_a_backup_in_progress_only_puts_it_off(open_store, record, folder, monkeypatch):
    monkeypatch.setattr(cleanup, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(cleanup, "_RETRY_SECONDS", 0.05)
    store = await open_store(folder)
    await store.create(thread := record(), [item(1, body=b"private words")])
    with contextlib.closing(apsw.Connection(str(folder / "store.sqlite"))) as backup:
        backup.execute("BEGIN; SELECT count(*) FROM items").fetchall()
        await store.delete(thread.id)
        assert (await store.thread(thread.id), b"private words" in bytes_in(folder)) == (None, True)
    while b"private words" in bytes_in(folder):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def test_a_full_disk_only_puts_it_off(open_store, record, folder, monkeypatch):
    def fail(_):
        raise apsw.FullError

    monkeypatch.setattr(cleanup, "_FULL_DISK_SECONDS", 0.05)
    store = await open_store(folder)
    await store.create(thread := record(), [item(1, body=b"private words")])
    with monkeypatch.context() as patch:
        patch.setattr(cleanup, "_erase_slice", fail)
        await store.delete(thread.id)
        assert b"private words" in bytes_in(folder)
    while b"private words" in bytes_in(folder):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def test_the_next_server_finishes_a_delete_that_a_crash_cut_short(
    open_store, record, folder, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(cleanup, "_erase_slice", lambda _: False)
        store = await open_store(folder)
        await store.create(thread := record(), [item(1, body=b"private words")])
        await store.delete(thread.id)
        await store.close()
    assert b"private words" in bytes_in(folder)
    store = await open_store(folder)
    assert await store.thread(thread.id) is None
    await store.close()
    assert b"private words" not in bytes_in(folder)


async def test_postgresql_gives_the_space_back(open_store, record, database):
    store = await open_store(database.url)
    items = [item(seq, body=random.Random(seq).randbytes(MEGABYTE)) for seq in range(1, 5)]
    await store.create(thread := record(), items)
    is_small = f"SELECT 1 WHERE pg_total_relation_size('items') < {MEGABYTE}"
    assert await database.fetch(is_small) == []
    await store.delete(thread.id)
    await database.until(is_small)
