"""A turn leaves nothing that holds its thread in memory."""

import asyncio
import gc
import weakref

import pytest

from turngate.testing import call, fail, refuse, say

TOO_MANY_TO_LIST = [
    {"name": f"tool_{n}", "description": "A tool.", "inputSchema": {"type": "object"}}
    for n in range(130)
]


@pytest.mark.parametrize(
    ("tools", "reply"),
    [
        pytest.param([], say("Done."), id="plain"),
        pytest.param(TOO_MANY_TO_LIST, call("find_tools", query="tool_7"), id="search for tools"),
        pytest.param([], refuse(400, "No."), id="refused"),
        pytest.param([], fail("No.", "insufficient_quota"), id="failed in mid-stream"),
    ],
)
async def test_an_unloaded_thread_is_freed_without_the_garbage_collector(user, model, tools, reply):
    threads = user.app._services.threads
    thread_id = await user.start_thread(dynamicTools=tools)
    model.reply(reply)
    freed = asyncio.Event()
    weakref.finalize(threads.get(thread_id).history, freed.set)
    gc.disable()
    try:
        await user.turn(thread_id, "go")
        await threads.unload(threads.get(thread_id))
        await asyncio.wait_for(freed.wait(), 10)
    finally:
        gc.enable()
