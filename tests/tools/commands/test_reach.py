import pytest

from turngate.tools.commands import reads_within

INSIDE = ["cat src/a", "ls", "cd src && grep -rn /no/such/route .", "echo /etc", "cat {}/src/a"]
OUTSIDE = [
    *("cat /proc/self/environ", "cat /proc/99999999/environ", "cat ../other", "cat out", "ls /"),
    *("cd src; cat ../../other", "cd; ls", "cd - && ls", "cd src && cat up/other", "grep -R a ."),
    *("grep -nf../other src/a", "grep --file=../other src/a", "rg -L a", "find -L .", "diff src ."),
    *("wc --files0-from=src/a", "git diff src/a ../other", "cat src/a | diff - ../other"),
]


@pytest.mark.parametrize("script", [*INSIDE, *OUTSIDE])
def test_a_read_stays_in_the_workspace_only_if_no_word_or_link_leads_out(workspace, script):
    (workspace / "src").mkdir()
    for name in ("src/a", "../other"):
        (workspace / name).touch()
    (workspace / "out").symlink_to("../other")
    (workspace / "src/up").symlink_to("../..")
    within = reads_within(script.format(workspace), str(workspace), [str(workspace)])
    assert within == (script in INSIDE)
