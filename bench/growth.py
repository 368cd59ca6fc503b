"""How turngate's costs grow. Each figure is taken at a usual size and at a large one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import psutil

from bench.client import WsClient
from bench.launcher import Lab, Server
from bench.scenarios import (
    Figures,
    Scenario,
    delegate,
    measure,
    require,
    resume_ms,
    sample,
    settled,
)
from turngate.protocol.items import AgentMessage
from turngate.protocol.policy import ReadOnly
from turngate.protocol.wire import new_id
from turngate.store.records import HistoryRecord, ThreadRecord, TurnRecord
from turngate.store.sqlite import Sqlite
from turngate.store.store import Store
from turngate.threads.open_item import item_record
from turngate.threads.settings import Settings

GROWTH: dict[str, tuple[Scenario, Scenario]] = {}
SIZES: dict[str, tuple[int, int]] = {}
Sized = Callable[[Lab, int], Awaitable[Figures]]


def grows_from(size: int, times: int = 10) -> Callable[[Sized], None]:
    def register(function: Sized) -> None:
        large = size * times
        GROWTH[function.__name__] = partial(function, size=size), partial(function, size=large)
        SIZES[function.__name__] = size, large

    return register


@contextlib.asynccontextmanager
async def seeding(lab: Lab) -> AsyncIterator[Callable[..., Awaitable[str]]]:
    """Writes threads straight into the store, since 50,000 real ones would take minutes."""
    store = Store(Sqlite(lab.config.parent / "turngate"))
    policies = {
        "approval_policy": "never",
        "approvals_reviewer": "user",
        "sandbox_policy": ReadOnly(),
    }
    columns = Settings(cwd="/", model="mock-model", model_provider="mock", **policies).columns()

    async def seed(number: int, history: list[HistoryRecord]) -> str:
        times = dict.fromkeys(("created_ms", "updated_ms", "recency_ms"), number)
        preview = f"Please look into failure {number} of the nightly build"
        record = ThreadRecord(
            id=new_id(), source="vscode", preview=preview, listed=True, **times, **columns
        )
        await store.create(record, history)
        await store.release(record.id)
        return record.id

    try:
        yield seed
    finally:
        await store.close()


async def p50(name: str, server: Server, method: str, rows: int, **params: object) -> Figures:
    async def page() -> None:
        require(len((await server.client.call(method, **params))["data"]) == rows, "a wrong page")

    return {f"{name}_ms": (await sample(name, server, page, 30))[f"{name}_p50_ms"]}


@grows_from(5000)
async def threads(lab: Lab, size: int) -> Figures:
    async with seeding(lab) as seed:
        for start in range(0, size, 500):
            await asyncio.gather(*(seed(number, []) for number in range(start, start + 500)))
    server = await settled(lab)
    return {
        **await p50("list50", server, "thread/list", 50, limit=50),
        **await p50("search_all", server, "thread/list", 1, searchTerm="FAILURE 7 OF"),
    }


def turns_of_items(*, turns: int, items_each: int) -> list[HistoryRecord]:
    history: list[HistoryRecord] = []
    for _ in range(turns):
        history.append(turn := TurnRecord(len(history) + 1, new_id(), "completed", 1, 1))
        for _ in range(items_each):
            message = AgentMessage(new_id(), "x" * 200)
            history.append(item_record(len(history) + 1, turn.id, message, 1, 1))
    return history


@grows_from(10_000)
async def items(lab: Lab, size: int) -> Figures:
    history = turns_of_items(turns=size // 10, items_each=10)
    async with seeding(lab) as seed:
        thread = {"threadId": await seed(1, history)}
    server = await settled(lab)
    return {
        **await p50(
            "items100", server, "thread/items/list", 100, limit=100, sortDirection="desc", **thread
        ),
        **await p50("turns25", server, "thread/turns/list", 25, limit=25, **thread),
    }


@grows_from(100, times=50)
async def streams(lab: Lab, size: int) -> Figures:
    """The model holds each stream after its first delta, until all have begun."""
    lab.command = ["prlimit", "--nofile=1024:", *lab.command]  # as a login shell has it
    server = await settled(lab)
    client = server.client
    started = [await client.start_thread() for _ in range(size)]
    deltas = 100
    script = f"stream {deltas} every 100ms among {size}"

    def ends() -> list[str]:
        told = (each for each in client.notifications if each["method"] == "turn/completed")
        return [each["params"]["turn"]["status"] for each in told]

    with measure(server) as cost:
        await asyncio.gather(*(client.start_turn(thread, script) for thread in started))
        while len(ended := ends()) < size and set(ended) <= {"completed"}:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
    require(set(ended) == {"completed"}, "turns failed")
    arrivals = client.take_deltas()
    require(len(arrivals) == size * deltas, "deltas were lost")
    first_end = min({params["threadId"]: at for at, params in arrivals}.values())
    at_once = len({params["threadId"] for at, params in arrivals if at < first_end})
    require(at_once == size, f"only {at_once} of {size} turns streamed at once")
    return {"cpu_per_delta_us": cost.cpu / len(arrivals) * 1e6, "at_once": at_once}


@grows_from(200)
async def turns(lab: Lab, size: int) -> Figures:
    server = await settled(lab)
    thread, process = await server.client.start_thread(), psutil.Process(server.popen.pid)
    one_turn = partial(server.client.turn, thread, "stream 2 wide 1000")
    for _ in range(size - 180):
        await one_turn()
    written = process.io_counters().write_bytes  # over enough turns to hold a checkpoint
    for _ in range(160):
        await one_turn()
    late = await sample("late", server, one_turn, 20)
    written = (process.io_counters().write_bytes - written) / 180
    await server.stop(None)
    return {
        "turn_cpu_ms": late["late_cpu_ms"],
        "disk_per_turn_kb": written / 1024,
        "resume_no_turns_ms": await resume_ms(lab, thread, 0),
    }


@grows_from(50)
async def children(lab: Lab, size: int) -> Figures:
    server = await settled(lab)
    await delegate(server, 10)
    before = server.memory("Anonymous")
    cost = await delegate(server, size)
    return {
        "cpu_per_child_ms": cost.cpu / size * 1e3,
        "wall_per_child_ms": cost.wall / size * 1e3,
        "anon_per_child_kb": (server.memory("Anonymous") - before) / size * 1024,
    }


@grows_from(1000)
async def connections(lab: Lab, size: int) -> Figures:
    server = await settled(lab, "ws")

    async def visit(count: int) -> float:
        for _ in range(count):
            client = await WsClient.connect(server.url)
            await client.initialize()
            await client.close()
        await asyncio.sleep(1)
        return server.memory("Anonymous")

    before = await visit(100)
    return {"anon_left_mb": await visit(size) - before}


@grows_from(100)
async def unloads(lab: Lab, size: int) -> Figures:
    """Threads with an answer of 200 kB each, all loaded at once and then all let go."""
    server = await lab.start("stdio", "-c", "thread_unload_delay_secs=1")
    client = server.client

    async def load_and_unload(count: int) -> tuple[float, float]:
        loaded = [await client.start_thread() for _ in range(count)]
        for thread in loaded:
            await client.turn(thread, "stream 200 wide 1000")
            client.notifications.clear()
            client.raw_deltas.clear()
        held = server.memory("Anonymous")
        for thread in loaded:
            await client.call("thread/unsubscribe", threadId=thread)
        await client.notified("thread/closed", threadId=loaded[-1])
        await asyncio.sleep(3)
        return held, server.memory("Anonymous")

    _, before = await load_and_unload(10)
    held, after = await load_and_unload(size)
    _, again = await load_and_unload(size)
    return {
        "anon_held_mb": held - before,
        "anon_left_mb": after - before,
        "anon_added_again_mb": again - after,
    }
