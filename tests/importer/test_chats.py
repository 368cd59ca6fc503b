import asyncio
import json
import os
from datetime import UTC, datetime

import pytest

from tests.importer.other_agent import (
    chat,
    chats_item,
    cursor_chat,
    detect,
    import_all,
    line,
    put,
    run,
    sample,
    sample_chat,
    told,
    turns_of,
)
from turngate.importer import recorder, sessions
from turngate.importer.recorder import NO_RESULT
from turngate.importer.transcript import MAX_LINE_BYTES
from turngate.providers.history import ToolCall, ToolOutput
from turngate.store.bodies import Bodies
from turngate.testing import overflow, pause, say

SAMPLE_CHATS = {
    "slash-command-only": (
        "2025-03-01",
        ["isMeta lines, which the other agent wrote for itself: 1"],
        [
            "/outline garden birds",
            "I will look for earlier notes.",
            ("Glob", "completed", "notes/birds.md"),
            ("true", "completed", ""),
            "Two headings: Feeding, Nesting.",
        ],
    ),
    "parallel-tools-error": (
        "2025-04-01",
        [],
        [
            "What is on the shelf?",
            "I will check three places at once.",
            ("echo jars", "completed", "jars"),
            ("Read", "failed", "shelf.txt is missing."),
            ("echo tins", "completed", "tins"),
            "Jars and tins. Claude could not read the list.",
        ],
    ),
    "summary-sidechain-cut": (
        "2025-05-01",
        ["hold no message: 1", "belong to subagents: 4"],
        [
            "Plan a picnic for four.",
            "I will split this in two.",
            ("Task", "completed", "Bread and pears.\nEnough for four."),
            ("Task", "failed", NO_RESULT),
        ],
    ),
    "thinking-progress-turns": (
        "2025-06-01",
        ["hold no message: 6", "only their own model can read: 1"],
        ["Name a fruit.", "\n\nA plum."],
        ["Save it to fruit.txt.", ("Write", "completed", "Wrote fruit.txt."), "Saved."],
        ["What colour is it?", "Purple."],
    ),
}


def day(seconds):
    return str(datetime.fromtimestamp(seconds, UTC).date())


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def listed(client):
    return (await client.call("thread/list", limit=100))["data"]


async def imported(client, path):
    [success] = (await run(client, chats_item(path))).successes
    return success["target"]


async def go_on(user, thread):
    await user.call("thread/resume", threadId=thread, excludeTurns=True)
    assert (await user.turn(thread, "next"))["status"] == "completed"


@pytest.mark.parametrize("name", SAMPLE_CHATS)
async def test_a_chat_keeps_its_time_title_and_items(client, user_home, workspace, name):
    date, left_out, *turns = SAMPLE_CHATS[name]
    sample_chat(user_home, name, workspace)
    [success] = (await import_all(client, user_home / ".claude")).successes
    [thread] = await listed(client)
    assert (thread["name"], success["title"]) == (turns[0][0],) * 2
    assert (day(thread["createdAt"]), day(thread["updatedAt"])) == (date, date)
    assert thread["cwd"] == str(workspace)
    assert [told(turn) for turn in await turns_of(client, thread["id"])] == turns
    assert all(map(str.endswith, success["leftOut"], left_out))
    assert (len(success["leftOut"]), [*workspace.iterdir()]) == (len(left_out), [])


async def test_codexs_ledger_never_names_a_thread_that_codex_lacks(
    client, user_home, workspace, home
):
    sample_chat(user_home, next(iter(SAMPLE_CHATS)), workspace)
    [success] = (await import_all(client, user_home / ".claude")).successes
    assert [thread["id"] for thread in await listed(client)] == [success["target"]]
    assert not (home / "external_agent_session_imports.json").exists()


@pytest.mark.parametrize("wire_api", ["responses", "chat", "anthropic"])
async def test_chats_resume_after_a_restart_below_newer_threads(
    start_agent, model, user_home, workspace, wire_api
):
    user = await start_agent(wire_api)
    await user.turn(native := await user.start_thread(), "native")
    for name in SAMPLE_CHATS:
        sample_chat(user_home, name, workspace)
    await run(user, *(items := await detect(user)))
    await user.app.__aexit__()
    await run(user := await start_agent(wire_api), *items)
    first, *others = await listed(user)
    assert first["id"] == native
    for thread, (_, _, *turns) in zip(others[::-1], SAMPLE_CHATS.values(), strict=True):
        await go_on(user, thread["id"])
        request = model.requests[-1]
        calls = [each.call_id for each in request.history if isinstance(each, ToolCall)]
        assert calls == [each.call_id for each in request.history if isinstance(each, ToolOutput)]
        assert len(calls) == sum(isinstance(each, tuple) for turn in turns for each in turn)
        assert turns[0][0] in "".join(request.texts("user"))
        assert not any(word in json.dumps(request.body) for word in ("demo-signature", "side-only"))


