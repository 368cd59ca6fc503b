"""The worker on virtual time, with the real ledger and a backend that is scripted in process."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import pytest

from turngate.costs import settler as module
from turngate.costs.pricing_api import NoCredentialsError, PricingApi
from turngate.costs.settler import Settler
from turngate.providers.model import ProviderError
from turngate.runtime import Supervisor
from turngate.store import ledger
from turngate.store.locks import Locks
from turngate.store.records import Settlement
from turngate.store.sql import Database
from turngate.store.sqlite_file import SqliteConnection

pytestmark = pytest.mark.looptime
WAITING = "waiting for sign-in"


class World(Database):
    """Stands for the database's thread, which virtual time would not wait for, and telemetry."""

    def __init__(self):
        self.connection = SqliteConnection(None, Locks(None), None)
        self.db = self.connection.raw
        self.tasks, self.start_time = Supervisor("test"), asyncio.get_running_loop().time()
        self.asked, self.events, self.counts = [], [], []
        self.entries, self.failure, self.delay = {}, None, 0
        self.account, self.is_openai, self.off = "a", True, None

    @property
    def now(self):
        return round(asyncio.get_running_loop().time() - self.start_time, 3)

    async def write(self, work):
        with self.db:
            return await work(self.connection)

    def event(self, name, attributes):
        self.events.append((name, attributes))

    def count(self, name, value, attributes):
        self.counts.append((name, value, attributes))

    async def find(self):
        backend = SimpleNamespace(name="b", account=self.account, is_openai=self.is_openai)
        return self.off or Scripted(self, vars(backend))

    async def start(self):
        settler = Settler(
            ledger.Ledger(self),
            workers=self.tasks,
            background=self.tasks,
            telemetry=self,
            find=self.find,
        )
        settler.reconsider()
        await asyncio.sleep(0.001)
        return settler

    def ended(self, turn, responses=1, interrupted=False, account=None, at=None):
        now = module.now_ms()
        fields = {"thread_id": "t", "backend": "b", "model": "ours", "originator": "tests"}
        fields |= {"account": account or self.account, "source": "vscode", "due_ms": now}
        fields |= {"responses": responses, "interrupted": interrupted, "ended_ms": at or now}
        self.db.execute(*ledger.insertion(Settlement(turn_id=turn, **fields)))

    def price(self, turn, **fields):
        self.entries[turn] = {"status": "priced", "total_usd": "0.5", "event_count": 1} | fields

    def state(self, turn):
        sql = "SELECT status, coalesce(reason, usd), attempts FROM settlements WHERE turn_id = ?"
        return self.db.execute(sql, (turn,)).get

    async def until(self, second):
        await asyncio.sleep(second - self.now)


class Scripted(PricingApi):
    identity = None

    def __init__(self, world, attributes):
        vars(self).update(attributes, world=world, identity=attributes)

    async def _post(self, body):
        world, turns = self.world, json.loads(body)["turn_ids"]
        world.asked.append((round(world.now), turns))
        await asyncio.sleep(world.delay)
        if world.failure:
            raise world.failure
        found = [{"turn_id": id, **world.entries[id]} for id in turns if id in world.entries]
        return json.dumps({"turns": found}).encode()


@contextlib.asynccontextmanager
async def running():
    world = World()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "now_ms", lambda: 10**12 + int(world.now * 1000))
        try:
            yield world
        finally:
            await world.tasks.stop()
            world.db.close()


def refusal(status):
    return ProviderError("unauthorized" if status in (401, 403) else "badRequest", "no", status)


