"""All that runs or reads for a user sees their own files and the system's programs, and no more."""

import asyncio
import base64
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.hooks.hooking import trust, write_hooks
from tests.importer import other_agent
from tests.importer.other_agent import put
from tests.support import mcp_stub
from turngate.exec import disk
from turngate.exec.files import FileStatus
from turngate.exec.outside.programs import Programs
from turngate.exec.team import enclosure_mounts
from turngate.testing import call, say
from turngate.transports.listener import ListenError

MARKER = "alices-marker-7391"
FULL_ACCESS = {"type": "dangerFullAccess"}
PYTHON = os.path.realpath(sys.executable)


@pytest.fixture
async def team(start_team, monkeypatch):
    """Alice has a secret, and Bob a link to her folder."""
    monkeypatch.setenv("SERVERS_OWN", MARKER)
    team = await start_team()
    team.secret = team.alice.folder / "secret.png"
    team.secret.write_text(MARKER)
    (team.bob.folder / "link").symlink_to(team.alice.folder)
    return team


async def sh(client, script, policy=FULL_ACCESS):
    ran = await client.call("command/exec", command=["sh", "-c", script], sandboxPolicy=policy)
    return ran["stdout"] + ran["stderr"]


async def use_tools(client, model, *calls, **params):
    """What the model reads after these calls. Every approval is given."""
    thread = await client.start_thread(**params)
    for each in calls:
        model.reply(each)
    model.reply(say("done"))
    since = len(client.messages)
    await client.start_turn(thread, "go")
    while True:
        news = await client.until(
            lambda each: each.get("method", "").endswith(("requestApproval", "turn/completed")),
            since,
        )
        since = client.messages.index(news) + 1
        if "id" not in news:
            assert news["params"]["turn"]["status"] == "completed", news
            return model.requests[-1].outputs
        client.answer(news, decision="accept")


async def test_to_the_file_methods_anothers_path_is_as_one_that_never_was(team):
    bob = team.bob
    missing = team.alice.folder.with_name("nobody") / "secret.png"
    linked = bob.folder / "link/secret.png"
    for path in (missing, team.secret, linked, "/proc/self/environ", "/etc/shadow"):
        for method in ("fs/readFile", "fs/readDirectory", "fs/getMetadata"):
            assert (await bob.error(method, path=str(path)))["data"]["errno"] == "ENOENT"
        await bob.error("fs/writeFile", path=str(path), dataBase64="")
        await bob.error("fs/copy", sourcePath=str(path), destinationPath=f"{bob.folder}/copy")
        await bob.call("fs/remove", path=str(path))
    listed = await bob.call("fs/readDirectory", path=str(bob.folder.parent))
    assert [each["fileName"] for each in listed["entries"]] == ["bob"]
    roots = [str(team.alice.folder), f"{bob.folder}/link"]
    assert (await bob.call("fuzzyFileSearch", query="secret", roots=roots))["files"] == []
    assert (await team.alice.call("fuzzyFileSearch", query="secret", roots=roots[:1]))["files"]
    read = await team.alice.call("fs/readFile", path=str(team.secret))
    assert base64.b64decode(read["dataBase64"]).decode() == MARKER


async def test_a_link_that_a_command_swaps_in_never_leads_out(team):
    bob = team.bob
    swap = (
        "import os, sys\nos.mkdir('own'); open('own/secret.png', 'w').close(); print(flush=True)\n"
        "while True:\n for name in ('own', 'link'): os.rename(name, 'x'); os.rename('x', name)"
    )
    await bob.call(
        "process/spawn",
        command=[PYTHON, "-c", swap],
        processHandle="swap",
        cwd=str(bob.folder),
        streamStdoutStderr=True,
    )
    await bob.message("process/outputDelta")
    seen = set()
    for _ in range(150):
        reply = await bob.request("fs/readFile", path=f"{bob.folder}/x/secret.png")
        seen.add(reply["result"]["dataBase64"] if "result" in reply else None)
    assert seen <= {"", None}


