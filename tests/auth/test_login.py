import asyncio
import subprocess
import sys

import pytest

from tests.support.programs import TURNGATE

LOGIN = "account/login/start"
SDK_SESSION = """
import sys
from openai_codex import Codex, CodexConfig

with Codex(CodexConfig(codex_bin=sys.argv[1], config_overrides=(sys.argv[2],))) as codex:
    assert codex.account().account is None
    codex.login_api_key("sk-sdk")
    assert codex.account().account.root.type == "apiKey"
    assert codex.thread_start().run("hi").final_response == "ok"
    codex.logout()
    assert codex.account().account is None
"""


@pytest.fixture
async def user(start_app, connect, model):
    return await connect(await start_app(config={"openai_base_url": model.url}))


@pytest.fixture
def command(environ):
    def run(*arguments, stdin=b""):
        options = {"input": stdin, "env": environ, "capture_output": True}
        return asyncio.to_thread(subprocess.run, [TURNGATE, *arguments], **options)

    return run


async def test_a_login_replies_then_tells_every_client_and_is_used(user, connect, model):
    other = await connect(user.app)
    assert await user.call(LOGIN, type="apiKey", apiKey="sk-typed") == {"type": "apiKey"}
    await other.notified("account/updated", authMode="apikey")
    order = [each.get("method") for each in user.messages[1:]]
    assert order == [None, "account/login/completed", "account/updated"]
    await user.turn(thread := await user.start_thread(), "hi")
    assert model.requests[0].headers["authorization"] == "Bearer sk-typed"
    await user.call("account/logout")
    await other.notified("account/updated", authMode=None)
    assert "logged out" in (await user.turn(thread, "hi"))["error"]["message"]


async def test_a_logout_tells_the_truth_about_the_environment(user, environ, command):
    environ["OPENAI_API_KEY"] = "sk-exported"
    await user.call("account/logout")
    assert (await user.notified("account/updated"))["authMode"] == "apikey"
    assert (await user.call("account/read"))["account"] == {"type": "apiKey"}
    assert b"OPENAI_API_KEY is set" in (await command("logout")).stdout


@pytest.mark.parametrize("key", ["", " \n", "sk-secret two", "sk-secret\nb", "sk-secret…"])
async def test_a_bad_key_is_refused_unquoted_and_the_old_one_stays(user, key):
    await user.call(LOGIN, type="apiKey", apiKey="sk-good")
    message = (await user.error(LOGIN, type="apiKey", apiKey=key))["message"]
    assert ("one word" in message, "sk-secret" in message) == (True, False)
    assert await user.app._services.credentials.openai_key() == "sk-good"


@pytest.mark.parametrize("kind", ["chatgpt", "chatgptDeviceCode", "amazonBedrock"])
async def test_a_sign_in_that_needs_a_cloud_names_what_to_use(user, kind):
    assert "--with-api-key" in (await user.error(LOGIN, type=kind))["message"]
    assert await user.call("account/login/cancel", loginId="1") == {"status": "notFound"}


@pytest.mark.parametrize(
    "setting", ['forced_login_method = "chatgpt"', 'cli_auth_credentials_store = "keyring"']
)
async def test_a_setting_that_forbids_the_key_file_is_honoured(user, home, setting):
    (home / "config.toml").write_text(setting)
    error = await user.error(LOGIN, type="apiKey", apiKey="sk-1")
    assert error["data"]["reason"] == "loginNotAllowed"


async def test_an_ephemeral_key_stays_off_the_disk(user, home):
    (home / "config.toml").write_text('cli_auth_credentials_store = "ephemeral"')
    await user.call(LOGIN, type="apiKey", apiKey="sk-1")
    assert await user.app._services.credentials.openai_key() == "sk-1"
    assert not (home / "turngate/credentials.json").exists()


async def test_a_login_that_cannot_be_saved_is_an_error(user, home):
    (home / "turngate/credentials.json").mkdir(parents=True)
    error = await user.error(LOGIN, type="apiKey", apiKey="sk-1")
    assert (error["data"]["reason"], user.seen("account/updated")) == ("credentialsNotSaved", [])


async def test_the_commands_take_effect_in_a_running_server(user, model, command):
    signals = []
    user.app._services.credentials.on_change.append(lambda: signals.append(None))
    assert (await user.call("account/read"))["account"] is None
    done = await command("login", "--with-api-key", stdin=b"\xef\xbb\xbfsk-piped\r\n")
    assert (done.returncode, b"sk-piped" in done.stdout + done.stderr) == (0, False)
    await user.turn(await user.start_thread(), "hi")
    assert model.requests[0].headers["authorization"] == "Bearer sk-piped"
    assert (await command("logout")).stdout == b"Logged out.\n"
    assert (await user.call("account/read"))["account"] is None
    assert [each["authMode"] for each in user.seen("account/updated")] == ["apikey", None]
    assert len(signals) == 2


async def test_a_key_on_the_command_line_is_refused_and_not_repeated(command):
    done = await command("login", "--with-api-key", "sk-secret")
    assert (done.returncode, b"pipe" in done.stderr, b"sk-" in done.stderr) == (2, True, False)


async def test_the_official_sdk_logs_in_and_out(environ, model, workspace):
    # In a process of its own, since the SDK leaves its pipes open.
    argv = [sys.executable, "-c", SDK_SESSION, TURNGATE, f'openai_base_url="{model.url}"']
    await asyncio.to_thread(subprocess.run, argv, env=environ, check=True, timeout=60)
    assert model.requests[0].headers["authorization"] == "Bearer sk-sdk"
