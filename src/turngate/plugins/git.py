"""Downloads one commit of a repository. Git never asks a question, and never runs for long."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from turngate.exec.launcher import Command, Launcher
from turngate.protocol.errors import INTERNAL_ERROR, RpcError

TIMEOUT_SECONDS = 120

_SHORTHAND = re.compile(r"\w[\w-]*/\w[\w.-]*", re.ASCII)
_REMOTE = re.compile(r"(?:(?:https?|ssh)://[\w\[]|\w[\w.-]*@\w[\w.-]*:[\w/~])[^\s\0]*")
_REF = re.compile(r"\w[\w./+@-]*")
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:file",
}
# A server that a git hook started inherits these, and they would turn git on that repository.
_OF_ANOTHER_REPOSITORY = re.compile("GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY)")


def remote_url(source: str) -> str:
    if _SHORTHAND.fullmatch(source):
        return f"https://github.com/{source.removesuffix('.git')}.git"
    if not _REMOTE.fullmatch(source):
        raise ValueError("a git source is owner/repo, or an https, http or ssh URL")
    return source


class Git:
    def __init__(self, launcher: Launcher, environ: Mapping[str, str]) -> None:
        self._launcher = launcher
        kept = (name for name in environ if not _OF_ANOTHER_REPOSITORY.fullmatch(name))
        self._env = {name: environ[name] for name in kept} | _UNATTENDED

    async def download(
        self, folder: Path, url: str, ref: str | None, sparse_paths: Sequence[str] = ()
    ) -> None:
        """Into an empty folder. `ref` is a branch, a tag or a whole commit id."""
        if not (_REMOTE.fullmatch(url) or url.startswith("file:///")):
            raise RpcError("a git URL starts with https, http, ssh or file", "invalidGitSource")
        if ref and not _REF.fullmatch(ref):
            raise RpcError(f"{ref!r} is not a branch, a tag or a commit", "invalidGitSource")
        await self._run(folder, "init", "--quiet", "--template=")
        await self._run(folder, "remote", "add", "--", "origin", url)
        await self._run(folder, "fetch", "--quiet", "--depth=1", "--", "origin", ref or "HEAD")
        if sparse_paths:
            await self._run(folder, "sparse-checkout", "set", "--", *sparse_paths)
        await self._run(folder, "checkout", "--quiet", "--detach", "FETCH_HEAD")

    async def revision(self, folder: Path) -> bytes | None:
        try:
            return await self._run(folder, "--git-dir=.git", "rev-parse", "HEAD")
        except RpcError:
            return None

    async def lists(self, folder: Path, files: Sequence[Path], *kinds: str) -> bool:
        """Whether `git ls-files` names any. A file monitor would be the repository's program."""
        options = "--literal-pathspecs", "-c", "core.fsmonitor="
        return bool(await self._run(folder, *options, "ls-files", *kinds, "--", *map(str, files)))

    async def _run(self, folder: Path, *words: str) -> bytes:
        try:
            command = Command(["git", *words], folder, self._env)
            finished = await self._launcher.run(command, TIMEOUT_SECONDS, 4000)
        except TimeoutError:
            problem = f"it did not end within {TIMEOUT_SECONDS} s; check the URL and the network"
        except OSError as error:
            problem = str(error)
        else:
            if finished.exit_code == 0:
                return finished.stdout
            problem = finished.stderr.decode(errors="replace").strip()
        verb = next(word for word in words if re.fullmatch(r"\w[\w-]*", word))
        raise RpcError(f"git {verb} failed: {problem}", "gitFailed", INTERNAL_ERROR)
