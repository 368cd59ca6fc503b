"""What both stores guarantee."""

import asyncio
import contextlib
import itertools
import threading
from decimal import Decimal

import apsw
import pytest
from msgspec.structs import replace

from turngate import RpcError
from turngate.importer.report import ImportReport
from turngate.protocol.imports import History, Success
from turngate.protocol.threads import GitInfo
from turngate.protocol.turns import TokenCounts, TurnError
from turngate.store import bodies, forks, rows
from turngate.store.imports import ImportedSession, Imports
from turngate.store.ledger import Ledger, Selection
from turngate.store.records import (
    END,
    ContextRecord,
    Erase,
    Field,
    ItemRecord,
    Price,
    RequestRecord,
    SeqRange,
    Settlement,
    ThreadQuery,
    TurnRecord,
)
from turngate.store.sqlite_file import SqliteConnection

ODD = "a\0b\1\2\1\3 'é?1$1\\%_\U0001f600\0"


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return tmp_path if request.param == "sqlite" else request.getfixturevalue("database").url


@pytest.fixture
async def store(open_store, place):
    return await open_store(place)


def item(seq, kind="agentMessage", turn="t", body=b"{}", ended=2):
    return ItemRecord(seq, f"item{seq}", turn, kind, 1, ended, body)


def query(**fields):
    lists = "cwds", "providers", "sources", "originators", "excluded_ids"
    usual = {"order": "created_ms", "descending": False, "start": None, "limit": 99, "ids": None}
    return ThreadQuery(
        **{**usual, "archived": False, "text": "", **{name: [] for name in lists}, **fields}
    )


def settlement(turn, **fields):
    texts = dict.fromkeys(("thread_id", "backend", "account", "model", "originator", "source"), ODD)
    usual = {"responses": 1, "interrupted": True, "ended_ms": 1, "due_ms": 1}
    return Settlement(turn_id=turn, **{**texts, **usual, **fields})


async def test_every_text_field_comes_back_as_it_went_in(store, record):
    names = "cwd model provider effort source thread_source originator forked_from_id name preview"
    thread = record(**dict.fromkeys(names.split(), ODD), git_info=GitInfo(ODD), settings=b"\0\xff")
    history = [
        TurnRecord(1, ODD, "failed", 2**40, 2**41, TurnError(ODD)),
        ItemRecord(2, ODD, ODD, ODD, 1, 2, ODD.encode()),
        ContextRecord(3, ODD.encode()),
    ]
    await store.create(thread, history)
    assert await store.thread(thread.id) == thread
    assert await store.history(thread.id, SeqRange()) == history
    assert await store.turn_range(thread.id, ODD) == SeqRange(1, END)
    assert await store.item_seq(thread.id, SeqRange(), ODD) == 2
    assert (await store.thread(ODD), await store.turn_range(thread.id, "a")) == (None, None)


async def test_changes_apply_in_order_and_twice_is_as_once(store, record):
    await store.create(thread := record(), [item(1), item(2), item(3)])
    changes = [item(4), Erase(2, END), item(3, body=b"1"), item(3, body=b"2"), Field("name", ODD)]
    for _ in range(2):
        await store.write(thread.id, changes)
    assert await store.history(thread.id, SeqRange()) == [item(1), item(3, body=b"2")]
    assert ((await store.thread(thread.id)).name, await store.last_seq(thread.id)) == (ODD, 3)
    await store.delete(thread.id)
    assert (await store.thread(thread.id), await store.last_seq(thread.id)) == (None, 0)


async def test_a_write_is_all_or_nothing(store, record):
    await store.create(thread := record())
    with pytest.raises(RpcError, match="store failed"):
        await store.write(thread.id, [item(1), Field("cwd", None)])
    await store.write(thread.id, [item(2)])
    assert await store.history(thread.id, SeqRange()) == [item(2)]


async def test_writes_land_in_order_even_if_their_callers_are_cancelled(store, record):
    await store.create(thread := record())
    writes = [
        asyncio.create_task(store.write(thread.id, [item(n), Field("name", str(n))]))
        for n in range(1, 31)
    ]
    await asyncio.sleep(0)
    for write in writes[:-1]:
        write.cancel()
    await asyncio.wait(writes)
    assert (await store.thread(thread.id)).name == "30"
    assert len(await store.history(thread.id, SeqRange())) == 30


