"""Each symptom of docs/troubleshooting.md, staged. The status must name its cause."""

import asyncio
import json

import pytest

from tests.importer import other_agent
from tests.status.reading import STATUS, fates, said, status_saying, status_when, worker
from tests.support.mcp_clients import ready_thread, request
from tests.support.repositories import make_repository
from turngate import exclusive
from turngate.limits import Limits
from turngate.status import findings
from turngate.testing import pause, say


async def test_a_waiting_request_is_shown_behind_what_it_waits_for(
    app, client, connect, hold, monkeypatch
):
    monkeypatch.setattr(findings, "STUCK_MS", 20)
    release, other = hold(app), await connect(app)
    await client.error("no/such/method")
    replies = client.request("test/hold", key="config"), other.request("config/read")
    status = await status_when(client, lambda now: now["findings"][0]["level"] == "stuck")
    first = status["findings"][0]["text"]
    assert first.startswith("config/read from tests #2 has waited")
    assert "on `config` behind test/hold from tests #1" in first
    [queue] = status["queues"]
    assert (queue["runningCount"], queue["waitingCount"]) == (1, 1)
    assert (queue["waiting"][0]["shared"], queue["waiting"][0]["waitedMs"] >= 20) == (True, True)
    [task] = [each for each in status["tasks"] if each["name"] == "test/hold"]
    assert (task["owner"], task["awaits"].endswith(" in held")) == ("server/connections/1", True)
    release.set()
    await asyncio.gather(*replies)
    assert fates(await client.call(STATUS), "config/read") == [("answered", None)]


async def test_a_request_without_effect_was_dropped_refused_or_failed(app, client, connect, hold):
    release, leaves = hold(app), await connect(app)
    holding = client.request("test/hold", key="config")
    leaves.request("config/value/write", keyPath="model", value="x", mergeStrategy="upsert")
    leaves.close()
    await client.error("thread/read", threadId=5)
    await client.error("turn/interrupt", threadId="none", turnId="none")
    release.set()
    await holding
    await asyncio.gather(*(client.call("server/diagnostics") for _ in range(500)))
    status = await client.call(STATUS)
    assert fates(status, "config/value/write") == [("dropped", None)]
    assert fates(status, "thread/read") == [("refused", "invalidParams")]
    assert [state for state, _ in fates(status, "turn/interrupt")] == ["failed"]
    assert "config/value/write from tests #2 never ran: its connection's gate" in said(status)


async def test_an_effect_after_a_disconnect_comes_from_a_handler_that_had_begun(
    app, client, connect, hold
):
    release, leaves = hold(app), await connect(app)
    leaves.request("test/hold")
    leaves.close()
    gone = (await client.call(STATUS))["connections"][0]
    assert (gone["name"], gone["gate"], gone["connected"]) == ("tests #2", "closed", False)
    assert gone["running"] == 1
    release.set()
    status = await status_saying(client, "test/hold from tests #2 ran on after its client had left")
    assert fates(status, "test/hold") == [("unheard", None)]


async def test_a_missing_cost_has_no_price(user):
    await user.turn(await user.start_thread(), "hi")
    status = await user.call(STATUS)
    assert status["costs"]["unpricedRequests"] == 1
    assert "Set [costs.prices]" in said(status)
    settler = worker(status, "turn costs")
    assert (settler["state"], "no OTLP exporter" in settler["detail"]) == ("off", True)


async def test_a_missing_cost_is_pending_until_the_workers_next_run(
    backend, collector, start_agent
):
    url = {"model_providers.scripted.base_url": f"{backend.url}/v1"}
    user = await start_agent(otel=collector.otel("logs"), **url)
    await user.turn(await user.start_thread(), "hi")
    status = await status_saying(user, "Turns that wait for the backend's price: 1.")
    assert (status["costs"]["pending"], status["costs"]["unpricedRequests"]) == (1, 0)
    assert 100_000 < worker(status, "turn costs")["nextRunMs"] <= 150_000


