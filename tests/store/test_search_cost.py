"""How much a search reads of a SQLite store."""

import asyncio

import apsw

from turngate.store.records import ThreadQuery


async def test_a_search_reads_a_page_for_every_few_threads(open_store, record, tmp_path):
    async def pages_read(db):
        return sum(
            db.raw.status(kind, True)[0]
            for kind in (apsw.SQLITE_DBSTATUS_CACHE_HIT, apsw.SQLITE_DBSTATUS_CACHE_MISS)
        )

    store = await open_store(tmp_path / "store")
    threads = [
        record(number, preview=f"Look into failure {number}.", listed=True) for number in range(100)
    ]
    await asyncio.gather(*(store.create(each, []) for each in threads))
    query = ThreadQuery(
        order="created_ms",
        descending=True,
        start=None,
        limit=25,
        archived=False,
        text="FAILURE 7.",
        cwds=["/"],
        providers=["p"],
        sources=["vscode"],
        originators=[],
        ids=None,
        excluded_ids=[],
    )
    await store.database.read(pages_read)
    assert [each.id for each in await store.threads(query)] == [threads[7].id]
    assert await store.database.read(pages_read) < len(threads) / 3
