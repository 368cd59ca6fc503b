import itertools
import json

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.importer.other_agent import SAMPLES, item, put
from turngate.config.home import Home
from turngate.importer.detection import chosen_plan
from turngate.importer.paths import ImportPaths
from turngate.importer.recorder import Recorder, State
from turngate.importer.transcript import ChatFile, Position
from turngate.protocol.imports import MigrationItem
from turngate.skills.skill import parse_skill
from turngate.store.records import ItemRecord

reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
CHAT = b"".join(path.read_bytes() for path in sorted(SAMPLES.glob("*/**/*.jsonl")))
WORDS = st.sampled_from(
    [
        "env",
        "hooks",
        "Stop",
        "command",
        "type",
        "matcher",
        "sandbox",
        "enabled",
        "enabledPlugins",
        "a@b",
        "b",
        "source",
        "path",
        "extraKnownMarketplaces",
        "mcpServers",
        "disabledMcpjsonServers",
        "url",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


def items_of(path, *versions):
    """After importing each version of the file in turn, with the bookmark stored in between."""
    position, state, numbers, items = Position(), State(), itertools.count(1), {}
    for content in versions:
        transcript = ChatFile(str(put(path, content)), position)
        state = msgspec.json.decode(msgspec.json.encode(state), type=State)
        recorder = Recorder("/", numbers.__next__, state)
        while not transcript.at_end:
            for event in transcript.read():
                recorder.add(event)
        items |= {each.seq: each.body for each in recorder.take() if isinstance(each, ItemRecord)}
    return [json.loads(items[seq]) | {"id": None} for seq in sorted(items)]


def plan_of(root, kind):
    place = ImportPaths(Home(None, {"HOME": str(root)}), None, None)
    return chosen_plan(place, msgspec.convert(item(kind), MigrationItem))


@reusing_files
@given(st.integers(0, len(CHAT)))
def test_a_chat_imported_in_two_parts_equals_the_whole(tmp_path, cut):
    assert items_of(tmp_path / "a", CHAT[:cut], CHAT) == items_of(tmp_path / "a", CHAT)


@reusing_files
@given(st.integers(0, len(CHAT)), st.binary(max_size=4))
def test_damage_to_a_chat_costs_no_more_than_its_lines(tmp_path, at, noise):
    damaged = items_of(tmp_path / "a", CHAT[:at] + noise + CHAT[at + 1 :])
    assert len(damaged) >= len(items_of(tmp_path / "a", CHAT)) - 4


@reusing_files
@given(st.dictionaries(WORDS, VALUES, max_size=4), st.integers(0, 1))
def test_any_settings_give_steps_or_reasons(tmp_path, table, cut):
    for name in (".claude/settings.json", ".claude.json"):
        put(tmp_path / name, json.dumps(table)[cut:])
    for kind in ("CONFIG", "HOOKS", "PLUGINS", "MCP_SERVER_CONFIG"):
        plan = plan_of(tmp_path, kind)
        assert msgspec.json.encode(plan.omissions)
        assert plan.omissions or not cut or kind in ("HOOKS", "PLUGINS")


@reusing_files
@given(st.text(max_size=20), st.text(max_size=20))
def test_any_command_gives_a_skill_that_loads_or_a_reason(tmp_path, value, body):
    text = f"---\ndescription: {value}\narguments: {value}\n---\n{body}"
    put(tmp_path / ".claude/commands/c.md", text)
    plan = plan_of(tmp_path, "COMMANDS")
    assert len(plan.steps) + len(plan.omissions) == 1
    for step in plan.steps:
        assert parse_skill(step.work[-1].content, "", "", "user").listing.name == "source-command-c"
        assert step.work[-1].content.endswith(body.encode())
