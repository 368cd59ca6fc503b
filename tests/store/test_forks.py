"""A fork is whole or does not exist, whatever other servers do while it is copied."""

import asyncio
import random

import pytest

from tests.store.released import bytes_in
from tests.store.test_contract import item, place, store  # noqa: F401
from turngate import RpcError
from turngate.store import bodies, forks
from turngate.store.records import END, ContextRecord, Erase, Field, SeqRange, TurnRecord

HISTORY = [TurnRecord(1, "t", "completed", 1), *(item(seq, body=b"words") for seq in range(2, 12))]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(bodies, "_BATCH_ROWS", 3)
    monkeypatch.setattr(bodies, "_BATCH_BYTES", 40)


async def copied_so_far(store, fork):  # noqa: F811
    """Waits until a part of the fork is in the store, and gives it."""
    while not (copied := await store.history(fork.id, SeqRange())):  # noqa: ASYNC110
        await asyncio.sleep(0)
    return copied


async def test_batches_leave_no_gap(store, record):  # noqa: F811
    chance = random.Random(1)
    kinds = [
        lambda seq: TurnRecord(seq, f"t{seq}", "completed", 1),
        lambda seq: item(seq, body=b"i" * chance.randrange(1, 50)),
        lambda seq: ContextRecord(seq, chance.choice([None, b"c", b"c" * 50])),
    ]
    for count in (0, 1, 4, 30):
        history = [chance.choice(kinds)(seq) for seq in chance.sample(range(1, 60), count)]
        await store.create(source := record(), history)
        for high in (0, 25, END):
            await store.fork(fork := record(), source, high)
            expected = await store.history(source.id, SeqRange(0, high))
            assert await store.history(fork.id, SeqRange()) == expected


async def test_other_servers_write_and_erase_while_a_fork_is_copied(open_store, record, tmp_path):
    ours, theirs = await open_store(tmp_path), await open_store(tmp_path)
    history = [item(seq) for seq in range(1, 100)]
    await ours.create(source := record(), history)
    await theirs.create(other := record(), HISTORY)
    forking = asyncio.create_task(ours.fork(fork := record(), source, END))
    assert len(await copied_so_far(theirs, fork)) < len(history)
    await theirs.delete(other.id)
    await forking
    await ours.release(fork.id)
    await theirs.database.reclaim()
    assert await theirs.history(fork.id, SeqRange()) == history


async def test_the_next_server_erases_a_fork_that_a_crash_cut_short(open_store, record, tmp_path):
    first = await open_store(tmp_path)
    await first.create(source := record(), HISTORY)
    fork = record()
    await first.database.write(lambda db: forks.advance(db, fork=fork, source=source, high=END))
    await first.close()
    second = await open_store(tmp_path)
    assert await second.thread(fork.id) is None
    await second.delete(source.id)
    assert b"words" not in bytes_in(tmp_path)


async def test_a_fork_that_may_fill_the_disk_is_refused_with_what_it_needs(
    open_store, record, tmp_path, set_free_space
):
    ours = await open_store(tmp_path)
    await ours.create(source := record(), [item(1, body=b"x" * (1 << 20))])
    set_free_space(17 << 20)
    with pytest.raises(RpcError, match="needs 18 MiB of free space"):
        await ours.fork(record(), source, END)


@pytest.mark.parametrize("change", ["delete", "revert"])
async def test_a_fork_fails_whole_if_another_server_erases_its_source(
    open_store,
    place,  # noqa: F811
    record,
    monkeypatch,
    change,
):
    ours, theirs = await open_store(place), await open_store(place)
    await theirs.create(source := record(), [*HISTORY, *map(item, range(12, 200))])
    fork = record()
    begun, changed = asyncio.Event(), asyncio.Event()

    async def next_batch_after_the_change(db, thread_id, high):
        if high < 199:
            begun.set()
            await changed.wait()
        return await bodies.newest_batch(db, thread_id, high)

    is_postgres = isinstance(place, str)  # where nothing shows before the one transaction ends
    if is_postgres:
        monkeypatch.setattr(forks, "newest_batch", next_batch_after_the_change)
    forking = asyncio.create_task(ours.fork(fork, source, END))
    await (begun.wait() if is_postgres else copied_so_far(theirs, fork))
    if change == "delete":
        await theirs.delete(source.id)
    else:
        await theirs.write(source.id, [Erase(1, END), Field("reverts", 1)])
    changed.set()
    with pytest.raises(RpcError, match="deleted or reverted"):
        await forking
    assert (await ours.thread(fork.id), await ours.history(fork.id, SeqRange())) == (None, [])
    assert await theirs.unclaimed([fork.id]) == [fork.id]
