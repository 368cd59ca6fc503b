"""Listed differences that no test of a single part shows."""

import json

from tests.support.programs import require
from tests.support.repositories import make_repository
from turngate.testing import call


async def test_a_command_that_the_sandbox_blocks_is_shown_and_kept(user, model):
    require("bwrap")
    model.reply(call("exec_command", cmd="touch x"))
    await user.turn(thread := await user.start_thread(sandbox="read-only"), "go")
    read = await user.call("thread/read", threadId=thread, includeTurns=True)
    (shown,) = user.items("commandExecution")
    assert (shown["status"], "Read-only" in shown["aggregatedOutput"]) == ("failed", True)
    assert shown in read["thread"]["turns"][0]["items"]


async def test_an_unknown_model_gets_a_small_request_with_a_patch_tool_and_no_warning(
    user, model, workspace
):
    make_repository(workspace)  # where it has the most tools
    await user.turn(await user.start_thread(), "hello")
    (request,) = model.requests
    assert ("apply_patch" in request.tools, user.seen("warning")) == (True, [])
    assert len(json.dumps(request.body)) < 10_000


async def test_a_fork_after_a_review_has_no_phantom_turn(user):
    thread = await user.start_thread()
    review = await user.call("review/start", threadId=thread, target={"type": "uncommittedChanges"})
    await user.turn_end(review["turn"]["id"])
    turns = (await user.call("thread/fork", threadId=thread))["thread"]["turns"]
    assert [(turn["id"], turn["status"]) for turn in turns] == [(review["turn"]["id"], "completed")]


async def test_a_bystander_hears_of_no_thread_start(user, connect):
    bystander = await connect(user.app)
    await user.turn(await user.start_thread(), "hello")
    await bystander.call("thread/loaded/list")
    assert (len(user.seen("thread/started")), bystander.seen("thread/started")) == (1, [])
