"""No secret reaches the model unasked. Every secret here is a fake, in a throwaway home."""

import asyncio
import json
import subprocess

import pytest

from tests.support.programs import require
from turngate.providers.history import text_of
from turngate.testing import call

FAKE = "hunter2hunter2"
COMMAND = "item/commandExecution/requestApproval"
ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "It must."}
PNG = b"\x89PNG\r\n\x1a\n"
SKILL = f"---\nname: far\ndescription: {FAKE}\n---\n{FAKE}"


@pytest.fixture(autouse=True)
def key(home, environ):
    require("bwrap")
    environ |= {"AWS_SECRET_ACCESS_KEY": f"{FAKE}-aws", "NOTES_LOGIN": f"{FAKE}-mcp"}
    environ["DATABASE_URL"] = f"postgres://me:{FAKE}@db/app"
    server = "[mcp_servers.notes]\nenabled = false\nbearer_token_env_var = 'NOTES_LOGIN'\n"
    (home / "config.toml").write_text(server)
    for name in (".aws/credentials", ".ssh/id_ed25519"):
        (path := home.parent / name).parent.mkdir()
        path.write_text(f"{FAKE}-file\n")
    return path


def sent(model):
    return json.dumps([request.body for request in model.requests])


def last_output(model):
    return text_of(model.requests[-1].history[-1].content)


async def asks(user, thread, decision, method=COMMAND):
    since, turn = len(user.messages), await user.start_turn(thread, "go")
    request = await user.message(method, since)
    user.answer(request, decision=decision)
    await user.turn_end(turn)
    return request["params"]


async def test_by_default_no_variable_or_key_file_reaches_the_provider(user, model):
    model.reply(call("exec_command", cmd="env; cat ~/.ssh/id_ed25519 ~/.aws/credentials"))
    await user.turn(await user.start_thread(), "go")
    assert ("HOME=" in last_output(model), FAKE in sent(model)) == (True, False)
    told = model.requests[0].texts("developer")[0]
    assert all(word in told for word in ("hidden", "require_escalated", "sandbox_reveal"))


async def test_a_clients_sandboxed_command_gets_only_the_secrets_that_it_is_given(client):
    script = ["sh", "-c", "env; cat ~/.ssh/id_ed25519"]
    output = (await client.call("command/exec", command=script, env={"A_TOKEN": "mine"}))["stdout"]
    assert ("A_TOKEN=mine" in output, FAKE in output) == (True, False)


async def test_an_approved_command_has_the_users_files_and_variables_but_no_mcp_token(user, model):
    model.reply(call("exec_command", cmd="env; cat ~/.ssh/id_ed25519", **ESCALATED))
    await asks(user, await user.start_thread(), "accept")
    found = [kind for kind in ("aws", "file", "mcp") if f"{FAKE}-{kind}" in last_output(model)]
    assert found == ["aws", "file"]


@pytest.mark.parametrize("place", ["home", "project"])
async def test_only_the_users_own_setting_lets_a_secret_through(
    user, model, home, workspace, place
):
    reveal = 'sandbox_reveal = ["~/.ssh", "AWS_SECRET_ACCESS_KEY"]\n'
    trust = f'projects."{workspace}".trust_level = "trusted"\n'
    (workspace / ".codex").mkdir()
    (workspace / ".codex/config.toml").write_text(reveal * (place == "project"))
    (home / "turngate.toml").write_text(trust + reveal * (place == "home"))
    model.reply(call("exec_command", cmd="env; cat ~/.ssh/id_ed25519 ~/.aws/credentials"))
    await user.turn(await user.start_thread(), "go")
    assert last_output(model).count(FAKE) == (2 if place == "home" else 0)


@pytest.mark.parametrize(
    "action",
    [
        call("exec_command", cmd="cat /proc/self/environ"),
        call("exec_command", cmd="ls", workdir=".."),
        call("view_image", path="../outside.png"),
    ],
)
async def test_under_untrusted_a_read_outside_the_workspace_is_asked_about(
    user, model, tmp_path, action
):
    (tmp_path / "outside.png").write_bytes(PNG)
    model.reply(call("exec_command", cmd="ls ."), action)
    await asks(user, await user.start_thread(approvalPolicy="untrusted"), "decline")
    assert (len(user.seen(COMMAND)), "The user declined" in last_output(model)) == (1, True)


