import asyncio

import pytest

from turngate.runtime import Supervisor
from turngate.runtime.workers import Periodic, Refresher

pytestmark = pytest.mark.looptime


@pytest.fixture
async def owner():
    yield (owner := Supervisor("test"))
    await owner.stop()


class Work:
    """Takes 3 s, and notes when it starts."""

    def __init__(self):
        self.starts, self.error = [], None
        self.zero = asyncio.get_running_loop().time()

    async def __call__(self):
        self.starts.append(round(asyncio.get_running_loop().time() - self.zero))
        await asyncio.sleep(3)
        if self.error:
            raise self.error


async def test_the_period_runs_from_the_end_of_the_work_even_a_failed_one(owner):
    worker = Periodic("job", work := Work(), 10, owner, first_delay=5)
    work.error = ValueError("no luck")
    await asyncio.sleep(25)
    assert (work.starts, worker.last_result) == ([5, 18], ("failed", "no luck"))
    assert worker.next_run == pytest.approx(work.zero + 31)


async def test_wakes_during_the_work_make_one_more_run_after_it(owner):
    worker = Periodic("job", work := Work(), 10, owner)
    await asyncio.sleep(1)
    worker.wake()
    worker.wake()
    await asyncio.sleep(16)
    assert work.starts == [0, 3, 16]


async def test_nothing_runs_after_a_stop(owner):
    worker = Periodic("job", work := Work(), 10, owner)
    await asyncio.sleep(5)
    await owner.stop()
    worker.wake()
    await asyncio.sleep(50)
    assert work.starts == [0]


async def test_marks_coalesce_and_one_during_a_refresh_goes_round_again(owner):
    refresher = Refresher("job", work := Work(), owner)
    for _ in range(2):
        refresher.mark()
        refresher.mark()
        await asyncio.sleep(1)
    await refresher.ensure()
    assert (work.starts, refresher.dirty, refresher.refreshing) == ([0, 3], False, False)


async def test_a_failure_brings_the_mark_back_without_spinning(owner):
    refresher = Refresher("job", work := Work(), owner)
    work.error = ValueError("no luck")
    refresher.mark()
    await asyncio.sleep(50)
    assert (work.starts, refresher.dirty, refresher.failure) == ([0], True, ValueError)
    work.error = None
    await refresher.ensure()
    assert (refresher.dirty, refresher.failure) == (False, None)


async def test_a_cancelled_refresh_brings_the_mark_back(owner):
    refresher = Refresher("job", Work(), owner)
    refresher.invalidate()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(refresher.ensure(), 1)
    assert refresher.dirty


async def test_closing_waits_for_a_callers_refresh_and_allows_no_other(owner):
    refresher = Refresher("job", work := Work(), owner)
    refresher.invalidate()
    caller = owner.spawn("caller", refresher.ensure())
    await asyncio.sleep(1)
    await refresher.close()
    refresher.mark()
    await refresher.ensure()
    assert caller.done()
    await asyncio.sleep(50)
    assert (work.starts, owner.names()) == ([0], [])
