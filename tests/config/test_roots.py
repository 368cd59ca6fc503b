import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.repositories import make_repository
from turngate.repository import find_root

PIECES = [b"gitdir:", b" ", b"/", b"..", b".git", b"a", b"\0", b"\xff", b"\r\n", b"x" * 300]


@pytest.mark.parametrize(
    "leave",
    [os.mkdir, os.mkfifo, lambda path: path.touch(), lambda path: path.write_text("gitdir: gone")],
    ids=["empty folder", "pipe", "empty file", "dangling file"],
)
async def test_a_git_that_is_no_repository_marks_no_project(leave, loader, workspace):
    (project := workspace / "above" / "project").mkdir(parents=True)
    leave(project.parent / ".git")
    assert (await loader.load(str(project))).project_root == project
    make_repository(workspace)
    assert (await loader.load(str(project))).project_root == workspace


async def test_a_shared_temporary_folder_is_not_the_root_of_what_lies_in_it(loader, workspace):
    make_repository(workspace).chmod(0o1777)
    (project := workspace / "project").mkdir()
    assert (await loader.load(str(project))).project_root == project


@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_no_git_file_makes_a_repository_out_of_nothing(tmp_path_factory, pieces):
    (shared := tmp_path_factory.mktemp("shared")).chmod(0o1777)
    (below := shared / "one" / "two" / "three" / "root" / "below").mkdir(parents=True)
    (below.parent / ".git").write_bytes(b"gitdir:" + b"".join(pieces))
    assert find_root(below) == below
