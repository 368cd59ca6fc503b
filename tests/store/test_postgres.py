import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate import AppServer, RpcError
from turngate.store import rows
from turngate.store.pool import ALONE, escape, unescape
from turngate.store.records import Field, SeqRange, StoreError
from turngate.store.url import DatabaseUrl

EXPIRE = "UPDATE nodes SET expires = clock_timestamp() WHERE id = $1"


@pytest.fixture
def frequent_sweeps(monkeypatch):
    """Nodes clear away leases soon, with no short lease that a busy machine would lose."""
    monkeypatch.setattr("turngate.store.node._RENEW_EVERY", 0.01)


@given(*[st.text("\0\1\2\3\4a")] * 2)
def test_escaped_text_has_no_nul_comes_back_and_keeps_its_order(one, other):
    assert ("\0" in escape(one), unescape(escape(one))) == (False, one)
    assert (escape(one) < escape(other)) == (one < other)


@given(st.text("@/?#[]:%&=x1", max_size=5), st.sampled_from(["postgresql", "postgresql+asyncpg"]))
def test_no_piece_of_a_password_is_shown_however_it_is_written(middle, scheme):
    try:
        shown = DatabaseUrl(f"{scheme}://me:SEC{middle}RET@db:5432/store", {}).shown
    except ValueError as error:
        shown = str(error)
    assert ("SEC" in shown, "RET" in shown) == (False, False)


async def test_nodes_that_start_together_migrate_once(open_store, database):
    await asyncio.gather(*(open_store(database.url) for _ in range(6)))
    versions = [version for (version,) in await database.fetch("SELECT * FROM formats")]
    assert versions == list(range(1, len(versions) + 1))
    assert await database.fetch("SELECT count(*) FROM nodes") == [(6,)]


async def test_the_wait_for_a_migration_is_not_taken_from_a_new_nodes_lease(open_store, database):
    async with database.connection() as migrating, migrating.transaction():
        await migrating.execute(ALONE)
        opening = asyncio.create_task(open_store(database.url, lease=10))
        await database.until("SELECT 1 FROM pg_locks WHERE NOT granted")
        migrated_at = asyncio.get_running_loop().time()
    assert (await opening).database.node._deadline.when() >= migrated_at + 7


async def test_a_store_that_cannot_be_used_is_explained(open_store, postgres, database, environ):
    latin = await postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0")
    await open_store(database.url)
    await database.fetch("INSERT INTO formats VALUES (9999)")
    for url, cause in {
        database.url: "newer turngate",
        latin.url: "ENCODING 'UTF8'",
        database.url + "x": "does not exist",
        database.url.replace("@", "x@"): "password authentication failed",
        database.url + "?sslmode=sometimes": "sslmode",
    }.items():
        with pytest.raises(StoreError, match=cause) as caught:
            await AppServer(store=url, environ=environ).__aenter__()
        assert postgres.password not in str(caught.value)


async def test_the_database_refuses_a_writer_that_believes_in_a_lost_lease(
    open_store, database, record
):
    lost = []
    old = await open_store(database.url, lease=3600, on_lost=lost.append)
    new = await open_store(database.url, lease=3600)
    for thread in (taken := record(), untaken := record()):
        await old.create(thread)
    await database.fetch(EXPIRE, old.database.node.id)
    await new.claim(taken.id)
    await database.fetch("UPDATE nodes SET expires = 'infinity'")
    with pytest.raises(StoreError, match="lost its lease"):
        await old.write(taken.id, [Field("name", "late")])
    await database.fetch(EXPIRE, old.database.node.id)
    with pytest.raises(StoreError, match="lost its lease"):
        await old.delete(untaken.id)
    assert [await new.thread(each.id) for each in (taken, untaken)] == [taken, untaken]
    assert lost == [taken.id, untaken.id]


