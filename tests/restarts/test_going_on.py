"""A turn that its server leaves goes on in the next, and nothing in it happens twice."""

import asyncio
import contextlib
import signal
import time

import apsw
import pytest

from tests.hooks.hooking import trust, write_hooks
from tests.restarts.conftest import APPROVAL
from tests.support.events import assert_well_formed, texts
from turngate import Limits, ToolCall
from turngate.core import recovery, resuming
from turngate.providers.history import Message, Text, ToolOutput
from turngate.testing import call, pause, say, usage


def forever():
    return pause(asyncio.Event())


def add(name, text="one"):
    return call(
        "apply_patch", input=f"*** Begin Patch\n*** Add File: {name}\n+{text}\n*** End Patch"
    )


async def cut_while_asking(boot, model, setup=None, **params):
    """A thread and its turn, whose server has died during the first request."""
    host = await boot(setup)
    asked = len(model.requests)
    model.reply(forever())
    thread = await host.client.start_thread(**params)
    turn = await host.client.start_turn(thread, "go")
    await model.request(asked)
    await host.kill()
    return thread, turn


async def test_a_killed_servers_turn_goes_on_and_its_command_is_not_run_again(
    start_server, scripted_home, model, home, workspace
):
    server = await start_server("ws")
    client = await server.connect()
    slow = call("exec_command", cmd="echo a >> log; echo so far; sleep 600", yield_time_ms=60_000)
    model.reply(slow, call("exec_command", cmd="echo b >> log"))
    thread = await client.start_thread()
    turn = await client.start_turn(thread, "go")
    await client.notified("item/commandExecution/outputDelta")
    with contextlib.closing(apsw.Connection(str(home / "turngate" / "store.sqlite"))) as store:
        saved = "SELECT 1 FROM items WHERE CAST(body AS TEXT) ->> 'aggregatedOutput' > ''"
        while not store.execute(saved).get:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    await server.stop(signal.SIGKILL)

    model.reply(pause(go := asyncio.Event()), say("done"))
    server = await start_server("ws")
    unknown, ran = (await model.request(1)).outputs
    client = await server.connect()
    await client.call("thread/resume", threadId=thread)
    go.set()
    assert (await client.turn_end(turn))["status"] == "completed"
    assert "outcome is unknown" in unknown
    assert unknown.endswith("Output so far:\nso far\n")
    assert ran.startswith("Exit code: 0")
    assert (workspace / "log").read_text() == "a\nb\n"
    assert client.seen("turn/started") == []


async def test_sigterm_hands_a_turn_over_at_a_safe_point_and_ctrl_c_ends_it(
    start_server, scripted_home, model, workspace
):
    server = await start_server("ws")
    client = await server.connect()
    waits = "echo up; until [ -e go ]; do sleep 0.01; done; echo a >> log"
    model.reply(call("exec_command", cmd=waits), call("exec_command", cmd="echo b >> log"))
    thread = await client.start_thread()
    await client.start_turn(thread, "go")
    await client.notified("item/commandExecution/outputDelta")
    server.process.send_signal(signal.SIGTERM)
    while "error" not in await client.request("thread/start"):
        pass
    (workspace / "go").touch()
    assert await server.exited() == 0
    assert client.seen("turn/completed") == []
    assert (workspace / "log").read_text() == "a\n"

    model.reply(forever())
    server = await start_server("ws", "--shutdown-grace", "0")
    assert [each[:12] for each in (await model.request(1)).outputs] == ["Exit code: 0"] * 2
    assert (workspace / "log").read_text() == "a\nb\n"
    await server.stop(signal.SIGINT)
    client = await (await start_server("ws")).connect()
    (turn,) = (await client.call("thread/resume", threadId=thread))["thread"]["turns"]
    assert (turn["status"], turn["endReason"]) == ("interrupted", "shutdown")


