"""Sub-agents that edit in git worktrees of their own."""

import asyncio
import os
from pathlib import Path

import pytest

from tests.subagents.crew import children, spawn, spawned, to_child, wait_for_all
from tests.support.programs import require
from tests.support.repositories import git, make_repository
from turngate.subagents import worktrees
from turngate.testing import call, say

LINES = "".join(f"line {number}\n" for number in range(20))
SECRET = "hunter2hunter2Zq9"
FULL_ACCESS = {"sandbox": "danger-full-access", "approvalPolicy": "never"}
PATCH_APPROVAL = "item/fileChange/requestApproval"


@pytest.fixture
def repository(workspace):
    return with_a_commit(workspace)


def with_a_commit(workspace):
    make_repository(workspace)
    for name in ("a.txt", "old.txt", "gone.txt", "run.sh"):
        (workspace / name).write_text(LINES if name == "a.txt" else f"{name}\n")
    (workspace / ".gitignore").write_text("__pycache__\nout\n")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "First")
    return workspace


def shell(cmd):
    return call("exec_command", cmd=cmd, yield_time_ms=30_000)


def edit(old, new):
    return shell(f"sed -i 's/^{old}$/{new}/' a.txt")


def take(number=0):
    return lambda request: call("take_changes", target=spawned(request)[number])


def trees(repository):
    """The worktrees as the user finds them."""
    lines = git(repository, "worktree", "list", "--porcelain").splitlines()[1:]
    return [Path(line.partition(" ")[2]) for line in lines if line.startswith("worktree ")]


async def test_children_that_edit_one_file_lose_nothing(user, crew, repository, home):
    (repository / "a.txt").write_text(LINES + "uncommitted\n")
    edits = {"top": ("line 1", "TOP"), "end": ("uncommitted", "END"), "rival": ("line 1", "RIVAL")}
    for task, lines in edits.items():
        crew.on(task, edit(*lines))
    spawns = [spawn(task, worktree=True) for task in edits]
    crew.on("go", spawns, wait_for_all, edit("line 10", "MINE"), take(0), take(1), take(2), take(0))
    root = await user.start_thread(**FULL_ACCESS)
    await user.turn(root, "go")

    merged = LINES.replace("line 1\n", "TOP\n").replace("line 10", "MINE") + "END\n"
    assert (repository / "a.txt").read_text() == merged
    *_, first, second, conflict, again = crew.outputs("go")
    assert (first, second, again) == (*["Done:\nM a.txt"] * 2, "There is nothing to apply.")
    assert ("a.txt: CONFLICT" in conflict, "+RIVAL" in conflict) == (True, True)
    assert len(trees(repository)) == 3

    await user.call("thread/delete", threadId=root)
    assert git(repository, "branch", "--list", "subagent-*") == ""
    (kept,) = trees(repository)
    assert "RIVAL" in (kept / "a.txt").read_text()
    assert [*(home / "turngate-worktrees").iterdir()] == [kept.parent]
    assert str(kept) in user.seen("warning")[-1]["message"]


