"""What PostgreSQL and a relay hop cost, beside the local store. All of it is on this machine."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import partial
from statistics import median

from bench.launcher import Lab, Server
from bench.report import number
from bench.scenarios import Figures, command_turn, require, sample
from tests.support.postgres import Database

WAYS = {"sqlite": "SQLite", "owner": "PostgreSQL", "relayed": "PostgreSQL, relayed"}
ROWS = {
    "start_p50_ms": "thread/start, ms",
    "plain_p50_ms": "A plain turn, ms",
    "shell_p50_ms": "A turn with a command, ms",
    "hop_p50_ms": "A request that needs no store, ms",
    "deltas_per_s": "Streaming, deltas/s",
}
_TURNS, _DELTAS, _IDLE_SECONDS = 100, 50_000, 10
_NODES, _TURNS_A_SECOND = 100, 10
_COUNTERS = """
    SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
        (pg_current_wal_insert_lsn() - '0/0')::bigint"""


async def figures(lab: Lab, way: str, database: Database) -> Figures:
    flags = () if way == "sqlite" else ("--store", database.url)
    entry = owner = await lab.start("ws", *flags)
    if way == "relayed":
        entry = await lab.start("ws", *flags)
    await asyncio.sleep(0.5)
    client, found = entry.client, {}

    async def thread() -> str:
        opened = await owner.client.start_thread()
        await owner.client.call("thread/unsubscribe", threadId=opened)
        await client.call("thread/resume", threadId=opened)
        await client.turn(opened, "hello")
        return opened

    found |= await sample("plain", entry, partial(client.turn, await thread(), "hello"), 40)
    found |= await sample("shell", entry, partial(command_turn, client, await thread()), 40)
    streamed = await thread()
    nothing = partial(client.call, "turn/interrupt", threadId=streamed, turnId="")
    found |= await sample("hop", entry, nothing, 1000)
    client.take_deltas()
    start = time.monotonic()
    answer = await client.turn(streamed, f"stream {_DELTAS}")
    found["deltas_per_s"] = _DELTAS / (time.monotonic() - start)
    require(client.take_text() == answer, "deltas do not add up to the answer")
    if way != "relayed":  # a thread starts on the client's own node
        found |= await sample("start", entry, client.start_thread, 40)
    if way == "owner":
        found |= await _writes(owner, database)
    return found


async def _writes(node: Server, database: Database) -> Figures:
    """By the database's own count of transactions that wrote, and of bytes in its log."""
    found: Figures = {}

    @contextlib.asynccontextmanager
    async def counting(name: str, count: int) -> AsyncIterator[None]:
        (before,) = await database.fetch(_COUNTERS)
        yield
        (after,) = await database.fetch(_COUNTERS)
        found[f"{name}_commits"] = (after[0] - before[0]) / count
        found[f"{name}_wal_kb"] = (after[1] - before[1]) / count / 1024

    for name, prompt in (("plain", "hello"), ("shell", "run: echo hi")):
        thread = await node.client.start_thread()
        async with counting(name, _TURNS):
            for _ in range(_TURNS):
                await node.client.turn(thread, prompt)
    for _ in range(1000):
        await node.client.start_thread()
    async with counting("idle", _IDLE_SECONDS):
        await asyncio.sleep(_IDLE_SECONDS)
    return found


def tables(runs: dict[str, list[Figures]]) -> str:
    def figure(way: str, name: str) -> float:
        return median(run[name] for run in runs[way])

    def cell(way: str, name: str) -> str:
        return number(figure(way, name)) if name in runs[way][0] else ""

    lines = [f"| Figure | {' | '.join(WAYS.values())} |", "| --- | ---: | ---: | ---: |"]
    for name, label in ROWS.items():
        lines.append(f"| {label} | {' | '.join(cell(way, name) for way in WAYS)} |")
    lines += ["", "| Writes to PostgreSQL | Commits | KiB of WAL |", "| --- | ---: | ---: |"]
    for name, label in (
        ("plain", "A plain turn"),
        ("shell", "A turn with a command"),
        ("idle", "A second of an idle node with 1,000 threads"),
    ):
        cells = cell("owner", f"{name}_commits"), cell("owner", f"{name}_wal_kb")
        lines.append(f"| {label} | {' | '.join(cells)} |")
    commits, wal = (
        _NODES * (_TURNS_A_SECOND * figure("owner", f"shell_{it}") + figure("owner", f"idle_{it}"))
        for it in ("commits", "wal_kb")
    )
    estimate = (
        f"**An estimate, not a measurement:** {_NODES} nodes that each end {_TURNS_A_SECOND} such"
        f" turns with a command a second would\nask for {number(commits)} commits and"
        f" {number(wal / 1024)} MiB of WAL a second. Real turns hold more text, and one that"
        " streams\nadds a commit every 2 s."
    )
    return "\n".join([*lines, "", estimate])