async def test_no_write_overtakes_one_that_another_server_holds_up(
    open_store, tmp_path, record, monkeypatch
):
    store = await open_store(tmp_path)
    await store.create(thread := record())
    begin, tries, gathered = SqliteConnection.transaction, itertools.count(), threading.Event()

    def transaction(db):  # the first try is all three together, and the second the first alone
        if next(tries) == 1:
            raise apsw.BusyError
        return begin(db)

    async def hold_the_thread(_):
        loop.call_soon_threadsafe(held.set)
        gathered.wait()

    def write(*changes):
        return store.database.write(lambda db: rows.apply(db, thread.id, changes))

    loop, held = asyncio.get_running_loop(), asyncio.Event()
    store.database.read(hold_the_thread)
    await held.wait()
    monkeypatch.setattr(SqliteConnection, "transaction", transaction)
    writes = write(item(1, body=b"1")), write(item(1, body=b"2")), write(Field("cwd", None))
    gathered.set()
    *_, refusal = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(refusal, RpcError)
    assert await store.history(thread.id, SeqRange()) == [item(1, body=b"2")]


async def test_a_thread_stays_claimed_while_a_write_to_it_is_held_up(open_store, tmp_path, record):
    store = await open_store(tmp_path)
    await store.create(thread := record())
    with contextlib.closing(apsw.Connection(str(tmp_path / "store.sqlite"))) as other:
        other.set_busy_timeout(5000)
        other.execute("BEGIN IMMEDIATE")
        both = asyncio.gather(store.write(thread.id, [item(1)]), store.release(thread.id))
        await store.thread(thread.id)  # by its end, both are queued
        meanwhile = await store.unclaimed([thread.id])
    await both
    assert (meanwhile, await store.unclaimed([thread.id])) == ([], [thread.id])


async def test_history_pages_by_number_and_by_size(store, record):
    kinds = ["userMessage", "userMessage", "reasoning", "agentMessage", "agentMessage"]
    first, second = TurnRecord(1, "t", "completed", 1), TurnRecord(7, "u", "completed", 1)
    items = [item(seq, kind) for seq, kind in enumerate(kinds, 2)]
    items += [item(seq, turn="u") for seq in range(8, 400)]
    await store.create(thread := record(), [first, second, *items])
    assert await store.turn_range(thread.id, "t") == SeqRange(1, 6)
    assert await store.turns(thread.id, SeqRange(descending=True, limit=1)) == [second]
    assert await store.items(thread.id, SeqRange(), END) == items
    assert await store.items(thread.id, SeqRange(3, 5, descending=True), END) == items[3:0:-1]
    assert await store.items(thread.id, SeqRange(), 4) == items[:3]
    summary = await bodies.Bodies(store.database, thread.id).items(SeqRange(), summary=True)
    assert [each.seq for each in summary] == [2, 6, 399]


async def test_the_models_history_starts_at_its_last_restart(store, record):
    stored = [b"a", None, b"b", None, b"c", b"dd"]
    await store.create(thread := record(), [ContextRecord(*each) for each in enumerate(stored, 1)])
    assert await bodies.Bodies(store.database, thread.id).context_sizes() == [(6, 2), (5, 1)]


@pytest.fixture
def small_limits(monkeypatch):
    """A body of more than 100 bytes counts as too large to load."""
    for module in (forks, rows):
        monkeypatch.setattr(module, "LARGEST_BODY", 100)
    monkeypatch.setattr(bodies, "_PIECE_BYTES", 64)
    monkeypatch.setattr(bodies, "_BATCH_ROWS", 2)


@pytest.mark.parametrize("size", [128, 200])
async def test_a_body_too_large_to_load_is_read_in_pieces(store, record, small_limits, size):
    large = bytes(range(1, size + 1))
    await store.create(thread := record(), [item(1), item(2, body=large, ended=None)])
    await store.release(thread.id)
    await store.claim(thread.id)
    stored = bodies.Bodies(store.database, thread.id)
    assert await stored.item_sizes(SeqRange()) == [(1, 2), (2, size)]
    assert await stored.items(SeqRange()) == [item(1), item(2, body=b"", ended=None)]
    assert b"".join([piece async for piece in stored.pieces("items", 2)]) == large


