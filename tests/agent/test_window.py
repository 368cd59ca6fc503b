"""Requests are sized to the model's window, and a model that cannot see its task does not go on."""

import json

import pytest
from PIL import Image as Pillow

from tests.hooks.hooking import read_by_model
from tests.providers import local_servers as local
from tests.providers.exchange import custom, serving
from tests.support.prefixes import assert_extends
from turngate.testing import call, length_stop, say, search, think, usage

TASK = "Find the line that names the harbour."
REFUSED_HOST = "curl -s --noproxy '' http://127.0.0.1:1"
LINES = "".join(f"Line {n} of the log tells of nothing in particular.\n" for n in range(300))


def size(request):
    read = request.instructions + json.dumps(request.body.get("tools")) + read_by_model(request)
    return len(read) // 4


def parameters(request):
    tools = (each["function"] for each in request.body["tools"])
    return {tool["name"]: [*tool["parameters"]["properties"]] for tool in tools}


def warnings(user):
    return "\n".join(each["message"] for each in user.seen("warning"))


async def turn_on(server, start_app, connect, text=TASK):
    async with serving(server) as url:
        app = await start_app(config=custom(f"{url}/v1", "chat") | {"model": server.name})
        user = await connect(app)
        return user, await user.turn(await user.start_thread(sandbox="danger-full-access"), text)


async def test_a_small_window_gets_few_tools_with_few_parameters(start_agent, model):
    user = await start_agent("chat", model_context_window=8192)
    await user.turn(await user.start_thread(), TASK)
    assert size(model.requests[0]) < 600
    assert parameters(model.requests[0]) == {
        "exec_command": ["cmd"],
        "read_file": ["path"],
        "edit_file": ["path", "old_string", "new_string"],
        "write_file": ["path", "content"],
    }


@pytest.mark.parametrize(
    ("need", "tool", "parameter"),
    [
        (call("exec_command", cmd="touch x"), "exec_command", "sandbox_permissions"),
        (call("exec_command", cmd=REFUSED_HOST), "exec_command", "sandbox_permissions"),
        (call("exec_command", cmd="sleep 60", yield_time_ms=1), "write_stdin", "session_id"),
        (call("read_file", path="log.txt"), "read_file", "offset"),
    ],
)
async def test_a_small_window_gets_more_only_once_it_is_needed(
    start_agent, model, workspace, need, tool, parameter
):
    (workspace / "log.txt").write_text(LINES)
    user = await start_agent("chat", model_context_window=8192)
    model.reply(call("exec_command", cmd="false"))
    model.reply(need)
    await user.turn(await user.start_thread(sandbox="read-only"), TASK)
    assert_extends(*model.requests[:2])
    listed = [parameter in parameters(each).get(tool, ()) for each in model.requests]
    assert listed == [False, False, True]


async def test_the_task_outlasts_long_reads_in_ollamas_default_window(
    start_app, connect, model, workspace
):
    (workspace / "log.txt").write_text(LINES)
    (workspace / "AGENTS.md").write_text(LINES)
    model.reply(call("exec_command", cmd="cat log.txt"))
    model.reply(*[call("read_file", path="log.txt", offset=n) for n in range(1, 9)])
    user, turn = await turn_on(local.Ollama(model, window=4096), start_app, connect)
    assert turn["status"] == "completed"
    assert all(TASK in each.texts("user") and size(each) < 4096 for each in model.requests)
    assert "OLLAMA_CONTEXT_LENGTH" in warnings(user)
    assert "AGENTS.md was cut short; the model needs a larger" in warnings(user)


@pytest.mark.parametrize(
    ("kind", "settings", "text", "fix"),
    [
        (local.Ollama, {"window": 2048}, TASK, "OLLAMA_CONTEXT_LENGTH"),
        (local.Ollama, {"window": 4096}, LINES * 2, "OLLAMA_CONTEXT_LENGTH"),
        (local.LlamaCpp, {"tools": False}, TASK, "--chat-template-file"),
    ],
    ids=["tiny window", "long prompt", "no tools"],
)
async def test_a_turn_that_cannot_work_fails_with_the_fix(
    start_app, connect, model, kind, settings, text, fix
):
    _, turn = await turn_on(kind(model, **settings), start_app, connect, text)
    assert (turn["status"], model.requests) == ("failed", [])
    assert fix in turn["error"]["message"]


