"""The model asks for one more path or for the network, and stays in its sandbox."""

import asyncio
import json
import re
import sys

import pytest

from tests.support.programs import require
from turngate.testing import call, say

ASKED = "item/permissions/requestApproval"


@pytest.fixture
def extra(tmp_path):
    require("bwrap")
    (tmp_path / "extra").mkdir()
    return tmp_path / "extra"


def asking(**file_system):
    return call("request_permissions", permissions={"file_system": file_system}, reason="Output")


def touch(path):
    return call("exec_command", cmd=f"touch {path}")


async def answered(user, thread, **answer):
    """Run a turn and answer its request, by default with all that it asks for."""
    since, turn = len(user.messages), await user.start_turn(thread, "go")
    request = await user.message(ASKED, since)
    user.answer(request, **{"permissions": request["params"]["permissions"]} | answer)
    await user.turn_end(turn)
    return request["params"]


@pytest.mark.parametrize(("scope", "later"), [("turn", []), ("session", ["later"])])
async def test_a_grant_lasts_for_its_scope_and_changes_no_tool(user, model, extra, scope, later):
    thread = await user.start_thread()
    write = call("write_file", path=f"{extra}/file", content="x")
    model.reply(touch(extra / "early"), asking(write=["../extra"]), touch(extra / "cmd"), write)
    asked = await answered(user, thread, scope=scope)
    assert (asked["reason"], asked["permissions"]["fileSystem"]["write"]) == (
        "Output",
        [str(extra)],
    )
    model.reply(touch(extra / "later"))
    await user.turn(thread, "again")
    model.reply(touch(extra / "planned"))
    await user.turn(thread, "plan", collaborationMode={"mode": "plan", "settings": {"model": "m"}})
    model.reply(touch(extra / "switched"))
    default = {"mode": "default", "settings": {"model": "m"}}
    await user.turn(thread, "switch", permissions=":read-only", collaborationMode=default)
    assert sorted(path.name for path in extra.iterdir()) == ["cmd", "file", *later]
    assert all(request.tools == model.requests[0].tools for request in model.requests)


async def test_an_answer_grants_only_what_was_asked_and_repeated(user, model, extra, workspace):
    script = f"touch {extra}/a {extra.parent}/b c"
    model.reply(asking(write=[str(extra), "."]), call("exec_command", cmd=script))
    given = {"fileSystem": {"write": [str(workspace), str(extra.parent)]}}
    await answered(user, await user.start_thread(), permissions=given)
    assert "The rest was not granted" in model.requests[-1].outputs[0]
    assert [*extra.parent.rglob("[abc]")] == [workspace / "c"]


@pytest.mark.parametrize(("given", "told"), [({}, "declined"), ("yes", "no valid answer")])
async def test_an_empty_or_senseless_answer_grants_nothing(user, model, extra, given, told):
    model.reply(asking(write=[str(extra)]), touch(extra / "a"))
    await answered(user, await user.start_thread(), permissions=given)
    assert (told in model.requests[-1].outputs[0], [*extra.iterdir()]) == (True, [])


async def test_a_granted_network_reaches_a_server(user, model, extra):
    def greet(_, writer):
        writer.write(b"greeting\n")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        fetch = call("exec_command", cmd=f"bash -c 'cat < /dev/tcp/127.0.0.1/{port}'")
        wanted = call("request_permissions", permissions={"network": {"enabled": True}})
        model.reply(fetch, wanted, fetch)
        await answered(user, await user.start_thread())
    assert ["greeting" in each for each in model.requests[-1].outputs] == [False, False, True]


async def test_what_a_yes_could_not_open_is_not_asked_about(user, model, extra, home, workspace):
    (home.parent / ".ssh").mkdir()
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / "link").symlink_to(".git/hooks")
    (extra / "inner").mkdir()
    (home.parent / ".config/autostart").mkdir(parents=True)
    (home.parent / ".bashrc").touch()
    (home / "config.toml").write_text(
        f'[permissions.p]\nextends = ":workspace"\nfilesystem."{extra}" = "deny"'
    )
    cases = [
        (asking(read=["~/.ssh"]), "stays hidden"),
        (asking(write=["~/.ssh"]), "stays hidden"),
        (asking(read=[f"{extra}/inner"]), "stays hidden"),
        (asking(write=["link"]), "stays read-only"),
        (asking(write=["~/.bashrc"]), "stays read-only"),
        (asking(write=["~/.config/autostart"]), "stays read-only"),
        (asking(write=[f"{sys.prefix}/lib"]), "stays read-only"),
        (asking(write=["/"]), "No sandbox"),
        (asking(write=["missing"]), "does not exist"),
        (asking(), "Ask for"),
    ]
    model.reply(*(each for each, _ in cases))
    await user.turn(await user.start_thread(permissions="p"), "go")
    for (_, told), output in zip(cases, model.requests[-1].outputs, strict=True):
        assert told in output


async def test_the_policy_never_refuses_at_once(user, model, extra):
    model.reply(asking(write=[str(extra)]))
    await user.turn(await user.start_thread(approvalPolicy="never"), "go")
    assert "rules out asking" in model.requests[-1].outputs[0]


def verdict(outcome):
    fields = {"risk_level": "low", "user_authorization": "high", "rationale": "So."}
    return say(json.dumps(fields | {"outcome": outcome}))


@pytest.mark.parametrize("outcome", ["allow", "deny"])
async def test_the_automatic_reviewer_answers_for_the_user(user, model, extra, outcome):
    model.reply(asking(write=[str(extra)]), touch(extra / "a"))
    model.reply(verdict(outcome))
    await user.turn(await user.start_thread(approvalsReviewer="auto_review"), "go")
    review = await user.notified("item/autoApprovalReview/completed")
    assert review["action"]["type"] == "requestPermissions"
    assert (extra / "a").exists() == (outcome == "allow")


async def test_a_strict_grant_has_each_later_command_reviewed(user, model, extra):
    model.reply(asking(write=[str(extra)]), touch(extra / "a"), touch(extra / "b"))
    model.reply(verdict("deny"))
    model.reply(verdict("allow"))
    await answered(user, await user.start_thread(), strictAutoReview=True)
    assert [*extra.iterdir()] == [extra / "b"]


async def test_a_hook_answers_for_the_user(user, model, extra, home):
    decision = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    hook = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': decision})}'"}
    hooks = {"PermissionRequest": [{"matcher": "request_permissions", "hooks": [hook]}]}
    (home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    user.app._services.home.trust_every_hook()
    model.reply(asking(write=[str(extra)]), touch(extra / "a"))
    await user.turn(await user.start_thread(), "go")
    assert (extra / "a").exists()


async def test_typing_into_a_command_that_outlives_its_grant_is_asked_about(user, model, extra):
    thread = await user.start_thread()
    model.reply(
        asking(write=[str(extra)]), call("exec_command", cmd="sh", tty=True, yield_time_ms=1)
    )
    await answered(user, thread)
    session = re.search(r"ession\D*(\d+)", model.requests[-1].outputs[-1])[1]
    model.reply(call("write_stdin", session_id=int(session), chars="touch a\n"))
    await user.turn(thread, "again", approvalPolicy="never")
    assert "rules out asking" in model.requests[-1].outputs[-1]
