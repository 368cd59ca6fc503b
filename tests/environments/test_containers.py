"""What a container adds to the contract: the sandbox's promises, limits, and no leftovers."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

import aiohttp
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.environments.conftest import IMAGE
from turngate.cli import doctor
from turngate.containers.command import ContainerCommand, new_marker
from turngate.containers.usage import Cgroup
from turngate.runtime import Supervisor
from turngate.testing import call
from turngate.tools.commands import add_host_rule

TOKEN = "ghp_" + "a1B2c3D4e5" * 4
PROFILE = """
default_permissions = "daily"
[permissions.daily]
extends = ":workspace"
filesystem.":workspace_roots".diary = "deny"
"""
needs_limits = pytest.mark.skipif(
    os.getuid() != 0 and not os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
    reason="rootless podman applies no limit on version 1 of cgroups",
)


@pytest.fixture
def workspace(monkeypatch):
    """One outside /tmp, whose name an engine's options must quote."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        (path := Path(folder, 'a,ro "b" $c=d:e')).mkdir()
        monkeypatch.chdir(path)
        yield path


async def emptied(folder):
    """Wait for a keeper, which tells nobody when it has finished."""
    async with asyncio.timeout(30):
        while any(folder.iterdir()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def test_credentials_stay_hidden_and_settings_read_only_even_if_they_come_later(
    work_in, workspace, environ, home, monkeypatch
):
    def another_users(*_):  # as is the loopback of a container of Docker's daemon
        raise PermissionError

    monkeypatch.setattr("turngate.exec.launcher.Launcher.loopback_of", another_users)
    environ |= {"HTTPS_PROXY": f"http://me:{TOKEN}@127.0.0.1:0", "SHOWN": "yes"}
    (workspace / ".git").mkdir()
    (workspace / ".git/config").write_text(f"[remote 'o']\nurl = https://me:{TOKEN}@example.test\n")
    (home / "skills").mkdir()
    (home / "skills/note").write_text("of the user's skills\n")
    work = await work_in("container", sandbox_reveal=["SHOWN"])
    await work.start()
    await work.run("httpd -p 127.0.0.1:8080")  # which could swap what is made from now on
    (workspace / "sub/.codex").mkdir(parents=True)
    (workspace / "sub/.env").write_text(f"PORT=80\nAPI_TOKEN={TOKEN}\n")
    (workspace / "id_ed25519").write_text(f"-----BEGIN OPENSSH PRIVATE KEY-----\n{TOKEN}\n")
    said = await work.run(
        f"cat sub/.env id_ed25519 .git/config /proc/1/environ {home}/skills/note; env; ls {home};"
        " for at in .git .codex .agents sub/.codex /bin; do touch $at/x || echo no $at; done;"
        " nc 127.0.0.1 8080 </dev/null"
    )
    assert TOKEN not in said
    assert all(each in said for each in ("PORT=80", "SHOWN=yes", "of the user's skills"))
    assert said.count("\nno ") == 5
    assert "Connection refused" in said
    assert "out of bounds" in await work.call("read_file", path="sub/.env")
    assert "not in a folder that the container shares" in await work.call("read_file", path="/etc")


@needs_limits
async def test_limits_and_a_profile_hold_and_an_ended_command_leaves_nothing(
    work_in, workspace, home
):
    (home / "config.toml").write_text(PROFILE)
    (workspace / "diary").write_text("dear diary")
    limits = {"environments.container.memory_mb": 32, "environments.container.pids": 20}
    work = await work_in("container", **limits)
    await work.start(sandbox=None)
    said = await work.run(
        "mkdir -p sub/.codex; echo kept >sub/.codex/note; cat diary; echo in tmp: $(ls /tmp).;"
        " dd if=/dev/zero of=/dev/null bs=200M count=1; echo dd: $?"
    )
    assert said == "Exit code: 0\nOutput:\nin tmp: .\nKilled\ndd: 137\n"
    assert {each.name for each in workspace.iterdir()} == {"diary", "sub"}
    listed = await work.user.call("thread/backgroundTerminals/list", threadId=work.thread)
    assert listed["data"] == []
    said = await work.run(
        "cat sub/.codex/*; rm sub/.codex/*; for n in $(seq 40); do sleep 9 & done"
    )
    assert all(each in said for each in ("kept\n", "Read-only file system", "can't fork"))


@needs_limits
async def test_a_threads_commands_are_held_to_the_limits_together(work_in):
    limits = {"environments.container.memory_mb": 64, "environments.container.pids": 20}
    work = await work_in("container", **limits)
    await work.start()
    hold = "dd if=/dev/zero bs={}M count=1 | sleep 60"
    await work.run(f"{hold.format(24)} & for n in 1 2 3 4; do sleep 60 & done")
    assert "over `memory_mb = 64`" in await work.run(hold.format(48))
    assert "over `pids = 20`" in await work.run("for n in $(seq 14); do sleep 60 & done; wait")
    listed = await work.user.call("thread/backgroundTerminals/list", threadId=work.thread)
    assert "bs=24M" in listed["data"][0]["command"]


def test_usage_is_read_from_a_containers_own_cgroup_in_version_2(tmp_path):
    (folder := tmp_path / "libpod-abc.scope").mkdir()
    (folder / "memory.stat").write_text(f"anon {3 << 20}\nfile {9 << 20}\nshmem {1 << 20}\n")
    (folder / "pids.current").write_text("7\n")
    cgroup = Cgroup.find("0::/libpod-abc.scope\n", "abc", tmp_path)
    assert cgroup.usage() == {"memory_mb": 4, "pids": 7}
    assert Cgroup.find("0::/user.slice\n", "abc", tmp_path) is None


async def test_a_threads_commands_share_a_loopback_and_tmp_and_leave_nothing(
    work_in, podman, home, workspace
):
    work = await work_in("container")
    await work.start()
    said = await work.run("echo served >/tmp/page; httpd -p 127.0.0.1:8080 -h /tmp")
    assert said == "Exit code: 0\nOutput:\n"
    fetch = "printf 'GET /page HTTP/1.0\\r\\n\\r\\n' | nc 127.0.0.1 8080"
    assert "served" in await work.run(fetch)
    forwarded = await work.user.call("turngate/port/forward", threadId=work.thread, port=8080)
    url = f"http://127.0.0.1:{forwarded['hostPort']}/page"
    async with aiohttp.ClientSession() as browser, browser.get(url) as response:
        assert await response.text() == "served\n"
    (workspace / ".env").write_text(f"API_TOKEN={TOKEN}\n")
    assert "refused" in await work.run(fetch)  # that server could hand the secret out
    first = work.thread
    await work.start()
    assert "refused" in await work.run(fetch)
    for thread in (first, work.thread):
        await work.user.call("thread/archive", threadId=thread)
    await emptied(home / "turngate/containers")
    assert await podman.containers() == []


async def test_the_only_way_out_is_the_proxy_unless_the_policy_opens_the_network(work_in, home):
    async def greet(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1") as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        direct = f"wget -Y off -qO- http://{address}/"
        by_proxy = f"wget -Y on -qO- http://{address}/"
        work = await work_in("container")
        await work.start()
        said = await work.run(f"{direct}; {by_proxy}")
        assert "Connection refused" in said
        assert f"Not reached: {address}" in said
        add_host_rule(home / "rules", address, "http", "allow")
        assert (await work.run(by_proxy)).endswith("hello")
        shutil.rmtree(home / "rules")
        await work.start(config={"sandbox_workspace_write.network_access": True})
        assert (await work.run(direct)).endswith("hello")


@pytest.mark.parametrize("keepers_die", [False, True])
async def test_nothing_outlives_a_killed_server(
    start_server, scripted_home, model, environ, podman, home, keepers_die
):
    environ.update(podman.variables)
    server = await start_server()
    client = await server.connect()
    config = {"environment": "box", "environments.box.image": IMAGE}
    thread = await client.start_thread(sandbox="workspace-write", config=config)
    model.reply(call("exec_command", cmd="setsid sleep 600 &"))
    await client.turn(thread, "go")
    assert len(await podman.containers()) == 2
    family = psutil.Process(server.pid).children(recursive=True)
    (sleep,) = (each for each in family if each.cmdline() == ["sleep", "600"])
    for each in family if keepers_die else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            if any("guardian.main" in word for word in each.cmdline()):
                each.suspend()  # or the server would see them end, and clean up itself
    await server.stop(signal.SIGKILL)
    if keepers_die:
        for each in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.status() == psutil.STATUS_STOPPED:
                    each.kill()
        assert await podman.containers()
        await (await start_server()).connect()
    await emptied(home / "turngate/containers")
    assert await podman.containers() == []
    assert not sleep.is_running() or sleep.status() == psutil.STATUS_ZOMBIE


async def test_a_missing_image_is_named_by_a_command_and_by_doctor(work_in):
    work = await work_in("container", **{"environments.gone.image": "localhost/gone"})
    await work.start(config={"environment": "gone"})
    assert "localhost/gone" in await work.run("true")
    services = work.user.app._services
    config = await services.config.load()
    good, bad = await asyncio.gather(
        *(doctor._container(services, config, name) for name in ("container", "gone"))
    )
    assert good.level == ("warn" if needs_limits.args[0] else "ok")
    assert (bad.level, "localhost/gone" in bad.text) == ("warn", True)


async def test_a_project_defines_no_environment_and_an_unknown_one_starts_no_thread(
    start_agent, workspace, home
):
    (home / "config.toml").write_text(f"[projects.'{workspace}']\ntrust_level = 'trusted'")
    (workspace / ".codex").mkdir()
    (workspace / ".codex/config.toml").write_text("environment = 'x'\nenvironments.x.image = 'y'")
    error = await (await start_agent()).error("thread/start")
    assert error["message"] == "There is no environment `x`; choose from local"


@given(st.lists(st.sampled_from([b"a", b"\n", b"\x1e", b"\xff"])), st.integers(1, 40), st.data())
def test_output_and_exit_code_arrive_whole_however_they_are_cut(parts, size, data):
    marker = new_marker()
    output = b"".join(parts)
    code = data.draw(st.integers(0, 255))
    stream = b"warning\n%s%s%s%03dlate" % (marker.encode(), output, marker.encode(), code)

    class Cut:
        pid = 1
        layout = None
        chunks = iter([stream[at : at + size] for at in range(0, len(stream), size)])

        async def read(self):
            return (chunk := next(self.chunks, None)) and ("stdout", chunk)

    async def follow():
        command = ContainerCommand(Cut(), marker, tasks := Supervisor("test"))
        await command.started()
        got = b""
        while chunk := await command.read():
            got += chunk[1]
        await tasks.join(1)
        return got, await command.wait()

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        assert loop.run_until_complete(follow()) == (output, code)
