"""`.mcp.json` to `[mcp_servers]`."""

import copy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.config.json_file import read_json
from turngate.config.mcp_json import convert_mcp_json

SAMPLES = Path(__file__).parents[1] / "samples"
ATLAS = {"url": "https://example.invalid/atlas"}


def converted(name):
    return convert_mcp_json(read_json(SAMPLES / name).table)


def test_the_samples_give_their_servers():
    notes = converted("claude/mcp/env-placeholders.mcp.json").servers["notes"]
    assert (notes["env_vars"], "env" in notes) == (["NOTES_HOST", "NOTES_TOKEN"], False)
    mixed = converted("claude/mcp/mixed-http-stdio.mcp.json")
    assert (list(mixed.servers), mixed.left_out) == (
        ["shelf", "clock", "word-count-tool", "win-tool"],
        [],
    )
    assert mixed.servers["word-count-tool"]["env"]["COUNT_SPACES"] == "false"
    atlas = converted("claude/mcp/header-default-empty.mcp.json").servers["atlas"]
    assert atlas == ATLAS | {"env_http_headers": {"Authorization": "ATLAS_KEY"}}
    assert list(converted("claude/mcp/no-wrapper.mcp.json").servers) == ["almanac"]
    servers, left_out = converted("cursor/mcp.json")
    assert servers["atlas"] == ATLAS | {"bearer_token_env_var": "ATLAS_KEY"}
    assert left_out == [("notes", "`${workspaceFolder}` and `envFile` cannot be carried over")]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"type": "sse", "url": "u"}, "only stdio and HTTP"),
        ({"command": "x", "disabled": True}, "switched off"),
        ({"command": "x", "enabled": False}, "switched off"),
        ({"command": "x", "env": {"A": "${B}"}}, "`${B}`"),
        ({"command": "${CLAUDE_PLUGIN_ROOT}/x"}, "`${CLAUDE_PLUGIN_ROOT}`"),
        ({"url": "u", "headers": {"X": "Bearer ${A}"}}, "`${A}`"),
        ({"url": "u", "headers": {"X": "${A}"}, "env_http_headers": 1}, "env_http_headers"),
        ({"command": ["x"]}, "Expected `str`"),
        ({}, "needs a `command`"),
    ],
)
def test_what_is_left_out_has_its_reason(entry, reason):
    servers, (left_out,) = convert_mcp_json({"one": entry})
    assert (servers, left_out.name, reason in left_out.reason) == ({}, "one", True)


def test_lists_of_switches_and_unknown_keys_are_reported():
    document = {name: {"command": "x", "autoApprove": []} for name in "abc"}
    servers, left_out = convert_mcp_json(document, only=["a", "b"], disabled=["b"])
    assert (list(servers), [name for name, _ in left_out]) == (["a"], ["a.autoApprove", "b", "c"])


def test_headers_of_both_spellings_are_kept():
    entry = {"url": "u", "http_headers": {"A": "1"}, "headers": {"B": 2}}
    assert convert_mcp_json({"s": entry}).servers["s"]["http_headers"] == {"A": "1", "B": "2"}


_KEYS = st.sampled_from(["command", "url", "args", "env", "headers", "type", "cwd", "http_headers"])
_LEAVES = (
    st.none() | st.integers() | st.sampled_from(["x", "http", "${cwd}", "${PLUGIN_ROOT}", "${"])
)
_VALUES = st.recursive(
    _LEAVES, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=4
)


@given(st.dictionaries(_KEYS, _VALUES))
def test_any_entry_is_converted_with_no_placeholder_or_reported(entry):
    before = copy.deepcopy(entry)
    servers, left_out = convert_mcp_json({"s": entry}, "/root")
    assert ("s" in servers) != ("s" in dict(left_out))
    assert ("${" in str(servers), entry) == (False, before)
