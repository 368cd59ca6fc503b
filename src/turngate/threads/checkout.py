"""Which commit, branch and origin a thread began on.

The repository's files say so in a hundredth of the time that git takes to start. Git is asked only
if they name no commit in a plain way, as with the `reftable` format.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from turngate.exec.disk import read_settings
from turngate.exec.git import Git
from turngate.exec.launcher import Launcher
from turngate.exec.repositories.git_settings import git_folders, origin_url
from turngate.protocol.threads import GitInfo
from turngate.redaction import without_user
from turngate.regex import lazy_regex
from turngate.repository import find_root
from turngate.text import encodable

_SECONDS = 2
_SHA = lazy_regex(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ON_A_BRANCH = lazy_regex(r"ref: refs/heads/(?!.*\.\.)([^\0-\x20]{1,1000})")


async def read_git_info(cwd: str, launcher: Launcher, environ: Mapping[str, str]) -> GitInfo | None:
    """The checkout that a folder lies in. None if there is none, or git is missing or slow."""
    found = await launcher.filesystem.run(_read_files, cwd)
    if found.sha:
        return found
    env = {name: environ[name] for name in ("PATH", "HOME") if name in environ}
    git = Git(launcher, env, seconds=_SECONDS)
    sha = await git.ask(cwd, "rev-parse", "--verify", "HEAD")
    branch = await git.ask(cwd, "symbolic-ref", "--short", "HEAD")
    return GitInfo(sha, branch, found.origin_url) if sha or branch else None


def _read_files(cwd: str) -> GitInfo:
    folders = git_folders(f"{find_root(Path(os.path.realpath(cwd)))}/.git")
    common = folders[-1]  # a linked worktree has only its HEAD in a folder of its own
    head = read_settings(f"{folders[0]}/HEAD").strip()
    on_a_branch = _ON_A_BRANCH.fullmatch(head)
    branch = on_a_branch[1] if on_a_branch else None
    sha = _tip(common, branch) if branch else head
    origin = origin_url(common)
    return GitInfo(
        sha=sha if _SHA.fullmatch(sha) else None,
        branch=branch and encodable(branch),
        origin_url=origin and without_user(encodable(origin)),
    )


def _tip(git_folder: str, branch: str) -> str:
    """What a branch's own file holds, or else its line among the packed ones."""
    if loose := read_settings(f"{git_folder}/refs/heads/{branch}"):
        return loose.strip()
    packed = read_settings(f"{git_folder}/packed-refs")
    before, is_listed, _ = packed.partition(f" refs/heads/{branch}\n")
    return before.rpartition("\n")[2] if is_listed else ""
