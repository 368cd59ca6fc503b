"""Benchmarks. Each returns named figures; only `*_per_s` figures are better when higher.

`*_cpu_*` is the server's CPU time including its children. Prefer it on a busy machine.
"""

import asyncio
import itertools
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

from bench.client import CHEAP, OVERLOADED, Client, RpcError
from bench.launcher import Lab, Server, Transport

Figures = dict[str, float]
Scenario = Callable[[Lab], Awaitable[Figures]]
SCENARIOS: dict[str, Scenario] = {}


def scenario(function: Scenario) -> Scenario:
    SCENARIOS[function.__name__] = function
    return function


def on_both_transports(function: Callable[[Lab, Transport], Awaitable[Figures]]) -> None:
    SCENARIOS[f"{function.__name__}_stdio"] = lambda lab: function(lab, "stdio")
    SCENARIOS[f"{function.__name__}_ws"] = lambda lab: function(lab, "ws")


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise RpcError(problem)


def p99(samples: Sequence[float]) -> float:
    return sorted(samples)[int(len(samples) * 0.99)]


@dataclass
class Cost:
    wall: float = 0.0
    cpu: float = 0.0


@contextmanager
def measure(server: Server) -> Iterator[Cost]:
    cost, cpu, start = Cost(), server.cpu(), time.monotonic()
    yield cost
    cost.wall = time.monotonic() - start
    cost.cpu = server.cpu() - cpu


async def sample(
    name: str, server: Server, action: Callable[[], Awaitable[object]], count: int
) -> Figures:
    """Latency and CPU of a sequential action: `count` times, or as many as fit in 8 s."""
    samples: list[float] = []
    with measure(server) as cost:
        deadline = time.monotonic() + 8
        while len(samples) < count and (start := time.monotonic()) < deadline:
            await action()
            samples.append((time.monotonic() - start) * 1e3)
    figures = {f"{name}_p50_ms": median(samples), f"{name}_cpu_ms": cost.cpu / len(samples) * 1e3}
    if len(samples) >= 100:
        figures[f"{name}_p99_ms"] = p99(samples)
    return figures


async def settled(lab: Lab, transport: Transport = "stdio") -> Server:
    """A server whose start-up background work has had time to finish."""
    server = await lab.start(transport)
    await asyncio.sleep(0.5)
    return server


async def command_turn(client: Client, thread: str) -> None:
    """A turn with a short command. One that is refused would be quicker, so that is an error."""
    said = await client.turn(thread, "run: echo hi")
    require("hi" in said.split(), f"the command did not run: {said}")


@scenario
async def startup(lab: Lab) -> Figures:
    """Spawn to initialize response: on an empty home, then on a used one."""
    walls, cpus = [], []
    for _ in range(6):
        start = time.monotonic()
        server = await lab.start()
        walls.append((time.monotonic() - start) * 1e3)
        cpus.append(server.cpu() * 1e3)
        await asyncio.sleep(0.1)
        await server.stop(None)
    return {
        "new_home_ms": walls[0],
        "new_home_cpu_ms": cpus[0],
        "used_home_ms": median(walls[1:]),
        "used_home_cpu_ms": median(cpus[1:]),
    }


@scenario
async def first_turn(lab: Lab) -> Figures:
    """Spawn to first turn completed: on an empty home, then on a used one."""
    walls, cpus = [], []
    for _ in range(4):
        start = time.monotonic()
        server = await lab.start()
        await server.client.turn(await server.client.start_thread(), "hello")
        walls.append((time.monotonic() - start) * 1e3)
        cpus.append(server.cpu() * 1e3)
        await server.stop(None)
    return {
        "new_home_ms": walls[0],
        "used_home_ms": median(walls[1:]),
        "used_home_cpu_ms": median(cpus[1:]),
    }


@scenario
async def idle(lab: Lab) -> Figures:
    """Memory after initialize, after a plain turn, and after a turn with a command."""
    server = await settled(lab)

    async def memory(stage: str) -> Figures:
        await asyncio.sleep(0.5)
        return {
            f"{stage}_rss_mb": server.memory("Rss"),
            f"{stage}_pss_mb": server.memory("Pss"),
            f"{stage}_anon_mb": server.memory("Anonymous"),
        }

    figures = await memory("initialized")
    thread = await server.client.start_thread()
    await server.client.turn(thread, "hello")
    figures |= await memory("one_turn")
    await command_turn(server.client, thread)
    return figures | await memory("one_command")


@on_both_transports
async def round_trip(lab: Lab, transport: Transport) -> Figures:
    server = await settled(lab, transport)
    return await sample("cheap", server, lambda: server.client.call(CHEAP), 3000)


@scenario
async def config_read(lab: Lab) -> Figures:
    server = await settled(lab)
    return await sample("read", server, lambda: server.client.call("config/read"), 300)


