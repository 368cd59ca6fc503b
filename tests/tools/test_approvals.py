import json
import os
import threading
from pathlib import Path

import pytest

from tests.support.events import outline
from tests.support.programs import require
from tests.support.repositories import make_repository
from turngate import ToolCall
from turngate.agent.prompts import APPROVED_RETRY, JUDGE_APPROVED_RETRY
from turngate.providers.history import text_of
from turngate.testing import call, refuse, say
from turngate.tools.commands import prefixes, reading, simple_commands, staging

COMMAND, FILE = "item/commandExecution/requestApproval", "item/fileChange/requestApproval"
APPROVE = "thread/approveGuardianDeniedAction"
ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "It must write."}
GRANULAR = {"sandbox_approval": False, "rules": True, "mcp_elicitations": True}


@pytest.fixture(autouse=True)
def sandbox():
    require("bwrap")


def add(path):
    return call("apply_patch", input=f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch")


def last_output(model):
    return text_of(model.requests[-1].history[-1].content)


async def decide(user, thread, method, decision):
    since, turn = len(user.messages), await user.start_turn(thread, "go")
    request = await user.message(method, since)
    user.answer(request, decision=decision)
    return request["params"], await user.turn_end(turn)


@pytest.mark.parametrize(
    ("decision", "item", "turn"),
    [
        ("accept", "completed", "completed"),
        ("decline", "declined", "completed"),
        ("cancel", "declined", "interrupted"),
        ("nonsense", "failed", "completed"),
        ({"applyNetworkPolicyAmendment": {}}, "declined", "completed"),
    ],
)
@pytest.mark.parametrize("method", [COMMAND, FILE])
async def test_only_an_accepted_action_happens_and_each_stays_in_the_history(
    user, model, workspace, method, decision, item, turn
):
    thread = await user.start_thread()
    model.reply(
        call("exec_command", cmd="touch made", **ESCALATED) if method == COMMAND else add("made")
    )
    _, ended = await decide(user, thread, method, decision)
    assert (ended["status"], (workspace / "made").exists()) == (turn, decision == "accept")
    stored = (await user.call("thread/read", threadId=thread, includeTurns=True))["thread"][
        "turns"
    ][0]
    assert stored["items"][1]["status"] == item
    events = outline(user.messages)
    assert events[events.index(method) - 1 :][:4] == [
        "S:waitingOnApproval",
        method,
        "serverRequest/resolved",
        "S:active",
    ]


async def test_accept_for_session_covers_the_same_action_only(user, model):
    thread, touch = await user.start_thread(), call("exec_command", cmd="touch a", **ESCALATED)
    model.reply(touch, touch)
    asked, _ = await decide(user, thread, COMMAND, "acceptForSession")
    assert ("decline" in asked["availableDecisions"], "It must write." in asked["reason"]) == (
        True,
        True,
    )
    assert [item["status"] for item in user.items("commandExecution")] == ["completed"] * 2
    model.reply(call("exec_command", cmd="touch b", **ESCALATED))
    await decide(user, thread, COMMAND, "decline")


async def test_an_amendment_becomes_a_rule_for_later_threads(user, model, workspace):
    model.reply(call("exec_command", cmd="mkdir -p a", prefix_rule=["mkdir", "-p"], **ESCALATED))
    amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": ["mkdir", "-p"]}}
    asked, _ = await decide(user, await user.start_thread(), COMMAND, amendment)
    assert amendment in asked["availableDecisions"]
    model.reply(call("exec_command", cmd="mkdir -p b", **ESCALATED))
    await user.turn(await user.start_thread(), "again")
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b"]


async def test_a_compound_command_is_allowed_part_by_part_and_no_further(user, model, workspace):
    make_repository(workspace)
    with (workspace / ".git" / "config").open("a") as config:
        config.write("[user]\nname = A\nemail = a@example.com\n")
    thread = await user.start_thread(sandbox="workspace-write")

    def commit(name, more=""):
        (workspace / name).touch()
        script = f"git add -A && git commit -m {name}{more}"
        model.reply(call("exec_command", cmd=script, prefix_rule=["git", "commit"], **ESCALATED))

    for name, offered in ("a", ["git", "add", "-A"]), ("b", ["git", "commit"]):
        commit(name)
        amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": offered}}
        asked, _ = await decide(user, thread, COMMAND, amendment)
        assert asked["proposedExecpolicyAmendment"] == offered
        assert amendment in asked["availableDecisions"]
    commit("c")
    await user.turn(thread, "unasked")
    assert [each["exitCode"] for each in user.items("commandExecution")] == [0, 0, 0]
    commit("d", " && git push")
    asked, _ = await decide(user, thread, COMMAND, "decline")
    assert asked["proposedExecpolicyAmendment"] == ["git", "push"]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [('prefix_rule(pattern=["touch"], decision="forbidden")', "forbids"), ("oops(", "mends")],
)
async def test_a_forbidding_or_broken_rule_stops_the_command(
    user, model, home, workspace, rule, cause
):
    (home / "rules").mkdir()
    (home / "rules" / "mine.rules").write_text(rule)
    model.reply(call("exec_command", cmd="touch a"))
    await user.turn(await user.start_thread(sandbox="danger-full-access"), "go")
    assert (cause in last_output(model), (workspace / "a").exists()) == (True, False)