async def test_a_cursor_chat_gets_its_folder_and_time_from_its_file(user, user_home, workspace):
    (cwd := workspace / "my-tea.shop").mkdir()
    path = cursor_chat(user_home, cwd, sample("cursor/transcript.jsonl"))
    os.utime(path, (modified := int(path.stat().st_mtime) - 86400, modified))
    await import_all(user, user_home / ".cursor", source="cursor")
    [thread] = await listed(user)
    assert (thread["cwd"], thread["createdAt"]) == (str(cwd), modified)
    first, second = await turns_of(user, thread["id"])
    calls = [("echo mint", "failed", NO_RESULT), ("Glob", "failed", NO_RESULT)]
    assert told(first) == ["Which tea is left?", "I will look in two places.", *calls, "Only mint."]
    assert told(second) == ["Can Cursor add more to the list?", "Yes. Name the teas."]
    assert len({each["id"] for each in first["items"]}) == 5
    await go_on(user, thread["id"])


async def test_a_chat_whose_folder_is_gone_is_reported_once(client, user_home, workspace):
    cursor_chat(user_home, workspace / "gone", sample("cursor/transcript.jsonl"))
    results = await import_all(client, user_home / ".cursor", source="cursor")
    assert "none on this machine is spelled like" in results.left_out


async def test_a_grown_chat_is_extended_even_from_a_torn_line(client, user_home):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}}
    result = line("user", [{"type": "tool_result", "tool_use_id": "t", "content": "a"}])
    path = chat(user_home, line("user", "one") + line("assistant", [call]) + result[:40])
    thread = await imported(client, path)
    append(path, result[40:] + line("user", "two") + '{"customTitle": "Listing"}\n')
    assert (await detect(client))[0]["details"]["sessions"][0]["title"] == "Listing"
    assert await imported(client, path) == thread
    turns = [told(turn) for turn in await turns_of(client, thread)]
    assert turns == [["one", ("ls", "completed", "a")], ["two"]]
    assert [each["name"] for each in await listed(client)] == ["Listing"]


async def test_the_model_is_told_which_prompts_were_rewound(user, model, user_home):
    def exchange(prompt, parent):
        return line("user", prompt, parentUuid=parent) + line("assistant", "ok")

    start = exchange("one", None) + exchange("two", "a") + exchange("three", "b")
    thread = await imported(user, path := chat(user_home, start))
    append(path, exchange("four", "a") + exchange("five", "c"))
    await imported(user, path)
    await user.call("thread/resume", threadId=thread)
    await user.turn(thread, "go")
    *before, note, four, five, _ = model.requests[0].texts("user")
    assert (before[-3:], four, five) == (["one", "two", "three"], "four", "five")
    assert "took back the last 2 of their prompts" in note


async def test_a_loaded_thread_keeps_its_own_turns_and_name(user, model, user_home):
    thread = await imported(user, path := chat(user_home, line("user", "one")))
    await user.call("thread/name/set", threadId=thread, name="Mine")
    await user.call("thread/resume", threadId=thread)
    append(path, line("assistant", "late"))
    model.reply(pause(release := asyncio.Event()), say("own"))
    turn = await user.start_turn(thread, "mine")
    assert "in the middle of a turn" in (await run(user, chats_item(path))).left_out
    release.set()
    await user.turn_end(turn)
    await imported(user, path)
    await user.turn(thread, "next")
    assert model.requests[-1].texts("assistant") == ["own", "late"]
    turns = [told(turn) for turn in await turns_of(user, thread)]
    assert turns == [["one"], ["mine", "own"], ["late"], ["next", "ok"]]
    assert [each["name"] for each in await listed(user)] == ["Mine"]


async def test_a_rewritten_chat_is_refused_until_its_thread_is_deleted(client, user_home):
    thread = await imported(client, path := chat(user_home, line("user", "one")))
    put(path, line("user", "another") * 2)
    assert "was rewritten" in (await run(client, chats_item(path))).left_out
    await client.call("thread/delete", threadId=thread)
    assert len(await turns_of(client, await imported(client, path))) == 2


async def test_a_damaged_or_huge_line_costs_only_itself(client, user_home):
    lines = ["\ufeff", line("user", "cut \ud83d \\ud83d 😀"), "\r\n{oops\n"]
    lines += [line("assistant", "x" * MAX_LINE_BYTES), line("assistant", "end").strip()]
    results = await run(client, chats_item(chat(user_home, "".join(lines))))
    [turn] = await turns_of(client, results.successes[0]["target"])
    assert told(turn) == ["cut \ufffd \\ud83d 😀", "end"]
    assert "UTF-8 JSON: 1\nlines over 16 MiB: 1" in results.left_out
    assert results.left_out.endswith("is line 3")


