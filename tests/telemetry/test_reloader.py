"""Rebuilding the exporters, and whose records go where."""

import asyncio
import atexit
import contextlib
import logging
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tomlkit
from opentelemetry import trace

from turngate.auth.account import Account
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.runtime import Supervisor
from turngate.telemetry import channel, signals
from turngate.telemetry.telemetry import Telemetry
from turngate.timing import Timings


class SignIn:
    def __init__(self):
        self.on_change, self.name = [], "one"

    async def account(self):
        return Account("chatgptAuthTokens", self.name, self.name, f"{self.name}@example.com")

    def switch(self, name):
        self.name = name
        for listener in self.on_change:
            listener()


@pytest.fixture
def configure(home):
    return lambda otel: (home / "config.toml").write_text(tomlkit.dumps({"otel": otel}))


@pytest.fixture
def sign_in():
    return SignIn()


@pytest.fixture
async def telemetry(home, environ, sign_in, collector, second):
    place = Home(home, environ)
    place.system = home / "etc"
    loader = ConfigLoader(place, {})
    yield (
        made := Telemetry(
            Supervisor("telemetry"),
            loader=loader,
            credentials=sign_in,
            environ=environ,
            folder=home,
            timings=Timings(),
            client_name=lambda: None,
            gauges={},
        )
    )
    await made.close(0.1)
    loader.close()


async def reloaded(telemetry):
    with contextlib.suppress(Exception):
        await telemetry.reloader.ensure()


def senders(collector):
    return [(each.name, each.attributes["user.account_id"]) for each in collector.logs]


async def test_each_accounts_events_reach_its_own_collector(
    telemetry, configure, sign_in, collector, second, caplog
):
    caplog.set_level(logging.INFO)
    telemetry.on_reload.append((swapped := asyncio.Event()).set)
    configure(collector.otel())
    telemetry.event("early", {})
    await telemetry.start()
    telemetry.event("before", {})
    configure(second.otel())
    assert "otel_reloaded" not in caplog.text
    sign_in.switch("two")
    telemetry.event("during", {})
    await swapped.wait()
    telemetry.event("after", {})
    await telemetry.close(5)
    assert senders(collector) == [("early", "one"), ("before", "one")]
    assert senders(second) == [("during", "two"), ("after", "two")]
    assert second.logs[0].attributes["user.email"] == "two@example.com"
    assert caplog.messages.count("codex.app_server.otel_reloaded") == 1
    assert telemetry.dropped == 0


async def test_an_account_that_is_gone_before_its_reload_lends_no_events_to_the_next(
    telemetry, configure, sign_in, collector
):
    configure(collector.otel("logs"))
    await telemetry.start()
    for name in ("two", "three"):
        sign_in.switch(name)
        telemetry.event(f"by {name}", {})
    await reloaded(telemetry)
    await telemetry.close(5)
    assert (senders(collector), telemetry.dropped) == ([("by three", "three")], 1)


async def test_a_switch_during_a_build_keeps_the_accounts_apart(
    telemetry, configure, sign_in, collector, second, monkeypatch
):
    loop, build = asyncio.get_running_loop(), telemetry._build
    building, go_on = asyncio.Event(), threading.Event()

    def slow(*parts):
        loop.call_soon_threadsafe(building.set)
        go_on.wait(20)
        return build(*parts)

    monkeypatch.setattr(telemetry, "_build", slow)
    configure(collector.otel("logs"))
    telemetry.reload()
    await building.wait()
    telemetry.event("first", {})
    configure(second.otel("logs"))
    sign_in.switch("two")
    telemetry.event("second", {})
    go_on.set()
    await telemetry.close(5)
    assert (senders(collector), senders(second)) == ([("first", "one")], [("second", "two")])


@pytest.mark.parametrize("step", ["load", "_swap"])
async def test_a_write_during_a_reload_decides_where_later_events_go(
    telemetry, configure, collector, second, monkeypatch, step
):
    owner = telemetry._loader if step == "load" else telemetry
    usual = getattr(owner, step)

    async def overtaken(*arguments):
        monkeypatch.setattr(owner, step, usual)
        result = await usual(*arguments)
        configure(second.otel("logs"))
        telemetry.reload()
        telemetry.event("later", {})
        return result

    monkeypatch.setattr(owner, step, overtaken)
    configure(collector.otel("logs"))
    await telemetry.start()
    await telemetry.close(5)
    assert (senders(collector), senders(second)) == ([], [("later", "one")])


