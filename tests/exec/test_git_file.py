from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from turngate.exec.sandbox.policy import Sandbox

PIECES = [b"gitdir:", b" ", b"/", b"..", b".git", b"a", b"\0", b"\xff", b"\r\n", b"x" * 300]


@settings(max_examples=60)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=6))
def test_no_git_file_widens_the_sandbox(tmp_path_factory, pieces):
    root = tmp_path_factory.mktemp("workspace")
    (root / ".git").write_bytes(b"gitdir:" + b"".join(pieces))
    sandbox = Sandbox(writable_roots=(str(root),), environ={"HOME": str(root.parent / "user")})
    for path in (root / ".git", root / ".codex", root.parent / "a", Path("/a")):
        assert not sandbox.layout().may_write(path)
