"""A command and all that it starts, as their parent sees them.

The parent adopts every orphan below it, so neither `setsid` nor a double fork leaves the tree.
On its line to the server it reports a pid or a negated errno, and later the exit code. That ends
in a dot if the tree is gone already, and only placeholders are left to remove.
"""

import _signal as signal  # type: ignore[import-not-found]
import os
import select
import time

from . import starter
from .seals import Seals
from .starter import attempt

GRACE_SECONDS = 0.5


class ProcessTree:
    """The processes below this one, which must be a subreaper or a sandbox's first process."""

    def __init__(self, line: int) -> None:
        self._line = line
        self._pid = 0
        self._exit_code: int | None = None
        self._has_reported_exit = False
        self._child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    def start(self, order: int, stdio: list[int]) -> int:
        """Start an order's command, close its streams here, and return its pid."""
        self._pid = starter.start(order, stdio)
        for descriptor in stdio:
            os.close(descriptor)
        return self._pid

    def watch(
        self, *more_lines: int, follows_jobs: bool = True, seals: Seals | None = None
    ) -> None:
        """Return when the tree is gone or a line hangs up, or else with the command if told to.

        If one of the `seals` breaks, the tree is killed with no time to write.
        """
        lines = {self._line, *more_lines}
        awaited = [*lines, self._child_ended]
        while self.reap():
            if self._exit_code is not None and not self._has_reported_exit:
                if not follows_jobs:
                    return
                self.report(self._exit_code)
                self._has_reported_exit = True
            readable = seals.wait(awaited) if seals else select.select(awaited, [], [])[0]
            if not readable:
                signal_descendants(signal.SIGKILL)
            if not readable or lines.intersection(readable):
                return

    def end(self) -> None:
        """Ask all that is left to stop, and then kill it."""
        if self.reap():
            signal_descendants(signal.SIGTERM, signal.SIGCONT)
            patience = GRACE_SECONDS
            # Again and again, since one may fork between the listing and the signal.
            while not self.gone_within(patience) and signal_descendants(signal.SIGKILL):
                patience = 0.05

    def gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.reap():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            select.select([self._child_ended], [], [], left)
        return True

    def reap(self) -> bool:
        """Collect the dead. True if any child is left."""
        if select.select([self._child_ended], [], [], 0)[0]:
            os.read(self._child_ended, 1 << 16)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid and self._exit_code is None:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self._exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def report(self, number: int, end: bytes = b"") -> None:
        attempt(os.write, self._line, b"%d%s\n" % (number, end))

    def report_end(self) -> None:
        """Once the tree is gone, report an exit code that the server does not have yet."""
        if self._exit_code is not None and not self._has_reported_exit:
            self.report(self._exit_code, b".")


def signal_descendants(*numbers: int) -> bool:
    """Signal every process below this one. False if none could be, as when all are root's."""
    # For the first process of a sandbox, -1 means all the others in there.
    tree = [-1] if os.getpid() == 1 else _descendants()
    return sum(attempt(os.kill, pid, number) for pid in tree for number in numbers) > 0


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    tree = children.pop(os.getpid(), [])
    for pid in tree:
        tree += children.pop(pid, [])
    return tree