BROKEN = {
    "load": {"exporter": "otlp"},
    "build": {
        "exporter": {
            "otlp-http": {"endpoint": "https://127.0.0.1:1", "tls": {"ca-certificate": "none.pem"}}
        }
    },
}


@pytest.mark.parametrize("step", BROKEN)
async def test_a_failed_reload_is_logged_and_keeps_the_old_exporters(
    telemetry, configure, collector, caplog, step
):
    configure(collector.otel("logs"))
    await telemetry.start()
    configure(BROKEN[step])
    telemetry.reload()
    telemetry.event("during", {})
    await reloaded(telemetry)
    assert "logs" in telemetry.exporters.channels
    telemetry.event("after", {})
    await collector.wait("logs", "after")
    assert senders(collector) == [("during", "one"), ("after", "one")]
    assert {"load": "config.toml:2", "build": "PEM files"}[step] in caplog.text


@pytest.mark.parametrize("text", ["[otel", *(tomlkit.dumps({"otel": v}) for v in BROKEN.values())])
async def test_after_a_failed_reload_the_new_accounts_events_are_dropped_and_counted(
    telemetry, configure, sign_in, collector, second, home, text
):
    configure(collector.otel("logs"))
    await telemetry.start()
    (home / "config.toml").write_text(text)
    sign_in.switch("two")
    telemetry.event("during", {})
    await reloaded(telemetry)
    telemetry.event("after", {})
    configure(second.otel("logs"))
    telemetry.reload()
    telemetry.event("repaired", {})
    await second.wait("logs", "repaired")
    assert (senders(collector), senders(second)) == ([], [("repaired", "two")])
    assert telemetry.dropped == 2


async def test_old_exporters_do_not_delay_the_swap_and_exit_waits_for_them(
    telemetry, configure, sign_in, collector, second
):
    configure(collector.otel("logs"))
    await telemetry.start()
    collector.answering.clear()
    telemetry.event("old", {})
    configure(second.otel("logs"))
    sign_in.switch("two")
    telemetry.event("new", {})
    await second.wait("logs", "new")
    asyncio.get_running_loop().call_later(0.05, collector.answering.set)
    await telemetry.close(5)
    assert (senders(collector), telemetry.dropped) == ([("old", "one")], 0)


async def test_a_silent_collector_costs_bounded_memory(telemetry, configure, collector):
    configure(collector.otel("logs"))
    collector.answering.clear()
    await telemetry.start()
    for _ in range(channel.QUEUED_RECORDS + 7):
        telemetry.event("flood", {})
    assert telemetry.dropped == 7
    await telemetry.close(0.05)
    assert telemetry.dropped == channel.QUEUED_RECORDS + 7


async def test_statsig_means_off(telemetry, configure):
    configure({"metrics_exporter": "statsig"})
    await telemetry.start()
    assert (telemetry.exporters, telemetry.on) == (None, False)


async def test_counts_add_up_as_deltas(telemetry, configure, collector, monkeypatch):
    monkeypatch.setattr(signals, "BATCH_SECONDS", 0.3)  # no collection between the first three
    configure(collector.otel("metrics"))
    await telemetry.start()
    telemetry.count("spent", 2, {"model": "a"})
    telemetry.count("spent", 3, {"model": "a"})
    telemetry.count("spent", 7, {"model": "b"})
    await collector.wait("metrics", "spent")
    telemetry.count("spent", 1, {"model": "a"})
    points = await collector.wait("metrics", "spent", 3)
    values = [(each.attributes["model"], each.raw.as_int) for each in points]
    assert values == [("a", 5), ("b", 7), ("a", 1)]


