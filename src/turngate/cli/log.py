"""The log on stderr. A thread writes it, so a pipe that nobody reads cannot stall the loop."""

import contextlib
import logging
import queue
import threading

from turngate.cli.text import printable, write_all

_WAITING_LINES = 1000
_LINE_CHARACTERS = 16_000


class StderrLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        self.say(self.format(record))

    def say(self, line: str) -> None:
        if self._lines.qsize() >= _WAITING_LINES:
            self._dropped += 1
            return
        if self._dropped:
            self._lines.put(f"{self._dropped} log lines were dropped while stderr was not read")
            self._dropped = 0
        self._lines.put(line[:_LINE_CHARACTERS])

    def finish(self, timeout: float) -> None:
        self._lines.put(None)
        self._writer.join(timeout)

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            with contextlib.suppress(OSError):
                write_all(2, printable(line) + "\n")