async def test_every_kind_of_change_arrives_as_one_approved_patch(user, crew, repository):
    script = (
        "mv old.txt new.txt; rm gone.txt; chmod +x run.sh; mkdir -p d/e __pycache__;"
        r" printf '\0\377' > d/e/:bin; ln -s a.txt link; touch __pycache__/x;"
        " git -c user.name=Child -c user.email=child@example.com commit -qam x"
    )
    crew.on("work", shell(script))
    crew.on("go", spawn("work", worktree=True), wait_for_all)
    root = await user.start_thread(**FULL_ACCESS)
    await user.turn(root, "go")
    for decision in ("decline", "accept"):
        assert git(repository, "status", "--short") == ""
        crew.on(decision, take(), to_child("close_agent"))
        since = len(user.messages)
        await user.start_turn(root, decision, approvalPolicy="untrusted")
        asked = await user.until(lambda each: each.get("method") == PATCH_APPROVAL, since)
        user.answer(asked, decision=decision)
        await user.notified("turn/completed", since)
        assert len(trees(repository)) == (decision == "decline")

    (branch,) = git(repository, "branch", "--list", "subagent-*").split()
    assert git(repository, "log", "--format=%s", "-2", branch).split() == ["x", "First"]
    assert branch in user.seen("warning")[-1]["message"]
    summary = crew.outputs("accept")[-2].splitlines()[1:]
    assert summary == ["D gone.txt", "M new.txt", "M run.sh", "A d/e/:bin", "A link"]
    assert (repository / "d/e/:bin").read_bytes() == b"\0\xff"
    assert os.readlink(repository / "link") == "a.txt"
    assert os.access(repository / "run.sh", os.X_OK)
    assert {"old.txt", "gone.txt", "__pycache__"}.isdisjoint(os.listdir(repository))

    crew.on("more", shell("cat new.txt; mkdir out; touch out/report"))
    crew.on("reopen", to_child("send_input", message="more"), wait_for_all, take())
    await user.turn(root, "reopen", approvalPolicy="never")
    assert "old.txt" in crew.outputs("more")[-1]
    assert "Ignored by git: out/report" in crew.outputs("reopen")[-1]
    await user.call("thread/archive", threadId=root)
    assert [(tree / "out/report").exists() for tree in trees(repository)] == [True]


async def test_a_child_sees_no_secret_and_writes_only_its_copy(user, crew, repository, home):
    require("bwrap")
    (repository / ".env").write_text(f"API_TOKEN={SECRET}\n")
    (repository / "private.txt").write_text(SECRET)
    (repository / ".codex").mkdir()
    (repository / ".codex/config.toml").write_text("features.view_image = false")
    (repository / ".git/info").mkdir()
    (repository / ".git/info/exclude").write_text(".codex")
    (home / "config.toml").write_text(
        f'projects."{repository}".trust_level = "trusted"\ndefault_permissions = "dev"\n'
        '[permissions.dev]\nextends = ":workspace"\nfilesystem.":slash_tmp" = "read"\n'
        'filesystem.":workspace_roots"."private.txt" = "deny"'
    )
    look = f"cat .env private.txt {repository}/.env {repository}/private.txt; git log --format=%s"
    crew.on("work", shell(f"{look}; touch {repository}/stray; echo new > new; ls ../base"))
    crew.on("go", spawn("work", worktree=True), wait_for_all)
    root = await user.start_thread(approvalPolicy="never")
    await user.turn(root, "go")
    (tree,) = trees(repository)
    (seen,) = crew.outputs("work")
    assert (SECRET in seen, "First" in seen, "run.sh" in seen) == (False, True, False), seen
    assert "view_image" not in crew.requests["work"][0].tools
    copied = (path for path in tree.parent.glob("[bt]*/**/*") if path.is_file())
    assert not any(SECRET.encode() in path.read_bytes() for path in copied)

    (tree / ".env.local").write_text(f"OTHER_TOKEN={SECRET}\n")  # as an approved command might
    (tree / ".vscode").mkdir()
    (tree / ".vscode/tasks.json").write_text("{}")
    crew.on("protected", take())
    await user.turn(root, "protected")
    assert not (repository / "new").exists()
    (tree / ".vscode/tasks.json").unlink()
    crew.on("take", take())
    await user.turn(root, "take")
    assert ".env.local: the sandbox hides it" in crew.outputs("take")[-1]
    assert git(repository, "status", "--short").split()[1::2] == [".env", "new", "private.txt"]


async def test_the_servers_git_runs_no_program_of_the_repository(user, crew, repository, tmp_path):
    program = repository / ".git/hooks/post-checkout"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\ncat")
    program.chmod(0o755)
    for hook in ("reference-transaction", "post-index-change"):
        os.link(program, program.with_name(hook))
    (repository / ".gitattributes").write_text("* filter=x merge=x diff=x")
    for (
        key
    ) in "core.fsmonitor filter.x.clean filter.x.smudge merge.x.driver diff.x.command".split():  # noqa: SIM905
        git(repository, "config", key, program)
    crew.on("work", edit("line 1", "TOP"), shell("touch new"))
    steps = wait_for_all, edit("line 9", "MINE"), take(), to_child("close_agent")
    crew.on("go", spawn("work", worktree=True), *steps)
    await user.turn(await user.start_thread(**FULL_ACCESS), "go")
    assert crew.outputs("go")[-2] == "Done:\nM a.txt\nA new"
    assert not (tmp_path / "ran").exists()