@pytest.mark.parametrize("is_openai", [True, False])
@pytest.mark.parametrize(
    ("failure", "with_openai", "with_other"),
    [
        (None, "ready", "ready"),
        (ProviderError("unauthorized", "no key"), WAITING, "disabled"),
        (refusal(401), WAITING, "probing"),
        (refusal(403), WAITING, "probing"),
        (refusal(429), "probing", "probing"),
        (refusal(400), "disabled", "disabled"),
        (refusal(404), "disabled", "disabled"),
        (refusal(500), "probing", "probing"),
        (ProviderError("unreachable", "down"), "probing", "probing"),
        ("silence", "probing", "probing"),
    ],
)
async def test_the_probe_decides_what_a_tick_does(is_openai, failure, with_openai, with_other):
    async with running() as world:
        world.is_openai = is_openai
        world.delay, world.failure = (999, None) if failure == "silence" else (0, failure)
        settler, state = await world.start(), with_openai if is_openai else with_other
        await world.until(149)
        assert (settler.state, settler.recording) == (state, state in ("ready", "probing"))
        world.ended("turn")
        await world.until(151)
        (first, [probe]), *later = world.asked
        assert (first, len(probe)) == (0, 36)
        if state == "probing":
            [(second, [again])] = later
            assert second == 150
            assert again not in (probe, "turn")
        else:
            assert later == ([(150, ["turn"])] if state == "ready" else [])


async def test_a_turn_that_ends_while_it_probes_is_asked_for_once_it_is_ready():
    async with running() as world:
        world.failure = refusal(503)
        await world.start()
        world.ended("turn"), world.price("turn")
        world.failure = None
        await world.until(301)
        assert world.asked[2:] == [(300, ["turn"])]
        assert world.state("turn") == ("settled", "0.5", 1)


async def test_a_backend_that_refuses_the_probe_leaves_no_turn_pending():
    async with running() as world:
        world.failure = refusal(404)
        world.ended("turn")
        await world.start()
        assert world.state("turn") == ("unsettled", "backendRefused", 0)


async def test_a_request_has_15_seconds_and_a_timeout_is_an_attempt():
    async with running() as world:
        await world.start()
        world.ended("turn"), world.price("turn")
        world.delay = 16
        await world.until(164.9)
        assert world.state("turn") == ("pending", None, 0)
        await world.until(165.1)
        assert world.state("turn") == ("pending", None, 1)
        world.delay = 14
        await world.until(330)
        assert world.state("turn") == ("settled", "0.5", 2)


async def test_with_no_backend_there_is_no_worker():
    async with running() as world:
        world.off = "no exporter"
        settler = await world.start()
        assert (settler.state, settler.why, world.tasks.names()) == ("off", "no exporter", [])
        world.off = None
        await settler.current()  # a turn does not look again
        assert settler.state == "off"
        settler.reconsider()
        await world.until(1)
        assert settler.state == "ready"
        world.off = "no exporter"
        await world.until(152)
        assert (settler.state, world.tasks.names()) == ("off", [])


async def test_a_tick_asks_once_for_every_due_turn_oldest_first_in_batches_of_100():
    async with running() as world:
        await world.start()
        turns = [f"turn {number}" for number in range(4250)]
        for age, turn in enumerate(reversed(turns)):
            world.ended(turn, at=10**9 - age), world.price(turn)
        del world.entries["turn 7"]
        await world.until(299)
        batches = [batch for _, batch in world.asked[1:]]
        assert [len(batch) for batch in batches] == [100] * 42 + [50]
        assert [turn for batch in batches for turn in batch] == turns
        assert len(world.events) == 4249


async def test_missing_credentials_stop_the_tick_and_are_no_attempt():
    async with running() as world:
        await world.start()
        for number in range(150):
            world.ended(str(number), at=number + 1), world.price(str(number))
        world.failure = NoCredentialsError()
        await world.until(1499)
        assert [second for second, _ in world.asked] == list(range(0, 1500, 150))
        assert world.state("0") == ("pending", None, 0)
        world.failure = None
        await world.until(1501)
        assert len(world.events) == 150


