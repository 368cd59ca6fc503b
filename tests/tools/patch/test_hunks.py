import contextlib
import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.tools.patch import PatchError
from turngate.tools.patch.hunks import apply_hunks
from turngate.tools.patch.parse import parse_patch

TWINS = b"def f():\n    a = 0\n    return 1\n\ndef g():\n    a = 0\n    return 1\n"
CLASSES = b"class A:\n  def run():\n    x\n\n  def stop():\n    y\nclass B:\n  def run():\n    x\n"
RETURN_2 = "-    return 1\n+    return 2"
JAPANESE = "表示ソフト".encode("shift_jis")


def seen(data):
    return data.decode(errors="replace")


def edited(data, hunks):
    [section] = parse_patch(f"*** Begin Patch\n*** Update File: f\n{hunks}\n*** End Patch")
    return apply_hunks(data, section.hunks, "f")


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\nb\n", "-a\n+x", b"x\nb\n"),
        (b"a\nb\na\n", "@@ b\n-a\n+x", b"a\nb\nx\n"),
        (b"a\nb\na\n", "@@\n-a\n+x\n*** End of File", b"a\nb\nx\n"),
        (b"f\na\nB\nf\na\n", "@@ B\n@@ f\n-a\n+x", b"f\na\nB\nf\nx\n"),
        (b"a\nb\n", "@@ a\n a\n-b\n+x", b"a\nx\n"),
        (b"f\na\nb\n", "@@ f\n-a\n+x\n@@ f\n-b\n+y", b"f\nx\ny\n"),
        (b"def fg():\na\ndef f():\na\n", "@@ def f\n-a\n+x", b"def fg():\na\ndef f():\nx\n"),
        (b"a\nb\n", "@@ -7,1 +7,1 @@\n-b\n+x", b"a\nx\n"),
        (b"a\nb\n", "@@\n+x", b"a\nb\nx\n"),
        (b"a\nb\n", "@@ a\n+x", b"a\nx\nb\n"),
        (b"a\nb\n", "@@\n+x\n*** End of File\n@@\n-a\n+y", b"y\nb\nx\n"),
        (b"a\nb\n", "@@\n-a\n+y\n@@\n+x", b"y\nb\nx\n"),
        (b"a\nb\n", "@@\n b\n@@\n+x", b"a\nb\nx\n"),
        (b"a\nb\nc\n", "@@\n-a\n+x\n b\n@@\n b\n-c\n+y", b"x\nb\ny\n"),
        (b"a\nb\nc\n", "@@\n-a\n+x\n b\n c\n@@\n-b\n+y", b"x\ny\nc\n"),
        (b"a\nb\nc\n", "@@\n-a\n+x\n b\n c\n@@ b\n+y", b"x\nb\ny\nc\n"),
        (b"a\n\nb\n", "@@\n a\n\n-b\n+x\n\n", b"a\n\nx\n"),
        (b"a\nb\nc\n", "@@\n-a\n+x\n\n@@\n-c\n+y", b"x\nb\ny\n"),
        (b"\ta  \nb\n", "@@\n a\n-b\n+x", b"\ta  \nx\n"),
        (b"  a\na\n", "@@\n-  a\n+  x", b"  x\na\n"),
        (b"  a\n  b\na\nb\n", "@@\n a\n-b\n+x", b"  a\n  b\na\nx\n"),
        (b"a\na \n", "@@\n-a \n+x", b"a\nx\n"),
        ("\u201ca\u2014\nb\n".encode(), '@@\n "a-\n-b', "\u201ca\u2014\n".encode()),
        (b"a\r\nb\nc\r\nd\n", "@@\n-b\n+x\n c\n+y", b"a\r\nx\nc\r\ny\r\nd\n"),
        (b"a\rb\r", "@@\n-a\n+x", b"x\rb\r"),
        (b"\xef\xbb\xbfa\n", "@@\n+x\n a", b"\xef\xbb\xbfx\na\n"),
        (b"\xef\xbb\xbfa\n", "@@\n-\ufeffa\n+\ufeffx", b"\xef\xbb\xbfx\n"),
        (b"a\r\nb", "@@\n b\n+x", b"a\r\nb\r\nx"),
        (b"caf\xe9\nb\n", "@@\n caf\ufffd\n-b\n+x", b"caf\xe9\nx\n"),
        (b"a\x0cb\nc\n", "@@\n a\x0cb\n-c", b"a\x0cb\n"),
        (b"*** Add File: g\nb\n", "@@\n *** Add File: g\n-b", b"*** Add File: g\n"),
        (b"", "@@\n+x", b"x\n"),
    ],
)
def test_a_hunk_changes_its_lines_and_no_other_byte(before, hunks, after):
    assert edited(before, hunks) == after


