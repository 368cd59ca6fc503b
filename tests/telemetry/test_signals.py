"""What a server exports."""

import asyncio
import json
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tomlkit

from tests.support.collector import REQUESTS, Collector
from tests.support.programs import require
from turngate.protocol.wire import Params
from turngate.runtime import exclusive
from turngate.testing import call, refuse, say, usage

TRACE, PARENT = "ab" * 16, "cd" * 8
FREE = {"sandbox": "danger-full-access"}


async def traced_turn(client, thread, flags="01"):
    trace = {"traceparent": f"00-{TRACE}-{PARENT}-{flags}", "tracestate": "acme=1"}
    send = client.send
    client.send = lambda frame: send(json.dumps(json.loads(frame) | {"trace": trace}).encode())
    try:
        return await client.turn(thread, "hello")
    finally:
        del client.send


def overrides(config):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {inline(each)}' for key, each in value.items()) + "}"
        return json.dumps(value)

    return [part for key, value in config.items() for part in ("-c", f"{key}={inline(value)}")]


@pytest.mark.parametrize("protocol", ["binary", "json"])
async def test_a_turn_gives_events_spans_and_metrics(collector, start_agent, model, protocol):
    otel = collector.otel(protocol=protocol, headers={"X-Key": "k"})
    user = await start_agent(otel=otel | {"environment": "ci", "span_attributes": {"team": "a"}})
    model.reply(call("exec_command", cmd="echo hi"), usage(10, 2, cached=4))
    model.reply(say("Done."), usage(20, 3))
    turn = await traced_turn(user, thread := await user.start_thread(**FREE))
    source = (await user.call("thread/read", threadId=thread))["thread"]["source"]
    await user.app.__aexit__()

    assert [each.name.removeprefix("codex.") for each in collector.logs] == [
        *("conversation_starts", "user_prompt", "turn_ttft", "api_request", "sse_event"),
        *("tool_result", "api_request", "sse_event"),
    ]
    common = {"conversation.id": thread, "originator": "tests", "model": "scripted-model"}
    assert all(common.items() <= each.attributes.items() for each in collector.logs)
    assert (collector.logs[0].resource["env"], collector.headers[0]["x-key"]) == ("ci", "k")
    points = collector.named("metrics", "codex.turn.token_usage")
    tokens = {each.attributes["token_type"]: each.raw.sum for each in points}
    assert (tokens["input"], tokens["cached_input"], tokens["output"]) == (30, 4, 5)
    assert points[0].attributes["session_source"] == source
    assert collector.named("metrics", "codex.process.start")[0].raw.as_int == 1

    [request], [span] = collector.named("traces", "turn/start"), collector.named("traces", "turn")
    asked = collector.named("traces", "POST /responses")[0].raw
    assert (request.raw.trace_id.hex(), request.raw.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.raw.parent_span_id, asked.parent_span_id) == (
        request.raw.span_id,
        span.raw.span_id,
    )
    assert (span.attributes["turn.id"], span.attributes["team"]) == (turn["id"], "a")
    headers = model.requests[0].headers
    assert headers["traceparent"] == f"00-{TRACE}-{asked.span_id.hex()}-01"
    assert headers["tracestate"] == "acme=1"


async def test_configured_tracestate_is_exported_and_passed_on(collector, start_agent, model):
    user = await start_agent(otel=collector.otel("traces") | {"tracestate": {"us": {"a": "1"}}})
    model.reply(say("Hi."))
    await traced_turn(user, await user.start_thread())
    await user.app.__aexit__()
    assert model.requests[0].headers["tracestate"] == "us=a:1,acme=1"
    states = {each.name: each.raw.trace_state for each in collector.traces}
    assert (states["thread/start"], states["turn"]) == ("us=a:1", "us=a:1,acme=1")


async def test_an_unsampled_trace_is_passed_on_but_not_exported(collector, start_agent, model):
    user = await start_agent(otel=collector.otel("traces"))
    model.reply(say("Hi."))
    await traced_turn(user, await user.start_thread(), flags="00")
    await user.app.__aexit__()
    assert [each.name for each in collector.traces] == ["thread/start"]
    assert model.requests[0].headers["traceparent"].endswith("-00")