async def test_a_fork_has_every_byte_up_to_its_end_and_nothing_open(store, record, small_limits):
    large = bytes(range(1, 201))
    items = [item(2), item(3, body=large), item(4), item(5, ended=None)]
    context = [ContextRecord(6, None), ContextRecord(7, large), ContextRecord(8, b"a")]
    later = [TurnRecord(9, "u", "completed", 1), item(10)]
    await store.create(
        source := record(), [TurnRecord(1, "t", "inProgress", 1), *items, *context, *later]
    )
    assert await store.fork(fork := record(), source, 8) == 8
    await store.delete(source.id)
    closed = [
        TurnRecord(1, "t", "interrupted", 1, end_reason="forked"),
        *items[:3],
        item(5, ended=1),
    ]
    assert await store.history(fork.id, SeqRange()) == [*closed, *context]


async def test_threads_are_listed_filtered_and_searched(store, record):
    a = record(1, listed=True, name="Die STRASSE", cwd=ODD, originator="ui", updated_ms=9)
    b = record(2, listed=True, preview="nul\0Après 100%", provider="q", source="exec")
    c = record(3, listed=True, archived=True)
    for thread in (a, b, c, record(4)):
        await store.create(thread)
    for fields, expected in [
        ({}, [a, b]),
        ({"archived": True}, [c]),
        ({"order": "updated_ms"}, [b, a]),
        ({"descending": True, "limit": 1}, [b]),
        ({"start": (2, b.id)}, [b]),
        ({"start": (1, a.id), "descending": True}, [a]),
        ({"cwds": [ODD, "a"]}, [a]),
        ({"providers": ["q"], "sources": ["exec"]}, [b]),
        ({"originators": ["ui"]}, [a]),
        ({"ids": []}, []),
        ({"ids": [b.id, *map(str, range(40_000))]}, [b]),
        ({"excluded_ids": [b.id]}, [a]),
        ({"text": "straße"}, [a]),
        ({"text": "\0APRÈS"}, [b]),
        ({"text": "%"}, [b]),
        ({"text": "\2"}, []),
    ]:
        without_settings = [replace(each, settings=b"") for each in expected]
        assert await store.threads(query(**fields)) == without_settings, list(fields)
    await store.write(a.id, [Field("name", "Renamed")])
    assert [len(await store.threads(query(text=text))) for text in ("straße", "renamed")] == [0, 1]


async def test_one_server_writes_a_thread_and_the_next_closes_what_it_left(
    open_store, place, record
):
    first, second = await open_store(place), await open_store(place)
    left = [
        TurnRecord(1, "t", "inProgress", 1),
        item(2, body=b'{"status":"inProgress"}', ended=None),
    ]
    await first.create(thread := record(), left)
    with pytest.raises(RpcError, match="active writer"):
        await second.claim(thread.id)
    assert await second.unclaimed([thread.id]) == []
    await first.close()
    assert await second.unclaimed([thread.id]) == [thread.id]
    assert (await second.claim(thread.id), await second.claim("../none")) == ((thread, 2), None)
    closed = [
        replace(left[0], status="interrupted", end_reason="crash"),
        item(2, body=b'{"status":"failed"}', ended=1),
    ]
    assert await second.history(thread.id, SeqRange()) == closed
    await second.release(thread.id)
    assert await second.unclaimed([thread.id]) == [thread.id]


async def test_the_ledger_pages_and_keeps_what_became_of_a_record(store, record):
    await store.create(thread := record(preview=ODD * 20))
    used, price = TokenCounts(5), Price(Decimal("0.1"), Decimal(2))
    requests = [
        RequestRecord(5, turn, number, thread.id, 6, ODD, ODD, ODD, ODD, used, price, True)
        for turn in ("a", "a\0", "a\1", "b")
        for number in (1, 2)
    ]
    await store.write(thread.id, [*requests, settlement("b")])
    await (ledger := Ledger(store.database)).keep_listed([replace(requests[0], listed_usd="0.5")])
    await store.write("", requests)
    requests[0].listed_usd = "0.5"
    lines = await ledger.lines(Selection(), None, 3)
    lines += await ledger.lines(Selection(thread.id), lines[-1].request, 99)
    assert [line.request for line in lines] == requests
    assert [line.status for line in lines] == ["estimated"] * 6 + ["pending"] * 2
    assert lines[0].thread_name == (ODD * 20)[:80]
    assert len(await ledger.lines(Selection(turn_id="a\0"), None, 99)) == 2
    assert await ledger.lines(Selection(until_ms=5), None, 99) == []


