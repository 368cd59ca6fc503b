"""The log on stderr. A thread writes it, so a pipe that nobody reads cannot stall the loop."""

import contextlib
import json
import logging
import os
import queue
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import BinaryIO

from turngate.cli.text import STDERR, printable, write_all

FILE_VARIABLE = "TURNGATE_STDERR_FILE"
_WAITING_LINES = 1000
_LINE_CHARACTERS = 16_000
_FILE_BYTES = 1 << 20
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "error": logging.ERROR}


class StderrLog(logging.Handler):
    """A log handler that queues lines for its thread, and drops them while stderr is not read."""

    def __init__(self, environ: Mapping[str, str], file: str | None = None) -> None:
        """`file` is where stderr leads, if this process is to keep that file small."""
        super().__init__()
        self._file = file
        self._as_json = environ.get("LOG_FORMAT", "").strip().lower() == "json"
        level = environ.get("TURNGATE_LOG", "").strip().lower()
        # Only our own: a library's debug lines may hold headers and payloads.
        logging.getLogger("turngate").setLevel(_LEVELS.get(level, logging.WARNING))
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        text = logging.Formatter().format(record) if self._as_json else self.format(record)
        self.say(text, record.levelname, record.name)

    def say(self, text: str, level: str = "ERROR", target: str = "turngate") -> None:
        if self._lines.qsize() >= _WAITING_LINES:
            self._dropped += 1
            return
        if self._dropped:
            notice = f"{self._dropped} log lines were dropped while stderr was not read"
            self._lines.put(self._line(notice, "WARNING", __name__))
            self._dropped = 0
        self._lines.put(self._line(text[:_LINE_CHARACTERS], level, target))

    def _line(self, text: str, level: str, target: str) -> str:
        if not self._as_json:
            return text
        now = datetime.now(UTC).isoformat()
        level = level.replace("WARNING", "WARN")
        entry = {"timestamp": now, "level": level, "target": target, "fields": {"message": text}}
        return json.dumps(entry)

    def finish(self, timeout: float) -> None:
        self._lines.put(None)
        self._writer.join(timeout)

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            with contextlib.suppress(OSError):
                if self._file and os.fstat(STDERR).st_size > _FILE_BYTES:
                    with start_file(self._file) as fresh:
                        os.dup2(fresh.fileno(), STDERR)
                write_all(STDERR, printable(line) + "\n")


def start_file(path: str | os.PathLike[str]) -> BinaryIO:
    """Open an empty log file, and keep the one before it as `PATH.1`."""
    with contextlib.suppress(FileNotFoundError):
        os.replace(path, f"{path}.1")
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab")
