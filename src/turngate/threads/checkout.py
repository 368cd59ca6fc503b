"""Which commit, branch and origin a thread began on.

The repository's files say so in a hundredth of the time that git takes to start. Git is asked only
if they do not say it in a plain way, as with the `reftable` format or with included settings.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from turngate.exec.disk import MAX_SETTINGS_BYTES, read_settings
from turngate.exec.git import Git
from turngate.exec.launcher import Launcher
from turngate.exec.repositories import git_settings
from turngate.protocol.errors import RpcError
from turngate.protocol.threads import GitInfo
from turngate.redaction import without_user
from turngate.regex import lazy_regex
from turngate.repository import find_root
from turngate.text import encodable
from turngate.user_home import user_home

_SECONDS = 2
_SHA = lazy_regex(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ON_A_BRANCH = lazy_regex(r"ref: refs/heads/(?!.*\.\.)([^\0-\x20]{1,1000})")
_NOT_PLAIN = lazy_regex(r'\[include|worktreeconfig|\[remote\.|\\|url *= *(?:""|[\r\n#;])', re.I)
"""Settings that go on in another file, the old form of a section, an escape, or an empty URL."""


async def read_git_info(cwd: str, launcher: Launcher, environ: Mapping[str, str]) -> GitInfo | None:
    """The checkout that a folder lies in. None if there is none, or git is missing or slow."""
    env = {name: environ[name] for name in ("PATH", "HOME") if name in environ}
    if found := await launcher.filesystem.run(_read_files, cwd, env):
        return found
    git = Git(launcher, env, seconds=_SECONDS)
    sha = await git.ask(cwd, "rev-parse", "--verify", "HEAD")
    branch = await git.ask(cwd, "symbolic-ref", "--short", "HEAD")
    return GitInfo(sha, branch, await _ask_origin(git, cwd)) if sha or branch else None


async def _ask_origin(git: Git, cwd: str) -> str | None:
    """The origin without its login. None if it is cut short, perhaps in the middle of that."""
    words = "config", "--get", "remote.origin.url"
    try:
        said = await git.finish(cwd, *words, max_bytes=MAX_SETTINGS_BYTES)
    except RpcError:
        return None
    return None if said.truncated else without_user(said.stdout.decode(errors="replace").strip())


def _read_files(cwd: str, env: Mapping[str, str]) -> GitInfo | None:
    """What the repository's files say. None if only git can tell."""
    folders = git_settings.git_folders(f"{find_root(Path(os.path.realpath(cwd)))}/.git")
    common = folders[-1]  # a linked worktree has only its HEAD in a folder of its own
    head_file = f"{folders[0]}/HEAD"
    head = read_settings(head_file).strip()
    on_a_branch = _ON_A_BRANCH.fullmatch(head)
    branch = on_a_branch[1] if on_a_branch else None
    sha = _tip(common, branch) if branch else head
    if not _SHA.fullmatch(sha) or os.path.islink(head_file) or not _is_plain(f"{common}/config"):
        return None
    origin = git_settings.origin_url(f"{common}/config")
    if not origin and _user_may_name_origin(env):
        return None
    return GitInfo(sha, branch and encodable(branch), origin and without_user(encodable(origin)))


def _is_plain(settings_file: str) -> bool:
    text = read_settings(settings_file)
    return len(os.fsencode(text)) <= MAX_SETTINGS_BYTES and not _NOT_PLAIN.search(text)


def _user_may_name_origin(env: Mapping[str, str]) -> bool:
    """Whether the settings for all repositories give an origin, under whatever condition."""
    home = user_home(env)
    files = git_settings.with_includes(git_settings.user_git_files(env, home), home)
    return any(map(git_settings.origin_url, files))


def _tip(git_folder: str, branch: str) -> str:
    """What a branch's own file holds, or else its line among the packed ones."""
    if loose := read_settings(f"{git_folder}/refs/heads/{branch}"):
        return loose.strip()
    packed = read_settings(f"{git_folder}/packed-refs")
    before, is_listed, _ = packed.partition(f" refs/heads/{branch}\n")
    return before.rpartition("\n")[2] if is_listed else ""
