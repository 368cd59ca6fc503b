"""Which commit, branch and origin a thread began on."""

import contextlib
import re
from collections.abc import Mapping

from turngate.exec.launcher import Command, Launcher
from turngate.protocol.threads import GitInfo

_SECONDS = 2


async def read_git_info(cwd: str, launcher: Launcher, environ: Mapping[str, str]) -> GitInfo | None:
    env = {name: environ[name] for name in ("PATH", "HOME") if name in environ}

    async def git(*arguments: str) -> str | None:
        finished = await launcher.run(Command(["git", *arguments], cwd, env), _SECONDS, 4096)
        return None if finished.exit_code else finished.stdout.decode(errors="replace").strip()

    with contextlib.suppress(OSError):  # no git, or a slow one: the thread goes without
        sha = await git("rev-parse", "--verify", "HEAD")
        branch = await git("symbolic-ref", "--short", "HEAD")
        origin = await git("config", "--get", "remote.origin.url")
        origin = origin and re.sub(r"(?<=//)[^/]*@", "", origin)  # it may hold a token
        if sha or branch:
            return GitInfo(sha, branch, origin)
    return None
