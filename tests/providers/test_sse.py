import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.providers.model import ProviderError
from turngate.providers.sse import EventSplitter

lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1).map(str.encode)


@given(
    st.lists(st.lists(lines, min_size=1, max_size=3), max_size=5),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([[], [b": data: ping"], [b"event: x", b"id: 1"], [b": ping", b"", b""]]),
    st.sampled_from([b"", codecs.BOM_UTF8]),
    st.integers(1, 60),
)
def test_line_ends_comments_and_chunk_borders_change_nothing(events, end, noise, mark, size):
    written = [line for data in events for line in [*noise, *(b"data: " + d for d in data), b""]]
    body, splitter = mark + b"".join(line + end for line in written), EventSplitter()
    found = [
        data for at in range(0, len(body), size) for data in splitter.feed(body[at : at + size])
    ]
    assert found == [b"\n".join(data) for data in events]


def test_the_space_after_the_colon_is_optional():
    assert EventSplitter().feed(b"data:a\n\ndata:\n\ndata: b\n\ndata: c") == [b"a", b"b"]


def test_other_fields_among_an_events_data_are_passed_over():
    body = b"data:  a\nid: 1\n: ping\ndata:b\nevent: x\n\ndata:\nid: 2\n\n"
    assert EventSplitter().feed(body) == [b" a\nb"]


def test_the_limit_is_on_one_event_and_not_on_the_stream(monkeypatch):
    monkeypatch.setattr("turngate.providers.sse.MAX_EVENT_BYTES", 100)
    splitter = EventSplitter()
    assert len(splitter.feed(b"data: x\n\n" * 100)) == 100
    with pytest.raises(ProviderError, match="over 100"):
        splitter.feed(b"data: x\n" * 100)