async def test_a_cut_answer_is_asked_for_again_and_the_ledger_has_the_cut_request(boot, model):
    thread, turn = await cut_while_asking(boot, model)

    host = await boot()
    ended = await host.finished(thread)
    assert (ended["id"], ended["status"], texts([ended])) == (turn, "completed", [["go", "ok"]])
    assert model.requests[1].history == model.requests[0].history
    sql = "SELECT number, cut FROM requests WHERE thread_id = ?1"
    ledger = await host.services.store.database.read(lambda db: db.fetch(sql, thread))
    assert sorted(ledger) == [(0, 1), (1, 0)]


async def test_the_model_gets_no_output_that_a_hook_had_yet_to_screen(boot, model, home):
    write_hooks(home, PostToolUse="sleep 600")
    host = await boot()
    await trust(host.client)
    model.reply(call("exec_command", cmd="echo private"))
    await host.client.start_turn(thread := await host.client.start_thread(), "go")
    await host.client.notified("hook/started")
    await host.services.threads.get(thread).log.commit()
    await host.kill()

    await boot()
    (output,) = (await model.request(1)).outputs
    assert ("outcome is unknown" in output, "private" in output) == (True, False)


async def test_input_that_was_waiting_is_taken_once_after_the_call_that_held_it_up(boot, model):
    host = await boot()
    model.reply(call("exec_command", cmd="touch x"))
    thread = await host.client.start_thread(approvalPolicy="untrusted")
    turn = await host.client.start_turn(thread, "go")
    await host.client.message(APPROVAL)
    said = [{"type": "text", "text": "and this"}]
    await host.client.call("turn/steer", threadId=thread, expectedTurnId=turn, input=said)
    await host.kill()

    host = await boot()
    await host.client.call("thread/resume", threadId=thread)
    host.client.answer(await host.client.message(APPROVAL), decision="accept")
    await host.client.turn_end(turn)
    assert texts([await host.read(thread)]) == [["go", "and this", "ok"]]
    assert len(host.client.items("userMessage")) == 1
    assert isinstance(model.requests[1].history[-2], ToolOutput)
    assert model.requests[1].texts("user").count("and this") == 1


async def test_the_diff_the_steps_and_the_budget_carry_over(boot, model):
    prices = {"costs.prices.scripted.scripted-model": {"input": 1, "output": 1}}
    for limit, error in (
        ({"max_turn_steps": 3}, "max_turn_steps"),
        ({"costs.thread_budget_usd": 1.5}, "budget"),
    ):
        host = await boot(**prices, **limit)
        asked = len(model.requests)
        model.reply(add(f"a{asked}"), usage(1_000_000))
        model.reply(forever())
        thread = await host.client.start_thread()
        turn = await host.client.start_turn(thread, "go")
        await model.request(asked + 1)
        await host.app.__aexit__()

        model.reply(pause(go := asyncio.Event()), add(f"b{asked}"), usage(1_000_000))
        host = await boot(**prices, **limit)
        await host.client.call("thread/resume", threadId=thread)
        go.set()
        assert error in (await host.client.turn_end(turn))["error"]["message"]
        diff = host.client.seen("turn/diff/updated")[-1]["diff"]
        assert f"+++ b/a{asked}\n" in diff
        assert f"+++ b/b{asked}\n" in diff
        await host.kill()


async def test_a_plain_turn_costs_two_commits_and_leaves_nothing_behind(boot):
    host = await boot()
    thread = await host.client.start_thread()
    before = host.commits
    await host.client.turn(thread, "go")
    assert host.commits - before == 2
    assert await host.services.threads.checkpoints.of(thread) is None


async def test_a_command_costs_a_commit_before_it_and_one_after_it(boot, model):
    host = await boot()
    model.reply(call("exec_command", cmd="true"))
    thread = await host.client.start_thread()
    before = host.commits
    await host.client.turn(thread, "go")
    assert host.commits - before == 4


