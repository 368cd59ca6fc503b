import subprocess

import pytest

from tests.support.programs import require
from turngate.protocol.threads import GitInfo
from turngate.threads.checkout import read_git_info

ORIGIN = "https://example.invalid/a b.git"


def git(folder, words, *more):
    argv = [require("git"), "-c", "user.name=A", "-c", "user.email=a@b", *words.split(), *more]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
async def test_a_checkout_is_read_as_git_tells_it_with_no_process(
    launcher, workspace, environ, monkeypatch, hashes
):
    async def check(folder, branch):
        sha = git(folder, "rev-parse HEAD").strip()
        assert await read_git_info(str(folder), launcher, environ) == GitInfo(sha, branch, ORIGIN)

    monkeypatch.delattr(type(launcher), "run")
    git(workspace, f"init -b fix/é --object-format={hashes}")
    git(workspace, "remote add origin", ORIGIN)
    git(workspace, "remote add Origin https://example.invalid/other")
    git(workspace, "commit --allow-empty -m one")
    (below := workspace / "src").mkdir()
    await check(below, "fix/é")
    git(workspace, "pack-refs --all")
    await check(workspace, "fix/é")
    git(workspace, "commit --allow-empty -m two")  # which the packed line does not know of
    await check(workspace, "fix/é")
    git(workspace, "worktree add -b linked ../linked HEAD^")
    await check(workspace.parent / "linked", "linked")
    git(workspace, "checkout --detach HEAD^")
    await check(workspace, None)


async def test_git_is_asked_where_the_files_name_no_commit(launcher, workspace, environ):
    assert await read_git_info(str(workspace), launcher, environ) is None
    git(workspace, "init -b trunk")
    git(workspace, "commit --allow-empty -m one")
    git(workspace, "symbolic-ref refs/heads/alias refs/heads/trunk")
    git(workspace, "symbolic-ref HEAD refs/heads/alias")
    sha = git(workspace, "rev-parse HEAD").strip()
    assert await read_git_info(str(workspace), launcher, environ) == GitInfo(sha, "trunk")
