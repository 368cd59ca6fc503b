import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.skills.front_matter import FrontMatterError, parse_document


@pytest.mark.parametrize("start", ["", "\ufeff", "\n\n"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", "\r", " \n"])
def test_marks_and_line_ends_change_no_field_and_the_body_stays(start, end):
    text = start + end.join(["---", "name: 12", "description: >-", "  one", "---", "body", "---"])
    fields, body = parse_document(text.encode())
    assert (fields["name"], fields["description"].strip(), body) == ("12", "one", f"body{end}---")


@pytest.mark.parametrize(
    ("yaml", "fields"),
    [
        ("hint: [a] [b]\ntools: [a, b]", {"hint": "[a] [b]", "tools": ["a", "b"]}),
        ("a:\xa0pasted\nb: c", {"a": "pasted", "b": "c"}),
        ('a: "Fast" mode: on', {"a": '"Fast" mode: on'}),
        ("a: first\n  second: line\nb: c", {"a": "first second: line", "b": "c"}),
        ("a: `x`\nb: |\n  k: v: w", {"a": "`x`", "b": "k: v: w\n"}),
        ("a:\n  - n: 例: 山\n    r: true", {"a": [{"n": "例: 山", "r": "true"}]}),
    ],
)
def test_prose_that_is_not_yaml_is_read_as_text(yaml, fields):
    assert parse_document(f"---\n{yaml}\n---\n".encode()).fields == fields


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"---\na: b\n", "never ends"),
        (b"---\na: b\nstray\nc: d\n---\n", "line 3"),
        (b"---\n- a\n---\n", "key: value"),
        (b"---\na: caf\xe9\n---\n", "line 2 is not UTF-8"),
        (b"---\n" + b"- " * 2000 + b"\n---\n", "invalid YAML"),
        (b"---\na: " + b"x" * 40_000 + b"\n---\n", "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_names_its_cause(content, cause):
    with pytest.raises(FrontMatterError, match=cause):
        parse_document(content)


@given(st.text("ab:-#[]{}&*!|>'\"\\U%?, \t\r\n\x00é"))
def test_any_text_gives_fields_or_the_parsers_own_error(yaml):
    with contextlib.suppress(FrontMatterError):
        assert isinstance(parse_document(f"---\n{yaml}\n---\n".encode()).fields, dict)


@given(st.lists(st.text("abé\"'`[],:", min_size=1), min_size=1))
def test_a_description_with_a_colon_keeps_every_character(words):
    prose = f"Use when: {' '.join(words)}"
    assert parse_document(f"---\nd: {prose}\n---".encode()).fields == {"d": prose}
