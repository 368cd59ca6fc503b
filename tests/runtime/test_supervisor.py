import asyncio
import contextlib
import gc
import weakref

import pytest

from turngate.runtime import Supervisor


async def test_a_task_that_nobody_else_holds_is_kept_named_and_stopped():
    root = Supervisor("root")
    root.child("a").child("b").spawn("wait", asyncio.Event().wait())
    await asyncio.sleep(0)
    gc.collect()
    assert root.names() == ["root/a/b: wait"]
    assert await root.stop() == root.names() == []


@pytest.mark.logs_errors
async def test_a_failure_is_logged_by_name_and_harms_no_sibling(caplog):
    async def fail():
        raise ValueError("broken")

    root, go = Supervisor("root"), asyncio.Event()
    sibling = root.spawn("sibling", go.wait())
    await asyncio.wait([root.spawn("bad", fail())])
    go.set()
    assert await sibling
    assert caplog.messages == ["root: bad failed"]


@pytest.mark.looptime
async def test_joining_waits_for_tasks_started_meanwhile():
    root, done = Supervisor("root"), []

    async def relay(left):
        await asyncio.sleep(1)
        done.append(left)
        if left:
            root.child("next").spawn("relay", relay(left - 1))

    root.spawn("relay", relay(2))
    assert (await root.join(), done) == ([], [2, 1, 0])


@pytest.mark.looptime
async def test_a_timeout_names_what_remains_and_cancels_nothing():
    root, go = Supervisor("root"), asyncio.Event()

    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await go.wait()
        await go.wait()

    task = root.spawn("stubborn", stubborn())
    assert await root.join(10) == ["root: stubborn"]
    assert not task.cancelling()
    assert await root.stop(10) == ["root: stubborn"]
    go.set()
    assert await root.join() == []


async def test_stopping_a_child_spares_the_rest_and_leaves_no_trace_of_it():
    root = Supervisor("root")
    root.spawn("stays", asyncio.Event().wait())
    child = root.child("child")
    child.spawn("goes", asyncio.Event().wait())
    await child.stop()
    trace = weakref.ref(child)
    del child
    gc.collect()
    assert (trace(), root.names()) == (None, ["root: stays"])
    await root.stop()