async def test_a_request_span_has_its_time_in_the_queue(collector, start_app, connect):
    app = await start_app(config={"otel": collector.otel("traces")})

    @app.method("test/slow", scope=exclusive("test"))
    async def slow(call, params: Params) -> None:
        await asyncio.sleep(0.05)

    client = await connect(app)
    await asyncio.gather(client.call("test/slow"), client.call("test/slow"))
    error = await client.error("thread/read", threadId="none")
    first, second = await collector.wait("traces", "test/slow", 2)
    assert second.attributes["app_server.queue_ms"] > first.attributes["app_server.queue_ms"] + 45
    [failed] = await collector.wait("traces", "thread/read")
    assert failed.raw.status.message == error["data"]["reason"]


async def private_turn(user, model):
    model.reply(call("exec_command", cmd="echo hush-$((1+1))"))
    model.reply(refuse(400, "cannot do hush"))
    await user.turn(await user.start_thread(**FREE), "hush prompt")
    await user.app.__aexit__()


async def test_no_text_or_credential_leaves_by_default(collector, start_agent, model, environ):
    environ["OPENAI_API_KEY"] = "sk-hush"
    await private_turn(await start_agent(otel=collector.otel(headers={"x-key": "hush"})), model)
    assert "hush" not in str([collector.logs, collector.traces, collector.metrics])
    assert collector.named("logs", "codex.user_prompt")[0].attributes["prompt"] == "[REDACTED]"
    failed = collector.named("logs", "codex.api_request")[1].attributes
    assert (failed["http.response.status_code"], failed["auth_mode"]) == (400, "apikey")


async def test_prompts_and_tool_text_leave_on_request(collector, start_agent, model):
    options = {"log_user_prompt": True, "tool_result": {"max_bytes": 8}}
    await private_turn(await start_agent(otel=collector.otel() | options), model)
    assert collector.named("logs", "codex.user_prompt")[0].attributes["prompt"] == "hush prompt"
    assert collector.named("logs", "codex.tool_result")[0].attributes["output"] == "Exit cod"


async def test_decisions_and_skills_are_reported(collector, start_agent, model, home):
    (folder := home / "skills" / "tidy").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies.\n---\nTidy up.\n")
    user = await start_agent(otel=collector.otel("logs"))
    model.reply(call("exec_command", cmd="touch made"))
    model.reply(say("No."))
    await user.start_turn(await user.start_thread(approvalPolicy="untrusted", **FREE), "$tidy")
    user.answer(await user.message("item/commandExecution/requestApproval"), decision="decline")
    [result] = await collector.wait("logs", "codex.tool_result")
    assert result.attributes["success"] is False
    assert collector.named("logs", "codex.tool_decision")[0].attributes["decision"] == "denied"
    assert collector.named("logs", "codex.skill_invocation")[0].attributes["skill.name"] == "tidy"


async def test_a_write_to_otel_takes_effect_with_its_reply(collector, user):
    edit = {"keyPath": "otel", "mergeStrategy": "replace"}
    await user.call("config/value/write", value=collector.otel("traces"), **edit)
    await user.call("thread/loaded/list")
    await collector.wait("traces", "thread/loaded/list")
    await user.call("config/value/write", value={"trace_exporter": "none"}, **edit)
    await user.call("config/read")
    await user.app._services.telemetry.reloader.ensure()
    assert not user.app._services.timings.listener
    await user.app.__aexit__()
    assert collector.named("traces", "config/read") == []


async def test_a_login_moves_all_three_signals_and_keeps_the_parent_trace(
    collector, second, start_agent, model, home
):
    user = None
    for key, target in (("sk-one", collector), ("sk-two", second)):
        (home / "config.toml").write_text(tomlkit.dumps({"otel": target.otel()}))
        user = user or await start_agent()
        await user.call("account/login/start", type="apiKey", apiKey=key)
        model.reply(say("Hi."))
        await traced_turn(user, await user.start_thread())
        await target.wait("traces", "turn")
    await user.app.__aexit__()
    for target in (collector, second):
        [span] = target.named("traces", "turn/start")
        assert (span.raw.trace_id.hex(), span.raw.parent_span_id.hex()) == (TRACE, PARENT)
        assert len(target.named("logs", "codex.user_prompt")) == 1
        assert len(target.named("metrics", "codex.conversation.turn.count")) == 1


async def test_the_provider_learns_the_turn_but_no_trace_while_tracing_is_off(user, model):
    model.reply(say("Hi."))
    turn = await traced_turn(user, thread := await user.start_thread())
    headers, metadata = model.requests[0].headers, model.requests[0].body["client_metadata"]
    assert headers["x-codex-turn-metadata"] == metadata["x-codex-turn-metadata"]
    assert json.loads(headers["x-codex-turn-metadata"])["turn_id"] == turn["id"]
    assert (metadata["turn_id"], headers["session-id"]) == (turn["id"], thread)
    assert "traceparent" not in headers


