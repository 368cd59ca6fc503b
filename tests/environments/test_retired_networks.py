"""A thread's idle containers, with stand-ins for what the engine would start."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from turngate.containers.group import ContainerGroup


async def test_a_retired_network_lasts_only_while_a_command_is_on_it(tmp_path):
    async def start(setup, config, command, *, shared, options):
        container = Mock(gone=False, warning="")
        if command is not wanted:
            holders.append(container)
        elif not may_start.is_set():
            is_starting.set()
            await may_start.wait()
        return container

    async def open_after_a_command():
        (await group.spawn(wanted, None, None)).gone = True
        return [number for number, each in enumerate(holders) if not each.close.called]

    holders = []
    is_starting, may_start = asyncio.Event(), asyncio.Event()
    wanted = SimpleNamespace(sandbox=SimpleNamespace(has_hosts_network=False), loopback=True)
    group = ContainerGroup(None, Mock(), state=tmp_path, environ={}, warn=print)
    group._set_up, group._start, group._usage = AsyncMock(), start, Mock()

    first = asyncio.create_task(group.spawn(wanted, None, None))
    await is_starting.wait()
    may_start.set()
    for latest in range(1, 5):  # the first command is still starting, and then it runs
        group.retire_loopback()
        assert await open_after_a_command() == [0, latest]
        server = await first
    server.gone = True
    assert await open_after_a_command() == [4]