async def test_a_renewal_writes_one_row_however_many_threads_are_held(open_store, database, record):
    store = await open_store(database.url)
    await asyncio.gather(*(store.create(record()) for _ in range(50)))
    versions = "SELECT xmin::text, xmax::text FROM leases ORDER BY name"
    before = await database.fetch(versions), await database.fetch("SELECT expires FROM nodes")
    await store.database.node.renew()
    assert await database.fetch(versions) == before[0]
    assert await database.fetch("SELECT expires FROM nodes") > before[1]


async def test_a_commit_of_unknown_outcome_costs_the_thread_its_lease(
    open_store, database, record, frequent_sweeps
):
    store, other = await open_store(database.url), await open_store(database.url)
    await store.create(thread := record())
    async with database.connection() as connection:
        await connection.execute("""
            CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1); END';
            CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON threads INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION hang_up()""")
    with pytest.raises(StoreError, match="may have been saved"):
        await store.write(thread.id, [Field("name", "in doubt")])
    with pytest.raises(StoreError, match="lost its lease"):
        await store.write(thread.id, [])
    await database.until("SELECT 1 WHERE NOT EXISTS (SELECT FROM leases)")
    assert await other.claim(thread.id) == (thread, 0)


async def test_a_node_that_stalls_in_a_transaction_does_not_block_the_takeover(
    open_store, database, record, frequent_sweeps
):
    old, new = await open_store(database.url, lease=3600), await open_store(database.url)
    await old.create(thread := record())
    inside, go = asyncio.Event(), asyncio.Event()

    async def stall(db):
        await db.fetch("UPDATE threads SET name = 'late'")
        inside.set()
        await go.wait()

    write = asyncio.create_task(old.database.write(stall, thread.id))
    await inside.wait()
    await database.fetch(EXPIRE, old.database.node.id)
    assert await new.claim(thread.id) == (thread, 0)
    go.set()
    with pytest.raises(RpcError):
        await write
    assert await new.thread(thread.id) == thread


async def test_a_claim_that_waits_behind_a_long_write_does_not_rob_a_live_owner(
    open_store, database, record
):
    owner, other = await open_store(database.url, lease=2), await open_store(database.url)
    await owner.create(thread := record())
    inside, go = asyncio.Event(), asyncio.Event()

    async def long_write(_):
        inside.set()
        await go.wait()

    write = asyncio.create_task(owner.database.write(long_write, thread.id))
    await inside.wait()
    claim = asyncio.create_task(other.claim(thread.id))
    await database.until("SELECT 1 FROM pg_locks WHERE NOT granted")
    ((expiry,),) = await database.fetch("SELECT min(expires) FROM nodes")
    await database.until("SELECT 1 WHERE clock_timestamp() > $1", expiry)
    go.set()
    await write
    with pytest.raises(RpcError, match="already has an active writer"):
        await claim
    await owner.write(thread.id, [Field("name", "still mine")])


async def test_a_page_of_a_thread_that_is_longer_than_expected_reads_only_its_rows(
    open_store, database
):
    store = await open_store(database.url)
    await database.fetch("""
        INSERT INTO items SELECT 'long', n, 'i', 't', 'k', 1, 2, repeat('x', 200)::bytea
        FROM generate_series(1, 100000) AS n""")

    async def rows_read(db):
        page = SeqRange(descending=True, limit=50)
        await rows.items(db, "long", page, max_bytes=1 << 20)
        return await db.fetch("""
            SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
            WHERE relname = 'items'""")

    assert await store.database.read(rows_read) == [(50,)]


async def test_the_default_store_loads_nothing_of_postgresql(start_server, scripted_home):
    server = await start_server(env={"PYTHONVERBOSE": "1"})
    client = await server.connect()
    await client.turn(await client.start_thread(), "hi")
    await server.stop()
    assert ("import 'apsw'" in server.log, "import 'asyncpg'" in server.log) == (True, False)
    assert "import 'turngate.cluster'" not in server.log
