import codecs

import pytest

from turngate.auth.credentials import Credentials, NoCredentialError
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