async def test_a_take_follows_no_link_and_waits_for_the_child(user, crew, repository, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    crew.on("work", shell("mkdir d; touch d/x; rm gone.txt; echo 1 > old.txt"), crew.held())
    meddle = f"ln -s {tmp_path}/elsewhere d; echo mine >> gone.txt; rm old.txt"

    def release(_):
        crew.gate.set()
        return shell(meddle)

    crew.on("go", spawn("work", worktree=True), take(), release, wait_for_all, take())
    await user.turn(await user.start_thread(**FULL_ACCESS), "go")
    _, early, *_, told = crew.outputs("go")
    assert "still at work" in early
    assert (told.count("CONFLICT"), "d/x: something else is in its place" in told) == (2, True)
    assert os.listdir(tmp_path / "elsewhere") == []
    assert git(repository, "status", "--short").split() == [*"M gone.txt D old.txt ?? d".split()]  # noqa: SIM905


async def test_a_copy_of_a_copy_keeps_the_subfolder_and_its_submodule(
    start_agent, crew, repository
):
    inner = with_a_commit(repository / "app/lib")
    git(repository, "add", "app/lib")
    user = await start_agent(**{"agents.max_depth": 2})
    crew.on("work", shell("echo new > lib/new; echo more >> lib/old.txt"))
    for prompt, task in (("go", "pass on"), ("pass on", "work")):
        crew.on(prompt, spawn(task, worktree=True), wait_for_all, take(), to_child("close_agent"))
    await user.turn(await user.start_thread(cwd=str(inner.parent), **FULL_ACCESS), "go")
    assert (crew.outputs("go")[-2], trees(repository)) == ("Done:\nM lib/old.txt\nA lib/new", [])
    assert (inner / "old.txt").read_text() == "old.txt\nmore\n"


@pytest.mark.usefixtures("strays")
async def test_a_users_worktree_is_made_and_removed_inside_their_enclosure(team, crew):
    alice = team.alice
    folder = with_a_commit(alice.folder / "project")
    crew.on("work", edit("line 1", "TOP"), shell("touch new"))
    steps = wait_for_all, edit("line 9", "MINE"), take(), to_child("close_agent")
    crew.on("go", spawn("work", worktree=True), *steps)
    await alice.turn(await alice.start_thread(cwd=str(folder), sandbox="workspace-write"), "go")
    assert (crew.outputs("go")[-2], trees(folder)) == ("Done:\nM a.txt\nA new", [])


async def test_a_stop_during_the_copy_leaves_no_worktree(user, crew, repository, monkeypatch):
    async def stop_then_list(*arguments):
        await user.call("turn/interrupt", threadId=root, turnId="")
        return await listed(*arguments)

    listed = worktrees._listed
    monkeypatch.setattr(worktrees, "_listed", stop_then_list)
    crew.on("go", spawn("work", worktree=True))
    turn = await user.turn(root := await user.start_thread(**FULL_ACCESS), "go")
    await user.call("thread/delete", threadId=root)
    assert (turn["status"], children(user), trees(repository)) == ("interrupted", {}, [])


async def test_a_worktree_is_offered_and_made_only_where_it_can_be(user, crew, workspace):
    async def refusal(prompt):
        crew.on(prompt, spawn("work", worktree=True), say("no"))
        await user.turn(await user.start_thread(**FULL_ACCESS), prompt)
        tools = crew.requests[prompt][0].body["tools"]
        (spec,) = (each for each in tools if each["name"] == "spawn_agent")
        return "worktree" in spec["parameters"]["properties"], crew.outputs(prompt)[0][:40]

    assert await refusal("plain") == (False, "A worktree needs a git repository, and t")
    await asyncio.to_thread(make_repository, workspace)
    assert await refusal("empty") == (True, "A worktree needs a repository with a com")
    assert children(user) == {}