@given(
    st.lists(st.tuples(st.sampled_from(" +-"), st.text("ab @*+-\té")), min_size=1),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_any_hunk_turns_its_old_lines_into_its_new_ones(lines, end, bom):
    def file(without):
        kept = [text for sign, text in [(" ", "top"), *lines] if sign != without]
        return (bom + "".join(text + end for text in kept)).encode()

    hunk = "\n".join(sign + text for sign, text in lines)
    assert edited(file(without="+"), f"@@\n top\n{hunk}") == file(without="-")


@pytest.mark.parametrize(
    ("before", "hunks", "changed"),
    [
        (TWINS, f"@@ def f():\n{RETURN_2}", [3]),
        (TWINS, f"@@ def g\n{RETURN_2}", [7]),
        (TWINS, f"@@\n{RETURN_2}\n@@\n{RETURN_2}", [3, 7]),
        (TWINS, f"@@\n-def g():\n+def h():\n@@\n{RETURN_2}", [5, 7]),
        (TWINS, f"@@\n{RETURN_2}\n@@\n-def g():\n+def h():", [3, 5]),
        (TWINS, f"@@ def f():\n-    a = 0\n+    a = 1\n@@ def f():\n{RETURN_2}", [2, 3]),
        (TWINS.replace(b"1", b"1 ", 1), f"@@ def f():\n{RETURN_2}", [3]),
        (CLASSES, "@@ class A:\n@@ def run():\n-    x\n+    z", [3]),
        (CLASSES, "@@ class B\n@@ def run\n-    x\n+    z", [9]),
        (CLASSES, "@@ class A:\n-    x\n+    z", [3]),
        (TWINS, f"@@\n def f():\n@@\n{RETURN_2}", [3]),
        (b"f() {\n  a\nout:\n  x\n}\ng() {\n  x\n}\n", "@@ f() {\n-  x\n+  z", [4]),
        (b"def f():\n  a\n# b\n  x\ndef g():\n  x\n", "@@ def f():\n-  x\n+  z", [4]),
        (CLASSES + b"    w\n", "@@ def run():\n-    w\n+    z", [10]),
        (b"def f(\n  a,\n):\n  x\ndef g():\n  x\n", "@@ def f(\n-  x\n+  z", [4]),
        (b"int f()\n{\n  x\n}\nint g()\n{\n  x\n}\n", "@@ int f()\n-  x\n+  z", [3]),
        (b"[a]\nk\nport\n[b]\nk\nport\n", "@@ [a]\n-port\n+z", [3]),
        (b"## A\n\ntext\n\n## B\n\ntext\n", "@@ ## A\n-text\n+z", [3]),
        (b"one\nx\ntwo\nx\n", "@@ one\n-x\n+z", [2]),
        (b"def f():\n  x\nclass A:\n  def f():\n    x\n", "@@ def f():\n-    x\n+    z", [5]),
    ],
)
def test_an_anchor_or_another_hunk_tells_two_places_apart(before, hunks, changed):
    lines = zip(before.splitlines(), edited(before, hunks).splitlines(), strict=True)
    assert [number for number, (old, new) in enumerate(lines, 1) if old != new] == changed


@pytest.mark.parametrize(
    ("before", "hunks", "lines"),
    [
        (TWINS, RETURN_2, "3 and 7"),
        (TWINS, "-return 1", "3 and 7"),
        (b"a \nb\na\t\n", "-a", "1 and 3"),
        (TWINS.replace(b"1", b"1 ", 1), RETURN_2, "3 and 7"),
        ("\u2018a\n'a\n".encode(), "-'a", "1 and 2"),
        (b"def f():\n    x = 1\nx = 1\n", "-x = 1", "2 and 3"),
        (b"a\nb\nc\nb\nc\n", "-a\n b\n@@\n b\n-c", "2 and 4"),
        (b"f() {\n  x\n#if A\n  x\n#endif\n}\n", "@@ f() {\n-  x", "2 and 4"),
        (b"  a\n  }\nx\n  }\n  x\nb\nx\n", " a\n }\n@@\n-x", "3, 5 and 7"),
        ("\u2018a\n\u2019a\n".encode(), "-'a", "1 and 2"),
        (b"\xe8\n\xe9\n", "-\ufffd", "1 and 2"),
        (b"a\r\nb\na\n", "-a", "1 and 3"),
        (b"\xef\xbb\xbfa\nb\na", "-a", "1 and 3"),
        (b"a\na\na\n", " a\n-a", "1 and 2"),
        (b"a\na\na\n", "-a\n@@\n-a", "2 and 3"),
        (b"a\n\nb\na\nc\n", "-a\n\n@@\n-c", "1 and 4"),
        (b"a\n" * 9, "-a", "1, 2, 3, 4, 5 and more"),
        (b"import os\n\n" + TWINS, f"@@ import os\n{RETURN_2}", "5 and 9"),
        (b"def f():\n  x\n  y\n  x\n", "@@ def f():\n-  x", "2 and 4"),
        (TWINS, f"@@ def\n{RETURN_2}", "3 and 7"),
        (CLASSES, "@@ def run():\n-    x", "3 and 9"),
        (CLASSES, "@@ def run():\n+    w", "2 and 8"),
        (CLASSES.replace(b"y", b"x"), "@@ class A:\n-    x", "3 and 6"),
    ],
)
def test_a_hunk_that_fits_twice_is_refused_with_both_lines(before, hunks, lines):
    with pytest.raises(PatchError, match=rf"at lines {lines}\. Add context"):
        edited(before, hunks)


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"Cr\xe8me 1\n", "-Cr\ufffdme 1\n+Cr\ufffdme 2", b"Cr\xe8me 2\n"),
        (b"1 Cr\xe8me\n", "-1 Cr\ufffdme\n+n\n+2 Cr\ufffdme", b"n\n2 Cr\xe8me\n"),
        (b"\xe2\x80 1\n", "-\ufffd 1\n+\ufffd 2", b"\xe2\x80 2\n"),
        (b"a \xe8\nb\n", "-a \ufffd", b"b\n"),
        (b"\xff\n\xc3\xa9 1\n", "-\xe9 1\n+\xe9 2", b"\xff\n\xc3\xa9 2\n"),
        (JAPANESE + b" 1\n", f"-{seen(JAPANESE)} 1\n+{seen(JAPANESE)} 2", JAPANESE + b" 2\n"),
        ("\u201ca\u201d\xa01\n".encode(), '-"a" 1\n+"a" 2', "\u201ca\u201d\xa02\n".encode()),
        (b"it's 1\n", "-it\u2019s 1\n+it\u2019s 2", b"it's 2\n"),
        (b"line 1  \n", "-line 1\n+line 2", b"line 2  \n"),
        (b"line 1  \n", "-line 1\n+new\n+line 2", b"new\nline 2  \n"),
        (b"line 1  \n", "-line 1  \n+line 1", b"line 1\n"),
        (b"line 1\x0c\n", "-line 1\n+line 2", b"line 2\x0c\n"),
        (b"\x0c\na\n", "@@\n \n-a\n+b", b"\x0c\nb\n"),
        ("a\u2028b\x85\nc\n".encode(), "-c\n+d", "a\u2028b\x85\nd\n".encode()),
        (b"    x = 1\n", "-x = 1\n+x = 3", b"    x = 3\n"),
        (b"x = 1\n", "-    x = 1\n+    x = 3", b"x = 3\n"),
        (b"if a:\n\tx\n", " if a:\n-    x\n+    y\n+\n+    z", b"if a:\n\ty\n\n\tz\n"),
        (b"\tif a:\n\t\tx\n", " if a:\n     x\n+    y\n+z", b"\tif a:\n\t\tx\n\t\ty\n\tz\n"),
        (b"  x\n", "-  x\n+\tx", b"\tx\n"),
        (b"    a\n", "    a\n+    if b:\n+        c", b"    a\n    if b:\n        c\n"),
        (b"    a\n", "    a\n+   b", b"    a\n    b\n"),
        (b"a 1\r\nb 1\n", "-a 1\n-b 1\n+a 2\n+b 2", b"a 2\r\nb 2\n"),
        (b"a 1\r\nb 1\n", "-a 1\n-b 1\n+b 2", b"b 2\n"),
        (b"a\nb", "-b\n+c", b"a\nc"),
        (b"a\rb\nc\n", "-c\n+d", b"a\rb\nd\n"),
        (b"\xef\xbb\xbf\xef\xbb\xbfa\nb\n", "-b", b"\xef\xbb\xbf\xef\xbb\xbfa\n"),
    ],
)
def test_a_changed_line_keeps_what_the_hunk_does_not_name(before, hunks, after):
    assert edited(before, hunks) == after


