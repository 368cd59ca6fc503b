"""Which commit, branch and origin a thread began on."""

from collections.abc import Mapping

from turngate.exec.git import Git
from turngate.exec.launcher import Launcher
from turngate.protocol.threads import GitInfo
from turngate.secrets import without_user

_SECONDS = 2


async def read_git_info(cwd: str, launcher: Launcher, environ: Mapping[str, str]) -> GitInfo | None:
    """What git says of a folder. None if that is no repository, or git is missing or slow."""
    env = {name: environ[name] for name in ("PATH", "HOME") if name in environ}
    git = Git(launcher, env, seconds=_SECONDS)
    sha = await git.ask(cwd, "rev-parse", "--verify", "HEAD")
    branch = await git.ask(cwd, "symbolic-ref", "--short", "HEAD")
    if not (sha or branch):
        return None
    origin = await git.ask(cwd, "config", "--get", "remote.origin.url")
    return GitInfo(sha, branch, origin and without_user(origin))