@pytest.mark.parametrize(
    "entry",
    [
        None,
        {"status": "pending"},
        {"status": "something new"},
        {"total_usd": None},
        {"total_usd": "NaN"},
        {"total_usd": "-1"},
        {"total_usd": 0.5},
        {"event_count": 1},
        {"event_count": None},
        {"responses": [{"response_id": "r", "total_usd": "0.5"}]},
        refusal(500),
        refusal(401),
    ],
)
async def test_a_miss_is_tried_150_seconds_later_and_the_fifth_gives_up(entry):
    async with running() as world:
        await world.start()
        world.ended("turn", responses=2)
        if isinstance(entry, dict):
            world.price("turn", **{"event_count": 2} | entry)
        else:
            world.failure = entry
        await world.until(749)
        assert world.state("turn") == ("pending", None, 4)
        await world.until(2000)
        assert world.asked[1:] == [(second, ["turn"]) for second in (150, 300, 450, 600, 750)]
        reason = "backendFailed" if world.failure else "notPriced"
        assert (world.state("turn"), world.events) == (("unsettled", reason, 5), [])


async def test_a_settled_turn_is_reported_once_in_the_backends_terms():
    async with running() as world:
        await world.start()
        world.ended("turn", responses=2, interrupted=True)
        told = {"model": "theirs", "speed": "fast", "reasoning_effort": "high"}
        world.price("turn", total_usd="1.2500005", event_count=0, responses=[{}, {}], **told)
        await world.until(1000)
        [(name, event)], [(metric, value, labels)] = world.events, world.counts
        assert (name, metric, value) == ("codex.turn_cost", "codex.turn.cost_microusd", 1250001)
        shared = told | {"turn.id": "turn", "conversation.id": "t", "originator": "tests"}
        shared["app.version"] = "0.177.4"
        own = {"slug": "theirs", "usage.estimated_usd": "1.2500005", "turn.interrupted": True}
        assert event == shared | own
        assert labels == shared | {"turn.interrupted": "true", "session_source": "vscode"}


@pytest.mark.parametrize("failure", [None, refusal(401), refusal(404), refusal(500)])
async def test_a_change_of_account_in_any_state_drops_the_turns_and_probes_anew(failure):
    async with running() as world:
        world.failure = failure
        settler = await world.start()
        world.ended("turn"), world.price("turn")
        await world.until(10)
        world.account, world.failure = "b", None
        settler.account_changed()
        await world.until(11)
        assert (settler.state, world.state("turn")) == ("ready", ("unsettled", "accountChanged", 0))
        await world.until(400)
        assert [second for second, _ in world.asked] == [0, 10]


async def test_a_price_that_arrives_after_a_change_of_account_is_not_reported():
    async with running() as world:
        settler = await world.start()
        world.ended("turn"), world.price("turn")
        world.delay = 10
        await world.until(155)
        world.account = "b"
        settler.account_changed()
        await world.until(200)
        assert (world.state("turn")[:2], world.events) == (("unsettled", "accountChanged"), [])


async def test_other_providers_do_not_listen_for_a_change_of_account():
    async with running() as world:
        world.is_openai, world.failure = False, refusal(404)
        settler = await world.start()
        settler.account_changed()
        await world.until(400)
        assert (settler.state, len(world.asked)) == ("disabled", 1)


async def test_after_a_restart_another_accounts_turn_is_never_asked_for_and_becomes_unsettled():
    async with running() as world:
        world.ended("turn", account="earlier"), world.price("turn")
        await world.start()
        await world.until(301)
        assert (world.state("turn"), len(world.asked)) == (("unsettled", "accountChanged", 0), 1)


async def test_two_servers_share_the_attempts_and_report_a_turn_once():
    async with running() as world:
        await world.start()
        await world.until(5)
        await world.start()
        world.ended("turn")
        world.delay = 10
        await world.until(200)
        assert world.asked[2:] == [(150, ["turn"])]
        world.price("turn")
        await world.until(1000)
        assert (len(world.asked), len(world.events)) == (4, 1)
