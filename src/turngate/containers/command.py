"""One command in a container: the script that starts it, and our side of its output.

The script is the container's first process. It marks in the output that the command starts. If the
command leaves background jobs, the container stays for them, and a second mark has the exit code.
"""

import os
import re
import shlex
import signal

from turngate.exec.command import Command
from turngate.exec.process import Process, Stream
from turngate.runtime import Supervisor

HOME = "/.turngate/home"
PROXY_VARIABLES = [
    spelled(f"{name}_proxy")
    for name in ("http", "https", "ftp", "all", "no")
    for spelled in (str.lower, str.upper)
]
"""What an engine sets by itself from the user's settings, passwords included."""

_CODE_DIGITS = 3
_KEPT_OF_ERROR_BYTES = 2000
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SCRIPT = """\
cd {cwd} || exit
unset {proxies}
exec 3>&1 2>/dev/null
trap : INT QUIT TERM
printf %s {marker}
(export {variables}; exec {argv}) 2>&3 3>&-
code=$?
kill -0 -1 && printf %s%03d {marker} $code
while kill -0 -1; do sleep 1; done
exit $code
"""


def new_marker() -> str:
    return f"\x1e{os.urandom(8).hex()}"


def container_name(marker: str) -> str:
    return f"turngate-{marker[1:]}"


def script_for(command: Command, marker: str) -> bytes:
    """The script. It holds the variables too, which any user could read among arguments."""
    env = {"HOME": HOME, **command.env}
    script = _SCRIPT.format(
        cwd=shlex.quote(os.fspath(command.cwd)),
        proxies=" ".join(PROXY_VARIABLES),
        marker=shlex.quote(marker),
        variables=shlex.join(f"{name}={env[name]}" for name in env if _NAME.fullmatch(name)),
        argv=shlex.join(command.argv),
    )
    return os.fsencode(script)


class ContainerCommand:
    """A running container, which looks to its caller like the command in it."""

    def __init__(self, process: Process, marker: str, tasks: Supervisor) -> None:
        self.pid = process.pid
        self.name = container_name(marker)
        self.layout = process.layout
        self.is_closed = False
        self.warning = ""
        """What the engine said before the command started."""
        self._process = process
        self._marker = marker.encode()
        self._tasks = tasks
        self._unread = b""
        self._exit_code: int | None = None
        self._last_words = b""
        self._was_cut_short = False

    @property
    def gone(self) -> bool:
        return self._process.gone

    async def started(self) -> None:
        """Wait for the command to start. OSError, in the engine's words, if it does not."""
        said = b""
        while self._marker not in said:
            if not (chunk := await self._process.read()):
                cause = said.decode(errors="replace").strip()
                raise OSError(f"the container did not start: {cause}")
            said = said[-_KEPT_OF_ERROR_BYTES:] + chunk[1]
        warning, _, self._unread = said.partition(self._marker)
        self.warning = warning.decode(errors="replace").strip()

    async def read(self) -> tuple[Stream, bytes] | None:
        while self._exit_code is None:
            if output := self._take_output():
                return "stdout", output
            if len(self._unread) >= len(self._marker) + _CODE_DIGITS:
                self._take_exit_code()
            elif chunk := await self._process.read():
                self._unread += chunk[1]
            else:
                self._exit_code = await self.wait()
                self._last_words = self._unread + self._last_words
        rest = self._last_words
        self._last_words = b""
        return ("stdout", rest) if rest else None

    async def write(self, data: bytes) -> None:
        await self._process.write(data)

    async def wait(self) -> int:
        if self._exit_code is not None and not self.is_closed:
            return self._exit_code
        code = await self._process.wait()
        if self._exit_code is not None:
            return self._exit_code
        # An engine that is told to end may say that all went well.
        return code or (128 + signal.SIGTERM if self._was_cut_short else 0)

    def close(self) -> None:
        self.is_closed = True
        self._was_cut_short |= self._process.exit_code is None
        self._process.close()

    def end(self, why: str) -> None:
        """Close it, with a last line of output that says why."""
        self._last_words = f"\n{why}\n".encode()
        self.close()

    def _take_output(self) -> bytes:
        """All that is unread, up to where the marker begins or may be about to."""
        end = self._unread.find(self._marker)
        if end < 0:
            end = self._unread.rfind(self._marker[:1])
            if end < 0 or not self._marker.startswith(self._unread[end:]):
                end = len(self._unread)
        output = self._unread[:end]
        self._unread = self._unread[end:]
        return output

    def _take_exit_code(self) -> None:
        digits = self._unread[len(self._marker) :][:_CODE_DIGITS]
        if not digits.isdigit():  # the command has printed the script itself
            self._unread = self._unread[1:]
            return
        self._exit_code = int(digits)
        self._tasks.spawn("output of background jobs", self._discard_the_rest())

    async def _discard_the_rest(self) -> None:
        while await self._process.read():
            pass