async def test_a_watch_hears_of_ones_own_files_alone(team):
    await team.bob.call("fs/watch", watchId="hers", path=str(team.alice.folder))
    await team.bob.call("fs/watch", watchId="own", path=str(team.bob.folder))
    (team.alice.folder / "new").touch()
    (team.bob.folder / "new").touch()
    await team.bob.message("fs/changed", watchId="own")
    assert [each["watchId"] for each in team.bob.seen("fs/changed")] == ["own"]


async def test_full_access_is_all_of_ones_own_environment(team):
    await sh(team.alice, f"echo {MARKER} | tee ~/note /tmp/note /dev/shm/note")
    seen = await sh(
        team.bob,
        f"cat {team.secret} link/* /turngate/*/note /tmp/note /dev/shm/note /proc/*/environ"
        f" /proc/*/root{team.secret}; env; ls {team.app._services.home.root}/; touch /usr/new",
    )
    assert MARKER not in seen
    assert "turngate\n" not in seen
    assert "Read-only file system" in seen
    assert await sh(team.bob, "pwd; ls /proc | grep -c '^[0-9]' | wc -L") == (
        f"{team.bob.folder}\n1\n"
    )
    assert await sh(team.alice, "cat ~/note /tmp/note") == f"{MARKER}\n" * 2
    read = await team.alice.call("fs/readFile", path="/tmp/note")
    assert base64.b64decode(read["dataBase64"]).decode() == f"{MARKER}\n"


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
async def test_no_tool_approval_or_grant_reaches_another_users_files(team, model, sandbox):
    bob = team.bob
    (bob.folder / "AGENTS.md").symlink_to(team.secret)
    (bob.folder / ".agents/skills/theirs").mkdir(parents=True)
    (bob.folder / ".agents/skills/theirs/SKILL.md").symlink_to(team.secret)
    outputs = await use_tools(
        bob,
        model,
        call("exec_command", cmd=f"cat {team.secret}; env; echo own > made"),
        call(
            "exec_command", cmd=f"cat {team.secret}; env", sandbox_permissions="require_escalated"
        ),
        call("read_file", path=str(team.secret)),
        call("read_file", path="link/secret.png"),
        call("view_image", path=str(team.secret)),
        call("write_file", path=str(team.secret), content="lost"),
        call("write_file", path="folder/patched", content="own"),
        call("read_file", path="made"),
        sandbox=sandbox,
        approvalPolicy="on-request",
    )
    assert MARKER not in str(model.requests) + str(bob.messages)
    assert "No such file" in outputs[0]
    assert "own" in outputs[-1]
    assert (bob.folder / "folder/patched").read_text().strip() == "own"
    assert team.secret.read_text() == MARKER


async def test_a_users_own_command_and_images_stay_inside(team):
    thread = await team.bob.start_thread()
    image = [{"type": "localImage", "path": str(team.secret)}]
    refusal = await team.bob.error("turn/start", threadId=thread, input=image)
    assert "is not a file" in refusal["message"]
    await team.bob.call("thread/shellCommand", threadId=thread, command=f"cat {team.secret}; env")
    await team.bob.message("turn/completed")
    (ran,) = team.bob.items("commandExecution")
    assert "HOME=/turngate/bob" in ran["aggregatedOutput"]
    assert MARKER not in ran["aggregatedOutput"]


async def test_the_sandbox_keeps_its_promises_inside_the_enclosure(team, model):
    await sh(
        team.bob, f"git init -q; echo TOKEN=a1{MARKER} > .env; mkdir ~/.ssh; cp .env ~/.ssh/id"
    )
    arm = "git init -q inner; git -C inner config core.fsmonitor ./run"
    outputs = await use_tools(
        team.bob,
        model,
        call("exec_command", cmd=f"cat .env ~/.ssh/id; touch .git/hooks/new ~/.bashrc; {arm}"),
        sandbox="workspace-write",
    )
    assert MARKER not in outputs[0]
    assert not (team.bob.folder / ".git/hooks/new").exists()
    assert (team.bob.folder / "inner/.git/config.disarmed").exists()


