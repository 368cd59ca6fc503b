import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from turngate.testing import call, say
from turngate.tools import shell
from turngate.tools.patch import patch_in_command


@pytest.fixture
async def patch(start_agent, model):
    """Starts a turn in a new thread that applies this patch. The result gives the tool's output."""
    client = await start_agent(sandbox_mode="danger-full-access")
    model.respond = lambda request: (
        say(request.outputs[0])
        if request.outputs
        else call("apply_patch", input=request.texts("user")[-1])
    )

    async def run(body):
        thread = await client.start_thread()
        await client.turn(thread, f"*** Begin Patch\n{body}\n*** End Patch")
        items = [
            each["item"] for each in client.seen("item/completed") if each["threadId"] == thread
        ]
        return items[-1]["text"]

    run.client = client
    return run


async def test_a_patch_waits_only_for_patches_to_the_same_files(patch, workspace, monkeypatch):
    loop, stalled, go_on = asyncio.get_running_loop(), asyncio.Semaphore(0), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(2))

    def slow_rename(draft, name, **folders):
        if name.startswith("slow"):
            loop.call_soon_threadsafe(stalled.release)
            go_on.wait(30)
        os.replace(draft, name, **folders)

    monkeypatch.setattr(os, "rename", slow_rename)
    slow = [asyncio.create_task(patch(f"*** Add File: slow{n}\n+first")) for n in range(3)]
    try:
        for _ in slow:
            await stalled.acquire()
        same = asyncio.create_task(patch("*** Add File: slow0\n+second"))
        assert await patch("*** Add File: quick\n+x") == "Done:\nA quick"
        while not patch.client.app._services.scheduler.queued:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        assert not any(each.done() for each in (*slow, same))
    finally:
        go_on.set()
    await asyncio.gather(*slow)
    assert "changed meanwhile" in await same
    assert (workspace / "slow0").read_text() == "first\n"


async def test_a_long_patch_in_a_command_is_read_off_the_event_loop(
    user, model, workspace, monkeypatch
):
    readers = []

    def read(script):
        readers.append(threading.current_thread())
        return patch_in_command(script)

    monkeypatch.setattr(shell, "patch_in_command", read)
    text = f"*** Begin Patch\n*** Add File: long\n+{'x' * 100_000}\n*** End Patch"
    model.reply(call("exec_command", cmd=f'apply_patch "{text}"'))
    await user.turn(await user.start_thread(sandbox="danger-full-access"), "go")
    assert (workspace / "long").stat().st_size == 100_001
    assert readers[0] is not threading.current_thread()


async def test_patches_that_name_files_in_opposite_orders_both_end(patch, workspace):
    names = [f"f{n}" for n in range(30)]
    await asyncio.gather(
        patch("\n".join(f"*** Add File: {name}\n+up" for name in names)),
        patch("\n".join(f"*** Add File: {name}\n+down" for name in reversed(names))),
    )
    assert {(workspace / name).read_text() for name in names} in ({"up\n"}, {"down\n"})
