"""Reading from a launcher's processes, and watching processes end."""

import asyncio

import psutil


async def read_until(process, ending):
    output = b""
    while ending not in output:
        chunk = await process.read()
        assert chunk, output
        output += chunk[1]
    return output


async def read_all(process):
    output = bytearray()
    while chunk := await process.read():
        output += chunk[1]
    return bytes(output)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def ended(*pids):
    """Polls, since only a parent can wait for a process."""
    async with asyncio.timeout(10):
        while any(map(alive, pids)):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