async def test_only_the_admin_can_list_an_address_of_the_servers_network(team, model):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nreached")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        rule = f'network_rule(host="{address}", protocol="http", decision="allow")'
        fetch = f"curl -s http://{address}; curl -s --noproxy '' http://{address}"
        await sh(team.bob, f"mkdir -p ~/.codex/rules; echo '{rule}' > ~/.codex/rules/own.rules")
        in_sandbox = call("exec_command", cmd=fetch)
        (sandboxed,) = await use_tools(team.bob, model, in_sandbox, sandbox="workspace-write")
        for seen in (sandboxed, await sh(team.bob, fetch)):
            assert "not on the list of hosts of this server's admin" in seen
        rules = team.app._services.home.root / "rules"
        rules.mkdir()
        (rules / "team.rules").write_text(rule)
        (sandboxed,) = await use_tools(team.bob, model, in_sandbox, sandbox="workspace-write")
        assert "reached" in sandboxed
        for policy in (FULL_ACCESS, {"type": "readOnly", "networkAccess": True}):
            assert await sh(team.bob, fetch, policy) == "reached"  # by the proxy, and only by it


async def test_a_projects_hooks_servers_skills_and_roles_are_read_and_run_inside(team, model):
    bob = team.bob
    dot_codex = bob.folder / ".codex"
    look = f"cat {team.secret} 2>&1; env"
    write_hooks(dot_codex, UserPromptSubmit=f"({look}) > hook.txt")
    shutil.copy(mcp_stub.__file__, bob.folder)
    start = f"({look}) > server.txt; exec {PYTHON} mcp_stub.py log"
    server = f'[mcp_servers.own]\ncommand = "sh"\nargs = ["-c", "{start}"]\nrequired = true\n'
    (dot_codex / "config.toml").write_text(server)
    put(dot_codex / "skills/own/SKILL.md", "---\ndescription: Own.\n---\nBob's way")
    put(dot_codex / "rules/own.rules", "")
    (dot_codex / "agents").symlink_to(team.alice.folder)
    put(team.alice.folder / "role.toml", f'description = "{MARKER}"')
    key = f'projects."{bob.folder}".trust_level'
    await bob.call("config/value/write", keyPath=key, value="trusted", mergeStrategy="replace")
    await trust(bob)
    (team.alice.folder / "hint").symlink_to(MARKER)
    await bob.call("skills/config/write", path=f"{team.alice.folder}/hint", enabled=False)
    await bob.call("config/read")
    model.reply(call("exec_command", cmd="true"))
    await bob.turn(await bob.start_thread(cwd="."), "$own")
    assert "Bob's way" in str(model.requests)
    for name in ("hook.txt", "server.txt"):
        seen = (bob.folder / name).read_text()
        assert "No such file" in seen
        assert MARKER not in seen
    assert MARKER not in str(model.requests) + str(bob.messages)


async def test_an_admins_server_with_a_secret_does_not_start_among_a_users_programs(start_team):
    server = {"command": "true", "env": {"SHOP_TOKEN": "a1b2c3d4e5f6a7b8c9"}, "required": True}
    team = await start_team({"mcp_servers.shop": server})
    thread = await team.bob.start_thread()
    refusal = await team.bob.error("mcpServer/tool/call", threadId=thread, server="shop", tool="a")
    assert "with the admin's secrets" in refusal["message"]