async def test_untrusted_asks_for_all_but_reads_and_keeps_the_sandbox(user, model, workspace):
    model.reply(call("exec_command", cmd="ls"), call("exec_command", cmd="touch a"))
    asked, _ = await decide(
        user, await user.start_thread(approvalPolicy="untrusted"), COMMAND, "accept"
    )
    assert asked["command"].endswith("'touch a'")
    blocked = user.items("commandExecution")[1]
    assert (blocked["status"], "Read-only" in blocked["aggregatedOutput"]) == ("failed", True)


@pytest.mark.parametrize("policy", ["never", {"granular": GRANULAR}])
async def test_a_policy_that_rules_out_asking_refuses(user, model, workspace, policy):
    model.reply(call("exec_command", cmd="touch a", **ESCALATED), add("b"))
    await user.turn(await user.start_thread(approvalPolicy=policy), "go")
    assert ("rules out asking" in last_output(model), list(workspace.iterdir())) == (True, [])


async def test_with_no_sandbox_a_command_asks_or_says_what_to_install(
    start_agent, environ, model, workspace
):
    environ["PATH"] = "/nonexistent"
    (rules := Path(environ["CODEX_HOME"], "rules")).mkdir()
    (rules / "mine.rules").write_text('prefix_rule(pattern=["/bin/touch"], decision="allow")')
    user, write = await start_agent(), call("exec_command", cmd="/bin/touch a")
    model.reply(write)
    await user.turn(
        await user.start_thread(approvalPolicy="never", sandbox="workspace-write"), "go"
    )
    assert ("bubblewrap" in last_output(model), (workspace / "a").exists()) == (True, False)
    model.reply(write)
    asked, _ = await decide(
        user, await user.start_thread(sandbox="workspace-write"), COMMAND, "accept"
    )
    assert ("no sandbox" in asked["reason"], (workspace / "a").exists()) == (True, True)


@pytest.mark.parametrize(
    "path", [".git/hooks/x", ".codex/config.toml", "link/x", "../outside/x", "store/x"]
)
async def test_a_patch_obeys_the_sandbox_through_symlinks_too(user, model, workspace, home, path):
    (outside := workspace.parent / "outside").mkdir()
    (workspace / "link").symlink_to(outside)
    (workspace / "store").symlink_to(home / "turngate")
    policy = {"type": "workspaceWrite", "excludeSlashTmp": True, "excludeTmpdirEnvVar": True}
    model.reply(add("fine"), add(path))
    await user.turn(await user.start_thread(approvalPolicy="never"), "go", sandboxPolicy=policy)
    assert ((workspace / "fine").exists(), (workspace / path).exists()) == (True, False)


async def test_an_administrators_limit_cannot_be_approved_away(start_agent, model, workspace):
    (etc := workspace.parent / "etc").mkdir()
    (etc / "requirements.toml").write_text('allowed_sandbox_modes = ["read-only"]')
    user = await start_agent()
    model.reply(call("exec_command", cmd="touch a", **ESCALATED), add("b"))
    await user.turn(await user.start_thread(), "go")
    assert ("requirements" in last_output(model), list(workspace.iterdir())) == (True, [])