@pytest.mark.parametrize(("status", "arrived"), [(503, 1), (429, 1), (400, 0), (500, 0)])
async def test_only_a_passing_refusal_is_tried_again(
    telemetry, configure, collector, monkeypatch, caplog, status, arrived
):
    monkeypatch.setattr(random, "uniform", lambda *_: 0)
    configure(collector.otel("logs", headers={"x-key": "hush"}))
    collector.refusals.append(status)
    await telemetry.start()
    telemetry.event("one", {})
    await collector.refused.wait()
    telemetry.event("two", {})
    await collector.wait("logs", "two")
    assert (len(collector.named("logs", "one")), telemetry.dropped) == (arrived, 1 - arrived)
    assert "hush" not in caplog.text


async def test_a_timed_block_goes_into_a_histogram(telemetry, configure, collector):
    configure(collector.otel("metrics"))
    await telemetry.start()
    with telemetry.timed("nap_ms"):
        await asyncio.sleep(0.02)
    [point] = await collector.wait("metrics", "nap_ms")
    assert (point.raw.count, point.raw.sum >= 19) == (1, True)


async def test_a_refusing_grpc_collector_is_logged_by_status_and_once(telemetry, configure, caplog):
    class Refuser(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "bad key hush")
            )

    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [Refuser()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            configure({"exporter": {"otlp-grpc": {"endpoint": f"http://127.0.0.1:{port}"}}})
            await telemetry.start()
            for _ in range(signals.BATCH_RECORDS + 1):
                telemetry.event("one", {})
            await telemetry.close(5)
        finally:
            server.stop(None).wait()
    assert telemetry.dropped == signals.BATCH_RECORDS + 1
    assert (caplog.text.count("UNAUTHENTICATED"), "hush" in caplog.text) == (1, False)


async def test_a_redirect_is_no_delivery_and_the_address_stays_out_of_the_log(
    telemetry, configure, collector, caplog
):
    caplog.set_level(logging.DEBUG)
    configure(collector.otel("logs", endpoint=f"{collector.url}/v1/logs?key=hush"))
    collector.refusals.append(307)
    await telemetry.start()
    telemetry.event("one", {})
    await telemetry.close(5)
    assert (telemetry.dropped, "HTTP 307" in caplog.text) == (1, True)
    assert "hush" not in caplog.text


async def test_long_and_broken_texts_arrive_in_bodies_that_a_collector_takes(
    telemetry, configure, collector
):
    configure(collector.otel("logs"))
    for _ in range(150):
        telemetry.event("long", {"text": "\ud800" + "\u00e9" * 20_000})
    await telemetry.start()
    await telemetry.close(5)
    assert [each.attributes["text"] for each in collector.logs] == ["?" + "\u00e9" * 16_383] * 150
    assert max(int(each["content-length"]) for each in collector.headers) < 4 << 20


@pytest.mark.parametrize("answering", [True, False])
async def test_no_global_provider_exit_hook_or_thread_is_left(
    telemetry, configure, sign_in, collector, monkeypatch, answering
):
    hooks, before = [], set(threading.enumerate())
    monkeypatch.setattr(atexit, "register", hooks.append)
    monkeypatch.setattr("opentelemetry.sdk.metrics._internal.register", hooks.append)
    if not answering:
        collector.answering.clear()
    configure(collector.otel())
    await telemetry.start()
    sign_in.switch("two")
    await reloaded(telemetry)
    started = [each for each in set(threading.enumerate()) - before if "Otel" in each.name]
    await telemetry.close(5 if answering else 0.05)
    collector.answering.set()
    for thread in started:
        await asyncio.to_thread(thread.join, 5)
    assert len(started) >= 3
    assert [each for each in started if each.is_alive() or not each.daemon] == []
    assert [each for each in hooks if each.__name__ == "shutdown"] == []
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


async def test_grpc_without_its_extra_says_what_to_install(
    telemetry, configure, monkeypatch, caplog
):
    monkeypatch.setitem(sys.modules, "grpc", None)
    monkeypatch.delitem(sys.modules, "turngate.telemetry.over_grpc", raising=False)
    configure({"exporter": {"otlp-grpc": {"endpoint": "http://127.0.0.1:1"}}})
    await telemetry.start()
    with pytest.raises(ValueError, match=r"\[grpc\]"):
        await telemetry.reloader.ensure()
