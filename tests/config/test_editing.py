import tomllib

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from turngate.config.editing import rewrite
from turngate.config.tables import leaves, replaced

AWKWARD = '''# top
a.b = 1 # dotted
c = { a = 1, b = { c = 2 } }
"d.e" = """
[a]
b = 1
"""

[[b.c]]
a = 1
[b.c.b]
a = [
  1, # one
]

[a.c.a] # apart
b = 'x'

[[b.c]]
a = 2 # second
# end'''

keys = st.sampled_from(["a", "b", "c", "d.e", 'é \\"'])
scalars = st.booleans() | st.integers(-9, 9) | st.text(max_size=4)
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=3), max_leaves=8
)
tables = st.dictionaries(keys, values, max_size=4)


def edit(text, key, value):
    old = tomllib.loads(text)
    return rewrite(text, old, replaced(old, tuple(key.split(".")), value))


@pytest.mark.parametrize(
    ("before", "key", "value", "after"),
    [
        ("a  =  1   # why\n", "a", "x", 'a  =  "x"   # why\n'),
        ("a = 1\n", "a", True, "a = true\n"),
        ("a = 1", "b", 2, "a = 1\nb = 2\n"),
        ("a = 1\r\n", "t.b", 2, "a = 1\r\n\r\n[t]\r\nb = 2\r\n"),
        ("a = 1\n\n# on t\n[t]\n", "b", 2, "a = 1\nb = 2\n\n# on t\n[t]\n"),
        ("t.a = 1\n", "t.b", 2, "t.a = 1\nt.b = 2\n"),
        ("t = { a='x', b = 1 } # c\n", "t.b", 2, "t = { a='x', b = 2 } # c\n"),
        ("[t]\na = 1\n# keep\n[u]\n", "t", None, "# keep\n[u]\n"),
        ("[[s]]\na = 1 # c\n[u]\n", "s", [{"a": 2}], "[[s]]\na = 2 # c\n[u]\n"),
        ("[[s]]\na = 1\n[u]\n[[s]]\n", "u.b", 2, "[[s]]\na = 1\n[u]\nb = 2\n[[s]]\n"),
    ],
)
def test_an_edit_touches_only_its_own_statement(before, key, value, after):
    assert edit(before, key, value) == after


@settings(max_examples=300)
@given(st.just(AWKWARD) | tables.map(tomlkit.dumps), tables, st.sampled_from(["\n", "\r\n"]))
def test_any_text_can_be_made_to_hold_any_table(text, table, newline):
    text = text.replace("\n", newline)
    result = rewrite(text, tomllib.loads(text), table)
    assert dict(leaves(tomllib.loads(result))) == dict(leaves(table))
    assert all(line in result for line in ("# top", "# end") if line in text)


@given(st.lists(st.dictionaries(keys, values, max_size=3), min_size=1, max_size=3))
def test_an_array_of_tables_takes_any_new_entries(entries):
    assert tomllib.loads(edit(AWKWARD, "b.c", entries))["b"]["c"] == entries