@pytest.mark.parametrize(
    ("before", "hunks", "advice"),
    [
        (b"1 \xe8 1\n", "-1 \ufffd 1\n+2 \ufffd 2", "Line 1 of f holds bytes that are not UTF-8"),
        (b"a\xe8\nb\n", "-a\ufffd\n b\n+a\ufffd", "not UTF-8"),
        (b"a\xe8\n", " a\ufffd\n+b\ufffd", "not UTF-8"),
        (b"caf\xe9\n", "+th\xe9", "which bytes to write for '\xe9'"),
        (b"caf\xe9\n", "-caf\ufffd\n+caf\xe9", "which bytes to write"),
        (b"\x83\x5c 1\n", "-\ufffd\\ 1\n+\ufffd/ 1", "would damage"),
        ("\u8868".encode("utf-16"), "+a", "UTF-16"),
        ("a\n".encode("utf-16-le"), "+a", "UTF-16"),
        ("1\u20141\n".encode(), "-1-1\n+2-2", "Copy it exactly: '1\u20141'"),
        (b"a\n\x0c\nb\n", " a\n-\n b", r"Copy it exactly: '\\x0c'"),
        (b"  x\n", "-x\n+if a:\n+  x", "From line 1 it has:\n  x"),
        (b"\tx\n", "-    x\n+        x", "tabs and spaces"),
        (b"if a:\n  x\n", "-if a:\n-x\n+if b:\n+y", "not indented like f"),
        (b"    a\n", "    a\n+       b", "not indented like f"),
        (b"a\nb\n", "@@\n+x\n@@\n-a\n+y", "Nothing says where in f these lines go"),
        (b"a\nb\n", "@@\n a\n@@\n+x", "Nothing says where in f these lines go"),
        (b"x\nb\n  x\n", "-b\n@@\n-x\n+y", "file order"),
        (b"a\nb = 1\n", " a\n-b = 2", "Line 2 is 'b = 1', not 'b = 2'"),
    ],
)
def test_a_hunk_that_cannot_be_exact_is_refused_with_the_way_out(before, hunks, advice):
    with pytest.raises(PatchError, match=advice):
        edited(before, hunks)