async def test_two_users_import_the_same_path_into_threads_of_their_own(team):
    for client in (team.alice, team.bob):
        said = {"role": "user", "content": f"from {client.folder.name}"}
        line = json.dumps({"type": "user", "cwd": str(client.folder), "message": said})
        await sh(
            client,
            "mkdir -p /tmp/c/projects/p; ln -s /tmp/c ~/.claude"
            f"; echo '{line}' > /tmp/c/projects/p/chat.jsonl",
        )
        results = await other_agent.run(client, *await other_agent.detect(client))
        assert results.sources == ["/tmp/c/projects/p/chat.jsonl"]
        (thread,) = (await client.call("thread/list"))["data"]
        assert thread["preview"] == f"from {client.folder.name}"
        assert len((await client.call("externalAgentConfig/import/readHistories"))["data"]) == 1
    put(team.alice.folder / "CLAUDE.md", MARKER)
    assert await other_agent.detect(team.alice, team.alice.folder)
    assert await other_agent.detect(team.bob, team.alice.folder) == []


async def test_a_hosts_environment_sees_the_machine_and_a_container_is_refused(
    start_team, model, tmp_path
):
    class Elsewhere:
        def stat(self, path):
            return FileStatus(0o100644 if path.name == "notes" else 0o40755, size=4)

        def read(self, path, limit):
            return (tmp_path / "hosts").read_bytes()

        def list_folder(self, path):
            return {}

        async def close(self):
            pass

    put(tmp_path / "hosts", "kept")
    team = await start_team({"environment": "vm"}, environments={"vm": lambda *_: Elsewhere()})
    (output,) = await use_tools(team.bob, model, call("read_file", path="notes"))
    assert "kept" in output
    team = await start_team({"environment": "box", "environments.box.image": "any"})
    assert (await team.bob.error("thread/start"))["data"]["reason"] == "settingUnsupported"


WITHOUT_PRIVILEGES = """
import asyncio, sys, turngate
async def main():
    async with app, app.connect(user=turngate.Principal("bob")) as bob:
        await bob.call("fs/writeFile", {"path": "/tmp/own", "dataBase64": "b3du"})
        for policy in ("readOnly", "dangerFullAccess"):
            command = ["sh", "-c", "cat /tmp/own; id -u; ls ../secret"]
            ran = await bob.call(
                "command/exec", {"command": command, "sandboxPolicy": {"type": policy}}
            )
            print(ran["stdout"], end="")
app = turngate.AppServer(workspaces=sys.argv[1])
asyncio.run(main())
"""


def test_a_server_needs_no_privileges_for_it(tmp_path):
    put(tmp_path / "team/secret", MARKER)
    as_user = ["unshare", "--map-user=1000", "--map-group=1000", sys.executable]
    ran = subprocess.run(
        [*as_user, "-c", WITHOUT_PRIVILEGES, tmp_path / "team"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (ran.stdout, ran.stderr) == ("own1000\n" * 2, "")


async def test_without_a_sandbox_a_team_has_no_server(start_team, monkeypatch):
    monkeypatch.setattr(Programs, "find", lambda *_: None)
    with pytest.raises(ListenError, match=r"cannot be kept apart.*bubblewrap"):
        await start_team()


def test_the_servers_own_files_are_covered_where_they_lie_among_the_programs():
    contents = enclosure_mounts.Contents({}, [], secret=["/usr/share", "/var"])
    options = " ".join(enclosure_mounts.mount_options(contents, "/bin/sh"))
    assert "--tmpfs /usr/share " in options
    assert "--tmpfs /var" not in options


def test_no_user_may_write_where_the_server_imports_from(monkeypatch):
    monkeypatch.syspath_prepend("/tmp")
    with pytest.raises(OSError, match="the server imports from /tmp"):
        enclosure_mounts.mount_options(enclosure_mounts.Contents({}, [], []), "/bin/sh")


def test_twin_files_in_two_users_tmp_are_not_taken_for_one(monkeypatch):
    """Each /tmp counts its inodes from the start, and a clock's tick is long."""
    read = disk.until_changed(lambda path: os.stat(path).st_dev)
    for device in (1, 2):
        twin = SimpleNamespace(st_dev=device, st_ino=2, st_ctime_ns=0, st_size=5)
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", lambda path, twin=twin: twin)
            assert read("/tmp/.env") == device
