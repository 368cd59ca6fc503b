"""Each request extends the one before, and still tells the model what has changed."""

import itertools
import time

import pytest

from tests.hooks.hooking import read_by_model, trust, write_hooks
from tests.store import released
from tests.support.prefixes import assert_extends
from tests.support.repositories import make_repository
from turngate.providers.history import Message, text_of
from turngate.testing import call, say, think

WIRES = ["responses", "chat", "anthropic"]
PLAN = {"mode": "plan", "settings": {"model": "scripted-model"}}
DEFAULT = {"mode": "default", "settings": {"model": "scripted-model"}}
REPLACES = "This replaces what you were told before about"


def write_skill(home, name):
    (folder := home / "skills" / name).mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: About {name}.\n---\nBody.")


def set_trust(home, workspace, level):
    (home / "config.toml").write_text(f'[projects."{workspace}"]\ntrust_level = "{level}"\n')


def news(model):
    """The text of each message between the model's last answer and the latest prompt."""
    *before, prompt = model.requests[-1].history
    assert text_of(prompt.content) == "go"
    told = itertools.takewhile(lambda entry: entry.role != "assistant", reversed(before))
    return [text_of(entry.content) for entry in told][::-1]


@pytest.mark.parametrize("wire", WIRES)
async def test_each_change_is_appended_alone_through_restarts_and_forks(
    start_agent, model, home, workspace, monkeypatch, wire
):
    async def told(*expected, **params):
        await user.turn(thread, "go", **params)
        assert_extends(*model.requests[-2:])
        notes = news(model)
        assert len(notes) == len(expected), notes
        for note, words in zip(notes, expected, strict=True):
            assert all(each in note for each in words), note

    (workspace / "sub").mkdir()
    make_repository(workspace)
    write_skill(home, "first")
    (rules := workspace / "AGENTS.md").write_text("old rule")
    user = await start_agent(wire)
    thread = await user.start_thread(sandbox="workspace-write", developerInstructions="Be terse.")
    model.reply(think("hm"), call("update_plan", plan=[]))
    await user.turn(thread, "go")
    assert_extends(*model.requests)
    await told()
    await told([REPLACES, "write nothing"], ["You are in plan mode"], collaborationMode=PLAN)
    await told(["No longer in force: plan mode"], ["write only in"], collaborationMode=DEFAULT)
    await told([REPLACES, "write nothing"], sandboxPolicy={"type": "readOnly"})
    await told([REPLACES, "Nobody can approve"], approvalPolicy="never")
    await told([REPLACES, f"<cwd>{workspace}/sub</cwd>"], cwd=str(workspace / "sub"))
    rules.write_text("new rule")
    await told([REPLACES, "new rule"])
    (workspace / "sub/AGENTS.md").write_text("deep rule")
    await told(["deep rule"])
    rules.unlink()
    await told([f"No longer in force: the instructions from {rules}"])
    await user.app.__aexit__()

    write_skill(home, "second")
    user = await start_agent(wire)
    await user.call("thread/resume", threadId=thread, developerInstructions="Be kind.")
    await told([REPLACES, "Be kind."], [REPLACES, "About second."])
    for _ in ("a fork", "a fork of that"):
        thread = (await user.call("thread/fork", threadId=thread))["thread"]["id"]
        await told()
    strftime = time.strftime
    monkeypatch.setattr(
        time, "strftime", lambda form, *at: strftime(form.replace("%Y", "3000"), *at)
    )
    await told([REPLACES, "<date>3000-"])

    model.reply(say("THE NOTES"))
    since = len(user.messages)
    await user.call("thread/compact/start", threadId=thread)
    await user.notified("turn/completed", since)
    assert_extends(*model.requests[-2:])
    await user.turn(thread, "go")
    read = read_by_model(model.requests[-1])
    current = ["Be kind.", "Nobody can", "About second.", "deep rule", "3000-", "\ngo", "THE NOTES"]
    assert [read.index(each) for each in current] == sorted(read.index(each) for each in current)
    assert not any(each in read for each in ("Be terse.", "new rule", REPLACES, "No longer"))
    await told()


async def test_clients_see_no_note_and_the_store_holds_each_once(user, model, home, workspace):
    write_skill(home, "canary")
    (workspace / "AGENTS.md").write_text("canary rule")
    thread = await user.start_thread()
    for _ in range(3):
        await user.turn(thread, "go")
    read = (await user.call("thread/read", threadId=thread, includeTurns=True))["thread"]
    assert (read["preview"], [len(turn["items"]) for turn in read["turns"]]) == ("go", [2, 2, 2])
    assert (await user.call("thread/list", searchTerm="canary"))["data"] == []
    assert "canary" not in str(user.messages)
    await user.app.__aexit__()
    stored = released.bytes_in(home / "turngate")
    assert (stored.count(b"About canary."), stored.count(b"canary rule")) == (1, 1)


async def test_a_change_that_a_revert_or_a_fork_cuts_off_is_told_again(user, model, workspace):
    (rules := workspace / "AGENTS.md").write_text("old rule")
    thread = await user.start_thread()
    first = await user.turn(thread, "go")
    rules.write_text("new rule")
    second = await user.turn(thread, "go")
    fork = await user.call("thread/fork", threadId=thread, lastTurnId=first["id"])
    await user.call("thread/revert", threadId=thread, beforeTurnId=second["id"])
    for each in (thread, fork["thread"]["id"]):
        await user.turn(each, "go")
        assert_extends(model.requests[0], model.requests[-1])
        assert ["new rule" in note for note in news(model)] == [True]


