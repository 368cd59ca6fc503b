import random
import shutil
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import require
from turngate.tools.patch import TurnDiff
from turngate.tools.patch.diff import MAX_DIFF_CHARACTERS
from turngate.tools.patch.unified import unified_hunks


def git_apply(diff, folder):
    alone = {"GIT_CEILING_DIRECTORIES": str(folder.root.parent), "GIT_CONFIG_NOSYSTEM": "1"}
    command = [require("git"), "apply", "--whitespace=nowarn"]
    subprocess.run(command, input=diff, cwd=folder.root, env=alone, check=True)


def test_git_replays_a_whole_turn_from_its_diff(folder, new_folder):
    folder.write(crlf=b"a\r\nb", latin=b"caf\xe9\n", gone=b"\0\1", empty=b"", tool=b"t\n")
    (folder / "tool").chmod(0o755)
    (folder / "link").symlink_to("tool")
    copy, diff = new_folder(), TurnDiff(folder.root)
    shutil.copytree(folder.root, copy.root, symlinks=True, dirs_exist_ok=True)
    for body in [
        "*** Update File: crlf\n-b\n+c\n*** Update File: latin\n+x\n*** Add File: brief\n+b",
        "*** Update File: crlf\n-a\n+z\n*** Delete File: gone\n*** Delete File: brief",
        '*** Add File: a b/é "q"\t\\\n+x\n*** Add File: no thing\n*** Add File: a b/c d\n+y',
        "*** Delete File: link\n*** Add File: link\n+l\n*** Delete File: empty",
        "*** Update File: tool\n*** Move to: bin/tool",
    ]:
        diff.add(folder.patch(body))
    git_apply(diff.render().encode(), copy)
    assert copy.state() == folder.state()
    assert "brief" not in diff.render()


def test_git_applies_the_hunks_between_any_two_files(folder):
    lines = st.sampled_from([b"\n", b"\r\n", b"x", *(b"%d\n" % n for n in range(12))])
    edits = st.lists(st.tuples(lines, st.sampled_from("      +-")), min_size=8, max_size=60)

    @settings(max_examples=60)
    @given(edits)
    def check(edit):
        old, new = (b"".join(line for line, sign in edit if sign != out) for out in "+-")
        folder.write(f=old)
        if hunks := unified_hunks(old, new):
            git_apply(b"--- a/f\n+++ b/f\n" + hunks, folder)
        assert (folder / "f").read_bytes() == new

    check()


def test_distant_edits_in_a_large_file_stay_small_hunks():
    old = [b"%d\n}\n" % n for n in range(20_000)]
    new = [b"x\n}\n" if n % 5000 == 7 else line for n, line in enumerate(old)]
    assert unified_hunks(b"".join(old), b"".join(new)).count(b"\n") == 4 * 9


def test_a_file_past_the_bound_is_counted_and_the_rest_still_applies(folder, new_folder):
    noise = random.Random(0).randbytes(MAX_DIFF_CHARACTERS // 2).hex()
    diff, copy = TurnDiff(folder.root), new_folder()
    diff.add(folder.patch(f"*** Add File: big\n+{noise}\n*** Add File: small\n+s"))
    assert diff.render().startswith("# Files too large to show: 1\n")
    git_apply(diff.render().encode(), copy)
    assert list(copy.state()) == ["small"]
