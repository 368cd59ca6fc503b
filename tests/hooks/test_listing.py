"""Which hooks there are, and who can trust them."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.hooks.hooking import group, listed, trust, write_hooks
from turngate.exec.launcher import CommandResult
from turngate.hooks.events import EVENTS
from turngate.hooks.hook import Hook, HookOrigin, read_hooks
from turngate.hooks.verdict import read_verdict

SAMPLES = Path(__file__).parents[1] / "samples" / "config"


def hooks_of(events):
    return list(read_hooks(HookOrigin("file", Path("/file"), "user", events)))


async def statuses(client):
    return [(each["source"], each["trustStatus"]) for each in (await listed(client))["hooks"]]


async def test_a_hook_is_untrusted_then_trusted_then_modified(client, home):
    write_hooks(home, Stop="true")
    assert await statuses(client) == [("user", "untrusted")]
    await trust(client)
    assert await statuses(client) == [("user", "trusted")]
    write_hooks(home, Stop="false")
    assert await statuses(client) == [("user", "modified")]


async def test_a_project_cannot_trust_its_own_hooks(client, home, workspace):
    write_hooks(workspace / ".codex", Stop="true")
    assert await statuses(client) == []
    (home / "config.toml").write_text(f'[projects."{workspace}"]\ntrust_level = "trusted"\n')
    (hook,) = (await listed(client))["hooks"]
    state = f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n'
    (workspace / ".codex/config.toml").write_text(state)
    assert await statuses(client) == [("project", "untrusted")]


async def test_an_administrators_hooks_are_managed_and_may_be_the_only_ones(client, home):
    write_hooks(system := client.app._services.home.system, Stop="true")
    write_hooks(home, Stop="true")
    await trust(client, enabled=False)
    assert [each["enabled"] for each in (await listed(client))["hooks"]] == [True, False]
    required = '[[hooks.Stop]]\nhooks = [{type = "command", command = "true"}]\n'
    (system / "requirements.toml").write_text(f"allow_managed_hooks_only = true\n{required}")
    assert await statuses(client) == [("system", "managed")] * 2


async def test_the_samples_give_their_hooks(client, home):
    shutil.copy(SAMPLES / "hooks-array-of-tables.toml", home / "config.toml")
    asking, stop = (await listed(client))["hooks"]
    assert (asking["eventName"], stop["trustStatus"]) == ("permissionRequest", "untrusted")
    assert stop["command"] == r'echo -Text "$env:DEMO\notes\done.txt"'
    shutil.copy(SAMPLES / "installer-written-hooks-list.toml", home / "config.toml")
    entry = await listed(client)
    assert (entry["hooks"], ":17: `hooks`" in entry["warnings"][0]) == ([], True)


async def test_a_saved_file_reads_as_a_clean_one_and_a_broken_one_is_named(client, home):
    write_hooks(home, Stop="true")
    clean, file = await listed(client), home / "hooks.json"
    text = json.dumps(json.loads(file.read_text()), indent=1)
    file.write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert await listed(client) == clean
    file.write_text('{"hooks": {},}')
    (error,) = (await listed(client))["errors"]
    assert (error["path"], "trailing comma" in error["message"]) == (str(file), True)


async def test_what_cannot_run_is_warned_of_and_spoils_no_other(client, home):
    bad = [{"hooks": [{"type": "prompt"}]}, group(" "), 3, group("true", timeout=-1), group("ok")]
    write_hooks(home, Stop=bad, stop="true", PreToolUse=group("true", "("), SubagentStop="true")
    entry = await listed(client)
    keys = [each["key"].partition(":")[2] for each in entry["hooks"]]
    assert (keys, len(entry["warnings"])) == (["subagent_stop:0:0", "stop:4:0"], 6)


@pytest.mark.parametrize(
    ("matcher", "fitting"),
    [("", 3), ("*", 3), ("Edit", 1), ("Edit|Bash", 2), (".*Edit", 2), ("^Ba", 1), ("bash", 0)],
)
def test_names_match_exactly_and_patterns_anywhere(matcher, fitting):
    (hook,) = hooks_of({"PreToolUse": [group("true", matcher)]})
    assert sum(hook.matches([name]) for name in ("Bash", "Edit", "NotebookEdit")) == fitting


_KEYS = ["hooks", "matcher", "type", "command", "timeout", "decision", "hookSpecificOutput"]
_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["command", "block", "(", ""]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(_KEYS), inner),
    max_leaves=6,
)


@given(_JSON)
def test_any_definition_gives_hooks_or_warnings(value):
    found = hooks_of({"PreToolUse": [value, {"hooks": [value]}, group("true")]})
    assert isinstance(found[-1], Hook)
    assert len(found) >= 2


@given(
    st.sampled_from([*EVENTS]),
    st.integers(0, 3),
    _JSON.map(json.dumps).map(str.encode) | st.binary(),
)
def test_any_output_gives_a_verdict_and_only_some_events_block(event, code, stdout):
    (hook,) = hooks_of({event: [group("true")]})
    verdict = read_verdict(hook, CommandResult(code, stdout, b"\xff"))
    if code:
        assert verdict.status == ("blocked" if code == 2 and hook.event.blocks else "failed")
    assert hook.event.blocks or verdict.status != "blocked"


@pytest.mark.parametrize("method", ["thread/start", "thread/resume", "thread/fork"])
async def test_the_uis_flag_to_bypass_trust_runs_no_hook_and_says_so(user, home, workspace, method):
    write_hooks(home, Stop="touch hooked")
    first = await user.start_thread()
    await user.turn(first, "hi")
    opened = await user.call(method, threadId=first, config={"bypass_hook_trust": True})
    await user.turn(opened["thread"]["id"], "hi")
    assert sum("bypass-hook-trust" in each["message"] for each in user.seen("warning")) == 1
    assert not (workspace / "hooked").exists()
