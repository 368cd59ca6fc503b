"""What waiting approvals cost, and how long the turns of a killed server take to go on."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Awaitable, Callable

import apsw

from bench.client import CHEAP, Client
from bench.launcher import Lab, Server
from bench.report import number
from bench.scenarios import Figures, measure, require

WAITING = 10_000
CUT = 1000
_AT_ONCE = 50
ROWS = {
    "waiting_mb": f"More memory with {WAITING:,} approvals waiting, MiB",
    "restarted_mb": "The same, after a restart, MiB",
    "answer_ms": "From the first answer after it to that turn's end, ms",
    "recovery_s": f"From a start to the end of {CUT:,} cut turns, s",
    "recovery_cpu_s": "The server's CPU time for that, s",
    "slowest_reply_ms": "Its slowest reply to a client meanwhile, ms",
}


async def waiting_approvals(lab: Lab) -> Figures:
    """Memory is compared with that of a server that has done the same while only a few waited."""

    async def start() -> Server:
        return await lab.start("ws", "-c", "thread_unload_delay_secs=0")

    async def leave_waiting(client: Client) -> None:
        thread = await client.start_thread()
        await client.start_turn(thread, "run: touch file", approvalPolicy="untrusted")
        await client.notified("item/commandExecution/requestApproval", threadId=thread)
        await client.call("thread/unsubscribe", threadId=thread)

    async def restart_and_answer(server: Server) -> tuple[float, float]:
        """The memory of a new server once it has taken one answer, and that turn's seconds."""
        await server.stop(signal.SIGKILL)
        server = await start()
        client = server.client
        (first,) = (await client.call("turngate/approval/list", limit=1))["data"]
        accept = {"decision": "accept"}
        with measure(server) as cost:
            await client.call("turngate/approval/answer", id=first["id"], result=accept)
            await client.notified("thread/status/changed", status={"type": "notLoaded"})
        made = lab.root / "work" / "file"
        require(made.exists(), "the approved command did not run")
        made.unlink()
        memory = await _memory_at_rest(server)
        await server.stop(signal.SIGTERM)
        return memory, cost.wall

    server = await start()
    await _repeat(server.client, leave_waiting, _AT_ONCE)
    restarted_with_few, _ = await restart_and_answer(server)

    server = await start()
    await _repeat(server.client, leave_waiting, _AT_ONCE)
    with_few = await _memory_at_rest(server)
    await _repeat(server.client, leave_waiting, WAITING)
    with_all = await _memory_at_rest(server)
    require(_count(lab, "questions") == WAITING + 2 * _AT_ONCE - 1, "approvals are missing")
    restarted_with_all, seconds = await restart_and_answer(server)
    return {
        "waiting_mb": with_all - with_few,
        "restarted_mb": restarted_with_all - restarted_with_few,
        "answer_ms": seconds * 1e3,
    }


async def cut_turns(lab: Lab) -> Figures:
    """Each turn is cut in the middle of an answer. Asked again, the model answers at once."""

    async def leave_asking(client: Client) -> None:
        thread = await client.start_thread()
        await client.start_turn(thread, f"stall once: {thread}")

    server = await lab.start("ws")
    await _repeat(server.client, leave_asking, CUT)
    while len(server.client.raw_deltas) < CUT:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await server.stop(signal.SIGKILL)
    start = time.monotonic()
    server = await lab.start("ws")
    slowest = 0.0
    while _count(lab, "turns WHERE status = 'inProgress'"):
        asked = time.monotonic()
        await server.client.call(CHEAP, limit=1)
        slowest = max(slowest, time.monotonic() - asked)
        await asyncio.sleep(0.05)
    seconds = time.monotonic() - start
    require(_count(lab, "turns WHERE status = 'completed'") == CUT, "turns did not complete")
    return {
        "recovery_s": seconds,
        "recovery_cpu_s": server.cpu(),
        "slowest_reply_ms": slowest * 1e3,
    }


def table(figures: Figures) -> str:
    rows = (f"| {label} | {number(figures[name])} |" for name, label in ROWS.items())
    return "\n".join(["| Figure | turngate |", "| --- | ---: |", *rows])


async def _repeat(client: Client, action: Callable[[Client], Awaitable[None]], count: int) -> None:
    for _ in range(count // _AT_ONCE):
        client.notifications.clear()
        await asyncio.gather(*(action(client) for _ in range(_AT_ONCE)))


async def _memory_at_rest(server: Server) -> float:
    while (await server.client.call(CHEAP))["data"]:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await asyncio.sleep(3)  # it gives freed memory back a moment later
    return server.memory("Anonymous")


def _count(lab: Lab, rows: str) -> int:
    path = lab.config.parent / "turngate" / "store.sqlite"
    with contextlib.closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as store:
        store.set_busy_timeout(5000)
        return int(store.execute(f"SELECT count(*) FROM {rows}").get)
