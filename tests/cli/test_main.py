import json
import os
import subprocess
import sys
import tomllib

import pytest

from tests.support.programs import CODEX
from turngate.cli import app_server, settings
from turngate.cli.main import parse
from turngate.cli.process import UsageError
from turngate.version import PROTOCOL_VERSION, RELEASE

HELLO = b'{"id":1,"method":"initialize","params":{"clientInfo":{"name":"t","version":"1"}}}\n'


def overrides(line):
    arguments = parse(line.split())
    return settings.overrides(arguments.config, settings.from_flags(arguments))


async def test_the_version_names_the_release_and_the_protocol(turngate):
    outcome = await turngate("--version")
    assert outcome == (0, f"turngate {RELEASE} (app-server protocol {PROTOCOL_VERSION})\n", "")


@pytest.mark.parametrize("command", ["app-server", "stop", "service", "trust"])
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: turngate {command} [-h] [-c KEY=VALUE]")


def test_overrides_apply_in_order_on_both_sides_of_the_command():
    found = overrides("-c a.b=1 --config a={} app-server -c a.b=2 -c model=x -m y --profile p")
    assert list(found.items()) == [("a", {}), ("a.b", 2), ("model", "y"), ("profile", "p")]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("app-server -c model", "key=value"),
        ("app-server --api-key-env KEY", "--base-url"),
        ("app-server --base-url localhost:8080", "http://"),
        ("app-server --base-url http://[::1", "http://"),
    ],
)
def test_a_wrong_setting_is_explained(line, advice):
    with pytest.raises(UsageError, match=advice):
        overrides(line)


@pytest.mark.parametrize(
    ("flags", "content", "advice"),
    [
        ("--ws-token-file F", b"key", "needs --ws-auth capability-token"),
        ("--ws-auth capability-token", b"", "either"),
        ("--ws-auth capability-token --ws-token-file F --ws-token-sha256 ab", b"key", "either"),
        ("--ws-auth capability-token --ws-token-file F --ws-issuer us", b"key", "needs --ws-auth"),
        ("--ws-auth capability-token --ws-token-file F", b"\r\n", "empty"),
        ("--ws-auth capability-token --ws-token-file F", b"two\nlines", "one line"),
        ("--ws-auth capability-token --ws-token-file F", "key".encode("utf-16"), "not UTF-8"),
        ("--ws-auth capability-token --ws-token-file missing", b"", "cannot read"),
        ("--ws-auth capability-token --ws-token-sha256 abc", b"", "64 hex"),
        ("--ws-auth signed-bearer-token", b"", "--ws-shared-secret-file"),
        ("--ws-auth signed-bearer-token --ws-shared-secret-file F", b"s" * 31, "32 bytes"),
    ],
)
async def test_a_token_that_would_not_protect_is_refused(workspace, flags, content, advice):
    (workspace / "F").write_bytes(content)
    arguments = parse(["app-server", *flags.split()])
    with pytest.raises(UsageError, match=advice):
        await app_server.run(arguments)


async def test_a_public_address_without_a_token_does_not_start(turngate):
    status, out, log = await turngate("app-server", "--listen", "ws://0.0.0.0:0")
    assert (status, out, log.count("\n")) == (1, "", 1)
    assert "--ws-auth" in log


async def test_the_default_socket_is_ours_and_the_attach_line_names_it(start_server, socket_folder):
    server = await start_server("unix://", env={"CODEX_HOME": str(socket_folder)})
    assert server.url == f"unix://{socket_folder}/turngate/app-server.sock"
    assert await server.logged(f"codex --remote {server.url}\n")
    assert await server.stop() == 0
    assert not os.path.exists(server.url.removeprefix("unix://"))


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("ws://127.0.0.1:4500", "ws://127.0.0.1:4500"),
        ("ws://0.0.0.0:4500", "ws://127.0.0.1:4500"),
        ("ws://[::]:4500", "ws://[::1]:4500"),
        ("ws://192.0.2.1:4500", "wss://YOUR_TLS_PROXY"),
    ],
)
def test_the_attach_line_has_an_address_that_the_ui_sends_a_token_to(url, address):
    assert app_server.address_for_the_ui(url) == address


async def test_the_attach_line_names_the_bundled_ui_if_the_path_has_none(start_server, tmp_path):
    server = await start_server("ws://127.0.0.1:0", env={"PATH": str(tmp_path)})
    assert await server.logged(f"{CODEX} --remote {server.url}\n")


async def test_a_file_that_takes_a_users_token_becomes_private(launch, tmp_path):
    file = tmp_path / "ben.token"
    with file.open("wb") as stdout:
        file.chmod(0o644)
        await (await launch("user", "add", "ben", stdout=stdout)).communicate()
    assert (file.stat().st_mode & 0o777, len(file.read_text().split())) == (0o600, 1)


async def test_nothing_heavy_loads_before_the_first_reply(launch):
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    merged = ["sh", "-c", 'exec "$0" -m turngate app-server 2>&1', sys.executable]
    process = await launch(program=merged, env=environment)
    process.stdin.write(HELLO)
    before = (await process.stdout.readuntil(b'{"id":1')).decode()
    process.stdin.close()
    await process.communicate()
    loaded = {line.rpartition("|")[2].strip() for line in before.splitlines()}
    assert "msgspec" in loaded
    assert loaded.isdisjoint(["aiohttp", "apsw", "jwt", "rich", "tomlkit", "yaml", "http.client"])


def test_neither_an_unread_log_nor_a_stuck_thread_holds_the_process():
    program = """
import asyncio, logging, threading
from turngate.cli import process

async def command():
    asyncio.get_running_loop().run_in_executor(None, threading.Event().wait)
    for _ in range(3000):
        logging.warning("x" * 1000)
    return 7

process.run(command)
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        assert process.wait(20) == 7


async def test_trust_does_not_reach_up_to_an_empty_git_folder(turngate, workspace, home):
    (workspace / ".git").mkdir()
    (project := workspace / "project").mkdir()
    assert (await turngate("trust", project)).status == 0
    assert list(tomllib.loads((home / "config.toml").read_text())["projects"]) == [str(project)]


async def test_trust_makes_a_projects_config_load(turngate, start_server, workspace, home):
    (workspace / ".codex").mkdir()
    (workspace / ".codex" / "config.toml").write_text('model = "the-projects"')
    client = await (await start_server()).connect()
    assert "the-projects" not in json.dumps(
        (await client.call("config/read", cwd=str(workspace)))["config"]
    )
    status, out, _ = await turngate("trust")
    assert (status, str(workspace) in out) == (0, True)
    saved = tomllib.loads((home / "config.toml").read_text())
    assert saved == {"projects": {str(workspace): {"trust_level": "trusted"}}}
    read = await client.call("config/read", cwd=str(workspace))
    assert read["config"]["model"] == "the-projects"
