import itertools
import re

from hypothesis import given
from hypothesis import strategies as st

from turngate.agent.pairing import paired
from turngate.agent.streamed_message import PlanSplitter
from turngate.providers.history import Message, Text, ToolCall, ToolOutput
from turngate.tools.tool import flat_name

WORDS = ["<proposed_plan>", "</proposed_plan>", "<", "<proposed", "</", "a", "\n", ">"]


@given(st.lists(st.sampled_from(WORDS)).map("".join), st.integers(1, 20))
def test_a_plan_is_found_however_the_text_is_split(text, size):
    splitter = PlanSplitter()
    pieces = [
        piece for at in range(0, len(text), size) for piece in splitter.feed(text[at : at + size])
    ]
    pieces += splitter.feed("", last=True)
    plan = re.compile(r"<proposed_plan>(.*?)(?:</proposed_plan>|\Z)", re.DOTALL)
    assert "".join(piece for inside, piece in pieces if inside) == "".join(plan.findall(text))
    assert "".join(piece for inside, piece in pieces if not inside) == plan.sub("", text)


ENTRIES = st.one_of(
    st.builds(Message, st.sampled_from(["user", "assistant"]), st.just([Text("x")])),
    st.builds(ToolCall, st.sampled_from("abc"), st.just("f"), st.just("{}")),
    st.builds(ToolOutput, st.sampled_from("abcd"), st.just([Text("out")])),
)


@given(st.lists(ENTRIES, max_size=14))
def test_any_history_is_sent_with_each_step_followed_by_its_outputs(history):
    result, due = paired(history), []
    for earlier, entry in itertools.pairwise([None, *result]):
        if isinstance(entry, ToolOutput):
            assert entry.call_id == due.pop(0)
        elif isinstance(earlier, ToolOutput) or getattr(entry, "role", None) == "user":
            assert due == []
        if isinstance(entry, ToolCall):
            due.append(entry.call_id)
    assert due == []
    assert [e for e in result if type(e) is not ToolOutput] == [
        e for e in history if type(e) is not ToolOutput
    ]


@given(
    st.sets(st.tuples(*[st.text("a_.é", max_size=4) | st.text("ab", min_size=60)] * 2), max_size=30)
)
def test_flat_names_fit_every_provider_and_never_collide(names):
    flat = {flat_name(*parts) for parts in names}
    assert len(flat) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in flat)