async def test_closing_stdin_right_after_the_first_turn_delivers_all_three_signals(
    collector, second, start_server, model
):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": second.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-other=1"}
    env |= {
        "OTEL_SDK_DISABLED": "true",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "1",
        "OTEL_RESOURCE_ATTRIBUTES": "other=1",
    }
    config = overrides(model.config() | {"otel": collector.otel()})
    server = await start_server("stdio", *config, env=env)
    client = await server.connect()
    model.reply(say("Hi."))
    await client.turn(await client.start_thread(), "hello")
    client.close()
    assert await server.exited() == 0
    assert {"thread/start", "turn/start", "turn"} <= {each.name for each in collector.traces}
    assert collector.traces[0].attributes["rpc.transport"] == "stdio"
    assert len(collector.named("logs", "codex.user_prompt")) == 1
    assert len(collector.named("metrics", "codex.turn.e2e_duration_ms")) == 1
    assert "other" not in collector.logs[0].resource
    assert (second.headers, any("x-other" in each for each in collector.headers)) == ([], False)


async def test_the_shortest_run_exports_its_request(collector, start_server):
    server = await start_server("stdio", *overrides({"otel": collector.otel("traces")}))
    client = await server.connect()
    await client.call("config/read")
    client.close()
    await server.exited()
    assert [each.name for each in collector.traces] == ["config/read"]


async def test_unless_configured_nothing_is_loaded_or_sent(collector, start_server, model):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_TRACES_EXPORTER": "otlp",
        "PYTHONPROFILEIMPORTTIME": "1",
    }
    server = await start_server("stdio", *overrides(model.config()), env=env)
    client = await server.connect()
    model.reply(say("Hi."))
    await client.turn(await client.start_thread(), "hello")
    client.close()
    await server.exited()
    assert ("turngate.telemetry" in server.log, "opentelemetry" in server.log) == (True, False)
    assert collector.headers == []


async def test_a_dead_collector_holds_up_no_turn_and_exit_for_a_second(
    collector, start_agent, model
):
    collector.answering.clear()
    user = await start_agent(otel=collector.otel())
    model.reply(say("Hi."))
    assert (await user.turn(await user.start_thread(), "hello"))["status"] == "completed"
    await user.app._services.telemetry.reloader.ensure()
    began = time.monotonic()
    await user.app.__aexit__()
    assert time.monotonic() - began < 1.5
    assert user.app._services.telemetry.dropped > 0


@pytest.mark.parametrize("kind", ["otlp-http", "otlp-grpc"])
async def test_a_process_leaves_a_mute_collector_after_a_second(start_server, kind):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        target = {kind: {"endpoint": f"http://127.0.0.1:{mute.getsockname()[1]}"}}
        otel = {"trace_exporter": target, "metrics_exporter": target}
        server = await start_server("stdio", *overrides({"otel": otel}))
        client = await server.connect()
        mute.setblocking(False)
        with (await asyncio.get_running_loop().sock_accept(mute))[0]:
            await client.call("config/read")
            began = time.monotonic()
            client.close()
            assert await server.exited() == 0
            assert time.monotonic() - began < 1.5
    assert "were not delivered" in server.log


async def test_the_log_can_be_json(start_server):
    server = await start_server("stdio", env={"LOG_FORMAT": "json", "TURNGATE_LOG": "info"})
    client = await server.connect()
    edit = {"keyPath": "otel.environment", "value": "ci", "mergeStrategy": "replace"}
    await client.call("config/read")
    await client.call("config/value/write", **edit)
    await server.logged("otel_reloaded")
    lines = [json.loads(line) for line in server.log.splitlines()]
    said = [(line["level"], line["fields"]["message"]) for line in lines]
    assert ("INFO", "codex.app_server.otel_reloaded") in said


@pytest.fixture
def tls(home):
    """One certificate serves as the authority and for both ends."""
    require("openssl")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
    pems = "cert.pem", "cert.pem", "key.pem"
    return dict(
        zip(("ca-certificate", "client-certificate", "client-private-key"), pems, strict=True)
    )


