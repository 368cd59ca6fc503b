"""A thread's running commands. They may outlive their turn, but never their thread."""

import asyncio
import codecs
import contextlib
import itertools
import time
from typing import Protocol

import msgspec

from turngate.exec.sandbox.layout import Layout
from turngate.protocol.items import CommandExecution
from turngate.protocol.listing import BackgroundTerminal
from turngate.protocol.permissions import PathRule
from turngate.protocol.policy import SandboxPolicy
from turngate.regex import lazy_regex
from turngate.threads.clipped import ClippedText, clip
from turngate.threads.open_item import OpenItem
from turngate.threads.thread import Thread
from turngate.tools.environments.environment import RunningCommand
from turngate.turns.errors import ToolError

MAX_TERMINALS = 64
MAX_REPORT_CHARS = 200_000
STILL_RUNNING = lazy_regex(r"Still running, with session ID (\d+)")
"""How the report on a command starts if it has not ended."""
CTRL_C = "\x03"
_LINE_END = lazy_regex(r"(?<!\\)[\r\n]|\x03")
_LONGEST_LINE = 4096


class HostNews(Protocol):
    """What a report needs to know of a command's sandbox, and of its connections to other hosts."""

    async def answered(self) -> bool: ...
    def take_notes(self, output_of_failure: str) -> str: ...


class Terminal:
    """One command: its process, its item, and the output that the model has yet to read."""

    def __init__(
        self,
        terminal_id: int,
        process: RunningCommand,
        shown: OpenItem[CommandExecution],
        *,
        hosts: HostNews | None = None,
        free_under: SandboxPolicy | None,
        path_rules: tuple[PathRule, ...] = (),
        is_out_unasked: bool = False,
    ) -> None:
        self.id = terminal_id
        self.process = process
        self.layout: Layout | None = getattr(process, "layout", None)
        """The rules that its sandbox had at the start. A host's own commands have none."""
        self.shown = shown
        self.free_under = free_under
        """The policy under which typing into it needs no approval, if there is one."""
        self.path_rules = path_rules
        self.is_out_unasked = is_out_unasked
        """Whether a rule let it out of the sandbox, so that nobody agreed to show it a secret."""
        self.typed = ""
        """The line that has been typed but not yet entered."""
        self.finished = asyncio.Event()
        self.reported = False
        """Whether the model knows that it has ended."""
        self._hosts = hosts
        self._unread = ClippedText(MAX_REPORT_CHARS)
        self._started = time.monotonic()

    async def pump(self, thread: Thread) -> None:
        """Pass its output on until it ends, and then complete its item."""
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        while chunk := await self.process.read():
            self._add(decode(chunk[1]))
            await thread.keep_pace()
        self._add(decode(b"", True))
        self._complete(await self.process.wait())

    async def type(self, chars: str) -> None:
        """Send it input. Ctrl-C ends a command that takes none."""
        self.typed = _LINE_END.split(self.typed + chars)[-1][-_LONGEST_LINE:]
        try:
            with contextlib.suppress(TimeoutError):  # it does not read; its output will show that
                async with asyncio.timeout(10):
                    await self.process.write(chars.encode())
        except BrokenPipeError:
            if chars != CTRL_C:
                problem = "That command takes no input. Start it again with tty=true."
                raise ToolError(problem) from None
            self.close()

    async def report(self, seconds: float, max_chars: int) -> str:
        """Wait this long for the end, anew after each question about a host. Tell what is new."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.finished.wait()
            if not (self._hosts and await self._hosts.answered()):
                break
        output = clip(str(self._unread), max_chars)
        if self._hosts:
            output += self._hosts.take_notes(output if self.shown.item.exit_code else "")
        self._unread = ClippedText(MAX_REPORT_CHARS)
        self.reported = self.finished.is_set()
        if self.reported:
            return f"Exit code: {self.shown.item.exit_code}\nOutput:\n{output}"
        self.shown.outlives_turn = True
        return f"Still running, with session ID {self.id}\nOutput so far:\n{output}"

    def close(self) -> None:
        self.process.close()

    async def stop(self) -> None:
        self.close()
        self._complete(await self.process.wait())

    def describe(self) -> BackgroundTerminal:
        item = self.shown.item
        return BackgroundTerminal(
            process_id=str(self.id),
            item_id=item.id,
            command=item.command,
            cwd=item.cwd,
            os_pid=self.process.pid,
        )

    def _add(self, text: str) -> None:
        if text:
            self.shown.append([text])
            self._unread.add(text)

    def _complete(self, exit_code: int) -> None:
        item = self.shown.item
        item.exit_code = exit_code
        item.status = "failed" if exit_code else "completed"
        item.duration_ms = round((time.monotonic() - self._started) * 1000)
        self.shown.complete()
        self.finished.set()


class Terminals:
    """The commands of one thread, by the session ids that the model knows."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._terminals: dict[int, Terminal] = {}
        self._has_expected = False
        # From the clock, so that an id from before a restart names nothing new.
        self._ids = itertools.count(int(time.time()) % 100_000 * 10)

    def expect_first(self) -> bool:
        """Note that a command is coming. True if it is the first since the thread was loaded."""
        is_first = not self._has_expected
        self._has_expected = True
        return is_first

    def new_id(self, item_id: str = "") -> int:
        """A free id, which is the one that clients know if an earlier process showed the item."""
        carried = self._thread.carried_item(item_id)
        shown = msgspec.json.decode(carried.record.body) if carried else {}
        known = int(shown.get("processId") or 0)
        if not known or known in self._terminals:
            return next(self._ids)
        self._ids = itertools.count(max(known + 1, next(self._ids)))
        return known

    @property
    def has_processes(self) -> bool:
        return not all(each.process.gone for each in self._terminals.values())

    def make_room(self) -> None:
        """Forget the commands that have ended. Raises `ToolError` if too many are running."""
        ended = [each for each in self._terminals.values() if each.process.gone]
        if len(self._terminals) - len(ended) >= MAX_TERMINALS:
            raise ToolError(f"{MAX_TERMINALS} commands are still running. End some of them first.")
        unreported = [each for each in ended if not each.reported][-MAX_TERMINALS:]
        for terminal in ended:
            if terminal not in unreported:
                del self._terminals[terminal.id]

    def add(self, terminal: Terminal) -> Terminal:
        self._terminals[terminal.id] = terminal
        self._thread.tasks.spawn(f"output of terminal {terminal.id}", self._pump(terminal))
        return terminal

    def get(self, terminal_id: int) -> Terminal:
        if (terminal := self._terminals.get(terminal_id)) is None:
            raise ToolError(f"There is no session {terminal_id}. It may have ended.")
        return terminal

    def in_background(self) -> list[Terminal]:
        """The commands that nobody waits for, including one that ended and left a child running."""
        running = (each for each in self._terminals.values() if not each.process.gone)
        return [each for each in running if each.shown.outlives_turn or each.reported]

    async def stop_turn(self, turn_id: str) -> None:
        """End the commands of a turn whose calls have yet to return."""
        own = (each for each in self._terminals.values() if each.shown.turn_id == turn_id)
        stopping = [each for each in own if not (each.shown.outlives_turn or each.reported)]
        for terminal in stopping:
            terminal.close()
        for terminal in stopping:
            await terminal.stop()

    def close(self) -> None:
        while self._terminals:
            self._terminals.popitem()[1].close()

    async def _pump(self, terminal: Terminal) -> None:
        await terminal.pump(self._thread)
        if terminal.shown.outlives_turn and not self._thread.turn:
            await self._thread.save_if_possible()
