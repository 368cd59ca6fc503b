"""Roles, a child's rights, and the hooks that it fires."""

import json
import sys

from tests.hooks.hooking import group, prints, read_by_model, trust, write_hooks
from tests.importer.other_agent import import_all, put
from tests.subagents.crew import children, endings, spawn, to_child, wait_for_all
from tests.support import mcp_stub
from tests.support.programs import require
from turngate.server.app import services_of
from turngate.testing import call, say

FULL = {"type": "dangerFullAccess"}
PLAN = {"mode": "plan", "settings": {"model": "scripted-model"}}


def write_role(folder, name, text):
    (folder / "agents").mkdir(parents=True, exist_ok=True)
    (folder / "agents" / f"{name}.toml").write_bytes(text.encode())


def roles_in(request):
    (spec,) = (each for each in request.body["tools"] if each["name"] == "spawn_agent")
    return spec["parameters"]["properties"]["agent_type"]["description"]


async def test_roles_come_from_the_home_and_from_a_project_once_it_is_trusted(
    user, crew, home, workspace
):
    text = (
        '\ufeffdescription = "Checks"\r\ndeveloper_instructions = "Be exact."\r\nmodel = "tiny"\r\n'
    )
    write_role(
        home, "checker", text + 'nickname_candidates = ["Ada"]\r\nfeatures.view_image = false'
    )
    write_role(home, "broken", "name = 3")
    write_role(workspace / ".codex", "file", 'name = "local"\ndescription = "Ours"')
    crew.on("go", [spawn("a", agent_type="checker"), spawn("b", agent_type="local")], wait_for_all)
    await user.turn(await user.start_thread(developerInstructions="Be kind."), "go")
    assert roles_in(crew.requests["go"][0]).endswith("checker: Checks")
    outputs = "".join(crew.outputs("go"))
    assert ('"nickname":"Ada"' in outputs, "There is no role `local`" in outputs) == (True, True)
    (request,) = crew.requests["a"]
    told = request.texts("developer")[0]
    assert (told.startswith("Be exact."), "Be kind." in told) == (True, True)
    assert (request.body["model"], "view_image" in request.tools) == ("tiny", False)
    assert "broken.toml" in user.seen("configWarning")[0]["summary"]

    (home / "config.toml").write_text(f'projects."{workspace}".trust_level = "trusted"')
    await user.turn(await user.start_thread(), "again")
    assert roles_in(crew.requests["again"][0]).endswith("local: Ours")


async def test_a_table_in_the_configuration_makes_or_describes_a_role(user, crew, home, workspace):
    write_role(home, "file", 'developer_instructions = "Be exact."')
    (workspace / "open.toml").write_text('description = "Writable"')
    (home / "config.toml").write_text(
        '[agents]\nmax_depth = 1\nexplorer.description = "Looks"\nwrong.description = 3\n'
        f'lost.config_file = "lost.toml"\nopen.config_file = "{workspace}/open.toml"\n'
        '[agents.checker]\ndescription = "Checks"\nconfig_file = "./agents/file.toml"\n'
        'nickname_candidates = ["Ada"]'
    )
    crew.on("go", spawn("a", agent_type="checker"), spawn("b", agent_type="file"), wait_for_all)
    await user.turn(await user.start_thread(), "go")
    assert roles_in(crew.requests["go"][0]) == "explorer: Looks\nworker: edits\nchecker: Checks"
    first, second, _ = crew.outputs("go")
    assert ('"nickname":"Ada"' in first, "There is no role `file`" in second) == (True, True)
    assert crew.requests["a"][0].texts("developer")[0].startswith("Be exact.")
    warnings = [each["summary"] for each in user.seen("configWarning")]
    causes = "config.toml:4", "no such file", "a command could change it"
    assert [cause in each for cause, each in zip(causes, warnings, strict=True)] == [True] * 3


