"""What one user's flood costs the turns of 199 others."""

import asyncio
import itertools
import multiprocessing
import shutil
import time
from collections.abc import Sequence
from multiprocessing.synchronize import Event
from statistics import mean, median

import jwt

from bench.client import Client, Json, WsClient
from bench.launcher import Lab
from bench.report import number
from bench.scenarios import require

USERS = 200
CALM = "None"
FLOODS = {
    "Requests": ["thread/list"],
    "Turns": ["turn/start"],
    "Processes": ["command/exec"],
    "Large messages": ["fs/writeFile"],
    "All four": ["thread/list", "turn/start", "command/exec", "fs/writeFile"],
}
Samples = dict[str, list[float]]
"""The others' turns in milliseconds, by flood."""
_CALM_SECONDS = 2
_FLOOD_SECONDS = 4
_SECRET = "s" * 32


async def flooded(lab: Lab) -> Samples:
    """The others take turns one after another. A calm stretch comes before each flood."""
    (secret := lab.root / "secret").write_text(_SECRET)
    flags = ["--ws-auth", "signed-bearer-token", "--ws-shared-secret-file", str(secret)]
    flags += ["--ws-subject-is-user", "--workspaces", str(lab.root / "team")]
    for each in range(USERS - 1):
        shutil.copytree(lab.root / "work", lab.root / "team" / f"user{each}")
    for each in range(len(FLOODS)):
        shutil.copytree(lab.root / "work", lab.root / "team" / f"flooder{each}")
    server = await lab.start("ws", *flags, token=_token("user0"))
    clients = [server.client]
    clients += [await server.connect(_token(f"user{each}")) for each in range(1, USERS - 1)]
    threads = [await each.start_thread() for each in clients]
    users = itertools.cycle(zip(clients, threads, strict=True))

    async def turn_ms() -> float:
        client, thread = next(users)
        start = time.monotonic()
        await client.turn(thread, "hello")
        return (time.monotonic() - start) * 1e3

    async def turns(seconds: float) -> list[float]:
        end, taken = time.monotonic() + seconds, []
        while time.monotonic() < end:
            taken.append(await turn_ms())
        return taken

    for _ in clients:
        await turn_ms()
    samples: Samples = {CALM: []}
    processes = multiprocessing.get_context("spawn")
    for index, (name, methods) in enumerate(FLOODS.items()):
        ready, begin, served = (processes.Event() for _ in range(3))
        token = _token(f"flooder{index}")  # who has a whole burst left
        arguments = server.url, token, methods, ready, begin, served
        flooder = processes.Process(target=_flood, args=arguments)
        flooder.start()
        try:
            require(await asyncio.to_thread(ready.wait, 60), "the flooder has not connected")
            samples[CALM] += await turns(_CALM_SECONDS)
            begin.set()
            samples[name] = await turns(_FLOOD_SECONDS)
            require(await asyncio.to_thread(served.wait, 30), f"{name}: nothing was served")
            require(flooder.is_alive(), f"{name}: the flood has ended early")
        finally:
            flooder.kill()
            flooder.join()
        await asyncio.sleep(1)  # for the turns that it has left running
    return samples


def table(samples: Samples) -> str:
    lines = ["| Flood | Another user's turn: median, ms | Mean | Slowest |"]
    lines.append("| --- | ---: | ---: | ---: |")
    for name, taken in samples.items():
        cells = (number(figure(taken)) for figure in (median, mean, max))
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _token(name: str) -> str:
    return jwt.encode({"sub": name, "exp": 2**40}, _SECRET)


def _flood(url: str, token: str, methods: Sequence[str], *events: Event) -> None:
    """In a process of its own, with a connection for each method."""
    ready, begin, served = events

    async def keep_sending(client: Client, method: str, batch: list[Json]) -> None:
        while True:
            for reply in await client.pipeline((method, params) for params in batch):
                if "result" in await reply:
                    served.set()

    async def main() -> None:
        clients = [await WsClient.connect(url, token) for _ in methods]
        for client in clients:
            await client.initialize()
        threads = [await clients[0].start_thread() for _ in range(16)]
        said = [{"type": "text", "text": "stream 1000"}]
        batches: dict[str, list[Json]] = {
            "thread/list": [{}] * 200,
            "turn/start": [{"threadId": each, "input": said} for each in threads],
            "command/exec": [{"command": ["true"]}] * 32,
            "fs/writeFile": [{"path": "/tmp/large", "dataBase64": "x" * (4 << 20)}],
        }
        ready.set()
        await asyncio.to_thread(begin.wait)
        await asyncio.gather(*map(keep_sending, clients, methods, [batches[it] for it in methods]))

    asyncio.run(main())
