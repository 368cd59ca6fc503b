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


async def test_the_origin_is_the_one_that_git_names_wherever_it_is_set(
    launcher, workspace, environ, tmp_path
):
    async def origin(folder=workspace, *, own="", users=""):
        (workspace / ".git/config").write_text(at_first + own)
        (tmp_path / ".gitconfig").write_text(users)
        found = await read_git_info(str(folder), launcher, {**environ, "HOME": str(tmp_path)})
        assert (found.sha, found.branch) == (sha, "trunk" if folder == workspace else "linked")
        return found.origin_url

    def remote(url):
        return f'[remote "origin"]\n\turl = {url}\n'

    git(workspace, "init -b trunk")
    git(workspace, "commit --allow-empty -m one")
    git(workspace, "worktree add -b linked ../linked")
    sha = git(workspace, "rev-parse HEAD").strip()
    at_first = (workspace / ".git/config").read_text()
    with_token = remote("https://me:a token@example.invalid/a b.git")
    (tmp_path / "more").write_text(with_token)
    include = "[include]\npath = ~/more\n"
    on_trunk = '[includeIf "onbranch:trunk"]\npath = ~/more\n'
    linked = workspace.parent / "linked"
    assert await origin(own=with_token) == ORIGIN
    assert await origin(own=remote("old") + include) == ORIGIN
    for length, expected in (5000, ORIGIN), (300_000, None):  # cut short, it would show the token
        with_long_token = with_token.replace("a token", "t" * length)
        assert await origin(own=include + with_long_token) == expected
    assert await origin(own=include + remote("new")) == "new"
    assert await origin(own=on_trunk) == ORIGIN
    assert await origin(linked, own=on_trunk) is None
    assert await origin(users=on_trunk) == ORIGIN
    assert await origin(users=on_trunk, own=remote("own")) == "own"
    assert await origin(own='[url "long"]\ninsteadOf = short\n' + remote("short")) == "short"
    assert await origin(own="[remote.Origin]\nurl = dotted\n") == "dotted"
    assert await origin(own=remote("a\\tb")) == "a\tb"
    assert await origin(own=remote("old") + remote("")) == ""
    assert await origin(own="#\n" * 200_000 + remote("late")) == "late"
    (workspace / ".git/worktrees/linked/config.worktree").write_text(with_token)
    assert await origin(linked, own="[extensions]\nworktreeConfig = true\n") == ORIGIN
    git(workspace, "-c core.preferSymlinkRefs symbolic-ref HEAD refs/heads/trunk")
    assert await origin() is None