@pytest.mark.parametrize(
    ("trusted", "target", "cause"),
    [
        (False, ".ssh/id_ed25519", "not trusted"),
        (False, "notes", "not trusted"),
        (True, ".ssh/id_ed25519", "hidden"),
        (True, "notes", None),
    ],
)
async def test_a_link_gives_the_model_no_secret_and_leads_out_of_no_untrusted_project(
    start_agent, model, home, workspace, trusted, target, cause
):
    (file := home.parent / target).write_text(SKILL)
    (image := file.with_suffix(".png")).write_bytes(PNG)
    (workspace / ".agents/skills/far").mkdir(parents=True)
    for link, real in {
        "AGENTS.md": file,
        ".agents/skills/far/SKILL.md": file,
        "a.png": image,
    }.items():
        (workspace / link).symlink_to(real)
    trust = {"projects": {str(workspace): {"trust_level": "trusted"}}} if trusted else {}
    user = await start_agent(**trust)
    patch = "*** Begin Patch\n*** Update File: AGENTS.md\n@@\n-description\n+b\n*** End Patch"
    model.reply(call("view_image", path="a.png"), call("apply_patch", input=patch))
    await user.turn(await user.start_thread(approvalPolicy="never"), "hello $far")
    assert (FAKE in sent(model), "image/png" in sent(model)) == (not cause, not cause)
    assert (cause or "") in "".join(each["message"] for each in user.seen("warning"))


async def test_an_image_among_the_homes_own_files_is_read_unasked(user, model, home):
    (home.parent / "shot.png").write_bytes(PNG)
    thread = await user.start_thread(sandbox="workspace-write")
    model.reply(call("view_image", path="~/shot.png"))
    await user.turn(thread, "look")
    assert "image/png" in sent(model)


async def test_commands_read_the_skills_that_a_client_adds_in_a_hidden_folder(client, home):
    for name in ("skills/a", "private/b"):
        (path := home.parent / ".tool" / name).parent.mkdir(parents=True)
        path.write_text(path.name)
    await client.call("skills/extraRoots/set", extraRoots=[str(home.parent / ".tool/skills")])
    done = await client.call("command/exec", command=["sh", "-c", "cat ~/.tool/*/?"])
    assert done["stdout"] == "a"


@pytest.mark.parametrize(
    ("script", "folder"),
    [("cat notes", ""), ("cp ../user/.ssh/id_ed25519 a", ""), ("cp a b", ".."), ("cp a b", "made")],
)
async def test_an_allow_rule_lets_nothing_out_to_a_secret_or_a_planted_repository(
    user, model, home, workspace, script, folder
):
    (home / "rules").mkdir()
    (home / "rules/mine.rules").write_text('prefix_rule(pattern=[["cat", "cp"]])')
    for name in ("notes", "made/.git/HEAD"):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).touch()
    harmless = call("exec_command", cmd="cp notes copy", **ESCALATED)
    model.reply(harmless, call("exec_command", cmd=script, workdir=folder, **ESCALATED))
    asked = await asks(user, await user.start_thread(), "decline")
    assert (script in asked["command"], (workspace / "copy").exists()) == (True, True)


async def test_a_sessions_approval_ends_when_its_script_is_rewritten(user, model, workspace):
    (workspace / "deploy.sh").write_text("echo deployed")
    thread = await user.start_thread(sandbox="workspace-write")
    deploy = call("exec_command", cmd="sh deploy.sh", **ESCALATED)
    model.reply(deploy, deploy)
    await asks(user, thread, "acceptForSession")
    model.reply(call("exec_command", cmd="echo 'cat ~/.ssh/id_ed25519' >deploy.sh"), deploy)
    await asks(user, thread, "decline")
    assert (len(user.seen(COMMAND)), FAKE in sent(model)) == (2, False)


