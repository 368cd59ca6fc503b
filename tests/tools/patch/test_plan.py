import contextlib
import os

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.tools.patch import PatchError, patch_in_command, plan_patch
from turngate.tools.patch.entries import MAX_FILE_BYTES
from turngate.tools.patch.parse import parse_patch

PATCH = "*** Begin Patch\n*** Add File: f\n+$x 'y'\n*** End Patch"


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff\n{PATCH}\n\n",
        PATCH.replace("\n", "\r\n"),
        f"<<'EOF'\n{PATCH}\nEOF\n",
        f'apply_patch <<"END"\n{PATCH}\nEND',
    ],
)
def test_the_wrapping_of_a_patch_makes_no_difference(text):
    assert parse_patch(text) == parse_patch(PATCH)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("", "names no file"),
        ("hello", "Line 2 .* expected"),
        ("*** Add File:", "a path must follow"),
        ("*** Add File: g\nx", "Line 3 .* must start with +"),
        ("*** Add File: g/\n+x", "names a folder"),
        ("*** Add File: f/g\n+x", "Not a directory"),
        ("*** Add File: g/h\n+x\n*** Add File: g\n+x", "both a file and a folder"),
        ("*** Delete File: f\n*** Add File: f/g\n+x", "two patches"),
        ("*** Add File: g\n+\ud800", "invalid Unicode"),
        ("*** Delete File: g", "does not exist"),
        ("*** Update File: f", "no lines"),
        ("*** Update File: f\n b", "changes nothing"),
        ("*** Update File: f\n-z", "copy its lines exactly:\nz"),
        ("*** Update File: f\n@@ z\n-a", "the line 'z'"),
        ("*** Update File: f\n-a\n-b\n@@ b\n-a", "the line 'b'"),
        pytest.param(f"*** Add File: {'g/' * 200}h", "too deep", id="deep"),
        ("*** Update File: f\n-b\n@@\n-a\n-b", "file order"),
        ("*** Update File: f\n-b\n*** End of File", "not its last lines"),
        ("*** Update File: f\n@@ -3 +3 @@\n-a", "lines 1 and 3"),
        ("*** Update File: f\n@@ -1,0 +2 @@\n+x", "Add context"),
        ("*** Update File: f\n*** Move to: wide", "delete it first"),
        ("*** Update File: wide\n+x", "UTF-16"),
        ("*** Add File: wide\n+x", "UTF-16"),
        ("*** Add File: latin\n+th\xe9", "not UTF-8"),
        ("*** Add File: latin\n+caf\ufffd", "not UTF-8"),
        ("*** Delete File: latin\n*** Add File: latin\n+caf\ufffd", "not UTF-8"),
        ("*** Update File: pipe\n+x", "not a regular file"),
        ("*** Update File: loop\n+x", "loop of symlinks"),
        ("*** Delete File: huge", "over 8 MiB"),
    ],
)
def test_a_bad_patch_is_refused_with_what_to_fix(folder, body, advice):
    folder.write(f=b"a\nb\na\n", wide="a\n".encode("utf-16"), huge=b"", latin=b"caf\xe9\n")
    os.truncate(folder / "huge", MAX_FILE_BYTES + 1)
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to("loop")
    with pytest.raises(PatchError, match=advice):
        folder.plan(body)


def test_any_text_gives_a_plan_or_a_patch_error_and_changes_nothing(folder):
    folder.write(f=b"a\n\nb")
    before = folder.state()
    headers = ["Add File", "Update File", "Delete File", "Move to"]
    lines = [f"*** {header}: {name}" for header in headers for name in ("f", "g", "f/g")]
    lines += ["@@", "@@ a", "@@ b", " a", "-a", "-b", "+x", "", " ", "*** End of File"]

    @given(st.sampled_from(lines[:6]), st.lists(st.sampled_from(lines) | st.text(max_size=3)))
    def check(first, rest):
        with contextlib.suppress(PatchError):
            assert msgspec.json.encode(folder.plan("\n".join([first, *rest])).changes) != b"[]"
        assert folder.state() == before

    check()


def test_a_cut_off_patch_is_refused(folder):
    with pytest.raises(PatchError, match="last line"):
        plan_patch(PATCH.removesuffix("*** End Patch"), folder.root, lambda path: True)


def test_a_plan_shows_each_file_once_and_names_every_resolved_target(folder):
    folder.write(old=b"a\n", gone=b"g\n", kept=b"k\n")
    (folder / "real").mkdir()
    (folder / "link").symlink_to("real")
    plan = folder.plan(
        "*** Add File: link/deep/new\n+m\n*** Update File: real/deep/new\n-m\n+n\n"
        "*** Delete File: gone\n*** Add File: kept\n+x\n"
        "*** Update File: old\n*** Move to: moved\n-a\n+b"
    )
    assert plan.summary == "A real/deep/new\nD gone\nM kept\nM moved"
    names = ["real/deep", "real/deep/new", "gone", "kept", "old", "moved"]
    assert plan.targets == [folder / name for name in names]
    assert [list(change.values()) for change in msgspec.to_builtins(plan.changes)] == [
        [str(folder / "real/deep/new"), {"type": "add"}, "n\n"],
        [str(folder / "gone"), {"type": "delete"}, "g\n"],
        [str(folder / "kept"), {"type": "update", "move_path": None}, "@@ -1 +1 @@\n-k\n+x\n"],
        [
            str(folder / "old"),
            {"type": "update", "move_path": str(folder / "moved")},
            "@@ -1 +1 @@\n-a\n+b\n",
        ],
    ]


@pytest.mark.parametrize(
    "body", ["*** Update File: link\n-a", "*** Add File: link\n+x", "*** Delete File: private"]
)
def test_a_denied_file_is_not_read_even_through_a_link(folder, body):
    folder.write(private=b"a\n")
    (folder / "link").symlink_to("private")
    with pytest.raises(PatchError, match="out of bounds"):
        folder.plan(body, lambda path: path != folder / "private")


@pytest.mark.parametrize(
    ("script", "found"),
    [
        (f"apply_patch <<'EOF'\n{PATCH}\nEOF\n", (f"{PATCH}\n", "")),
        (f"cd 'a b' && apply_patch << P\n{PATCH}\nP", (f"{PATCH}\n", "a b")),
        ("apply_patch <<-EOF\n\tx\n\tEOF", ("x\n", "")),
        ("cd a && apply_patch 'x\ny'", ("x\ny", "a")),
        (f"apply_patch <<EOF\n{PATCH}\nEOF\nmake", None),
        (f"apply_patch <<EOF\n{PATCH}\nEOF\ncat <<EOF\nEOF", None),
        ("cd a || apply_patch x", None),
        ("cd $A && apply_patch x", None),
        (f"cat <<EOF\n{PATCH}\nEOF", None),
    ],
)
def test_a_script_is_a_patch_only_if_it_does_nothing_else(script, found):
    assert patch_in_command(script) == found