WORDS = {
    "utf-8": ["a", " ", "\u2019", "\u2014", "\xa0", "\xe9", "\x0c", "\u2028"],
    "cp1252": ["a", " ", "\u2019", "\xe8", "\xe2\u20ac", "\xc3\xa9"],
    "shift_jis": ["a", " ", "表", "ソ", "あ", "ﾃｩ"],
}
CARELESS = {0x2019: "'", 0x2014: "-", 0xA0: " "}


@given(st.data(), st.sampled_from(list(WORDS)))
def test_a_careless_copy_changes_one_digit_on_each_line_and_no_other_byte(data, encoding):
    text = st.lists(st.sampled_from(WORDS[encoding]), max_size=4).map("".join)
    indent = st.sampled_from(["", "  ", "\t"])
    trail = st.sampled_from(["", " ", "\t "])
    end = st.sampled_from(["\n", "\r\n"])
    rows = st.lists(st.tuples(indent, text, text, trail, end, st.booleans()), min_size=1)
    spaces_for_tabs = data.draw(st.booleans())
    before, after, hunk, added = b"", b"", [], []
    for number, (indent, left, right, trail, end, changes) in enumerate(data.draw(rows)):
        line = f"{indent}line{number}{left} = 1;{right};{trail}{end}".encode(encoding)
        before += line
        after += line.replace(b"= 1", b"= 2") if changes else line
        copy = seen(line).translate(CARELESS).rstrip().expandtabs(4 if spaces_for_tabs else 1)
        if changes:
            hunk.append(f"-{copy}")
            added.append(f"+{copy}".replace("= 1", "= 2"))
        else:
            hunk += [*added, f" {copy}"]
            added = []
    if data.draw(st.booleans()):
        before, after = (each.removesuffix(end.encode()) for each in (before, after))
    assert edited(before, "\n".join(hunk + added)) == after


