"""The events are in the shapes that the reference writes, in each of its two forms."""

import pytest

from tests.codex_threads.rollouts import append, exchange, line, turns_of
from turngate.providers.history import Image, ToolOutput

PNG = "data:image/png;base64,iVBORw0KGgo="
FINDING = {"title": "Off by one", "body": "The loop stops early."}
REVIEW = {"review_output": {"overall_explanation": "One fault.", "findings": [FINDING]}}
MCP = {"server": "stub", "tool": "pid", "arguments": {}}
RESULT = {"content": [{"type": "text", "text": "7"}]}


def event(kind, **fields):
    return line("event_msg", type=kind, **fields)


def completed(kind, **fields):
    return event("item_completed", item={"type": kind, **fields})


def called(name, arguments="{}"):
    return line("response_item", type="function_call", call_id="c", name=name, arguments=arguments)


def output(content):
    return line("response_item", type="function_call_output", call_id="c", output=content)


@pytest.fixture
def shown(user, write_rollout):
    """The items of each turn that these lines make."""

    async def read(*lines):
        thread, path = write_rollout("one")
        append(path, *lines)
        return [turn["items"] for turn in (await turns_of(user, thread))[1:]]

    return read


@pytest.mark.parametrize(
    "prompt",
    [
        event("user_message", message="look", images=[PNG], local_images=["/a.png"]),
        completed(
            "UserMessage",
            content=[
                {"type": "text", "text": "look"},
                {"type": "image", "image_url": PNG},
                {"type": "local_image", "path": "/a.png"},
            ],
        ),
    ],
)
async def test_a_prompt_keeps_its_images(shown, prompt):
    [[said]] = await shown(prompt)
    text, inline, local = said["content"]
    assert (text["text"], inline["url"], local["path"]) == ("look", PNG, "/a.png")


@pytest.mark.parametrize(
    ("end", "status"),
    [
        (
            event("mcp_tool_call_end", call_id="c", invocation=MCP, result={"Ok": RESULT}),
            "completed",
        ),
        (event("mcp_tool_call_end", call_id="c", invocation=MCP, result={"Err": "no"}), "failed"),
        (completed("McpToolCall", id="c", **MCP, status="completed", result=RESULT), "completed"),
        (
            completed("McpToolCall", id="c", **MCP, status="failed", error={"message": "no"}),
            "failed",
        ),
    ],
)
async def test_an_mcp_call_is_one_item_with_its_server_and_outcome(shown, end, status):
    [[call]] = await shown(event("task_started"), called("pid"), end, output("7"))
    assert (call["type"], call["server"], call["status"]) == ("mcpToolCall", "stub", status)
    assert "7" in str(call["result"]) if status == "completed" else call["error"]["message"] == "no"


@pytest.mark.parametrize(
    "end",
    [event("web_search_end", call_id="w", query="birds"), completed("WebSearch", query="birds")],
)
async def test_a_web_search_shows_with_its_query(shown, end):
    [[search]] = await shown(event("task_started"), end)
    assert (search["type"], search["query"]) == ("webSearch", "birds")


@pytest.mark.parametrize(
    ("entered", "exited"),
    [
        (
            event("entered_review_mode", user_facing_hint="check"),
            event("exited_review_mode", **REVIEW),
        ),
        (
            completed("EnteredReviewMode", user_facing_hint="check"),
            completed("ExitedReviewMode", **REVIEW),
        ),
    ],
)
async def test_a_review_is_one_turn_without_the_reviewers_own_prompt(shown, entered, exited):
    inner = event("task_started"), event("user_message", message="the reviewer's prompt")
    [[start, end], after] = await shown(
        entered, *inner, exited, event("task_complete"), *exchange("two")
    )
    assert (start["type"], start["review"], len(after)) == ("enteredReviewMode", "check", 2)
    assert end["review"] == "One fault.\n\nOff by one\nThe loop stops early."


async def test_a_command_that_ends_after_its_call_has_returned_shows_once(shown):
    ran = {"command": ["make"], "status": "failed", "exit_code": 2, "cwd": "file:///a%20b"}
    [[command], [own]] = await shown(
        *(event("task_started"), called("exec_command", '{"cmd": "make"}'), output("running")),
        *(event("task_complete"), event("task_started")),
        completed("CommandExecution", id="c", **ran),
        completed("CommandExecution", id="mine", source="user_shell", **ran),
    )
    assert (command["exitCode"], command["cwd"], own["source"]) == (2, "/a b", "userShell")


async def test_the_model_still_sees_an_image_that_a_tool_gave(user, write_rollout, model):
    thread, path = write_rollout("one")
    append(path, called("view_image"), output([{"type": "input_image", "image_url": PNG}]))
    await user.call("thread/resume", threadId=thread)
    await user.turn(thread, "and?")
    [seen] = (each for each in model.requests[0].history if isinstance(each, ToolOutput))
    assert [part.url for part in seen.content if isinstance(part, Image)] == [PNG]


async def test_a_turn_that_is_taken_back_takes_its_prompt_from_the_model(
    user, write_rollout, model
):
    thread, path = write_rollout("one", "undone")
    append(path, event("thread_rolled_back", num_turns=1))
    await user.call("thread/resume", threadId=thread)
    await user.turn(thread, "next")
    assert model.requests[0].texts("user")[1:] == ["one", "next"]