@pytest.mark.parametrize(
    ("verdict", "status"),
    [
        (
            say(json.dumps({"outcome": "allow", "risk_level": "low", "rationale": "fine"})),
            "approved",
        ),
        (say('```json\n{"outcome": "deny", "rationale": "no"}\n```'), "denied"),
        (say("Sure, go ahead!"), "denied"),
        (refuse(400, "broken"), "denied"),
    ],
)
async def test_automatic_review_never_asks_the_client_and_fails_closed(
    user, model, workspace, verdict, status
):
    model.reply(call("exec_command", cmd="touch a", **ESCALATED))
    model.respond = lambda request: say("ok") if request.tools else verdict
    turn = await user.turn(await user.start_thread(approvalsReviewer="auto_review"), "make a")
    assert (turn["status"], user.seen(COMMAND)) == ("completed", [])
    assert user.seen("item/autoApprovalReview/completed")[0]["review"]["status"] == status
    assert (
        (workspace / "a").exists() == (status == "approved") == (not user.seen("guardianWarning"))
    )
    assert all(words in model.requests[1].texts("user")[0] for words in ("make a", "touch a"))


RETRIES = {
    "a command": lambda text: call("exec_command", cmd=f"echo {text}", **ESCALATED),
    "an edit": lambda text: call("write_file", path="file", content=text),
    "a host's tool": lambda text: call("send", text=text),
    "typing": None,
}


@pytest.mark.parametrize("kind", RETRIES)
async def test_the_reviewer_hears_of_an_approved_retry_once_and_for_that_action_alone(
    user, model, workspace, kind
):
    @user.app.tool(approval=True)
    async def send(call: ToolCall, text: str) -> None:
        """Send."""

    def respond(request):
        if request.tools:
            return say("ok")
        judged.append(told := request.texts("user")[0])
        is_allowed = JUDGE_APPROVED_RETRY in told or not calling
        return say(json.dumps({"outcome": "allow" if is_allowed else "deny"}))

    async def attempt(text):
        (workspace / "file").unlink(missing_ok=True)  # or a second edit would change nothing
        model.reply(calling(text))
        turn = await user.turn(thread, "go")
        return await user.notified("item/autoApprovalReview/completed", turnId=turn["id"])

    model.respond, judged, calling = respond, [], RETRIES[kind]
    thread = await user.start_thread(approvalsReviewer="auto_review", sandbox="read-only")
    if not calling:
        model.reply(call("exec_command", cmd="cat", tty=True, yield_time_ms=50, **ESCALATED))
        await user.turn(thread, "open")
        (terminal,) = (await user.call("thread/backgroundTerminals/list", threadId=thread))["data"]
        session = int(terminal["processId"])

        def calling(text):
            return call("write_stdin", session_id=session, chars=text, yield_time_ms=50)

    denied = await attempt("a")
    await user.call(APPROVE, threadId=thread, event={"id": denied["reviewId"]})
    reviews = [(await attempt(text))["review"]["status"] for text in "baa"]
    assert reviews == ["denied", "approved", "denied"]
    assert sum(APPROVED_RETRY in text for text in model.requests[-1].texts("user")) == 1
    assert not any(APPROVED_RETRY in told for told in judged)


async def test_approving_an_unknown_denial_is_refused(user):
    error = await user.error(APPROVE, threadId=await user.start_thread(), event={"id": "old"})
    assert error["data"]["reason"] == "denialNotFound"


@pytest.mark.parametrize("name", ["config.toml", "turngate.toml", "work.config.toml", ".env"])
async def test_no_sandboxed_command_reads_a_key_from_the_configuration(user, model, home, name):
    (home / name).write_text("# sk-marker")
    (home / "AGENTS.md").write_text("plain-marker")
    model.reply(call("exec_command", cmd=f"grep -r marker {home}"))
    await user.turn(await user.start_thread(), "go")
    assert ("plain-marker" in last_output(model), "sk-marker" in last_output(model)) == (
        True,
        False,
    )


