"""How long one input holds up the server's other clients."""

import asyncio
import multiprocessing
import resource
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

from bench.client import CHEAP, WsClient
from bench.launcher import Lab
from bench.report import number
from bench.worst_inputs import Case, Trial

_MEMORY_CAP = 2 << 30


class Stall(NamedTuple):
    reply_ms: float
    """The slowest reply to the second client."""
    cpu_ms: float
    """The most CPU time that the server used during one reply. A busy machine adds little to it."""


async def worst_stall(lab: Lab, case: Case) -> Stall:
    """Run a case on a new server, while a client in another process keeps asking it."""
    server = await lab.start("ws")
    resource.prlimit(server.popen.pid, resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    asker = processes.Process(target=_keep_asking, args=(server.url, server.popen.pid, theirs))
    asker.start()
    theirs.close()
    try:
        await asyncio.to_thread(ours.recv)
        server.clients.append(client := await WsClient.connect(server.url))
        await client.initialize(experimentalApi=True)
        await case(Trial(lab, client, await client.start_thread()))
        ours.send("stop")
        return Stall(*await asyncio.to_thread(ours.recv))
    finally:
        asker.kill()
        asker.join()


def table(stalls: dict[str, Stall]) -> str:
    lines = ["| Input | Slowest other reply, ms | Server's CPU in one reply, ms |"]
    lines.append("| --- | ---: | ---: |")
    lines += [f"| {label} | {' | '.join(map(number, stall))} |" for label, stall in stalls.items()]
    return "\n".join(lines)


def _keep_asking(url: str, pid: int, parent: Connection) -> None:
    cpu_clock = (~pid << 3) | 2  # clock_getcpuclockid(3)

    async def main() -> None:
        client = await WsClient.connect(url)
        await client.initialize()
        await client.call(CHEAP)
        parent.send("ready")
        slowest = most_cpu = 0.0
        while not parent.poll(0.002):
            start, cpu = time.monotonic(), time.clock_gettime(cpu_clock)
            await client.call(CHEAP, limit=1)
            slowest = max(slowest, time.monotonic() - start)
            most_cpu = max(most_cpu, time.clock_gettime(cpu_clock) - cpu)
        await client.close()
        parent.send((slowest * 1e3, most_cpu * 1e3))

    asyncio.run(main())
