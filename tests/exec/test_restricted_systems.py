"""The sandbox on systems that mask part of /proc, or forbid user namespaces."""

import asyncio
import errno
import json
import subprocess
from functools import partial

import pytest

from tests.support.programs import TURNGATE, require
from turngate.exec.sandbox.diagnosis import sandbox_failure
from turngate.testing import call


def within(*options):
    """The start of a command line that runs the rest on a system changed by these options."""
    return [require("bwrap"), "--unshare-user", "--dev-bind", "/", "/", *options]


def test_the_sandbox_starts_where_proc_is_masked_and_shows_no_process(environ, workspace):
    masked = within("--ro-bind", "/dev/null", "/proc/version")
    script = "ls /proc; cat /proc/*/environ /proc/*/cmdline; touch made"
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "t", "version": "1"}}},
        {"id": 2, "method": "command/exec", "params": {"command": ["sh", "-c", script]}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*masked, TURNGATE, "app-server"], env=environ, **pipes) as server:
        print(*map(json.dumps, requests), sep="\n", file=server.stdin, flush=True)
        reply = next(each for each in map(json.loads, server.stdout) if each.get("id") == 2)
        server.communicate()
    assert reply["result"]["stdout"].split() == ["cpuinfo", "loadavg", "meminfo", "stat", "uptime"]
    assert "Read-only file system" in reply["result"]["stderr"]


async def test_an_ordinary_users_command_runs_where_proc_is_masked(environ, workspace, model):
    model.reply(call("exec_command", cmd="id -u >made; ls /proc/1"))
    masked = within("--ro-bind", "/dev/null", "/proc/version", "--uid", "1000", "--gid", "1000")
    command = "exec", "--base-url", model.url, "-m", "m", "-s", "workspace-write", "go"
    run = partial(subprocess.run, env=environ, input=b"", capture_output=True)
    await asyncio.to_thread(run, [*masked, TURNGATE, *command])
    assert (workspace / "made").read_text() == "1000\n"
    assert "No such file" in model.requests[-1].outputs[0]


def test_doctor_names_the_kernels_limit_on_user_namespaces(environ, workspace):
    command = [*within("--disable-userns"), TURNGATE, "doctor"]
    said = subprocess.run(command, env=environ, capture_output=True, text=True).stdout
    assert "user.max_user_namespaces" in said


@pytest.mark.parametrize(
    ("said", "proc"),
    [
        ("Can't find source path /a/Can't mount proc on: Permission denied", True),
        ("Can't mount proc on /newroot/proc: Operation not permitted", False),
    ],
)
async def test_only_what_the_system_lacks_is_given_up(launcher, monkeypatch, said, proc):
    async def fail(_command):
        raise OSError(errno.ESTALE, f"bwrap: {said}")

    monkeypatch.setattr(launcher, "_attempt", fail)
    with pytest.raises(OSError, match="bwrap"):
        await launcher._start(None)
    assert launcher._proc_works == proc


APPARMOR = {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}
REFUSED = "bwrap: setting up uid map: Permission denied"


@pytest.mark.parametrize(
    ("files", "cause", "fix"),
    [
        (APPARMOR, REFUSED, "apparmor_parser -r"),
        (APPARMOR, "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "AppArmor"),
        (APPARMOR, "bwrap: Unknown option --bind-fd", "current bubblewrap"),
        ({"proc/sys/kernel/unprivileged_userns_clone": "0\n"}, REFUSED, "userns_clone=1"),
        ({".dockerenv": ""}, REFUSED, "seccomp=unconfined"),
    ],
)
def test_the_error_names_what_forbids_the_sandbox(tmp_path, files, cause, fix):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    message = sandbox_failure(cause, tmp_path)
    assert (cause in message, fix in message) == (True, True)
