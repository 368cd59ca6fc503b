"""Downloads one commit of a repository."""

import re
from collections.abc import Sequence
from pathlib import Path

from turngate.exec.git import Git
from turngate.protocol.errors import RpcError

_SHORTHAND = re.compile(r"\w[\w-]*/\w[\w.-]*", re.ASCII)
_REMOTE = re.compile(r"(?:(?:https?|ssh)://[\w\[]|\w[\w.-]*@\w[\w.-]*:[\w/~])[^\s\0]*")
_REF = re.compile(r"\w[\w./+@-]*")


def remote_url(source: str) -> str:
    if _SHORTHAND.fullmatch(source):
        return f"https://github.com/{source.removesuffix('.git')}.git"
    if not _REMOTE.fullmatch(source):
        raise ValueError("a git source is owner/repo, or an https, http or ssh URL")
    return source


async def download(
    git: Git, folder: Path, url: str, *, ref: str | None, sparse_paths: Sequence[str] = ()
) -> None:
    """Fetch a branch, a tag or a whole commit id into an empty folder."""
    if not (_REMOTE.fullmatch(url) or url.startswith("file:///")):
        raise RpcError("a git URL starts with https, http, ssh or file", "invalidGitSource")
    if ref and not _REF.fullmatch(ref):
        raise RpcError(f"{ref!r} is not a branch, a tag or a commit", "invalidGitSource")
    await git.run(folder, "init", "--quiet", "--template=")
    await git.run(folder, "remote", "add", "--", "origin", url)
    await git.run(folder, "fetch", "--quiet", "--depth=1", "--", "origin", ref or "HEAD")
    if sparse_paths:
        await git.run(folder, "sparse-checkout", "set", "--", *sparse_paths)
    await git.run(folder, "checkout", "--quiet", "--detach", "FETCH_HEAD")


async def revision(git: Git, folder: Path) -> str | None:
    """The commit that a download holds."""
    return await git.ask(folder, "--git-dir=.git", "rev-parse", "HEAD")