async def test_the_model_starts_from_the_other_agents_last_summary(user, model, user_home):
    lines = line("user", "old") + line("user", "[Request interrupted by user]")
    lines += line("user", "notes", isCompactSummary=True) + line("user", "new")
    await go_on(user, thread := await imported(user, chat(user_home, lines)))
    assert model.requests[-1].texts("user")[-3:] == ["notes", "new", "next"]
    assert "old" not in model.requests[-1].texts("user")
    first = (await turns_of(user, thread))[0]
    assert (told(first), first["status"]) == (["old", "contextCompaction"], "interrupted")


@pytest.mark.parametrize("window", [{"model_context_window": 2000}, {}])
async def test_a_chat_larger_than_the_window_resumes(
    start_agent, model, user_home, monkeypatch, window
):
    monkeypatch.setattr(recorder, "CONTEXT_BYTES", 20_000)
    lines = (line("user", f"ask {n}.") + line("assistant", "x" * 1000) for n in range(300))
    user = await start_agent(**window)
    thread = await imported(user, chat(user_home, "".join(lines)))
    sizes = await Bodies(user.app._services.store.database, thread).context_sizes()
    assert 20_000 < sum(each.size for each in sizes) < 43_000
    if not window:
        model.reply(overflow())
    model.reply(say("THE NOTES"))
    await go_on(user, thread)
    *_, asked, notes, _ = model.requests[-1].texts("user")
    assert (asked, notes.endswith("THE NOTES")) == ("ask 299.", True)
    assert len(await turns_of(user, thread)) == 301


async def test_a_thread_has_the_users_settings_and_needs_no_provider(client, user_home, home):
    put(home / "config.toml", 'model_provider = "mine"')  # which is not even defined yet
    lines = line("user", "hi", permissionMode="bypassPermissions")
    thread = await imported(client, chat(user_home, lines))
    provider = '[model_providers.mine]\nbase_url = "http://127.0.0.1:1"'
    append(home / "config.toml", f'\nmodel = "m"\n{provider}')
    opened = await client.call("thread/resume", threadId=thread)
    assert (opened["model"], opened["approvalPolicy"]) == ("m", "on-request")
    assert opened["sandbox"]["type"] == "readOnly"


async def test_detection_takes_the_newest_chats_and_tells_of_the_rest(client, user_home):
    for days in (1, 2, 40):
        path = chat(user_home, line("user", f"{days}"), f"{days}")
        os.utime(path, (0, path.stat().st_mtime - days * 86400))
    for limits, titles in (
        ({}, ["1", "2"]),
        ({"maxSessions": 1}, ["1"]),
        ({"maxSessionAgeDays": 50}, ["1", "2", "40"]),
    ):
        [found] = await detect(client, **limits)
        assert [each["title"] for each in found["details"]["sessions"]] == titles
        assert ("older chats" in found["description"]) == (len(titles) < 3)


async def test_only_chats_in_the_sources_folder_are_read(client, user_home, tmp_path):
    outside = put(tmp_path / "outside.jsonl", line("user", "secret"))
    folder = chat(user_home, line("user", "hi")).parent
    (folder / "link.jsonl").symlink_to(outside)
    os.mkfifo(folder / "pipe.jsonl")
    paths = [outside, put(user_home / ".claude/history.jsonl", line("user", "no")), "\0", ""]
    paths += [folder / name for name in ("link.jsonl", "pipe.jsonl", "../../../../outside.jsonl")]
    results = await run(client, chats_item(*paths))
    assert [each["subErrorType"] for each in results.failures] == ["session_not_detected"] * 7
    assert await listed(client) == []


async def test_two_servers_import_a_chat_once(start_app, connect, user_home):
    path = chat(user_home, line("user", "hi") * 900)
    clients = [await connect(await start_app()) for _ in range(2)]
    await asyncio.gather(*(run(each, chats_item(path, path)) for each in clients))
    [thread] = await listed(clients[0])
    assert len(await turns_of(clients[0], thread["id"])) == 900


async def test_a_line_of_many_calls_lets_other_work_in_between(client, user_home, monkeypatch):
    calls = [{"type": "tool_use", "id": str(n), "name": "Read"} for n in range(5)]
    path = chat(user_home, line("assistant", calls))
    in_this_step = []
    counts = []
    add = recorder.Recorder.add

    def counting(self, event):
        in_this_step.append(event)
        counts.append(len(in_this_step))
        asyncio.get_running_loop().call_soon(in_this_step.clear)
        add(self, event)

    monkeypatch.setattr(sessions, "_STEP_SECONDS", 0)
    monkeypatch.setattr(recorder.Recorder, "add", counting)
    assert len((await run(client, chats_item(path))).successes) == 1
    assert counts == [1] * len(calls)
