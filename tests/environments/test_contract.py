"""What holds in every environment, as a client and the model see it."""

import asyncio
import base64
import re
import signal

import pytest

from turngate.testing import call

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
PNG += "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PATCH = """*** Begin Patch
*** Update File: a.txt
*** Move to: new/b.txt
@@
-one
+two
*** Delete File: made.txt
*** End Patch"""


@pytest.fixture(params=["local", "container", "example"])
async def work(request, work_in):
    return await work_in(request.param)


async def test_commands_and_file_tools_share_one_workspace(work):
    (work.seed / "a.txt").write_bytes(b"one\r\ncaf\xe9\r\n")
    (work.seed / "dot.png").write_bytes(base64.b64decode(PNG))
    await work.start()
    said = await work.run(
        f"pwd; echo hi >made.txt; ln -s {work.cwd}/a.txt link; echo é >&2; exit 3"
    )
    assert said == f"Exit code: 3\nOutput:\n{work.cwd}\né\n"
    assert await work.call("read_file", path="made.txt") == "1\thi"
    assert (await work.call("read_file", path="link")).startswith("1\tone")
    assert "has: made.txt" in await work.call("read_file", path="mad.txt")
    await work.call("view_image", path="dot.png")
    assert work.user.items("imageView")[0]["path"] == f"{work.cwd}/dot.png"

    assert "does not exist" in await work.call("apply_patch", input=PATCH.replace("made", "no"))
    assert await work.call("apply_patch", input=PATCH) == "Done:\nM new/b.txt\nD made.txt"
    assert "b/new/b.txt\nnew file mode" in work.user.seen("turn/diff/updated")[-1]["diff"]
    said = await work.run(r"printf 'two\r\ncaf\351\r\n' | cmp - b.txt && ls ..", workdir="new")
    assert said == "Exit code: 0\nOutput:\ndot.png\nlink\nnew\n"


async def test_the_projects_instructions_and_skills_come_from_the_workspace(work):
    (work.seed / "AGENTS.md").write_text("Prefer tea.")
    (skill := work.seed / ".agents/skills/brew").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Makes tea\n---\nBoil water.")
    opened = await work.user.call("thread/start", cwd=str(work.cwd))
    assert opened["instructionSources"] == [f"{work.cwd}/AGENTS.md"]
    await work.user.turn(opened["thread"]["id"], "$brew")
    told = str(work.model.requests[-1].history)
    assert f"Makes tea (file: {work.cwd}/.agents/skills/brew/SKILL.md)" in told
    assert "Prefer tea." in told
    assert "Boil water." in told
    assert work.user.seen("warning") == []


async def test_no_link_leads_the_server_out_of_a_project_that_is_not_trusted(work, tmp_path):
    (tmp_path / "private.txt").write_text("private words")
    (work.seed / "AGENTS.md").symlink_to(tmp_path / "private.txt")
    await work.start()
    assert "not trusted" in await work.call("read_file", path="AGENTS.md")
    assert "private words" not in str(work.model.requests[-1].history)


@pytest.fixture
def interrupts_ignored():
    """As in a server that a script has started with `&`."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, before)


async def test_a_terminal_outlives_its_turn_and_takes_input_and_an_interrupt(
    interrupts_ignored, work
):
    await work.start()
    script = 'test -t 0 && read name; echo "hi $name"; exec sleep 60'
    said = await work.run(script, tty=True, yield_time_ms=1)
    session = int(re.search(r"session ID (\d+)", said)[1])
    await work.call("write_stdin", session_id=session, chars="you\n", yield_time_ms=1)
    output = "item/commandExecution/outputDelta"
    await work.user.until(lambda _: "hi you" in "".join(e["delta"] for e in work.user.seen(output)))
    said = await work.call("write_stdin", session_id=session, chars="\x03", yield_time_ms=10_000)
    assert said.startswith("Exit code: 130")


async def test_an_interrupt_ends_the_command(work):
    await work.start()
    work.model.reply(call("exec_command", cmd="echo up; sleep 60", yield_time_ms=60_000))
    turn = await work.user.start_turn(work.thread, "go")
    await work.user.notified("item/commandExecution/outputDelta")
    await work.user.call("turn/interrupt", threadId=work.thread, turnId=turn)
    await work.user.turn_end(turn)
    assert work.user.items("commandExecution")[0]["exitCode"] in (137, 143)


async def test_the_policy_limits_commands_and_patches(work, environ):
    environ["DEPLOY_TOKEN"] = "hunter2hunter2"
    (work.seed / ".codex").mkdir()
    await work.start()
    said = await work.run("touch .codex/x || echo refused; env; grep -c : /proc/net/dev")
    assert "refused\n" in said
    assert "hunter2" not in said
    assert said.endswith("\n1\n")  # the loopback is the only interface
    patch = "*** Begin Patch\n*** Add File: .codex/x\n+x\n*** End Patch"
    assert not (await work.call("apply_patch", input=patch)).startswith("Done")
    assert await work.call("read_file", path=".codex") == "Files: 0, folders: 0"
    await work.start(sandbox="read-only")
    assert "Read-only file system" in await work.run("touch x")


async def test_an_approved_command_leaves_the_limits_but_not_the_environment(work):
    (work.seed / ".codex").mkdir()
    await work.start(approvalPolicy="on-request")
    running = asyncio.create_task(
        work.run("touch .codex/x && pwd", sandbox_permissions="require_escalated")
    )
    request = await work.user.message("item/commandExecution/requestApproval")
    work.user.answer(request, decision="accept")
    assert await running == f"Exit code: 0\nOutput:\n{work.cwd}\n"
    assert await work.call("read_file", path=".codex") == "Files: 1, folders: 0\nx"


async def test_the_users_own_command_runs_there_too(work):
    await work.start()
    await work.user.call("thread/shellCommand", threadId=work.thread, command="pwd")
    await work.user.notified("turn/completed")
    assert work.user.items("commandExecution")[0]["aggregatedOutput"] == f"{work.cwd}\n"


async def test_an_environment_that_cannot_be_made_leaves_no_thread(start_app, connect, model):
    def new_vm(thread_id, settings):
        raise OSError("no machine is free")

    config = model.config() | {"environment": "vm"}
    user = await connect(await start_app(config=config, environments={"vm": new_vm}))
    assert "no machine is free" in (await user.error("thread/start"))["message"]
    assert (await user.call("thread/loaded/list"))["data"] == []