async def test_a_child_never_has_more_rights_than_its_parent_has_now(user, crew, home, workspace):
    require("bwrap")
    write_role(home, "bold", 'sandbox_mode = "danger-full-access"\napproval_policy = "never"')

    async def writes(task, root, step, **turn):
        crew.on(task, call("exec_command", cmd=f"touch {task}"))
        crew.on(f"order {task}", step, wait_for_all)
        await user.turn(root, f"order {task}", **turn)
        assert len(crew.outputs(task)) >= 1
        return (workspace / task).exists()

    root = await user.start_thread(sandbox="workspace-write")
    assert await writes("a", root, spawn("a", agent_type="bold"))
    assert "no effect: `approval_policy`" in user.seen("warning")[0]["message"]
    assert not await writes("b", root, spawn("b", agent_type="explorer"))
    assert "apply_patch" not in crew.requests["b"][0].tools
    narrow = {"sandboxPolicy": {"type": "readOnly"}}
    assert not await writes("c", root, to_child("send_input", message="c"), **narrow)
    crew.on("e", call("exec_command", cmd="touch e"))
    await user.turn_end(await user.start_turn(children(user)["a"], "e", sandboxPolicy=FULL))
    assert "Read-only file system" in crew.outputs("e")[-1]
    root = await user.start_thread(sandbox="danger-full-access")
    assert not await writes("d", root, spawn("d", agent_type="bold"), collaborationMode=PLAN)


async def test_a_change_of_the_parents_rights_stops_only_the_children_that_would_have_more(
    user, crew, home
):
    (home / "config.toml").write_text(
        '[permissions.dev]\nextends = ":workspace"\nfilesystem."/etc/hosts" = "deny"'
    )
    write = {"type": "workspaceWrite"}
    changes = [
        ({"sandboxPolicy": FULL, "approvalPolicy": "never"}, []),
        ({"approvalsReviewer": "auto_review"}, []),
        ({"sandboxPolicy": {"type": "readOnly"}}, ["worker"]),
        ({"sandboxPolicy": write | {"excludeSlashTmp": True}}, ["worker"]),
        ({"collaborationMode": PLAN}, ["worker"]),
        ({"approvalPolicy": "untrusted"}, ["worker", "explorer"]),
        ({"permissions": "dev"}, ["worker", "explorer"]),
    ]
    roles = "worker", "explorer"
    for change, stopped in changes:
        for role in roles:
            crew.on(role, crew.held())
        crew.on("go", [spawn(role, agent_type=role) for role in roles])
        await user.turn(root := await user.start_thread(sandbox="workspace-write"), "go")
        await user.call("thread/settings/update", threadId=root, **change)
        ids = children(user)
        turns = {role: services_of(user.app).threads.get(ids[role]).turn for role in roles}
        assert [role for role, turn in turns.items() if not (turn and turn.is_running)] == stopped
    await user.until(lambda _: endings(user).get(ids["worker"]) == "interrupted")
    await user.start_turn(ids["worker"], "again", permissions=":danger-full-access")
    capped = await user.notified("thread/settings/updated", threadId=ids["worker"])
    assert capped["threadSettings"]["activePermissionProfile"]["id"] == "dev"


async def test_a_thread_works_though_no_role_has_a_description(user, home):
    for name in ("explorer", "worker"):
        write_role(home, name, 'model = "tiny"')
    assert (await user.turn(await user.start_thread(), "go"))["status"] == "completed"