async def test_each_pending_cost_is_settled_by_one_server(open_store, place):
    stores = [await open_store(place) for _ in range(3)]
    ledgers, turns = [Ledger(each.database) for each in stores], [f"{ODD}{n}" for n in range(60)]
    await stores[0].write("", [*map(settlement, turns), settlement("theirs", account="other")])
    taken = await asyncio.gather(*(it.take_due(ODD, ODD, 5, 99, 10) for it in ledgers * 3))
    due = [each for batch in taken for each in batch]
    assert sorted(each.turn_id for each in due) == sorted(turns)
    assert due[0] == settlement(due[0].turn_id, due_ms=99)
    done = [replace(each, status="settled", usd="1") for each in due]
    ours = await asyncio.gather(*(it.conclude(done[::step]) for it in ledgers for step in (1, -1)))
    assert sorted(turn for batch in ours for turn in batch) == sorted(turns)
    await ledgers[0].give_up(ODD, ODD, "backendRefused")
    await ledgers[0].give_up_others(ODD, ODD, 5)
    sql = "SELECT status, reason, count(*) FROM settlements GROUP BY 1, 2 ORDER BY 1"
    found = await stores[1].database.read(lambda db: db.fetch(sql))
    assert found == [("settled", None, 60), ("unsettled", "accountChanged", 1)]


async def test_an_import_is_listed_once_it_has_ended_or_its_server_has(open_store, place):
    first, second = await open_store(place), await open_store(place)
    ours, theirs = Imports(first.database), Imports(second.database)
    cut, done = (
        History(import_id=name, provider_id=ODD, completed_at_ms=1, successes=[], failures=[])
        for name in ("cut", "done")
    )
    for history in (cut, done, done):
        await ours.save_history(history, finished=False)
    assert await theirs.histories() == []
    await ours.save_history(done, finished=True)
    assert await theirs.histories() == [done]
    await first.close()
    assert await theirs.histories() == [done, cut]


async def test_a_cut_off_import_keeps_every_result_and_writes_each_once(open_store, place):
    class Counting(Imports):
        async def save_history(self, history, *, finished, part):
            written.append(len(history.successes) + len(part.history.successes))
            await super().save_history(history, finished=finished, part=part)

    first, second = await open_store(place), await open_store(place)
    theirs = Imports(second.database)
    written = []
    results = [Success("SESSIONS", source=str(number)) for number in range(203)]
    report = ImportReport("id", None, kinds=["SESSIONS"] * 9, store=Counting(first.database))
    for batch in (results[:200], *([each] for each in results[200:])):
        await report.note("SESSIONS", batch)
    assert (await theirs.running(), await theirs.histories()) == (["id"], [])
    await first.close()
    (history,) = await theirs.histories()
    assert (history.successes, written) == (results, [200, 1, 1, 1])
    assert [each.error_type for each in history.failures] == ["interrupted"]
    assert await theirs.running() == []
    assert await theirs.histories(since_ms=history.completed_at_ms + 1) == []


async def test_a_chat_that_two_servers_import_becomes_one_thread(open_store, place, record):
    stores = [await open_store(place) for _ in range(2)]
    imports = [Imports(each.database) for each in stores]
    await asyncio.gather(*(each.begin_session(ODD, record(listed=True)) for each in imports * 3))
    (thread,) = await stores[0].threads(query())
    await stores[0].claim(thread.id)
    await imports[0].extend_session(read := ImportedSession(ODD, thread.id, ODD, b"\0"), [item(1)])
    assert (await imports[1].session(ODD), await imports[1].stamps()) == (read, {ODD: ODD})
    await stores[0].delete(thread.id)
    assert await imports[1].session(ODD) is None