@pytest.mark.parametrize("counted", [4096, 2600], ids=["cuts tokens", "drops messages"])
async def test_an_answer_to_a_request_that_was_cut_in_silence_does_not_count(
    start_agent, model, workspace, counted
):
    def respond(request):
        if size(request) > 4096:
            return [call("exec_command", cmd="touch lost"), usage(input=counted)]
        is_first = len(model.requests) == 1
        step = call("exec_command", cmd="cat log.txt") if is_first else say("Some words.")
        return [step, usage(input=size(request))]

    (workspace / "log.txt").write_text(LINES)
    model.respond = respond
    user = await start_agent("chat")
    turn = await user.turn(await user.start_thread(sandbox="danger-full-access"), TASK)
    assert (turn["status"], (workspace / "lost").exists()) == ("completed", False)
    assert f"read only {counted} tokens" in warnings(user)
    assert TASK in model.requests[-1].texts("user")
    assert size(model.requests[-1]) < 4096


async def test_a_prompt_that_is_cut_in_silence_fails_its_turn(start_app, connect, model, environ):
    """Also on a server that a variable has put in a vendor's place."""
    model.respond = lambda _: [say("What task?"), usage(input=32_768)]
    environ |= {"XAI_BASE_URL": model.url.removesuffix("/v1"), "XAI_API_KEY": "key"}
    user = await connect(await start_app(config={"model_provider": "xai", "model": "any"}))
    turn = await user.turn(await user.start_thread(), LINES * 20)
    assert turn["error"]["codexErrorInfo"] == "contextWindowExceeded"
    assert "larger window" in turn["error"]["message"]


@pytest.mark.parametrize("counts", [(2500, 2900), (2500, 2500), (10, 20)])
async def test_text_that_packs_well_and_made_up_counts_are_no_truncation(
    start_agent, model, workspace, counts
):
    ruled = ("=" * 200 + "\n") * 150
    (workspace / "log.txt").write_text(ruled if counts[1] == 2900 else LINES)
    model.reply(call("exec_command", cmd="cat log.txt"), usage(input=counts[0]))
    model.reply(say("Done."), usage(input=counts[1]))
    user = await start_agent("chat")
    turn = await user.turn(await user.start_thread(sandbox="danger-full-access"), TASK)
    assert (turn["status"], warnings(user), len(model.requests)) == ("completed", "", 2)


@pytest.mark.parametrize("wire", ["responses", "anthropic"])
async def test_the_lower_count_after_a_web_search_is_no_truncation(start_agent, model, wire):
    user = await start_agent(wire, web_search="live")
    model.reply(search("harbours"), call("update_plan", plan=[]), usage(input=40_000))
    model.reply(say("Done."), usage(input=5500))
    await user.turn(await user.start_thread(), LINES)
    assert (warnings(user), len(model.requests)) == ("", 2)


async def test_the_lower_count_without_old_images_is_no_truncation(start_agent, model, workspace):
    def images(request):
        return json.dumps(request.body).count("data:image")

    def respond(request):
        seen = len(request.outputs)
        step = call("view_image", path=f"{seen}.png") if seen < 9 else say("Done.")
        return [step, usage(input=size(request) + 1000 * images(request))]

    for number in range(9):
        Pillow.new("L", (8, 8)).save(workspace / f"{number}.png")
    model.respond = respond
    user = await start_agent("chat")
    await user.turn(await user.start_thread(model="mistral-small"), TASK)
    assert (warnings(user), [*map(images, model.requests[-2:])]) == ("", [8, 4])


async def test_a_script_with_vowel_signs_that_packs_well_is_no_truncation(start_agent, model):
    model.reply(say("Done."), usage(input=2000 + 10_000))
    user = await start_agent("chat")
    await user.turn(await user.start_thread(), "जानकारी " * 10_000)
    assert (warnings(user), len(model.requests)) == ("", 1)


@pytest.mark.parametrize("is_sent_back", [False, True])
async def test_a_thinking_model_counts_less_only_after_a_message_of_the_users(
    start_agent, model, workspace, is_sent_back
):
    """Chat templates drop the reasoning that precedes the user's last message."""
    (workspace / "log.txt").write_text(LINES[:8000])
    ending = [length_stop()] if is_sent_back else [call("exec_command", cmd="true")]
    model.reply(think(LINES), call("exec_command", cmd="cat log.txt"), usage(input=2000))
    model.reply(*ending, usage(input=8000))
    model.reply(say("Done."), usage(input=3600))
    user = await start_agent("chat")
    await user.turn(await user.start_thread(sandbox="danger-full-access"), TASK)
    assert ("read only 3600 tokens" in warnings(user)) != is_sent_back