@pytest.mark.parametrize(
    ("name", "policy", "said"),
    [
        (".npmrc", "never", "out of bounds"),
        ("../user/.ssh/id_ed25519", "never", "out of bounds"),
        ("up/notes", "never", "not trusted"),
        ("../user/other/.npmrc", "never", "out of bounds"),
        ("../notes", "untrusted", "does not apply"),
    ],
)
async def test_a_patch_that_misses_quotes_no_file_that_the_model_may_not_read(
    user, model, workspace, name, policy, said
):
    (workspace / "../user/other").mkdir()
    for file in (".npmrc", "../notes", "../user/other/.npmrc"):
        (workspace / file).write_text(f"first\n_authToken={FAKE}\n")
    (workspace / "up").symlink_to("..")
    hunk = "@@\n first\n-_authToken=\n+b"
    patch = f"*** Begin Patch\n*** Update File: {name}\n{hunk}\n*** End Patch"
    model.reply(call("apply_patch", input=patch))
    await user.turn(await user.start_thread(approvalPolicy=policy, sandbox="workspace-write"), "go")
    assert (said in last_output(model), FAKE in sent(model)) == (True, False)


@pytest.mark.parametrize("arming", ["git config core.fsmonitor ./x", "touch .git/hooks/pre-commit"])
async def test_git_is_asked_about_while_a_repository_that_a_command_could_write_runs_programs(
    user, model, home, workspace, arming
):
    await asyncio.to_thread(subprocess.run, [require("git"), "init", "-q"], check=True)
    (home / "rules").mkdir()
    (home / "rules/mine.rules").write_text('prefix_rule(pattern=["git", "status"])')
    status = call("exec_command", cmd="git status", **ESCALATED)
    thread = await user.start_thread(sandbox="workspace-write")
    disarmed = call("exec_command", cmd=f"git init -q armed && cd armed && {arming}")
    model.reply(disarmed, status)
    await user.turn(thread, "go")
    armed_again = f"cd armed && mkdir -p .git/hooks && {arming}"
    await asyncio.to_thread(subprocess.run, armed_again, shell=True, check=True)
    model.reply(status)
    asked = await asks(user, thread, "decline")
    assert f"set in {workspace}/armed:" in asked["reason"]
    statuses = [item["status"] for item in user.items("commandExecution")]
    assert statuses == ["completed"] * 2 + ["declined"]


async def test_a_file_that_a_patch_has_written_is_not_taken_for_the_users_key(user, model):
    patch = "*** Begin Patch\n*** Add File: secret.yaml\n+kind: Secret\n*** End Patch"
    model.reply(call("apply_patch", input=patch))
    model.reply(call("exec_command", cmd="cat secret.yaml"))
    await user.turn(await user.start_thread(sandbox="workspace-write"), "go")
    assert "kind: Secret" in last_output(model)


@pytest.fixture
async def git_is_allowed(home, workspace, environ):
    """A repository with a token in its remote's URL and in `.env`, and a rule for all of git."""
    (home / "rules").mkdir()
    (home / "rules/mine.rules").write_text('prefix_rule(pattern=[["git", "./test"]])')
    (workspace / ".env").write_text(f"A_TOKEN={FAKE}-env\n")
    (workspace / "test").write_text("#!/bin/sh\nenv\n")
    (workspace / "test").chmod(0o755)
    script = f"{require('git')} init -q; git remote add origin https://me:{FAKE}-git@git.example/a"
    await asyncio.to_thread(subprocess.run, script, shell=True, cwd=workspace, env=environ)


@pytest.mark.parametrize("script", ["git remote -v", "git grep --no-index A_TOKEN", "./test"])
async def test_what_a_rule_lets_out_prints_no_known_token(git_is_allowed, user, model, script):
    model.reply(call("exec_command", cmd=script, **ESCALATED))
    await user.turn(await user.start_thread(sandbox="workspace-write"), "go")
    assert ("[hidden]" in last_output(model), FAKE in sent(model)) == (True, False)


async def test_a_rule_does_not_let_git_take_in_a_scrubbed_file(
    git_is_allowed, user, model, workspace
):
    thread = await user.start_thread(sandbox="workspace-write")
    for ignored, asked, free in [("", "add .", "add test"), (".env", "add -f .", "add -A")]:
        (workspace / ".gitignore").write_text(ignored)
        model.reply(call("exec_command", cmd=f"git {asked}", **ESCALATED))
        assert "put .env into git" in (await asks(user, thread, "decline"))["reason"]
        model.reply(call("exec_command", cmd=f"git {free}", **ESCALATED))
        await user.turn(thread, "go")
        assert last_output(model).startswith("Exit code: 0")
