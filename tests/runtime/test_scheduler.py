import asyncio
import contextvars
import logging
import random
from dataclasses import dataclass, field
from functools import partial

import pytest

from turngate.runtime import (
    DeadlockError,
    Gate,
    Job,
    Scheduler,
    Scope,
    Supervisor,
    exclusive,
    shared,
)


async def settle():
    for _ in range(6):
        await asyncio.sleep(0)


@dataclass(eq=False)
class Request:
    scope: Scope | None
    gate: Gate | None
    outcome: asyncio.Future
    state: str = "waiting"
    """By the model: waiting, holding, detached, ended or dropped."""
    job: Job | None = None
    fails: bool = False
    events: list[str] = field(default_factory=list)

    async def work(self):
        self.events.append("start")
        await self.outcome

    async def plain_work(self):
        self.events.append("start")
        if self.fails:
            raise ValueError("failed")


def advance_model(requests):
    """A request starts once nothing earlier that waits or holds conflicts with it."""
    ahead = []
    for each in requests:
        if each.state == "waiting" and each.gate and each.gate.closed:
            each.state = "dropped"
        rivals = [scope for scope in ahead if each.scope and scope.key == each.scope.key]
        if each.state == "waiting" and all(scope.shared and each.scope.shared for scope in rivals):
            each.state = "holding" if each.job.waits else "ended"
        if each.scope and each.state in ("waiting", "holding"):
            ahead.append(each.scope)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.scheduler, self.owner = Scheduler(), Supervisor("test")
        self.gates, self.requests = [Gate(), Gate(), Gate()], []

    def submit(self):
        scopes = [None, exclusive("a"), shared("a"), shared("a"), exclusive("b"), shared("b")]
        scope, gate = self.random.choice(scopes), self.random.choice([None, *self.gates[-4:]])
        each = Request(scope, gate, asyncio.get_running_loop().create_future())
        waits = self.random.random() < 0.7
        each.fails = self.random.random() < 0.2
        work = each.work if waits else each.plain_work
        ended = partial(each.events.append, "end")
        each.job = Job("job", scope, work, self.owner, gate, ended, waits=waits)
        self.requests.append(each)
        self.scheduler.submit(each.job)

    def close(self):
        self.random.choice(self.gates[-4:]).close()
        self.gates.append(Gate())

    def step(self):
        running = [each for each in self.requests if each.state in ("holding", "detached")]
        action = self.random.choice(
            ["submit"] * 6 + ["close", "detach", "cancel", "fail", "finish"]
        )
        if action == "close":
            self.close()
        elif action == "submit" or not running:
            self.submit()
        else:
            self.act_on(self.random.choice(running), action)

    def act_on(self, each, action):
        each.state = "detached" if action == "detach" else "ended"
        if action == "detach":
            self.scheduler.release(each.job)
        elif action == "cancel":
            each.job.task.cancel()
        elif action == "fail":
            each.outcome.set_exception(ValueError("failed"))
        else:
            each.outcome.set_result(None)

    async def check(self):
        advance_model(self.requests)
        running = None
        while running != self.scheduler.running:  # each plain job that ends may start another
            running = dict(self.scheduler.running)
            await settle()
        events = {"waiting": [], "dropped": ["end"], "ended": ["start", "end"]}
        for each in self.requests:
            assert each.events == events.get(each.state, ["start"])
        holding = [each for each in self.requests if each.state == "holding"]
        assert self.scheduler.queued == sum(each.state == "waiting" for each in self.requests)
        assert set(self.scheduler.keys) == {each.scope.key for each in holding if each.scope}
        for gate in self.gates:
            assert gate.running == sum(each.gate is gate for each in holding)


async def test_random_schedules_follow_the_model(caplog):
    caplog.set_level(logging.CRITICAL, "turngate.runtime")
    for seed in range(150):
        world = World(seed)
        for _ in range(50):
            world.step()
            await world.check()
        while running := [each for each in world.requests if each.state in ("holding", "detached")]:
            world.act_on(running[0], "finish")
            await world.check()
        assert (world.scheduler.keys, world.owner.names()) == ([], []), seed


async def test_a_plain_job_needs_no_task_and_has_a_context_of_its_own():
    scheduler, owner, gate, seen = Scheduler(), Supervisor("test"), Gate(), []
    trace = contextvars.ContextVar("trace")
    trace.set("the submitter's")

    async def work():
        seen.append((trace.get(None), gate.running, owner.names()))

    scheduler.submit(Job("plain", exclusive("a"), work, owner, gate, lambda: None, waits=False))
    assert (seen, gate.running, scheduler.keys) == ([(None, 1, [])], 0, [])
    assert [entry.queue for entry in scheduler.journal.entries()] == ["a"]


@pytest.mark.parametrize("by_each_other", [False, True])
async def test_plain_jobs_neither_nest_nor_hold_up_the_loop(by_each_other):
    scheduler, owner, order = Scheduler(), Supervisor("test"), []
    scope = None if by_each_other else exclusive("a")

    def submit(number):
        async def work():
            if by_each_other and number < 1999:
                submit(number + 1)
            order.append(number)

        scheduler.submit(Job("plain", scope, work, owner, None, lambda: None, waits=False))

    if by_each_other:
        submit(0)
    else:
        scheduler.queue("first", scope, partial(asyncio.sleep, 0), owner)
        for number in range(2000):
            submit(number)
    await settle()
    assert 0 < len(order) < 10
    await owner.join()
    assert (order, scheduler.keys) == (list(range(2000)), [])


async def test_a_job_cancelled_before_its_first_step_frees_its_place():
    scheduler, owner, gate, ended = Scheduler(), Supervisor("test"), Gate(), []
    job = Job("first", exclusive("a"), settle, owner, gate, lambda: ended.append(True))
    scheduler.submit(job)
    job.task.cancel()
    await scheduler.run("second", exclusive("a"), settle, owner)
    await owner.join()
    assert (ended, gate.running, scheduler.keys) == ([True], 0, [])


async def test_a_job_that_waits_for_its_own_key_through_another_gets_an_error():
    scheduler, owner = Scheduler(), Supervisor("test")

    def through(key, *rest):
        return scheduler.run(
            key, exclusive(key), lambda: through(*rest) if rest else settle(), owner
        )

    await through("a", "b")
    with pytest.raises(DeadlockError, match="a holds"):
        await through("a", "b", "a")
    await owner.join()
    assert scheduler.keys == []


async def test_a_job_does_not_inherit_the_context_of_the_one_before():
    scheduler, owner, trace = Scheduler(), Supervisor("test"), contextvars.ContextVar("trace")

    async def work():
        found = trace.get(None)
        trace.set("mine")
        return found

    runs = [scheduler.run("job", exclusive("a"), work, owner) for _ in range(2)]
    assert await asyncio.gather(*runs) == [None, None]
    await owner.join()


async def test_a_hosts_task_factory_cannot_start_a_job_before_it_is_registered():
    loop, scheduler, owner, seen = asyncio.get_running_loop(), Scheduler(), Supervisor("test"), []

    async def work():
        seen.append(owner.names())

    # Before 3.12 there is no eager factory; this one shows that no factory is asked.
    loop.set_task_factory(
        getattr(asyncio, "eager_task_factory", lambda *_, **__: pytest.fail("asked"))
    )
    try:
        await scheduler.run("job", exclusive("a"), work, owner)
    finally:
        loop.set_task_factory(None)
    await owner.join()
    assert (seen, scheduler.keys) == ([["test: job"]], [])