async def test_a_command_is_on_disk_while_it_is_reviewed(boot, model):
    host = await boot(approval_policy="untrusted", approvals_reviewer="auto_review")
    model.reply(call("exec_command", cmd="touch made"))
    model.reply(forever())
    thread = await host.client.start_thread()
    before = host.commits
    await host.client.start_turn(thread, "go")
    await model.request(1)
    assert host.commits - before == 2
    await host.kill()


async def test_a_stop_is_on_disk_before_its_reply(boot, model):
    host = await boot()
    model.reply(forever())
    thread = await host.client.start_thread()
    turn = await host.client.start_turn(thread, "go")
    await model.request(0)
    host.dies_at = host.commits + 1.5  # before the commit that ends the turn
    host.client.request("turn/interrupt", threadId=thread, turnId=turn)
    await host.died.wait()
    await host.kill()

    host = await boot()
    assert (await host.read(thread))["endReason"] == "stopped"
    (ended,) = (await host.client.call("thread/resume", threadId=thread))["thread"]["turns"]
    assert (ended["status"], ended["endReason"], ended["error"]) == ("interrupted", "stopped", None)
    assert len(model.requests) == 1


async def test_a_turn_that_must_not_go_on_ends_and_says_why(boot, model, monkeypatch, tmp_path):
    def with_a_tool(app):
        @app.tool()
        async def refund(call: ToolCall) -> str:
            """Pay back."""
            return "paid"

    async def reason(thread):
        host = await boot()
        ended = await host.finished(thread)
        await host.kill()
        assert ended["status"] == "interrupted"
        return ended["endReason"], ended["error"]["message"]

    thread, _ = await cut_while_asking(boot, model, with_a_tool)
    assert await reason(thread) == ("otherServer", "The server no longer has the tools refund.")

    thread, _ = await cut_while_asking(boot, model)
    with monkeypatch.context() as patched:
        patched.setattr(resuming, "now_ms", lambda: time.time() * 1000 + 3_601_000)
        assert (await reason(thread))[0] == "tooOld"

    thread, _ = await cut_while_asking(boot, model)
    for _ in range(3):
        asked = len(model.requests)
        model.reply(forever())
        host = await boot()
        await model.request(asked)
        await host.kill()
    assert (await reason(thread))[0] == "noProgress"

    thread, _ = await cut_while_asking(boot, model, approvalPolicy="never")
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc" / "requirements.toml").write_text(
        'allowed_approval_policies = ["on-request"]'
    )
    why, message = await reason(thread)
    assert (why, "approval policy" in message) == ("notAllowed", True)


async def test_another_program_on_the_home_starts_nobodys_work(boot, model):
    thread, _ = await cut_while_asking(boot, model)
    script = await boot(program="a script")
    await script.services.recovery._look()
    assert (await script.read(thread))["status"] == "inProgress"
    (turn,) = (await script.client.call("thread/resume", threadId=thread))["thread"]["turns"]
    assert (turn["status"], turn["endReason"]) == ("interrupted", "otherServer")
    assert len(model.requests) == 1


async def test_of_two_servers_one_recovers_each_turn_at_the_providers_pace(
    boot, model, monkeypatch
):
    host = await boot()
    model.respond = lambda _: forever()
    threads = [await host.client.start_thread() for _ in range(8)]
    for thread in threads:
        await host.client.start_turn(thread, thread)
    await model.request(7)
    await host.kill()

    monkeypatch.setattr(recovery, "_PLACE_SECONDS", 600)
    go = asyncio.Event()
    model.respond = lambda _: [pause(go), say("ok")]
    limits = Limits(recoveries_at_once=2, turn_grace_seconds=0)
    hosts = [await boot(limits=limits) for _ in range(2)]
    await model.request(8 + 3)
    assert [len((await it.client.call("thread/loaded/list"))["data"]) for it in hosts] == [2, 2]
    go.set()
    assert [(await hosts[0].finished(each))["status"] for each in threads] == ["completed"] * 8
    assert sorted(each.texts("user")[-1] for each in model.requests[8:]) == sorted(threads)