@given(st.text("ab", max_size=9), st.lists(st.text("ab", min_size=1, max_size=2), min_size=1))
def test_hunks_apply_only_if_there_is_one_way_to_place_them_all(file, olds):
    def ways(done, rest, olds):
        if not olds:
            return [done + rest]
        starts = [at for at in range(len(rest)) if rest.startswith(olds[0], at)]
        return [
            way
            for at in starts
            for way in ways(f"{done}{rest[:at]}x", rest[at + len(olds[0]) :], olds[1:])
        ]

    hunks = "\n".join("@@\n" + "".join(f"-{line}\n" for line in old) + "+x" for old in olds)
    results = []
    with contextlib.suppress(PatchError):
        lines = edited("".join(f"{line}\n" for line in file).encode(), hunks)
        results.append(lines.decode().replace("\n", ""))
    expected = ways("", file, olds)
    assert results == (expected if len(expected) == 1 else [])


@given(st.lists(st.sampled_from(["keep", "change", "drop", "add"]), min_size=1), st.integers(1, 3))
def test_hunks_may_share_the_context_between_them(fates, context):
    lines = [f"line {number}" for number in range(len(fates))]
    hunks = ["@@\n+last\n*** End of File"]
    after = []
    for at, (line, fate) in enumerate(zip(lines, fates, strict=True)):
        new = {"keep": [line], "change": [line.upper()], "drop": [], "add": [line, "new"]}[fate]
        after += new
        if fate != "keep":
            kept = itertools.takewhile(lambda each: fates[each] == "keep", range(at)[::-1])
            hunks += ["@@", *[f" {lines[each]}" for each in kept][:context][::-1], f"-{line}"]
            hunks += [f"+{each}" for each in new]
            hunks += [f" {each}" for each in lines[at + 1 : at + 1 + context]]
    result = edited("".join(f"{line}\n" for line in lines).encode(), "\n".join(hunks))
    assert result.decode().splitlines() == [*after, "last"]


@pytest.mark.parametrize(
    "hunk",
    [
        "@@\n-v{n}\n+w",
        "@@ def f{n}\n-  x\n+  y",
        "@@ def run():\n-  v{n}",
        "@@ k{n}=0\n-def run():",
    ],
)
def test_the_time_for_many_loose_hunks_grows_like_their_number(hunk):
    def seconds(count):
        file = "".join(f"def f{n}():\n  x \nk{n}=0\ndef run():\n  v{n} \n" for n in range(count))
        start = time.thread_time()
        edited(file.encode(), "\n".join(hunk.format(n=n) for n in range(count)))
        return time.thread_time() - start

    assert seconds(2000) < 30 * seconds(200)


def test_a_search_that_would_take_quadratic_time_is_refused():
    file = b"a \nb\n" * 2000 + b"a\nc\n" * 2000
    with pytest.raises(PatchError, match="too often to search"):
        edited(file, "@@\n-a\n-b\n" * 2000)
