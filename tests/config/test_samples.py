"""Files in the forms that people have, also as Windows editors save them."""

import codecs
from pathlib import Path

import pytest

from turngate.protocol.policy import WorkspaceWrite

SAMPLES = Path(__file__).parents[1] / "samples" / "config"


@pytest.fixture(params=["as written", "BOM and CRLF"])
def install(request, home, loader):
    async def load_sample(name):
        content = (SAMPLES / f"{name}.toml").read_bytes()
        if request.param != "as written":
            content = codecs.BOM_UTF8 + content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        (home / "config.toml").write_bytes(content)
        return await loader.load()

    return load_sample


@pytest.mark.parametrize("name", sorted(path.stem for path in SAMPLES.iterdir()))
async def test_a_write_through_a_link_adds_one_line_and_keeps_every_other_byte(
    name, install, home, client, tmp_path
):
    await install(name)
    real = (home / "config.toml").rename(tmp_path / "dotfile")
    (home / "config.toml").symlink_to(real)
    real.chmod(0o640)
    before = real.read_bytes()
    await client.call(
        "config/value/write", keyPath="model_verbosity", value="low", mergeStrategy="replace"
    )
    line = b'model_verbosity = "low"' + (b"\r\n" if b"\r\n" in before else b"\n")
    assert real.read_bytes().replace(line, b"", 1) == before
    assert (home / "config.toml").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    read = await client.call("config/read", includeLayers=True, cwd=".")
    assert read["config"]["model_verbosity"] == "low"


async def test_a_relay_named_openai_gets_none_of_its_credentials(install):
    config = await install("chat-wire-inline-table")
    relay = config.provider(config.settings.model_provider)
    assert (relay.wire_api, relay.http_headers) == ("chat", {"X-Demo": "two words"})
    assert (relay.env_key, relay.requires_openai_auth) == (None, False)
    assert list(config.table["mcp_servers"]) == ["notes"]


async def test_the_old_profile_form_applies_and_a_misplaced_key_does_not(install):
    config = await install("profile-multiline-japanese")
    assert (config.settings.model, config.settings.model_reasoning_effort) == ("demo-small", "low")
    assert config.sandbox.policy() == WorkspaceWrite(network_access=True)
    assert config.settings.developer_instructions is None
    assert [warning.range.start.line for warning in config.warnings] == [22]


async def test_windows_keys_stay_as_written(install):
    config = await install("windows-desktop-written")
    assert (config.settings.model, config.approval_policy) == ("demo-1.5", "never")
    assert config.sandbox.policy() == WorkspaceWrite()
    assert [*config.settings.projects] == [r"\\?\C:\Demo\one", r"C:\Demo\two words", r"c:\demo\one"]


async def test_hooks_and_literal_blocks_keep_their_backslashes(install):
    config = await install("hooks-array-of-tables")
    assert config.settings.developer_instructions.endswith("。\nDrafts live in .\\notes\\today.\n")
    assert list(config.table["hooks"]) == ["Stop", "PermissionRequest"]


async def test_a_list_of_hooks_is_dropped_with_its_line(install):
    config = await install("installer-written-hooks-list")
    warning, *roles = config.warnings
    for name, role in zip(("kit-sorter", "kit-counter"), roles, strict=True):
        assert role.summary.endswith(f"/{name}.toml: there is no such file")
    assert "config.toml:17: `hooks`" in warning.summary
    assert list(config.table) == ["features", "agents"]
