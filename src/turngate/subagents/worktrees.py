"""Makes the git worktrees of sub-agents, finds what changed in them, and removes unchanged ones.

Git only lists names and keeps its record of a worktree. The server copies and compares the files
itself, so no filter runs, and no content enters the user's repository.
"""

import hashlib
import logging
import os
from pathlib import Path
from typing import NamedTuple

from turngate.config.worktrees import WorktreeFolder
from turngate.exec.git import Git
from turngate.exec.repositories.git_settings import git_folders
from turngate.exec.sandbox.layout import Layout
from turngate.protocol.errors import RpcError
from turngate.repository import find_root, is_repository
from turngate.runtime import exclusive
from turngate.subagents import worktree_files as files
from turngate.text import encodable
from turngate.threads.settings import Worktree
from turngate.threads.thread import Thread
from turngate.tools.context import TurnContext
from turngate.turns.errors import ToolError

log = logging.getLogger(__name__)
_LIST_BYTES = 64 << 20
_DEEPEST_SUBMODULE = 8


class Changes(NamedTuple):
    """The files in which a worktree differs from what its parent has taken, by relative name."""

    names: list[str]
    ignored: list[str]
    """New ones that git ignores, but for caches. No patch has them, and they keep the worktree."""


async def choose_worktree(parent: TurnContext, call_id: str) -> Worktree:
    """Where a call's worktree goes. A call that is run again after a restart gets the same."""
    if not parent.place.is_local:
        raise ToolError(f"The environment `{parent.place.name}` has no worktrees. Use none.")

    def choose() -> Worktree:
        source = find_root(Path(os.path.realpath(parent.turn.settings.cwd)))
        if not is_repository(source):
            raise ToolError("A worktree needs a git repository, and this folder is in none.")
        digest = hashlib.sha256(f"{parent.turn.id} {call_id}".encode()).hexdigest()
        name = f"{source.name[:40]}-{digest[:12]}"
        return Worktree(os.path.join(os.path.realpath(parent.home.worktrees), name), str(source))

    return await parent.filesystem.run(choose)


async def make_worktree(parent: TurnContext, worktree: Worktree) -> None:
    """Copy the parent's files as they are now, unless the worktree is there already."""
    folder = WorktreeFolder(Path(worktree.folder))
    source = Path(worktree.source)
    git = parent.git
    if await is_there(git, folder):
        return
    layout = await git.filesystem.run(parent.reading_sandbox.layout)
    await git.filesystem.run(_check_visible, source, layout)
    if not await git.ask(source, "rev-parse", "--verify", "HEAD"):
        raise ToolError("A worktree needs a repository with a commit. Spawn without one.")
    names = await _listed(git, source, _DEEPEST_SUBMODULE)
    try:
        await git.filesystem.run(files.remove, folder)  # what a crash has left half made
        await git.filesystem.run(folder.path.mkdir, 0o700, parents=True)
        # Git reads all its records of worktrees, and fails on one that is being written.
        async with parent.scheduler.hold("worktree", exclusive("worktrees"), parent.thread.tasks):
            options = "--force", "--detach", "--no-checkout"
            await git.run(source, "worktree", "add", *options, str(folder.tree), "HEAD")
        await git.run(folder.tree, "read-tree", "HEAD")
        await git.filesystem.run(files.copy_files, source, names, folder, layout.may_read)
    except (OSError, RpcError, ToolError) as error:
        await remove_worktree(git, worktree)
        raise ToolError(f"The worktree could not be made: {encodable(str(error))}") from None


async def is_there(git: Git, folder: WorktreeFolder) -> bool:
    return await git.filesystem.run(folder.source.is_symlink)


async def find_changes(git: Git, folder: WorktreeFolder) -> Changes:
    """Raises `OSError` or `RpcError` if it cannot tell."""
    changed, new = await git.filesystem.run(files.changed_names, folder)
    ignored = {name for name in new if ".git" in name.split("/")}
    if asked := [name for name in new if name not in ignored]:
        # With `./`, a name that starts with a colon is no pattern.
        listed = b"".join(b"./%s\0" % os.fsencode(name) for name in asked)
        words = f"--work-tree={folder.tree}", "check-ignore", "--no-index", "--stdin", "-z"
        answer = await git.finish(
            folder.tree, *words, stdin=listed, max_bytes=len(listed), highest_code=1
        )
        ignored.update(name.removeprefix("./") for name in _names(answer.stdout))
    kept = await git.filesystem.run(files.in_no_cache, folder.tree, sorted(ignored))
    return Changes([*changed, *(name for name in new if name not in ignored)], kept)


async def release_worktree(git: Git, child: Thread, *, told: Thread) -> None:
    """Remove the worktree of a sub-agent that unloads, or tell the user why it stays."""
    worktree = child.settings.worktree
    assert worktree
    folder = WorktreeFolder(Path(worktree.folder))
    try:
        if not await is_there(git, folder):
            return
        changes = await find_changes(git, folder)
        if not (left := [*changes.names, *changes.ignored]):
            if branch := await _keep_commits(git, worktree):
                _tell(told, f"A sub-agent's commits were on no branch. They are on {branch} now.")
            await remove_worktree(git, worktree)
            return
        reason = f"has changes that were not taken, such as {encodable(left[0])}"
    except (OSError, RpcError) as error:
        reason = f"could not be compared ({encodable(str(error))})"
    _tell(told, f"A sub-agent's worktree {reason}. It stays in {folder.tree}")


def _tell(thread: Thread, notice: str) -> None:
    log.warning("%s", notice)
    thread.warn(notice)


async def _keep_commits(git: Git, worktree: Worktree) -> str | None:
    """Make a branch of the commits that only a worktree holds, if it has any, and name it."""
    head = await git.run(WorktreeFolder(Path(worktree.folder)).tree, "rev-parse", "HEAD")
    holders = "--branches", "--tags", "--remotes", "HEAD"
    if not await git.run(worktree.source, "rev-list", "-1", head, "--not", *holders, "--"):
        return None
    branch = f"subagent-{head[:12]}"
    await git.run(worktree.source, "branch", branch, head)
    return branch


async def remove_worktree(git: Git, worktree: Worktree) -> None:
    folder = WorktreeFolder(Path(worktree.folder))
    await git.filesystem.run(files.remove, folder)
    await git.ask(worktree.source, "worktree", "remove", "--force", str(folder.tree))


def _check_visible(source: Path, layout: Layout) -> None:
    """A `.git` file that a command wrote could name a repository that the parent may not see."""
    if not all(map(layout.secrecy.shows, map(os.path.realpath, git_folders(f"{source}/.git")))):
        raise ToolError("The sandbox hides this folder's repository. Spawn without a worktree.")


async def _listed(git: Git, top: Path, depth: int) -> list[str]:
    """The files that git tracks or does not ignore, with those of the repositories inside."""
    words = f"--work-tree={top}", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    answer = await git.finish(top, *words, max_bytes=_LIST_BYTES)
    if answer.truncated:
        raise ToolError("The repository has too many files for a worktree. Spawn without one.")
    # An index that a command wrote can hold any name.
    names = {name.rstrip("/") for name in _names(answer.stdout)}
    names = {name for name in names if {"", ".", "..", ".git"}.isdisjoint(name.split("/"))}
    inner = await git.filesystem.run(lambda: [name for name in names if is_repository(top / name)])
    for name in inner if depth else ():
        names.update(f"{name}/{each}" for each in await _listed(git, top / name, depth - 1))
    return sorted(names)


def _names(listing: bytes) -> list[str]:
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]