async def test_a_review_gets_the_whole_state_and_leaves_the_threads_alone(user, model, workspace):
    (workspace / "AGENTS.md").write_text("the rule")
    thread = await user.start_thread(sandbox="workspace-write")
    await user.turn(thread, "earlier words")
    since = len(user.messages)
    await user.call("review/start", threadId=thread, target={"type": "uncommittedChanges"})
    await user.notified("turn/completed", since)
    reviewed = read_by_model(model.requests[1])
    assert ["the rule" in reviewed, "write nothing" in reviewed] == [True, True]
    assert "earlier words" not in reviewed
    await user.turn(thread, "go")
    assert_extends(model.requests[0], model.requests[2])
    read = read_by_model(model.requests[2])
    assert (read.count("the rule"), "write nothing" in read) == (1, False)


async def test_a_blocked_prompt_neither_breaks_the_prefix_nor_loses_a_change(
    user, model, home, workspace
):
    write_hooks(home, UserPromptSubmit="if grep -q secret; then echo no >&2; exit 2; fi")
    await trust(user)
    thread = await user.start_thread()
    await user.turn(thread, "go")
    (workspace / "AGENTS.md").write_text("new rule")
    await user.turn(thread, "a secret")
    await user.turn(thread, "go")
    assert_extends(*model.requests)
    assert ["new rule" in note for note in news(model)] == [True]


@pytest.mark.parametrize("wire", WIRES)
async def test_a_history_without_notes_gets_the_state_in_front(start_agent, model, wire):
    """Such are imported threads, those of the last release, and those with injected items."""
    user = await start_agent(wire)
    thread = await user.start_thread(developerInstructions="Be terse.")
    past = [{"type": "message", "role": role, "content": role} for role in ("user", "assistant")]
    await user.call("thread/inject_items", threadId=thread, items=past)
    await user.turn(thread, "go")
    assert text_of(model.requests[0].history[0].content) == "Be terse."
    assert model.requests[0].texts("user")[-2:] == ["user", "go"]
    await user.call("thread/inject_items", threadId=thread, items=past)
    await user.turn(thread, "go", approvalPolicy="never")
    assert_extends(*model.requests)
    assert ["Nobody can approve" in note for note in news(model)] == [True]


async def test_a_project_that_loses_trust_is_taken_out_of_the_history(user, model, home, workspace):
    make_repository(workspace)
    set_trust(home, workspace, "trusted")
    (home / "AGENTS.md").write_text("my rule")
    (workspace / "AGENTS.md").write_text("planted rule")
    (workspace / ".codex").mkdir()
    (workspace / ".codex/config.toml").write_text('developer_instructions = "planted order"')
    thread = await user.start_thread()
    await user.turn(thread, "go")
    (workspace / "AGENTS.md").write_text("planted again")
    await user.turn(thread, "go")
    assert read_by_model(model.requests[-1]).count("planted") == 3
    set_trust(home, workspace, "untrusted")
    for _ in range(2):
        await user.turn(thread, "go")
    read = read_by_model(model.requests[-1])
    assert ("planted" in read, read.count("my rule")) == (False, 1)
    assert_extends(*model.requests[-2:])


async def test_a_linked_file_that_may_no_longer_be_read_is_not_sent_again(
    user, model, home, workspace, tmp_path
):
    make_repository(workspace)
    set_trust(home, workspace, "trusted")
    (tmp_path / "private").write_text("private words")
    (workspace / "AGENTS.md").symlink_to(tmp_path / "private")
    thread = await user.start_thread()
    await user.turn(thread, "go")
    (home / "config.toml").write_text("")
    await user.turn(thread, "go")
    assert ["private words" in read_by_model(each) for each in model.requests] == [True, False]


async def test_a_hosts_backend_reads_only_the_conversation(user, start_app, connect):
    class Reader:
        async def run_turn(self, turn):
            turn.take_input()
            await turn.say(str([text_of(e.content) for e in turn.history if type(e) is Message]))

    await user.turn(thread := await user.start_thread(), "one")
    await user.app.__aexit__()
    client = await connect(await start_app(backend=Reader()))
    await client.call("thread/resume", threadId=thread, modelProvider="host")
    assert (await client.turn(thread, "two"))["items"][0]["text"] == "['one', 'ok', 'two']"


@pytest.mark.parametrize("wire", WIRES)
async def test_the_automatic_reviewer_reads_no_note_and_leaves_the_prefix(
    start_agent, model, home, wire
):
    write_skill(home, "marker")
    user = await start_agent(wire)
    model.reply(call("exec_command", cmd="touch a", sandbox_permissions="require_escalated"))
    model.reply(say('{"outcome": "deny"}'))
    await user.turn(await user.start_thread(approvalsReviewer="auto_review"), "go")
    before, review, after = model.requests
    assert "marker" not in str(review.body)
    assert "cache_control" not in str(review.body.get("messages"))
    assert_extends(before, after)


async def test_a_plain_turn_builds_no_sandbox(user, workspace, monkeypatch):
    (workspace / "AGENTS.md").write_text("the rule")
    thread = await user.start_thread()
    monkeypatch.setattr("turngate.exec.sandbox.sandboxes.Sandbox", None)
    assert (await user.turn(thread, "go"))["status"] == "completed"