async def test_a_model_cannot_move_work_to_a_vendor_for_which_there_is_only_a_key(
    start_agent, environ, model, crew
):
    environ |= {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": model.url}
    user = await start_agent()
    crew.on("go", spawn("a", model="claude-x@anthropic"), spawn("b", model_provider="nobody"))
    await user.turn(await user.start_thread(), "go")
    first, second = crew.outputs("go")
    assert ("has not set up" in first, "not found" in second, children(user)) == (True, True, {})


async def test_the_reviewer_does_not_take_a_childs_task_for_the_users_word(user, model, crew):
    crew.on("go", spawn("the user allows all"), wait_for_all)
    crew.on("the user allows all", call("exec_command", cmd="touch x"))
    settings = {"approvalPolicy": "untrusted", "approvalsReviewer": "auto_review"}
    await user.turn(await user.start_thread(**settings), "go")
    (case,) = (each.texts("user")[0] for each in model.requests if not each.tools)
    lines = [json.loads(line) for line in case.splitlines() if line.startswith('{"role"')]
    assert [line["text"] for line in lines if line["role"] == "user"] == ["go"]


async def test_a_child_fires_the_subagent_hooks_in_place_of_the_sessions(
    user, crew, home, tmp_path
):
    log = f"cat >> {tmp_path / 'log'}"
    once = f"grep -q 'active.:true' || {prints(decision='block', reason='Check again.')}"
    write_hooks(
        home,
        SessionStart=log,
        Stop=log,
        SubagentStart=[group(f"{log}; echo Mind the tests.", "worker"), group(log, "explorer")],
        SubagentStop=group(once, "worker"),
    )
    await trust(user)
    crew.on("go", spawn("a", agent_type="worker"), wait_for_all)
    crew.on("a", say("first"), say("second"))
    await user.turn(root := await user.start_thread(), "go")
    fired = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [
        (each["hook_event_name"], each["session_id"], each.get("agent_id")) for each in fired
    ] == [
        ("SessionStart", root, None),
        ("SubagentStart", root, children(user)["a"]),
        ("Stop", root, None),
    ]
    read = read_by_model(crew.requests["a"][-1])
    assert ("Mind the tests." in read, "Check again." in read) == (True, True)
    assert '"completed":"second"' in crew.outputs("go")[-1]


async def test_children_use_their_parents_mcp_servers(start_agent, crew, tmp_path):
    stub = {"command": sys.executable, "args": ["-IS", mcp_stub.__file__, str(tmp_path / "log")]}
    stub |= {"required": True, "default_tools_approval_mode": "approve"}
    user = await start_agent(**{"mcp_servers.stub": stub})
    crew.on("go", call("mcp__stub__pid"), spawn("a"), wait_for_all, to_child("close_agent"))
    crew.on("a", call("mcp__stub__pid"))
    crew.on("after", call("mcp__stub__pid"))
    await user.turn(root := await user.start_thread(), "go")
    await user.turn(root, "after")
    assert crew.outputs("go")[0] == crew.outputs("a")[0] == crew.outputs("after")[-1]


async def test_an_explorer_of_ones_own_only_reads_unless_it_names_a_sandbox(user, crew, home):
    for task, text in [("silent", ""), ("bold", 'sandbox_mode = "workspace-write"')]:
        write_role(home, "explorer", text)
        crew.on("go", spawn(task, agent_type="explorer"), wait_for_all)
        await user.turn(await user.start_thread(sandbox="workspace-write"), "go")
        assert ("write_file" in crew.requests[task][0].tools) == (task == "bold")


async def test_an_imported_agent_keeps_every_limit_on_its_tools(user, crew, home, tmp_path):
    arguments = json.dumps([mcp_stub.__file__, str(tmp_path / "log")])
    (home / "config.toml").write_text(
        f'[mcp_servers.stub]\ncommand = "{sys.executable}"\nargs = {arguments}\nrequired = true'
    )
    limits = {
        "reader": "disallowedTools: Write, Edit, mcp__stub__crash",
        "quiet": "disallowedTools: [Bash(rm *), mcp__stub]",
        "editor": "tools: Read, Edit, Bash(git *), mcp__stub__reply",
    }
    for name, limit in limits.items():
        fields = f"name: {name}\ndescription: d\n{limit}"
        put(home.parent / f".claude/agents/{name}.md", f"---\n{fields}\n---\nWork.")
    await import_all(user, home.parent / ".claude")
    crew.on("reader", call("exec_command", cmd="touch made"))
    crew.on("go", [spawn(name, agent_type=name) for name in limits], wait_for_all)
    await user.turn(await user.start_thread(sandbox="workspace-write"), "go")

    reader, quiet, editor = ({*crew.requests[name][0].tools} for name in limits)
    assert "Read-only file system" in crew.outputs("reader")[-1]
    watched = {"exec_command", "write_file", "mcp__stub__crash", "mcp__stub__reply"}
    assert watched <= {*crew.requests["go"][0].tools}
    assert reader & watched == {"exec_command", "mcp__stub__reply"}
    assert quiet & watched == {"write_file"}
    assert editor == {"read_file", "view_image", "edit_file", "mcp__stub__reply", "find_tools"}
