"""Real servers that may use 1 GB. `TURNGATE_SIZE_FACTOR=10` makes each input ten times as large."""

import os
import re
import resource
import time
from pathlib import Path

import pytest

FACTOR = int(os.environ.get("TURNGATE_SIZE_FACTOR", "1"))
CAP = 10**9


@pytest.fixture
def factor():
    return FACTOR


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    used, reserved = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) for name in ("HWM", "Peak"))
    return f"{used * 1024 / 1e6:.0f} MB ({reserved * 1024 / 1e6:.0f} MB of addresses)"


@pytest.fixture
async def start_capped(start_server, scripted_home, request):
    """`await start_capped("ws")`. With `-s`, each server's peak memory is printed."""
    servers, began = [], time.monotonic()

    async def start(*arguments):
        server = await start_server(*arguments)
        resource.prlimit(server.pid, resource.RLIMIT_AS, (CAP, CAP))
        servers.append(server)

        async def restart():
            server.peak = peak_memory(server.pid)
            assert await server.stop() == 0
            return await start(*arguments)

        server.restart = restart
        server.peak = None
        return server

    yield start
    peaks = [each.peak or peak_memory(each.pid) for each in servers]
    print(f"\n{request.node.name}: {time.monotonic() - began:.1f} s, {', '.join(peaks)}")