async def test_a_clients_command_does_not_make_its_own_folder_writable(user, workspace):
    (workspace / ".git").mkdir()
    where = {"cwd": str(workspace / ".git"), "sandboxPolicy": {"type": "workspaceWrite"}}
    assert (
        "Read-only" in (await user.call("command/exec", command=["touch", "a"], **where))["stderr"]
    )


async def test_a_file_name_that_is_not_utf8_wedges_no_turn(user, model, home):
    (home / "rules").mkdir()
    (home / "rules" / os.fsdecode(b"caf\xe9.rules")).write_text("oops(")
    model.reply(call("exec_command", cmd="true"))
    assert (await user.turn(await user.start_thread(), "go"))["status"] == "completed"
    assert "caf\ufffd.rules" in user.items("commandExecution")[0]["aggregatedOutput"]


@pytest.mark.parametrize("typed", [["touch made\n"], ["tou", "ch made\r"]])
@pytest.mark.parametrize("decision", ["forbidden", "prompt"])
async def test_a_rule_covers_what_is_typed_into_a_shell(
    user, model, home, workspace, typed, decision
):
    (home / "rules").mkdir()
    (home / "rules/a.rules").write_text(f'prefix_rule(pattern=["touch"], decision="{decision}")')
    thread = await user.start_thread(sandbox="workspace-write", approvalPolicy="never")
    model.reply(call("exec_command", cmd="sh", tty=True, yield_time_ms=1))
    await user.turn(thread, "open a shell")
    session = int(last_output(model).split("\n")[0].split()[-1])
    for chars in typed:
        model.reply(call("write_stdin", session_id=session, chars=chars, yield_time_ms=200))
    await user.turn(thread, "type")
    assert ("rule" in last_output(model), (workspace / "made").exists()) == (True, False)


async def test_a_tilde_is_the_home_folder_and_never_a_new_one(user, model, environ, workspace):
    os.makedirs(environ["HOME"], exist_ok=True)
    model.reply(add("~/notes.txt"), call("exec_command", cmd="pwd", workdir="~"))
    await user.turn(await user.start_thread(sandbox="danger-full-access"), "go")
    patched, ran = model.requests[-1].outputs
    assert ("full path" in patched, (workspace / "~").exists()) == (True, False)
    assert ran.endswith(f"\n{environ['HOME']}\n")


@pytest.mark.parametrize(
    ("policy", "answer", "reason", "may_use_sandbox"),
    [
        ("on-request", {"decision": "decline"}, "The user declined", False),
        ("on-request", {"decision": "decline", "unattended": True}, "nobody could be asked", True),
        ("untrusted", {"decision": "decline", "unattended": True}, "nobody could be asked", False),
        ("on-request", {"decision": "nonsense"}, "no valid answer", True),
        ("never", None, "policy rules out asking", True),
    ],
)
async def test_the_model_hears_why_it_got_no_approval_and_what_it_can_do(
    user, model, policy, answer, reason, may_use_sandbox
):
    model.reply(call("exec_command", cmd="touch made", **ESCALATED))
    thread = await user.start_thread(sandbox="workspace-write", approvalPolicy=policy)
    turn = await user.start_turn(thread, "go")
    if answer:
        user.answer(await user.message(COMMAND), **answer)
    await user.turn_end(turn)
    [told] = model.requests[-1].outputs
    assert reason in told
    assert ("without sandbox_permissions" in told) == may_use_sandbox


@pytest.mark.parametrize("arguments", [{}, ESCALATED])
async def test_a_long_script_is_judged_off_the_event_loop(user, model, monkeypatch, arguments):
    threads = []

    def read(script):
        threads.append(threading.current_thread())
        return simple_commands(script)

    for module in (prefixes, reading, staging):
        monkeypatch.setattr(module, "simple_commands", read)
    model.reply(call("exec_command", cmd=f"touch {'a' * 20_000}", **arguments))
    await decide(user, await user.start_thread(approvalPolicy="untrusted"), COMMAND, "decline")
    assert threads
    assert threading.current_thread() not in threads
