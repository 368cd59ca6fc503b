"""The shared bounds, made small enough to reach in this process."""

import asyncio
import json
import random
import threading

import pytest

from tests.size.test_in_flight import picture
from turngate import Limits
from turngate.limits import MIB
from turngate.methods import client_process
from turngate.protocol.encoding import encode
from turngate.protocol.errors import RpcError, describe_failure
from turngate.providers.history import Image, ToolCall, ToolOutput, text_of
from turngate.testing import call, pause, say
from turngate.tools import arguments
from turngate.transports.message_buffer import MessageBuffer


def images_in(request):
    parts = (part for entry in request.history for part in getattr(entry, "content", ()))
    return sum(isinstance(part, Image) for part in parts)


async def test_running_turns_share_the_room_for_images(start_agent, model, workspace):
    user = await start_agent(limits=Limits(image_bytes=MIB))
    image = picture(workspace / "a.png", 400_000)
    *first, last = [await user.start_thread() for _ in range(3)]
    release = asyncio.Event()
    model.respond = lambda _: pause(release)
    running = [await user.call("turn/start", threadId=each, input=[image]) for each in first]
    error = await user.error("turn/start", threadId=last, input=[image])
    assert (error["data"]["limit"], "1 MiB of images" in error["message"]) == ("imageBytes", True)
    await model.request(1)
    model.reply(call("view_image", path="a.png"))
    model.reply(say("No room."))
    await user.turn(last, "look")
    assert "1 MiB of images" in text_of(model.requests[-1].history[-1].content)
    release.set()
    for each in running:
        await user.turn_end(each["turn"]["id"])
    await user.turn_end((await user.call("turn/start", threadId=last, input=[image]))["turn"]["id"])
    assert images_in(model.requests[-1]) == 1


async def test_a_request_has_the_newest_images_that_fit_and_says_so(start_agent, model, workspace):
    user = await start_agent(limits=Limits(image_bytes=MIB))
    picture(workspace / "a.png", 200_000)
    thread, look = await user.start_thread(), call("view_image", path="a.png")
    model.reply(look, look, look)
    model.reply(look)
    await user.turn(thread, "look")
    await user.turn(thread, "again")
    for request in model.requests[2:]:
        said = [text_of(each.content) for each in request.history if isinstance(each, ToolOutput)]
        assert images_in(request) == 2
        assert sum("an earlier image, left out" in text for text in said) == 1
        assert sum("more than 0.5 MiB" in text for text in said) == 1


async def test_unfinished_messages_share_one_bound_that_small_requests_pass(start_app, connect):
    app = await start_app(limits=Limits(total_pending_bytes=MIB))
    slow, other = await connect(app), await connect(app)
    MessageBuffer(slow.connection).add(b" " * MIB)
    error = await other.error("thread/loaded/list", padding="x" * 20_000)
    assert error["data"]["limit"] == "totalPendingBytes"
    buffer = MessageBuffer(other.connection)
    buffer.add(b'{"id": "long", "method": "thread/loaded/list", "params": {"padding": "')
    buffer.finish(b"x" * 20_000 + b'"}}')
    refusal = await other.until(lambda message: message.get("id") == "long")
    assert refusal["error"]["data"]["limit"] == "totalPendingBytes"
    await other.call("thread/loaded/list")
    slow.close()
    await other.call("thread/loaded/list", padding="x" * 20_000)


async def test_the_diffs_of_many_patches_grow_with_the_patches(start_agent, model):
    user = await start_agent(sandbox_mode="danger-full-access")
    patch = "*** Begin Patch\n*** Add File: {}.txt\n+" + "x" * 10_000 + "\n*** End Patch"
    model.reply(*[call("apply_patch", input=patch.format(number)) for number in range(60)])
    await user.turn(await user.start_thread(), "write")
    updates = user.seen("turn/diff/updated")
    assert len(json.dumps(updates)) < MIB + 7 * 60 * len(patch)
    assert [each["diff"].count("diff --git") for each in (updates[1], updates[-1])] == [2, 60]


async def test_a_command_that_linux_cannot_run_is_refused_before_it_is_shown(user, model):
    model.reply(call("exec_command", cmd="cat" + " a" * MIB))
    await user.turn(await user.start_thread(), "read")
    assert "over 2097152 characters" in text_of(model.requests[1].history[-1].content)
    assert user.items("commandExecution") == []


async def test_input_that_would_hold_up_other_clients_is_refused_by_name(user, model):
    thread, word = await user.start_thread(), {"type": "text", "text": "a"}
    error = await user.error("turn/start", threadId=thread, input=[word] * 10_001)
    assert "10000 parts" in error["message"]
    context = {"page": {"kind": "untrusted", "value": "<" * 4 * MIB}}
    error = await user.error("turn/start", threadId=thread, input=[word], additionalContext=context)
    assert "additionalContext has 4194308 characters" in error["message"]
    error = await user.error("thread/inject_items", threadId=thread, items=[0] * 20_001)
    assert "at most 20000" in error["message"]
    model.reply(call("update_plan", plan=[0] * 100_000))
    assert "100000 values" in (await user.turn(thread, "plan"))["error"]["message"]
    model.reply(call("write_file", path="long", content="a" * 8 * MIB))
    assert "8388608 characters" in (await user.turn(thread, "write"))["error"]["message"]
    await user.turn(thread, "go on")
    assert not any(isinstance(each, ToolCall) for each in model.requests[-1].history)


async def test_a_long_request_in_process_lets_other_clients_pass_but_not_its_own(app):
    answered = []

    async def ask(name, client, padding=""):
        await client.call("thread/loaded/list", {"padding": padding})
        answered.append(name)

    async with app.connect("one") as one, app.connect("other") as other:
        await asyncio.gather(ask("long", one, "x" * MIB), ask("short", one), ask("other", other))
        assert answered == ["other", "long", "short"]
        with pytest.raises(RpcError, match="more than 500000 values"):
            await ask("refused", one, [0] * 500_000)


async def test_long_arguments_are_read_off_the_event_loop(user, model, monkeypatch):
    readers, convert = set(), arguments._as_struct

    def noting_the_thread(*given):
        readers.add(threading.current_thread())
        return convert(*given)

    monkeypatch.setattr(arguments, "_as_struct", noting_the_thread)
    model.reply(call("update_plan", plan=[{"step": "Do", "status": "pending"}] * 500))
    await user.turn(await user.start_thread(), "plan")
    assert len(user.seen("turn/plan/updated")[0]["plan"]) == 500
    assert threading.main_thread() not in readers


async def test_output_waits_as_it_came_and_is_encoded_in_slices(monkeypatch):
    chance = random.Random(0)
    for size in range(200):
        output = b"".join(chance.choices([b"\xc3", b"\xa9", b'"\\', b"\0", "😀".encode()], k=size))
        monkeypatch.setattr(client_process, "_SLICE_BYTES", chance.randint(1, 9))
        capture = client_process.Capture(None)
        capture.kept += output
        others_ran = asyncio.Event()
        asyncio.get_running_loop().call_soon(others_ran.set)
        await capture.finish()
        assert json.loads(encode(capture.text)) == output.decode(errors="replace")
        assert others_ran.is_set() == (len(output) > client_process._SLICE_BYTES)


def test_no_failure_is_described_by_nothing():
    assert describe_failure(MemoryError()) == "the server ran out of memory"
    assert describe_failure(TimeoutError()) == "TimeoutError"
