"""The one way in which the server runs git for itself."""

from collections.abc import Mapping
from pathlib import Path

from turngate.exec.launcher import Command, CommandResult, Launcher
from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.redaction import redact
from turngate.regex import lazy_regex

TIMEOUT_SECONDS = 120

_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
# A sandboxed command can make a repository whose settings name programs.
_NO_PROGRAMS = ("-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null", "--no-pager")
# A server that a git hook started inherits these, and they would turn git on that repository.
_OF_ANOTHER_REPOSITORY = lazy_regex("GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY)")
_MAX_OUTPUT_BYTES = 4000


class Git:
    """Runs the system's git so that it asks no question and runs no program of a repository's.

    Only with `download` does it reach a remote, so use that only in a folder of the server's own.
    """

    def __init__(
        self,
        launcher: Launcher,
        environ: Mapping[str, str],
        *,
        seconds: float | None = None,
        download: bool = False,
    ) -> None:
        self.filesystem = launcher.filesystem
        self._launcher = launcher
        self._seconds = seconds or TIMEOUT_SECONDS
        kept = (name for name in environ if not _OF_ANOTHER_REPOSITORY.fullmatch(name))
        self._env = {name: environ[name] for name in kept} | _UNATTENDED
        self._env["GIT_ALLOW_PROTOCOL"] = "https:http:ssh:file" if download else "none"

    async def run(self, folder: str | Path, *words: str) -> str:
        """The start of what git prints. An RpcError gives the cause if it fails."""
        finished = await self.finish(folder, *words, max_bytes=_MAX_OUTPUT_BYTES)
        return finished.stdout.decode(errors="replace").strip()

    async def finish(
        self,
        folder: str | Path,
        *words: str,
        max_bytes: int,
        stdin: bytes | None = None,
        highest_code: int = 0,
    ) -> CommandResult:
        """Like `run`, for bytes, and for a command that answers by its exit code."""
        try:
            program = await self.filesystem.run(self._launcher.programs.find, "git")
            if not program:
                raise FileNotFoundError("git is not on the server's PATH, outside the workspace")
            command = Command([program, *_NO_PROGRAMS, *words], folder, self._env)
            finished = await self._launcher.run(command, self._seconds, max_bytes, stdin)
        except TimeoutError:
            problem = f"it did not end within {self._seconds} s; check the URL and the network"
        except OSError as error:
            problem = str(error)
        else:
            if finished.exit_code <= highest_code:
                return finished
            said = finished.stderr[:_MAX_OUTPUT_BYTES]
            problem = redact(said.decode(errors="replace").strip(), ())
        verb = next(word for word in words if not word.startswith("-"))
        raise RpcError(f"git {verb} failed: {problem}", "gitFailed", INTERNAL_ERROR)

    async def ask(self, folder: str | Path, *words: str) -> str | None:
        """What git prints, or None if it fails."""
        try:
            return await self.run(folder, *words)
        except RpcError:
            return None