@on_both_transports
async def pipelined(lab: Lab, transport: Transport) -> Figures:
    """Successful cheap RPCs per second: 100 at a time, then 10,000 in one burst."""
    server = await settled(lab, transport)
    figures: Figures = {}
    for name, size, rounds in (("window", 100, 100), ("burst", 10_000, 1)):
        total: Counter[str] = Counter()
        seconds = 0.0
        with measure(server) as cost:
            for _ in range(rounds):
                outcomes, elapsed = await server.client.flood(CHEAP, size)
                total += outcomes
                seconds += elapsed
        require(total.keys() <= {"ok", OVERLOADED, "unanswered"}, f"errors: {total}")
        figures[f"{name}_ok_per_s"] = total["ok"] / seconds
        figures[f"{name}_cpu_us"] = cost.cpu / total["ok"] * 1e6
        figures[f"{name}_rejected"] = total[OVERLOADED]
        figures[f"{name}_unanswered"] = total["unanswered"]
    return figures


@scenario
async def thread_start(lab: Lab) -> Figures:
    server = await settled(lab)
    await server.client.start_thread()
    return await sample("start", server, server.client.start_thread, 40)


@scenario
async def turn(lab: Lab) -> Figures:
    """turn/start to turn/completed with an instant model."""
    server = await settled(lab)
    client = server.client
    thread = await client.start_thread()
    await client.turn(thread, "hello")
    return await sample("plain", server, lambda: client.turn(thread, "hello"), 30)


@scenario
async def unsandboxed(lab: Lab) -> Figures:
    """A turn with a command that runs with no sandbox."""
    lab.config.write_text(lab.config.read_text().replace("workspace-write", "danger-full-access"))
    server = await settled(lab)
    client = server.client
    thread = await client.start_thread()
    said = await client.turn(thread, "run: touch .git/made && echo $((6*7))")
    require("42" in said.split(), f"the command did not run without a sandbox: {said}")
    return await sample("shell", server, lambda: command_turn(client, thread), 20)


@scenario
async def sandboxed(lab: Lab) -> Figures:
    """A turn with a command under workspace-write: a server's first, a thread's, a later one."""
    server = await settled(lab)
    client = server.client
    thread, *others = threads = [await client.start_thread() for _ in range(11)]
    for each in threads:
        await client.turn(each, "hello")
    figures = await sample("servers_first", server, lambda: command_turn(client, thread), 1)
    said = await client.turn(thread, "run: touch made && ! touch .git/made && echo $((6*7))")
    require("42" in said.split(), f"the command did not run in a sandbox: {said}")
    figures |= await sample("shell", server, lambda: command_turn(client, thread), 20)
    firsts = await sample("threads_first", server, lambda: command_turn(client, others.pop()), 10)
    return figures | firsts


@on_both_transports
async def stream(lab: Lab, transport: Transport) -> Figures:
    """Model deltas relayed per second on one unpaced stream."""
    count = 50_000
    server = await settled(lab, transport)
    client = server.client
    thread = await client.start_thread()
    await client.turn(thread, "hello")
    client.take_deltas()
    with measure(server) as cost:
        answer = await client.turn(thread, f"stream {count}")
    received = len(client.raw_deltas)
    require(client.take_text() == answer, "deltas do not add up to the answer")
    return {
        "deltas_per_s": count / cost.wall,
        "delta_cpu_us": cost.cpu / count * 1e6,
        "notifications": received,
    }


@scenario
async def concurrent(lab: Lab) -> Figures:
    """100 simultaneous turns of 100 deltas, 20 ms apart; 2 s would be perfect.

    lag: from the model sending a delta to the client receiving it.
    gap: between two deltas of one turn, as received.
    """
    server = await settled(lab)
    client = server.client
    threads = [await client.start_thread() for _ in range(100)]
    await asyncio.sleep(0.5)
    with measure(server) as cost:
        start = time.monotonic()
        await asyncio.gather(*(client.turn(t, "stream 100 every 20ms") for t in threads))
    lags: list[float] = []
    arrivals: dict[str, list[float]] = defaultdict(list)
    for arrived, params in client.take_deltas():
        arrivals[params["threadId"]].append(arrived)
        lags += [arrived - float(word.partition("@")[2]) for word in params["delta"].split()]
    require(len(lags) == 100 * 100, "deltas were lost")
    gaps = [b - a for times in arrivals.values() for a, b in itertools.pairwise(times)]
    return {
        "total_s": cost.wall,
        "total_cpu_s": cost.cpu,
        "first_delta_p50_ms": median(times[0] - start for times in arrivals.values()) * 1e3,
        "lag_p50_ms": median(lags) * 1e3,
        "lag_p99_ms": p99(lags) * 1e3,
        "gap_p99_ms": p99(gaps) * 1e3,
    }


