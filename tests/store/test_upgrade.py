"""What the last release stored opens whole, and loses only what should not have been there."""

import hashlib
import stat

from tests.store import released

TOKEN = "fake-bearer-token"
CONFIG = {"mcp_servers.web.http_headers": {"Authorization": f"Bearer {TOKEN}"}}
ROWS = [
    *released.thread_rows("plain", ["one", "two" * 9000]),
    *released.thread_rows("secret", ["three"], **CONFIG),
]


def test_the_released_migrations_are_as_they_were():
    files = b"".join((released.MIGRATIONS / step).read_bytes() for step in released.POSTGRES_STEPS)
    assert hashlib.sha256(files).hexdigest()[:16] == "8b549a8ae6cf5934"


async def assert_whole(store):
    for table in ("turns", "items", "context", "requests"):
        found = await store.database.read(lambda db, it=table: db.fetch(f"SELECT * FROM {it}"))
        assert sorted(found) == sorted(row for name, row in ROWS if name == table)
    assert (await store.thread("plain")).settings == released.settings()
    assert (await store.claim("secret"))[0].settings == released.settings(**CONFIG)


async def test_a_sqlite_store_opens_whole_private_and_without_old_secrets(open_store, tmp_path):
    folder = tmp_path / "store"
    deleted = released.thread_rows("deleted", ["deleted long ago " * 9000], key="deleted-token")
    note = "rollouts", ("deleted", "/a.jsonl", "1", "deleted long ago", 0, None, None)
    with released.sqlite_store(folder, [*ROWS, *deleted, note]) as old_server:
        old_server.execute("DELETE FROM threads WHERE id = 'deleted'")
        for table in ("turns", "items", "context", "requests"):
            old_server.execute(f"DELETE FROM {table} WHERE thread_id = 'deleted'")
        (folder / "locks").mkdir()
        for path in folder.iterdir():
            path.chmod(0o755)
        secrets = TOKEN.encode(), b"deleted long ago", b"deleted-token"
        assert all(secret in released.bytes_in(folder) for secret in secrets)
        await assert_whole(store := await open_store(folder))
        assert not any(secret in released.bytes_in(folder) for secret in secrets)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
        assert (modes.pop("locks"), list(modes.values())) == (0o700, [0o600] * 3)
        size = (folder / "store.sqlite").stat().st_size
        await store.delete("plain")
        assert (folder / "store.sqlite").stat().st_size < size - 10 * 4096
        assert old_server.execute("SELECT id FROM threads").fetchall() == [("secret",)]


async def test_a_store_that_cannot_be_rewritten_opens_and_is_rewritten_later(
    open_store, tmp_path, home, caplog
):
    with released.sqlite_store(folder := tmp_path / "store", ROWS):
        (home / "turngate").write_text("in the way of the keys")
    await assert_whole(store := await open_store(folder))
    await store.close()
    assert "could not be rewritten" in caplog.text
    (home / "turngate").unlink()
    await assert_whole(await open_store(folder))
    assert TOKEN.encode() not in released.bytes_in(folder)


async def test_a_rewrite_that_would_fill_the_disk_waits_for_a_start_with_room(
    open_store, tmp_path, caplog, set_free_space
):
    with released.sqlite_store(folder := tmp_path / "store", ROWS):
        pass
    for free, is_rewritten in ((1 << 20, 0), (1 << 30, 1)):
        set_free_space(free)
        await assert_whole(store := await open_store(folder))
        assert await store.database.read(lambda db: db.fetch("PRAGMA auto_vacuum")) == [
            (is_rewritten,)
        ]
        await store.close()
        assert TOKEN.encode() not in released.bytes_in(folder)
    assert caplog.text.count("this needs 16 MiB of free space") == 1


async def test_a_postgres_store_opens_whole_and_without_old_secrets(open_store, database, tmp_path):
    await released.fill_postgres(database, ROWS)
    await open_store(database.url)
    await assert_whole(await open_store(database.url, home=tmp_path / "another node"))
    await database.fetch("CHECKPOINT")
    ((file,),) = await database.fetch("SELECT pg_read_binary_file(pg_relation_filepath('threads'))")
    assert (b"three" in file, TOKEN.encode() in file) == (True, False)