async def test_http_with_a_private_authority_and_a_client_certificate(start_agent, home, tls):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=home / "cert.pem")
    context.load_cert_chain(home / "cert.pem", home / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    async with Collector(context) as collector:
        user = await start_agent(otel=collector.otel("traces", tls=tls))
        await user.start_thread()
        await user.app.__aexit__()
    assert [each.name for each in collector.traces] == ["thread/start"]


async def test_http_trusts_the_authority_that_a_variable_names(start_agent, home, environ, tls):
    environ["CODEX_CA_CERTIFICATE"] = str(home / "cert.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(home / "cert.pem", home / "key.pem")
    async with Collector(context) as collector:
        user = await start_agent(otel=collector.otel("traces", tls={}))
        await user.start_thread()
        await user.app.__aexit__()
    assert [each.name for each in collector.traces] == ["thread/start"]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_grpc_carries_all_three_signals(
    start_agent, model, home, environ, tls, scheme, monkeypatch
):
    environ["CODEX_CA_CERTIFICATE"] = str(home / "cert.pem")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-other=1")
    collector, loop, keys = Collector(), asyncio.get_running_loop(), set()

    def handler(signal, service):
        def export(request, context):
            metadata = dict(context.invocation_metadata())
            keys.add((metadata.get("x-key"), metadata.get("x-other")))
            loop.call_soon_threadsafe(collector.take, signal, request)
            return b""

        method = grpc.unary_unary_rpc_method_handler(export, REQUESTS[signal].FromString)
        name = REQUESTS[signal].DESCRIPTOR.file.services_by_name[service].full_name
        return grpc.method_handlers_generic_handler(name, {"Export": method})

    services = {"logs": "LogsService", "traces": "TraceService", "metrics": "MetricsService"}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [handler(*each) for each in services.items()])
        cert, key = (home / "cert.pem").read_bytes(), (home / "key.pem").read_bytes()
        if scheme == "https":
            credentials = grpc.ssl_server_credentials([(key, cert)], cert, True)
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            target = {"endpoint": f"{scheme}://127.0.0.1:{port}", "headers": {"X-Key": "k"}}
            names = "exporter", "trace_exporter", "metrics_exporter"
            otel = {name: {"otlp-grpc": target | {"tls": tls}} for name in names}
            otel["exporter"]["otlp-grpc"]["headers"] = {}
            # One signal has its authority from the variable alone.
            otel["exporter"]["otlp-grpc"]["tls"] = tls | {"ca-certificate": ""}
            user = await start_agent(otel=otel)
            model.reply(say("Hi."))
            await user.turn(await user.start_thread(), "hello")
            await user.app.__aexit__()
        finally:
            server.stop(None).wait()
    assert len(collector.named("logs", "codex.user_prompt")) == 1
    assert len(collector.named("traces", "turn")) == 1
    assert len(collector.named("metrics", "codex.thread.started")) == 1
    assert keys == {("k", None), (None, None)}
    assert [each.name for each in threading.enumerate() if "channel_spin" in each.name] == []


async def gauge_reaches(collector, name, value):
    count = 1
    while (await collector.wait("metrics", name, count))[-1].raw.as_int != value:
        count += 1


async def test_metrics_have_the_turns_status_and_what_runs_and_waits(collector, start_agent, model):
    user = await start_agent(otel=collector.otel("metrics"))

    model.reply(call("exec_command", cmd="touch x"))
    thread = await user.start_thread(approvalPolicy="untrusted")
    turn = await user.start_turn(thread, "go")
    await gauge_reaches(collector, "turngate.turns.running", 1)
    await gauge_reaches(collector, "turngate.approvals.waiting", 1)
    await user.call("turn/interrupt", threadId=thread, turnId=turn)
    await gauge_reaches(collector, "turngate.turns.running", 0)
    await gauge_reaches(collector, "turngate.approvals.waiting", 0)
    [counted] = await collector.wait("metrics", "codex.conversation.turn.count")
    assert counted.attributes["status"] == "interrupted"


async def test_an_approval_that_waits_in_the_store_is_counted_after_a_restart(
    collector, start_app, connect, model
):
    config = model.config() | {"resume_turns": True}
    user = await connect(first := await start_app(config=config))
    model.reply(call("exec_command", cmd="touch x"))
    await user.start_turn(await user.start_thread(approvalPolicy="untrusted"), "go")
    await user.message("item/commandExecution/requestApproval")
    await first.__aexit__()
    await connect(second := await start_app(config=config | {"otel": collector.otel("metrics")}))
    await gauge_reaches(collector, "turngate.approvals.waiting", 1)
    assert second._services.loaded_threads() == []
