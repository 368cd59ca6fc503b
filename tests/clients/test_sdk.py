"""The official Python SDK, unmodified. It blocks, so it runs on a thread beside the model."""

import asyncio
import base64
import json
import shlex
import threading
from functools import partial

import openai_codex as sdk
import pytest
from openai_codex._goal import _GoalNotificationStream
from openai_codex.client import CodexClient
from openai_codex.generated.notification_registry import NOTIFICATION_MODELS
from openai_codex.types import ReasoningEffort

from tests.support.programs import TURNGATE, require
from tests.support.reference import flags
from tests.support.tap import Recording
from turngate.providers.history import Image
from turngate.testing import call, pause, refuse, say, think
from turngate.version import PROTOCOL_VERSION

# The SDK leaves its pipes to the collector.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")

PATCH = """*** Begin Patch
*** Update File: sum.sh
@@
-echo 2 - 3
+expr 2 + 3
*** End Patch"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
WRITE = sdk.Sandbox.workspace_write


@pytest.fixture
def config(model, environ, workspace, tmp_path, schema, monkeypatch):
    """For a turngate whose traffic is copied to files, and checked afterwards."""
    (wire := tmp_path / "wire").mkdir()
    (program := tmp_path / "recorded").write_text(
        f"#!{require('bash')}\nlog={shlex.quote(str(wire))}/$$\n"
        f'exec {shlex.quote(TURNGATE)} "$@" < <(tee "$log.in") > >(tee "$log.out")\n'
    )
    program.chmod(0o755)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    overrides = tuple(flags(model.config())[1::2])
    yield sdk.CodexConfig(codex_bin=str(program), config_overrides=overrides, env=environ)
    copies = list(wire.glob("*.in"))
    assert copies
    for sent in copies:
        recording = Recording(schema)
        for line in sent.read_bytes().splitlines():
            recording.from_client(line)
        for line in sent.with_suffix(".out").read_bytes().split(b"\n")[:-1]:
            recording.from_server(line)
        assert recording.problems == []
        for message in recording.messages:
            if "id" not in message:  # where this raises, the SDK falls back to its unknown type
                NOTIFICATION_MODELS[message["method"]].model_validate(message["params"])


def kinds(result):
    return [item.root.type for item in result.items]


async def test_the_sdk_edits_runs_and_resumes_in_a_new_process(config, model, workspace):
    require("bwrap")
    (workspace / "sum.sh").write_text("echo 2 - 3\n")
    model.reply(think("Hm"), say("Fixing."), call("apply_patch", input=PATCH))
    model.reply(call("exec_command", cmd="sh sum.sh; mkdir .git/x 2>/dev/null"))
    model.reply(say("It prints 5."))
    (workspace / ".git").mkdir()

    def work():
        with sdk.Codex(config) as codex:
            thread = codex.thread_start(sandbox=WRITE)
            result = thread.run("fix it")
        with sdk.Codex(config) as codex:
            return result, codex.thread_resume(thread.id).run("what did it print?")

    first, second = await asyncio.to_thread(work)
    assert (first.final_response, first.usage.total.total_tokens) == ("It prints 5.", 45)
    assert kinds(first)[-3:] == ["fileChange", "commandExecution", "agentMessage"]
    assert (first.items[-2].root.aggregated_output, second.final_response) == ("5\n", "ok")
    assert not (workspace / ".git" / "x").exists()
    assert model.requests[-1].texts("assistant") == ["Fixing.", "It prints 5."]
    assert model.requests[-1].outputs[-1].endswith("5\n")


async def test_the_sdk_manages_threads(config, model):
    def work():
        with sdk.Codex(config) as codex:
            assert codex.metadata.serverInfo.version.split()[0] == PROTOCOL_VERSION
            assert codex.account().requires_openai_auth is False
            assert [each.id for each in codex.models(include_hidden=True).data] == model.models
            thread = codex.thread_start(base_instructions="Base.", developer_instructions="Dev.")
            thread.run("one")
            assert model.requests[0].instructions == "Base."
            assert "Dev." in model.requests[0].texts("developer")[0]
            thread.set_name("named")
            read = thread.read(include_turns=True).thread
            assert (read.name, len(read.turns)) == ("named", 1)
            fork = codex.thread_fork(thread.id, include_turns=False)
            assert fork.read().thread.forked_from_id == thread.id
            codex.thread_start(ephemeral=True).run("unlisted")
            page = codex.thread_list(limit=1)
            listed = [*page.data, *codex.thread_list(cursor=page.next_cursor).data]
            assert [each.id for each in listed] == [fork.id, thread.id]
            codex.thread_archive(thread.id)
            assert [each.id for each in codex.thread_list(archived=True).data] == [thread.id]
            assert codex.thread_unarchive(thread.id).id == thread.id
            assert [each.id for each in codex.thread_list(search_term="named").data] == [thread.id]
            assert codex.thread_resume(thread.id, include_turns=False).run("two").final_response
            model.reply(say("Notes."))
            thread.compact()
            while (last := thread.read(include_turns=True).thread.turns[-1]).completed_at is None:
                pass  # the SDK offers nothing to wait on
            assert (last.status.value, kinds(last)) == ("completed", ["contextCompaction"])
            with pytest.raises(sdk.InvalidRequestError, match="no rollout found"):
                codex.thread_resume("01a2cad7-0000-7000-8000-000000000000")

    await asyncio.to_thread(work)


async def test_the_sdk_picks_a_custom_model_and_its_highest_effort(config, model):
    def session():
        with sdk.Codex(config) as codex:
            [listed] = codex.models(include_hidden=True).data
            effort = listed.supported_reasoning_efforts[-1].reasoning_effort
            settings = {"model_reasoning_effort": effort.value}
            thread = codex.thread_start(model=listed.model, config=settings)
            thread.run("hi", model=listed.model, effort=effort)

    await asyncio.to_thread(session)
    [body] = [each.body for each in model.requests]
    assert (body["model"], body["reasoning"]["effort"]) == (model.models[0], "high")


async def test_the_sdk_sends_every_kind_of_input_and_option(config, model, workspace, home):
    (workspace / "a.png").write_bytes(PNG)
    (skill := home / "skills" / "greet" / "SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Greets.\n---\nSay ahoy.\n")
    shape = {"type": "object", "properties": {}, "additionalProperties": False}
    model.reply(say("{}"))
    parts = [
        sdk.TextInput("look"),
        sdk.ImageInput(f"data:image/png;base64,{base64.b64encode(PNG).decode()}"),
        sdk.LocalImageInput(str(workspace / "a.png")),
        sdk.SkillInput("greet", str(skill)),
        sdk.MentionInput("picture", str(workspace / "a.png")),
    ]

    def work():
        with sdk.Codex(config) as codex:
            thread = codex.thread_start(approval_mode=sdk.ApprovalMode.deny_all)
            options = {
                "effort": ReasoningEffort.high,
                "source": "test",
                "turn_service_tier": "flex",
            }
            thread.run(parts, model="other", output_schema=shape, sandbox=WRITE, **options)
            thread.run(sdk.ExternalMessage("mailbox", "You have mail."))
            model.reply(refuse(400, "No such luck."))
            with pytest.raises(RuntimeError, match="No such luck"):
                thread.run("fail")

    await asyncio.to_thread(work)
    first, second, _ = model.requests
    sent = [part for entry in first.history for part in entry.content]
    assert sum(isinstance(part, Image) for part in sent) == 2
    assert any("Say ahoy." in text for text in first.texts("user"))
    assert (first.body["model"], first.body["service_tier"]) == ("other", "flex")
    assert first.body["reasoning"]["effort"] == "high"
    assert first.body["text"]["format"]["schema"] == shape
    assert (second.outputs, "service_tier" in second.body) == (["You have mail."], False)


async def test_the_sdk_streams_steers_and_interrupts(config, model):
    def in_mid_text(thread):
        model.reply(say("Half"), pause(asyncio.Event()))
        events = (turn := thread.turn("go")).stream()
        next(event for event in events if event.method == "item/agentMessage/delta")
        return turn, events

    def work():
        with sdk.Codex(config) as codex:
            turn, events = in_mid_text(thread := codex.thread_start())
            assert turn.steer("turn left").turn_id == turn.id
            assert list(events)[-1].payload.turn.status.value == "completed"
            assert model.requests[-1].texts("user")[-1] == "turn left"
            turn, events = in_mid_text(thread)
            turn.interrupt()
            assert list(events)[-1].payload.turn.status.value == "interrupted"
            assert thread.turn("again").run().final_response == "ok"

    await asyncio.to_thread(work)


@pytest.mark.parametrize("outcome", ["allow", "deny"])
async def test_by_default_a_model_judges_and_not_the_sdks_blanket_yes(config, model, outcome):
    model.reply(call("exec_command", cmd="touch x", sandbox_permissions="require_escalated"))
    verdict = {"risk_level": "low", "user_authorization": "high", "rationale": "Asked for."}
    model.reply(say(json.dumps(verdict | {"outcome": outcome})))

    def work():
        with sdk.Codex(config) as codex:
            return codex.thread_start().run("touch x")

    command = (await asyncio.to_thread(work)).items[1].root
    assert command.status.value == {"allow": "completed", "deny": "declined"}[outcome]


async def test_the_sdks_low_level_client_streams_text_and_answers_approvals(config, model):
    asked = threading.Event()

    def approve(method, params):
        asked.set()
        return {"decision": "accept"}

    def work():
        with CodexClient(config, approve) as client:
            client.initialize()
            thread = client.thread_start({"approvalPolicy": "on-request"}).thread.id
            model.reply(call("exec_command", cmd="true", sandbox_permissions="require_escalated"))
            model.reply(say("a", "b"))
            assert "".join(each.delta for each in client.stream_text(thread, "hi")) == "ab"
            turn = client.turn_start(thread, "more").turn.id
            assert client.wait_for_turn_completed(turn).turn.status.value == "completed"

    await asyncio.to_thread(work)
    assert asked.is_set()


async def test_the_async_sdk_runs_turns_side_by_side_and_compacts(config, model):
    async with sdk.AsyncCodex(config) as codex:
        threads = [await codex.thread_start() for _ in range(3)]
        results = await asyncio.gather(*(thread.run("hi") for thread in threads))
        assert [result.final_response for result in results] == ["ok"] * 3
        await threads[0].compact()
        assert "write notes" in (await model.request(3)).texts("user")[-1]
        turn = await threads[1].turn("more")
        assert [event.method async for event in turn.stream()][-1] == "turn/completed"
        assert len((await codex.thread_list()).data) == 3
    await asyncio.get_running_loop().shutdown_default_executor()


async def test_the_sdk_takes_a_thread_for_saved_and_opens_it_by_its_path(config):
    def work():
        with sdk.Codex(config) as codex:
            thread = codex.thread_start()
            thread.run("hello")
            read = thread.read().thread
        with CodexClient(config) as client:
            client.initialize()
            assert client.thread_resume("", {"path": read.path}).thread.id == thread.id
            assert client.thread_fork("", {"path": read.path}).thread.forked_from_id == thread.id

    await asyncio.to_thread(work)


async def test_the_sdk_follows_a_goal_as_one_turn_and_cancels_another(config, model):
    for steps in ([say("Begun")], [call("update_goal", status="complete")], [say("Won")]):
        model.reply(*steps)
    model.reply(say("Half"), pause(asyncio.Event()))

    def events(client, state):
        follow = partial(client.next_goal_notification, state)
        leave = partial(client.unregister_goal_operation, state)
        return _GoalNotificationStream(state, follow, leave, lambda: None)

    def work():
        with CodexClient(config) as client:
            client.initialize()
            thread = client.thread_start({}).thread.id  # it needs a path, even with no turn yet
            state, turn = client.start_goal_operation(thread, "win")
            seen = list(events(client, state))
            assert [each.payload.turn.id for each in seen if "turn/" in each.method] == [turn] * 2
            said = [each.payload.delta for each in seen if each.method.endswith("/delta")]
            assert (said, state.status.value) == (["Begun", "Won"], "complete")

            state, _ = client.start_goal_operation(thread, "win again")
            stream = events(client, state)
            next(each for each in stream if each.method.endswith("/delta"))
            client.cancel_goal_operation(state)
            assert list(stream)[-1].payload.turn.status.value == "interrupted"
            assert state.status.value == "paused"

    await asyncio.to_thread(work)


async def test_an_empty_last_message_is_the_sdks_final_response(config, model):
    model.reply(say("First"), think(), say())

    def work():
        with sdk.Codex(config) as codex:
            thread = codex.thread_start()
            return thread.run("one").final_response, thread.run("two").final_response

    assert await asyncio.to_thread(work) == ("", "ok")
    assert model.requests[-1].texts("assistant") == ["First"]
