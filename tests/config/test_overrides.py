import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.config.keys import join_key, split_key
from turngate.config.overrides import parse_override


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model=demo", ("model", "demo")),
        (' model = "a=b" ', ("model", "a=b")),
        ("a.b=[1, true]", ("a.b", [1, True])),
        ("a={b=1}", ("a", {"b": 1})),
        ('projects."/a=b".trust_level=trusted', ('projects."/a=b".trust_level', "trusted")),
        ("a=1\nb=2", ("a", "1\nb=2")),
        ("a=", ("a", "")),
    ],
)
def test_a_value_is_toml_or_else_a_string(text, expected):
    assert parse_override(text) == expected


@pytest.mark.parametrize("text", ["model", "=1", "a..b=1", "a.=1", '"a=1'])
def test_a_malformed_override_says_how_to_write_one(text):
    with pytest.raises(ValueError, match=r"key=value|segments must not be empty"):
        parse_override(text)


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5))
def test_any_key_survives_joining_and_splitting(segments):
    key = join_key(*segments)
    assert split_key(key) == tuple(segments)
    assert parse_override(f"{key}=1") == (key, 1)


@given(st.text("a.=\"'\\ [{1\n"))
def test_any_text_gives_a_usable_key_or_a_value_error(text):
    key = "a"
    with contextlib.suppress(ValueError):
        key, _ = parse_override(text)
    assert all(split_key(key))