async def test_stopping_a_server_ends_the_turns_that_it_had_yet_to_recover(boot, model):
    host = await boot()
    model.respond = lambda _: forever()
    threads = [await host.client.start_thread() for _ in range(2)]
    for thread in threads:
        await host.client.start_turn(thread, "go")
    await model.request(1)
    await host.kill()

    host = await boot(limits=Limits(recoveries_at_once=1, turn_grace_seconds=0))
    await model.request(2)
    host.app.stop()
    await host.app.__aexit__()
    host = await boot()
    assert [(await host.read(each))["endReason"] for each in threads] == ["shutdown"] * 2


async def test_a_turn_whose_last_commit_finds_the_lease_lost_is_not_shown_as_ended(boot, model):
    host = await boot()
    model.reply(pause(go := asyncio.Event()), say("done"))
    thread = await host.client.start_thread()
    await host.client.start_turn(thread, "go")
    await model.request(0)
    (loaded,) = host.services.loaded_threads()
    loaded.log.lost = True
    go.set()
    await loaded.turn.ended()
    await host.client.call("thread/loaded/list")
    assert host.client.seen("turn/completed") == []
    host.die()
    loaded.log.lost = False  # a real node would have dropped the thread
    await host.kill()
    assert (await (await boot()).finished(thread))["status"] == "completed"


async def test_a_review_goes_on_as_the_same_review(boot, model):
    host = await boot()
    model.reply(say("Earlier"), usage(input=50_000))
    model.reply(call("exec_command", cmd="true"), usage(input=100))
    model.reply(forever())
    thread = await host.client.start_thread()
    await host.client.turn_end(await host.client.start_turn(thread, "go"))
    target = {"type": "custom", "instructions": "Look closely."}
    await host.client.call("review/start", threadId=thread, target=target)
    await model.request(2)
    await host.kill()

    host = await boot()
    ended = await host.finished(thread)
    kinds = ["enteredReviewMode", "commandExecution", "agentMessage", "exitedReviewMode"]
    assert (ended["status"], [each["type"] for each in ended["items"]]) == ("completed", kinds)
    assert model.requests[3].history == model.requests[2].history
    size = host.services.threads.get(thread).record.usage.last.total_tokens
    assert 50_000 < size < 55_000  # of the whole history, which decides when it is compacted


@pytest.mark.parametrize("takes_part", [True, False])
async def test_a_backend_goes_on_only_if_it_declares_so_and_gets_each_yes_once(boot, takes_part):
    paid = []

    class Cashier:
        resumes_turns = takes_part

        async def run_turn(self, turn):
            if not turn.is_continued:
                turn.take_input()
                turn.remember(Message("assistant", [Text("I will pay.")]))
            if await turn.confirm("pay"):
                paid.append(len(turn.history))
                if len(paid) == 1:
                    await asyncio.Event().wait()
            await turn.say("done")

    host = await boot(backend=Cashier())
    thread = await host.client.start_thread()
    turn = await host.client.start_turn(thread, "go")
    first = await host.client.message(APPROVAL)
    await host.kill()

    host = await boot(backend=Cashier())
    await host.client.call("thread/resume", threadId=thread)
    if not takes_part:
        assert ((await host.read(thread))["endReason"], await host.waiting()) == ("crash", [])
        return
    again = await host.client.message(APPROVAL)
    assert again["params"] == first["params"]
    host.client.answer(again, decision="accept")
    while not paid:
        await host.read(thread)
    await host.kill()

    host = await boot(backend=Cashier())
    await host.client.call("thread/resume", threadId=thread)
    host.client.answer(await host.client.message(APPROVAL), decision="decline")
    assert (await host.client.turn_end(turn))["status"] == "completed"
    assert paid == [2]
    assert_well_formed(host.client.messages)
