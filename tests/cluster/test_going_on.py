"""A turn goes on at another node, and a client there sees it as one."""

import asyncio
import signal

from tests.subagents.crew import at_once, children, endings, fan_out
from tests.support.events import assert_well_formed
from tests.support.processes import alive
from turngate.testing import call, pause, say

APPROVAL = "item/commandExecution/requestApproval"


async def test_turns_and_approvals_outlive_a_killed_node(cluster, model, workspace):
    a, b, c = await cluster.clients()
    asking, listed = [await a.start_thread(approvalPolicy="untrusted") for _ in range(2)]
    unwatched = await a.start_thread()
    for each in (b, c):
        await each.call("thread/resume", threadId=asking)
    model.reply(call("exec_command", cmd="echo asked >> log"))
    turn = await b.start_turn(asking, "ask")
    first = await b.message(APPROVAL)
    await c.message(APPROVAL)
    model.reply(call("exec_command", cmd="echo listed >> log"))
    await a.start_turn(listed, "list")
    await a.message(APPROVAL, threadId=listed)
    model.reply(cluster.long_command())
    await a.start_turn(unwatched, "run")
    pid = await cluster.command_pid()

    seen = len(b.messages), len(c.messages)
    await cluster.nodes[0].stop(signal.SIGKILL)
    assert "outcome is unknown" in (await model.request(3)).outputs[0]
    assert not alive(pid)
    _, waiting = (await c.call("turngate/approval/list"))["data"]
    await b.call("turngate/approval/answer", id=waiting["id"], result={"decision": "accept"})
    assert (await model.request(4)).outputs[0].startswith("Exit code: 0")

    again = await b.message(APPROVAL, seen[0])
    await c.message(APPROVAL, seen[1])
    assert again["params"] == first["params"]
    await b.notified("serverRequest/resolved", requestId=first["id"])
    b.answer(again, decision="accept")
    assert (await c.turn_end(turn))["status"] == "completed"
    assert (workspace / "log").read_text() == "listed\nasked\n"
    assert_well_formed(c.messages)


async def test_a_paused_owners_own_client_follows_the_turn_to_its_next_node(cluster, model):
    a, b, _ = await cluster.clients()
    thread = await a.start_thread()
    model.reply(say("half"), pause(asyncio.Event()))
    model.reply(say("missed"), call("exec_command", cmd="true"))
    model.reply(pause(go := asyncio.Event()), say("whole"))
    turn = await a.start_turn(thread, "go")
    await a.notified("item/agentMessage/delta")
    with cluster.paused(cluster.nodes[0]):
        await model.request(2)
    await b.call("thread/resume", threadId=thread)
    await a.until(lambda _: a.items("agentMessage"))
    await a.call("thread/name/set", threadId=thread, name="Moved")
    go.set()
    assert [(await each.turn_end(turn))["status"] for each in (a, b)] == ["completed"] * 2
    assert [each["text"] for each in a.items("agentMessage")] == ["half", "missed", "whole"]
    assert [each["status"] for each in a.items("commandExecution")] == ["completed"]
    assert_well_formed(a.messages)


async def test_a_tree_moves_as_one_and_its_client_follows_the_sub_agents(cluster, model, workspace):
    def child(request):
        return at_once(request) if request.outputs else call("exec_command", cmd="echo x >> log")

    model.respond = fan_out("ab", child)
    a, *others = await cluster.clients()
    root = await a.start_thread(approvalPolicy="untrusted", config={"agents.max_threads": 1})
    for each in others:
        await each.call("thread/resume", threadId=root)
    turn = await a.start_turn(root, "go")
    first = [await each.message(APPROVAL) for each in others]
    await cluster.nodes[0].stop(signal.SIGTERM)

    # One of the two is now on the tree's node, and the other is relayed.
    since = [each.messages.index(asked) + 1 for each, asked in zip(others, first, strict=True)]
    again = [await each.message(APPROVAL, at) for each, at in zip(others, since, strict=True)]
    assert again[0]["params"] == first[0]["params"]
    b, c = others
    tree = [root, *children(b).values()]
    assert len({await cluster.owner(each) for each in tree}) == 1
    b.answer(again[0], decision="accept")
    c.answer(await c.message(APPROVAL, c.messages.index(again[1]) + 1), decision="accept")
    for each in others:
        assert (await each.turn_end(turn))["status"] == "completed"
        assert endings(each) == dict.fromkeys(tree, "completed")
        assert_well_formed(each.messages)
    assert (workspace / "log").read_text() == "x\nx\n"
