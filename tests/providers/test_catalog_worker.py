"""The worker's timing, on virtual time, with the network replaced."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from tests.providers.exchange import custom
from turngate.config.stack import LayerStack
from turngate.providers import list_request
from turngate.providers.catalog import ModelCatalog
from turngate.providers.known import KnownModel
from turngate.providers.listing import Listing
from turngate.providers.model import ProviderError

pytestmark = pytest.mark.looptime


@pytest.fixture
async def rig(app, monkeypatch):
    """Each fetch takes `seconds`, and lists one model that is named by the fetch's number."""
    services, loop = app._services, asyncio.get_running_loop()
    config = LayerStack(app._services.home).resolve(None, custom("http://127.0.0.1:9"))
    rig = SimpleNamespace(starts=[], seconds=4, down=False, has_list=True, services=services)

    async def list_models(http, state, identity):
        rig.starts.append(round(loop.time()))
        await asyncio.sleep(rig.seconds)
        if rig.down:
            raise ProviderError("unreachable", "down")
        models = [KnownModel(str(len(rig.starts)), "", "")]
        return Listing(identity, time.time(), models if rig.has_list else None)

    async def ids(strategy):
        return [each.id for each in await rig.catalog.models(config, "custom", strategy)]

    async def at_once(work, *arguments):
        return work(*arguments)

    monkeypatch.setattr(list_request, "list_models", list_models)
    monkeypatch.setattr(asyncio, "to_thread", at_once)  # a thread would let the clock run
    loader = SimpleNamespace(load=lambda: asyncio.sleep(0, config))
    parts = services.workers, loader, services.providers, services.credentials
    rig.catalog, rig.ids = ModelCatalog(app._services.home, *parts, app._services.telemetry), ids
    return rig


async def test_it_refreshes_at_start_and_270_s_after_each_end(rig):
    rig.catalog.start()
    await asyncio.sleep(600)
    assert rig.starts == [0, 274, 548]


async def test_it_never_runs_two_at_once_and_never_catches_up(rig):
    rig.seconds = 1000
    rig.catalog.start()
    await asyncio.gather(*(rig.ids("onlineUnlessCached") for _ in range(10)))
    await asyncio.sleep(2000)
    assert rig.starts == [0, 1270]


async def test_only_a_provider_with_a_catalog_is_asked(rig):
    rig.has_list = False
    rig.catalog.start()
    await asyncio.sleep(600)
    assert (rig.starts, await rig.ids("onlineUnlessCached")) == ([0], [])
    assert rig.catalog.worker.last_result.state == "off"
    assert "has no list" in rig.catalog.worker.last_result.detail


async def test_each_strategy_goes_online_only_when_it_should(rig):
    rig.seconds = 1
    strategies = ["offline", "onlineUnlessCached", "onlineUnlessCached", "online", "offline"]
    assert [await rig.ids(each) for each in strategies] == [[], ["1"], ["1"], ["2"], ["2"]]
    rig.catalog.fresh_seconds = 0
    assert (await rig.ids("offline"), await rig.ids("onlineUnlessCached")) == (["2"], ["3"])


async def test_a_slow_provider_holds_clients_for_two_seconds_in_all(rig):
    assert [await rig.ids("onlineUnlessCached") for _ in range(3)] == [[]] * 3
    assert asyncio.get_running_loop().time() == pytest.approx(2)
    await asyncio.sleep(3)
    assert await rig.ids("offline") == ["1"]


async def test_a_failed_fetch_is_logged_keeps_the_old_list_and_ends_nothing(rig, caplog):
    rig.catalog.start()
    await asyncio.sleep(10)
    rig.down = True
    await asyncio.sleep(300)
    assert (await rig.ids("offline"), "models of custom: down" in caplog.text) == (["1"], True)
    rig.down = False
    await asyncio.sleep(300)
    assert await rig.ids("offline") == ["3"]


async def test_a_failed_cache_write_does_not_undo_the_fetch(rig, home, caplog):
    (home / "turngate").write_text("not a folder")
    assert (await rig.ids("online"), "cannot cache" in caplog.text) == (["1"], True)


async def test_a_stop_cancels_the_fetch_leaves_the_cache_whole_and_starts_no_other(rig, home):
    rig.catalog.start()
    await asyncio.sleep(275)
    before = {each: each.read_bytes() for each in (home / "turngate").iterdir()}
    assert await rig.services.workers.stop(0.1) == []
    await asyncio.sleep(600)
    assert (rig.starts, len(before)) == ([0, 274], 1)
    assert {each: each.read_bytes() for each in (home / "turngate").iterdir()} == before