@scenario
async def fan_out(lab: Lab) -> Figures:
    """One stream delivered to 20 WebSocket subscribers."""
    count = 5000
    server = await settled(lab, "ws")
    thread = await server.client.start_thread()
    await server.client.turn(thread, "hello")
    server.client.take_deltas()
    others = [await server.connect() for _ in range(19)]
    for client in others:
        await client.call("thread/resume", threadId=thread)
    with measure(server) as cost:
        answer = await server.client.turn(thread, f"stream {count}")
        for client in others:
            await client.notified("turn/completed", threadId=thread)
    require(all(c.take_text() == answer for c in server.clients), "a subscriber lost deltas")
    return {
        "deliveries_per_s": 20 * count / cost.wall,
        "delivery_cpu_us": cost.cpu / (20 * count) * 1e6,
    }


async def delegate(server: Server, count: int) -> Cost:
    """The cost of one turn of a new thread, which spawns sub-agents and waits for them all."""
    client = server.client
    thread = await client.start_thread()
    with measure(server) as cost:
        answer = await client.turn(thread, f"delegate: {count}")
    require('"completed"' in answer, f"the sub-agents did not complete: {answer[:200]}")
    client.notifications.clear()
    client.raw_deltas.clear()
    return cost


@scenario
async def subagents(lab: Lab) -> Figures:
    """A fan-out to six sub-agents. Both servers get the same calls."""
    server = await settled(lab)
    _, _, *costs = [await delegate(server, 6) for _ in range(14)]
    return {
        "six_p50_ms": median(each.wall for each in costs) * 1e3,
        "six_cpu_ms": sum(each.cpu for each in costs) / len(costs) * 1e3,
    }


@scenario
async def many_threads(lab: Lab) -> Figures:
    """200 loaded threads of one turn each: memory, shutdown, then thread/list after restart."""
    server = await settled(lab)

    async def populate(count: int) -> None:
        for _ in range(count):
            await server.client.turn(await server.client.start_thread(), "hello")

    await populate(1)
    before = server.memory("Anonymous")
    with measure(server) as cost:
        await asyncio.gather(*(populate(50) for _ in range(4)))
    await asyncio.sleep(0.5)
    figures = {
        "populate_s": cost.wall,
        "populate_cpu_s": cost.cpu,
        "rss_mb": server.memory("Rss"),
        "anon_per_thread_mb": (server.memory("Anonymous") - before) / 200,
        "eof_exit_ms": (await server.stop(None) or float("inf")) * 1e3,
    }
    fresh = await settled(lab)

    async def list_page() -> None:
        page = await fresh.client.call("thread/list", limit=50)
        require(len(page["data"]) == 50, "short page")

    async def list_index_only() -> None:
        await fresh.client.call("thread/list", limit=50, useStateDbOnly=True)

    return {
        **figures,
        **await sample("list50", fresh, list_page, 10),
        **await sample("list50_index_only", fresh, list_index_only, 10),
    }


async def resume_ms(lab: Lab, thread: str, turns: int) -> float:
    """The median of five resumes, each in a new process. With no turns, they are excluded."""
    samples = []
    for _ in range(5):
        server = await settled(lab)
        with measure(server) as cost:
            result = await server.client.call(
                "thread/resume", threadId=thread, excludeTurns=not turns
            )
        require(len(result["thread"]["turns"]) == turns, "turns are missing")
        samples.append(cost.wall * 1e3)
        await server.stop(None)
    return median(samples)


@scenario
async def long_history(lab: Lab) -> Figures:
    """A thread of 200 turns with 2 kB answers: late turns, then resume in a new process."""
    server = await settled(lab)
    thread = await server.client.start_thread()

    async def one_turn() -> None:
        await server.client.turn(thread, "stream 2 wide 1000")

    for _ in range(190):
        await one_turn()
    figures = await sample("late_turn", server, one_turn, 10)
    await server.stop(None)
    figures["resume_ms"] = await resume_ms(lab, thread, 200)
    figures["resume_no_turns_ms"] = await resume_ms(lab, thread, 0)
    return figures


@scenario
async def shutdown(lab: Lab) -> Figures:
    """Time to exit with one idle thread loaded."""
    cases: list[tuple[str, Transport, int | None]] = [
        ("stdio_eof_ms", "stdio", None),
        ("stdio_sigterm_ms", "stdio", signal.SIGTERM),
        ("ws_sigterm_ms", "ws", signal.SIGTERM),
    ]
    figures: Figures = {}
    for name, transport, signum in cases:
        server = await lab.start(transport)
        await server.client.turn(await server.client.start_thread(), "hello")
        await asyncio.sleep(0.2)
        figures[name] = (await server.stop(signum, patience=6) or float("inf")) * 1e3
    return figures
