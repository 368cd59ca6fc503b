import asyncio
import codecs

import pytest

from turngate.auth.account import NoCredentialError
from turngate.auth.credentials import Credentials
from turngate.config.home import Home

STORED = b'{"auth_mode": "apikey",\r\n "OPENAI_API_KEY": "sk-stored"}\r\n'


@pytest.fixture
def credentials(home, environ):
    return Credentials(Home(home, environ), environ)


@pytest.mark.parametrize(
    "saved", [STORED, codecs.BOM_UTF8 + STORED, b'{"OPENAI_API_KEY": "sk-stored\\n"}']
)
async def test_the_environment_wins_over_the_stored_key(credentials, home, environ, saved):
    (home / "auth.json").write_bytes(saved)
    environ["OPENAI_API_KEY"] = " "
    assert await credentials.openai_key() == "sk-stored"
    environ["OPENAI_API_KEY"] = "sk-exported\r"
    assert await credentials.openai_key() == "sk-exported"
    assert (home / "auth.json").read_bytes() == saved


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b"{}", "no OpenAI key"),
        (b'{"auth_mode": "chatgpt", "OPENAI_API_KEY": "sk-secret"}', "only Codex can use"),
        (b'{"OPENAI_API_KEY": null, "tokens": {"id_token": "sk-secret"}}', "only Codex can use"),
        (b'{"OPENAI_API_KEY": "sk-secret', "Cannot read"),
        (b"\xff\xfe", "Cannot read"),
    ],
)
async def test_a_file_of_no_use_is_explained_and_not_quoted(credentials, home, saved, words):
    (home / "auth.json").write_bytes(saved)
    with pytest.raises(NoCredentialError, match=f"{words}.*OPENAI_API_KEY") as caught:
        await credentials.openai_key()
    assert "sk-secret" not in str(caught.value)


async def test_a_login_wins_over_the_environment_until_the_logout(credentials, environ):
    environ["OPENAI_API_KEY"] = "sk-exported"
    await credentials.store_key(" sk-typed\r\n")
    assert await credentials.openai_key() == "sk-typed"
    assert (await credentials.log_out()).mode == "apikey"
    assert await credentials.openai_key() == "sk-exported"


async def test_a_logout_stops_the_fallback_and_leaves_its_file(credentials, home, environ):
    (home / "auth.json").write_bytes(STORED)
    assert await credentials.log_out() is None
    with pytest.raises(NoCredentialError, match="logged out"):
        await Credentials(Home(home, environ), environ).openai_key()
    assert (home / "auth.json").read_bytes() == STORED


async def test_the_key_is_private_and_a_logout_erases_it(credentials, home):
    await credentials.store_key("sk-typed")
    [file] = (home / "turngate").iterdir()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    await credentials.log_out()
    assert "sk-typed" not in file.read_text()


async def test_a_damaged_login_bills_no_other_account(credentials, home, environ):
    environ["OPENAI_API_KEY"] = "sk-exported"
    await credentials.store_key("sk-typed")
    (home / "turngate/credentials.json").write_text('{"api_key": "sk-typ')
    with pytest.raises(NoCredentialError, match=r"Cannot read .*credentials\.json"):
        await credentials.openai_key()
    await credentials.store_key("sk-new")
    assert await credentials.openai_key() == "sk-new"


@pytest.mark.logs_errors
async def test_each_change_is_signalled_once_to_every_listener(credentials, home, environ):
    heard, other = [], Credentials(Home(home, environ), environ)
    credentials.on_change += [lambda: 1 / 0, lambda: heard.append(None)]
    await credentials.store_key("sk-1")
    await credentials.store_key("sk-1")
    assert len(heard) == 1
    await other.store_key("sk-2")
    keys = await asyncio.gather(*(credentials.openai_key() for _ in range(5)))
    assert (set(keys), len(heard)) == ({"sk-2"}, 2)


async def test_a_second_logout_elsewhere_ends_a_login_in_memory(credentials, home, environ):
    await credentials.log_out()
    assert await credentials.hold("sk-1")
    await Credentials(Home(home, environ), environ).log_out()
    assert await credentials.account() is None