async def test_an_unnoticed_skill_edit_is_unfollowed_held_back_or_broken(user, home):
    (skill := home / "skills" / "tidy" / "SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: One.\n---\n")
    await user.call("skills/list")
    assert (await user.call(STATUS))["watching"]["skillRoots"] == []
    await user.start_thread()
    status = await status_when(user, lambda now: str(skill) in now["watching"]["paths"])
    root = {"path": str(home / "skills"), "watched": True, "skills": 1, "errors": 0}
    assert root in status["watching"]["skillRoots"]
    skill.write_text("---\ndescription: Number two.\n---\n")
    await user.notified("skills/changed")
    skill.write_text("no front matter")
    status = await status_saying(user, "A skill edit was seen, and is held back")
    assert f"Skills under {home}/skills that do not load: 1" in said(status)
    assert len(user.seen("skills/changed")) == 1


async def test_telemetry_did_not_move_because_its_reload_failed(start_agent, collector, home):
    user = await start_agent(otel=collector.otel("logs"))
    await status_when(user, lambda now: worker(now, "telemetry logs"))
    (home / "config.toml").write_text('[otel]\ntrace_exporter = "hunter2hunter2"')
    user.app._services.telemetry.reload()
    status = await status_saying(user, "Worker `telemetry` failed")
    assert "the old exporters stay: the configuration does not load" in said(status)
    assert "hunter2" not in json.dumps(status)


async def test_an_mcp_call_waits_for_the_server_that_a_reload_started(user, configure, stub):
    configure(stub=stub())
    thread = await ready_thread(user)
    before = (await user.call(STATUS))["threads"][0]["mcp"]
    assert before["servers"] == [{"name": "stub", "status": "connected", "reason": None}]
    configure(stub=stub("slow"))
    await user.call("config/mcpServer/reload")
    reply = request(user, thread, "pid")
    status = await status_saying(user, "MCP server `stub` is starting, and its calls wait")
    after = status["threads"][0]["mcp"]
    assert (after["version"] > before["version"], after["dirty"]) == (True, False)
    assert [each["name"] for each in status["unqueued"]] == ["mcpServer/tool/call"]
    stub.let_start()
    assert "result" in await reply


async def test_a_failed_import_item_is_named_with_its_cause(client, workspace):
    make_repository(workspace)
    other_agent.put(workspace / ".codex/config.toml", "hunter2 = = toml")
    other_agent.put(workspace / ".claude/settings.json", {"env": {"A": "1"}})
    await other_agent.run(client, *await other_agent.detect(client, workspace))
    status = await status_saying(client, "an item of type CONFIG failed (invalid_existing_config)")
    assert [each["running"] for each in status["imports"]] == [False]
    assert "hunter2" not in json.dumps(status)


@pytest.mark.parametrize("stage", [1, 2, 3])
async def test_a_slow_exit_names_its_stage_and_what_it_waits_for(serve, model, hold, stage):
    limits = Limits(connections=1, turn_grace_seconds=20)
    endpoint = await serve(config=model.config(), limits=limits)
    app, user = endpoint.app, await endpoint.connect()
    release = hold(app)
    if stage == 1:
        model.reply(pause(release), say("done"))
        await user.start_turn(thread := await user.start_thread(), "hi")
        cause = f"the turn of thread {thread}"
    elif stage == 2:
        user.request("test/hold")
        await user.call(STATUS)
        cause = "test/hold from tests #1"
    else:
        app.submit(cause := "nightly report", exclusive("reports"), release.wait)
    app.stop()
    await status_when(user, lambda now: (now["shutdown"] or {}).get("stage") == stage)
    endpoint.url += "/?status"
    late = await endpoint.connect()
    status = await late.call(STATUS)
    assert (status["shutdown"]["stage"], cause in status["shutdown"]["waitsFor"]) == (stage, True)
    assert status["findings"][0]["text"].startswith(f"Shutdown is in stage {stage} of 5")
    assert (await late.error("config/read"))["data"]["reason"] == "statusOnly"
    release.set()
    await endpoint.serving
