"""Whatever a thread holds, it can be resumed, read, paged and forked in bounded memory."""

import asyncio
import contextlib
import json
import resource
import shlex

import apsw
import openai_codex as sdk
import psutil
import pytest

from tests.size.conftest import CAP, peak_memory
from tests.support.programs import TURNGATE
from turngate.providers.history import text_of
from turngate.testing import call, say

QUIET = {"optOutNotificationMethods": ["item/commandExecution/outputDelta", "item/completed"]}
MB = 10**6


def items_of(reply):
    return [item for turn in reply["thread"]["turns"] for item in turn["items"]]


async def paged(client, thread):
    """Each item of a thread, a page at a time."""
    cursor = None
    while True:
        page = await client.call("thread/items/list", threadId=thread, cursor=cursor, limit=100)
        client.messages.clear()
        for entry in page["data"]:
            yield entry["item"]
        if not (cursor := page["nextCursor"]):
            return


def store_of(home):
    return contextlib.closing(apsw.Connection(str(home / "turngate" / "store.sqlite")))


async def test_a_command_with_many_files_costs_what_its_text_does(start_capped, model, factor):
    client = await (await start_capped()).connect()
    thread = await client.start_thread()
    command = "head -n 3 " + " ".join(f"src/some/folder/f{n:07}.py" for n in range(1500 * factor))
    model.reply(call("exec_command", cmd=command))
    assert (await client.turn(thread, "read"))["status"] == "completed"
    # Of a delta only the text counts, since timing decides into how many the output is split.
    sent = [each.get("params", {}).get("delta", each) for each in client.messages]
    assert len(json.dumps(sent)) < 11 * len(command)
    resumed = items_of(await client.call("thread/resume", threadId=thread))
    assert resumed[1]["commandActions"] == [{"type": "unknown", "command": command}]
    assert [item async for item in paged(client, thread)] == resumed


@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")  # the SDK's pipes
async def test_the_sdk_resumes_and_forks_a_thread_of_long_outputs(
    start_capped, model, environ, tmp_path, factor
):
    server = await start_capped()
    client = await server.connect(**QUIET)
    thread = await client.start_thread()
    model.reply(*[call("exec_command", cmd="seq 201600", max_output_tokens=50)] * 45 * factor)
    await client.turn(thread, "count")
    server = await server.restart()

    (program := tmp_path / "capped").write_text(
        f'#!/bin/sh\nulimit -v {CAP // 1024}\nexec {shlex.quote(TURNGATE)} "$@"\n'
    )
    program.chmod(0o755)

    def resume_and_fork():
        with sdk.Codex(sdk.CodexConfig(codex_bin=str(program), env=environ)) as codex:
            resumed = codex.thread_resume(thread)
            fork = codex.thread_fork(thread)
            assert fork.run("go on").final_response == "ok"
            (turn,) = resumed.read(include_turns=True).thread.turns
            print(f"\nthe SDK's server: {peak_memory(codex._client._proc.pid)}")
            return fork.id, [item.root.aggregated_output for item in turn.items[1:-1]]

    fork, outputs = await asyncio.to_thread(resume_and_fork)
    assert len(outputs) == 45 * factor
    for output in outputs:
        assert (output[:4], output[-7:]) == ("1\n2\n", "201600\n")
        assert "bytes left out]" in output
    client = await server.connect()
    whole = [len(item.get("aggregatedOutput", "")) > MB async for item in paged(client, fork)]
    assert sum(whole) == 45 * factor


async def test_a_thread_is_copied_to_postgresql_without_being_loaded(
    start_capped, home, environ, database, factor
):
    server = await start_capped()
    thread = await (await server.connect()).start_thread()
    server = await server.restart()
    count = 150 * factor
    with store_of(home) as db, db:
        rows = ((thread, seq, b'"%b"' % (b"x" * MB)) for seq in range(1, count + 1))
        db.executemany("INSERT INTO context VALUES (?, ?, ?)", rows)
    copying = await asyncio.create_subprocess_exec(
        TURNGATE, "store", "copy", home / "turngate", database.url, env=environ
    )
    resource.prlimit(copying.pid, resource.RLIMIT_AS, (CAP, CAP))
    peak = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        while copying.returncode is None:
            peak = max(peak, psutil.Process(copying.pid).memory_info().rss)
            await asyncio.sleep(0.01)
    assert await copying.wait() == 0
    assert peak < 140 * MB
    assert await database.fetch("SELECT count(*), min(length(body)) FROM context") == [
        (count, MB + 2)
    ]


async def test_rows_that_the_last_release_let_grow_are_read_and_forked(
    start_capped, model, home, factor
):
    server = await start_capped()
    client = await server.connect()
    thread = await client.start_thread()
    model.reply(call("exec_command", cmd="cat a"))
    await client.turn(thread, "look")
    await client.call("thread/archive", threadId=thread)
    await client.call("thread/unarchive", threadId=thread)
    action = json.dumps({"type": "read", "command": "a" * 40_000, "name": "a", "path": "/a"}) + ","
    image = json.dumps({"type": "image", "url": "data:image/png;base64," + "A" * 26 * MB}) + ","
    with store_of(home) as db:
        # As a server left them that died of this command, after a prompt of large images.
        db.execute("UPDATE items SET completed_ms = NULL WHERE kind = 'commandExecution'")
        for table, start, more in (
            ("items", '"commandActions":[', action * 1900 * factor),
            ("context", '"role":"user","content":[', image * 3 * factor),
        ):
            grown = "CAST(replace(CAST(body AS TEXT), ?1, ?1 || ?2) AS BLOB)"
            db.execute(f"UPDATE {table} SET body = {grown}", (start, more))

    resumed = items_of(await client.call("thread/resume", threadId=thread))
    assert resumed[1]["commandActions"] == [{"type": "unknown", "command": resumed[1]["command"]}]
    assert [item async for item in paged(client, thread)] == resumed
    fork = await client.call("thread/fork", threadId=thread)
    assert items_of(fork) == resumed
    await client.turn(fork["thread"]["id"], "again")
    said = [text_of(getattr(entry, "content", [])) for entry in model.requests[-1].history]
    assert any(each.count("left out") == 3 * factor and each.endswith("look") for each in said)
    with store_of(home) as db:
        for table in ("items", "context"):
            sql = f"SELECT max(length(body)) FROM {table} GROUP BY thread_id"
            original, copy = db.execute(sql).get
            assert original == copy > 75 * MB * factor
    model.reply(say("aside"))
    aside = await client.call("thread/fork", threadId=thread, ephemeral=True)
    assert items_of(aside) == resumed
    assert (await client.turn(aside["thread"]["id"], "and?"))["status"] == "completed"
