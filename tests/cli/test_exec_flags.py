"""The flags and subcommands that `turngate exec` shares with `codex exec`, in this process."""

import json
import os
import re

import pytest

from tests.agenda.support import add, set_goal, stored_turns, waiting
from tests.support.events import texts
from tests.support.programs import require
from turngate.cli import exec as command
from turngate.cli import process
from turngate.cli.exec_arguments import overrides
from turngate.cli.main import parse
from turngate.cli.process import UsageError
from turngate.protocol.errors import RpcError
from turngate.testing import call, refuse, say


@pytest.fixture
def run(environ, model, workspace, monkeypatch, capfd):
    """Runs a command line that ends well, and gives its stdout."""
    monkeypatch.setattr(os, "environ", environ)
    monkeypatch.setattr(process, "on_stop_signals", lambda stop: None)

    async def run_line(*words, status=0, provider=("--base-url", model.url, "-m", "m")):
        assert await command.run(parse(["exec", *provider, *map(str, words)])) == status
        return capfd.readouterr().out

    return run_line


def thread_of(out):
    return json.loads(out.splitlines()[0])["thread_id"]


def prompts(model):
    return [text for text in model.requests[-1].texts("user") if "<" not in text]


@pytest.mark.parametrize(
    ("line", "action", "thread", "prompt", "images"),
    [
        ("--json resume T -m x hi", "resume", "T", "hi", []),
        ("resume --last hi", "resume", None, "hi", []),
        ("resume T --image a --image b,c", "resume", "T", None, ["a", "b", "c"]),
        ("fork T -i a hi", "fork", "T", "hi", ["a"]),
        ("-i a b -- hi", None, None, "hi", ["a", "b"]),
        ("-- resume", None, None, "resume", []),
        ("--color never -- --json", None, None, "--json", []),
        ("review -", "review", None, "-", []),
    ],
)
def test_words_and_flags_come_in_any_order(workspace, line, action, thread, prompt, images):
    (workspace / "b").touch()
    got = parse(["exec", *line.split()])
    assert (got.action, got.thread, got.prompt, got.images) == (action, thread, prompt, images)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--worktree hi", "git worktree add"),
        ("--remote=ws://127.0.0.1:1 hi", "codex exec --remote"),
        ("--sandbx read-only", "unrecognized argument: --sandbx"),
        ("two words", "in quotes"),
        ("resume", "--last"),
        ("--last hi", "goes with resume"),
        ("review --uncommitted hi", "takes one of"),
        ("--approve-for-me --yolo hi", "chooses the sandbox"),
    ],
)
def test_a_line_that_cannot_work_says_why(line, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(["exec", *line.split()])
    assert advice in capsys.readouterr().err


async def test_a_pipe_and_the_file_get_only_the_answer(run, model, workspace):
    model.reply(say("On it."), call("update_plan", plan=[]))
    model.reply(say("Done é"))
    assert await run("-o", "answer", "hi") == "Done é\n"
    model.reply(say("half"), call("update_plan", plan=[]))
    model.reply(refuse(400, "no"))
    assert await run("-o", "answer", "hi", status=1) == ""
    assert (workspace / "answer").read_text() == "Done é"


async def test_a_thread_goes_on_by_its_id_its_name_or_as_the_folders_last(
    run, model, tmp_path, start_app
):
    first = thread_of(await run("--json", "--thread-source", "ci", "one"))
    async with await start_app() as app, app.connect() as client:
        await client.call("thread/name/set", {"threadId": first, "name": "mine"})
        assert (await client.call("thread/list", {}))["data"] == []
    await run("-C", tmp_path, "elsewhere")
    await run("--ephemeral", "forgotten")
    await run("resume", first, "--ephemeral", "aside")
    assert thread_of(await run("--json", "resume", "--last", "two")) == first
    assert thread_of(await run("--json", "resume", "mine", "three")) == first
    assert thread_of(await run("--json", "fork", first, "four")) != first
    assert prompts(model) == ["one", "two", "three", "four"]
    with pytest.raises(RpcError, match="no thread named 'min'"):
        await run("resume", "min", "five")


async def test_a_resumed_thread_has_this_runs_rights_and_settings(run, model, workspace, tmp_path):
    (extra := tmp_path / "extra").mkdir()
    no_temporary = (
        "-c",
        "sandbox_workspace_write={exclude_slash_tmp=true,exclude_tmpdir_env_var=true}",
    )
    thread = thread_of(await run("--json", "--yolo", "hi"))
    for name, flags in {
        "default": (),
        "here": ("-c", "sandbox_mode=workspace-write", *no_temporary),
        "added": ("-s", "workspace-write", "--add-dir", extra, *no_temporary),
    }.items():
        model.reply(call("exec_command", cmd=f"touch {name} {extra}/{name}"))
        await run(*flags, "-m", name, "resume", thread, "go")
        assert model.requests[-1].body["model"] == name
    assert (sorted(os.listdir(workspace)), os.listdir(extra)) == (["added", "here"], ["added"])


async def test_a_resume_leaves_the_queue_and_the_goal_waiting(run, home, start_app, connect):
    thread = thread_of(await run("--json", "hi"))
    client = await connect(await start_app())
    (home / "config.toml").write_text("broken [")  # or `add` would resume the thread and run it
    with pytest.raises(RpcError, match="the prompt is queued"):
        await add(client, thread, "queued")
    (home / "config.toml").unlink()
    await set_goal(client, thread, objective="Finish")
    await run("resume", thread, "go")
    assert texts(await stored_turns(client, thread)) == [["hi", "ok"], ["go", "ok"]]
    assert await waiting(client, thread) == ["queued"]


async def test_the_key_for_one_run_wins_and_no_command_sees_it(run, model, environ):
    environ |= {"CODEX_API_KEY": "for-this-run", "OPENAI_API_KEY": "other"}
    model.key = "for-this-run"
    model.reply(call("exec_command", cmd="env"))
    out = await run("--json", "--yolo", "hi", provider=("-c", f"openai_base_url={model.url}"))
    assert ("HOME=" in out, "for-this-run" in out) == (True, False)


@pytest.mark.parametrize("skips", [False, True])
async def test_a_run_can_skip_the_users_settings_rules_and_hook_trust(
    run, model, home, workspace, skips
):
    (home / "config.toml").write_text('developer_instructions = "FROM THE FILE"')
    (home / "rules").mkdir()
    (home / "rules/a.rules").write_text('prefix_rule(pattern=["touch"], decision="forbidden")')
    hook = {"type": "command", "command": "touch hooked"}
    (home / "hooks.json").write_text(json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    model.reply(call("exec_command", cmd="touch ran"))
    await run("--yolo", "hi", *["--ignore-rules", "--dangerously-bypass-hook-trust"] * skips)
    assert sorted(os.listdir(workspace)) == ["hooked", "ran"] * skips
    await run("hi", *["--ignore-user-config"] * skips)
    assert ("FROM THE FILE" in json.dumps(model.requests[-1].body)) != skips


async def test_strict_config_fails_on_a_warning_and_trust_ends_it(run, model, workspace):
    (workspace / ".codex").mkdir()
    (workspace / ".codex/config.toml").write_text('developer_instructions = "THE PROJECTS"')
    with pytest.raises(UsageError, match="turngate trust"):
        await run("--strict-config", "hi")
    await run("--strict-config", "--trust", "hi")
    assert "THE PROJECTS" in json.dumps(model.requests[-1].body)


async def test_trust_leaves_a_project_that_is_marked_untrusted(run, home, workspace):
    (home / "config.toml").write_text(text := f'projects."{workspace}".trust_level = "untrusted"')
    await run("--trust", "hi")
    assert (home / "config.toml").read_text() == text


async def test_a_run_without_the_users_settings_plants_none_in_a_trusted_project(
    run, model, home, workspace
):
    require("bwrap")
    (inner := workspace / "inner").mkdir()
    (home / "config.toml").write_text(f'projects."{inner}".trust_level = "trusted"')
    model.reply(call("exec_command", cmd="cd inner; mkdir .codex; touch .codex/config.toml ran"))
    await run("--ignore-user-config", "-s", "workspace-write", "hi")
    assert os.listdir(inner) == ["ran"]


@pytest.mark.parametrize(
    ("line", "provider"),
    [
        ("--oss", "lmstudio"),
        ("--oss -p other", "mine"),
        ("--oss --local-provider ollama", "ollama"),
        ("--oss --ignore-user-config", "ollama"),
    ],
)
def test_oss_stands_for_the_configured_provider(home, monkeypatch, line, provider):
    monkeypatch.setenv("CODEX_HOME", str(home))
    text = 'oss_provider = "lmstudio"\nprofiles.other.oss_provider = "mine"'
    (home / "config.toml").write_text(text)
    assert overrides(parse(["exec", *line.split()]))["model_provider"] == provider


async def test_a_review_prints_its_findings(run, model):
    model.reply(say("No defects."))
    assert await run("review", "--commit", "abc123") == "No defects.\n"
    assert "abc123" in json.dumps(model.requests[-1].body)


@pytest.mark.parametrize(("content", "advice"), [("{x", "line 1, column 2"), ("[]", "JSON object")])
async def test_an_unusable_schema_is_explained(run, workspace, content, advice):
    (workspace / "schema").write_text(content, encoding="utf-8-sig")
    with pytest.raises(UsageError, match=re.escape(advice)):
        await run("--output-schema", "schema", "hi")
