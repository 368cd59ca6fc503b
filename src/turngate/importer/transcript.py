"""Reads a chat history of Claude Code or Cursor, in batches of bounded size. All of it blocks."""

import hashlib
import os
import re
from collections import Counter
from datetime import UTC, datetime
from typing import BinaryIO

import msgspec

from turngate.importer.recorder import (
    Answer,
    ChatCall,
    ChatEvent,
    ChatResult,
    Interruption,
    Prompt,
    Rewind,
    Summary,
)
from turngate.providers.replay import parse_arguments
from turngate.threads.clipped import clip
from turngate.threads.open_item import KEPT_OUTPUT_CHARS
from turngate.threads.views import PREVIEW_CHARS

MAX_LINE_BYTES = 16 << 20
TOO_LONG = f"lines over {MAX_LINE_BYTES >> 20} MiB"
UNREADABLE = "lines that are cut off or are no chat record in UTF-8 JSON"
_BATCH_BYTES = 256 << 10
_BATCH_LINES = 200
_REWINDABLE_PROMPTS = 256
_MAX_ID_CHARS = 64
_SHELLS = ("Bash", "Shell")
# JavaScript writes half of a surrogate pair where it cut a text, which strict JSON refuses.
_ESCAPES = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_LOCAL_OUTPUT = ("<local-command-stdout>", "<local-command-stderr>", "<local-command-caveat>")


class _Block(msgspec.Struct):
    """One part of a message: text, a tool's call or a tool's result."""

    type: str = "untyped"
    text: str = ""
    id: str | None = None
    name: str = ""
    input: msgspec.Raw = msgspec.Raw(b"{}")
    tool_use_id: str = ""
    content: msgspec.Raw = msgspec.Raw(b"null")
    is_error: bool | None = None


class _Message(msgspec.Struct):
    """The message of a line, as plain text or as blocks."""

    content: str | list[_Block] | None = None


class _Line(msgspec.Struct, rename="camel"):
    """The fields that we read of one line, in either agent's form."""

    type: str | None = None
    role: str | None = None
    cwd: str | None = None
    timestamp: datetime | None = None
    timestamp_ms: int | None = msgspec.field(default=None, name="timestamp_ms")
    message: _Message | str | None = None
    parent_uuid: str | None = None
    is_meta: bool | None = None
    is_sidechain: bool | None = None
    is_compact_summary: bool | None = None
    custom_title: str | None = None
    ai_title: str | None = None


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_content = msgspec.json.Decoder(str | list[_Block] | None).decode


class Position(msgspec.Struct):
    """How far a file has been read, and what is known of its chat by then."""

    offset: int = 0
    lines: int = 0
    seal: str = ""
    """A digest of the bytes just before `offset`."""
    last_ms: int | None = None
    cwd: str | None = None
    preview: str = ""
    custom_title: str | None = None
    ai_title: str | None = None
    prompt_parents: list[str] = msgspec.field(default_factory=list)
    """The id of the line that each of the latest prompts follows. Rewound prompts have left it."""

    @property
    def title(self) -> str:
        title = self.custom_title or self.ai_title or self.preview
        return title.strip().partition("\n")[0].strip()[:120] or "Imported chat"


class ChatFile:
    """Reads chat events from `position` on, moves it along, and counts what it leaves out."""

    def __init__(self, path: str, position: Position) -> None:
        self._path = path
        self.position = position
        self.left_out: Counter[str] = Counter()
        self.first_lost_line: int | None = None
        self.at_end = False
        self.stamp = ""
        """The stamp of the file as it was before the latest batch."""
        self._modified_ms = 0

    def read(self) -> list[ChatEvent]:
        """The next batch. Raises `ValueError` if what was read before has changed."""
        position = self.position
        events = []
        with open(self._path, "rb") as file:
            status = os.fstat(file.fileno())
            self.stamp = stamp_of(status)
            self._modified_ms = status.st_mtime_ns // 1_000_000
            if position.seal not in ("", _seal(file, position.offset)):
                raise ValueError("it was rewritten since its import; delete its thread and retry")
            start = position.offset
            file.seek(start)
            for _ in range(_BATCH_LINES):
                events += self._read_line(file)
                if self.at_end or position.offset - start > _BATCH_BYTES:
                    break
            position.seal = _seal(file, position.offset)
        return events

    def _read_line(self, file: BinaryIO) -> list[ChatEvent]:
        line = file.readline(MAX_LINE_BYTES + 1)
        events = []
        if len(line) > MAX_LINE_BYTES:
            self._lose_line(TOO_LONG)
            while line and not line.endswith(b"\n"):
                line = file.readline(1 << 20)
        elif line and not line.isspace():
            try:
                events = self._events(_decode_line(_mended(line)))
            except (ValueError, RecursionError, OverflowError):
                self._lose_line(UNREADABLE)
                if not line.endswith(b"\n"):  # its writer may still finish it
                    self.at_end = True
                    return []
        self.at_end = not line
        self.position.offset = file.tell()
        self.position.lines += line.endswith(b"\n")
        return events

    def _lose_line(self, reason: str) -> None:
        self.left_out[reason] += 1
        self.first_lost_line = self.first_lost_line or self.position.lines + 1

    def _events(self, line: _Line) -> list[ChatEvent]:
        position = self.position
        role = line.role or line.type
        if line.custom_title or line.ai_title:
            position.custom_title = line.custom_title or position.custom_title
            position.ai_title = line.ai_title or position.ai_title
        elif line.is_sidechain:
            self.left_out["sidechain lines, which belong to subagents"] += 1
        elif line.is_meta:
            self.left_out["isMeta lines, which the other agent wrote for itself"] += 1
        elif role not in ("user", "assistant") or not line.message:
            self.left_out["bookkeeping lines, which hold no message"] += 1
        else:
            if not position.cwd and re.fullmatch(r"/[^\0]*", line.cwd or ""):
                position.cwd = line.cwd
            content = line.message if isinstance(line.message, str) else line.message.content
            return self._said(line, content, by_user=role == "user")
        return []

    def _time(self, line: _Line) -> int:
        at = line.timestamp_ms
        if moment := line.timestamp:
            at = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        if at and 0 < at < 1 << 48:
            self.position.last_ms = at
        return self.position.last_ms or self._modified_ms

    def _said(
        self, line: _Line, content: str | list[_Block] | None, by_user: bool
    ) -> list[ChatEvent]:
        at = self._time(line)
        events: list[ChatEvent] = []
        words = []
        for block in _blocks(content):
            if block.type == "tool_use":
                events.append(_call(block, at))
            elif block.type == "tool_result":
                output = self._output(block)
                events.append(
                    ChatResult(at, block.tool_use_id, output, failed=bool(block.is_error))
                )
            elif (text := self._text(block)).strip() and by_user:
                words.append(text)
            elif text.strip():
                events.append(Answer(at, text))
        text = "\n".join(words)
        if not text:
            return events
        if line.is_compact_summary:
            events.append(Summary(at, text))
        elif text.startswith("[Request interrupted by user"):
            events.append(Interruption(at))
        elif text.startswith(_LOCAL_OUTPUT):
            self.left_out["outputs of the other agent's own slash commands"] += 1
        else:
            text = _as_typed(text)
            if prompts := self._taken_back(line):
                events.append(Rewind(at, prompts))
            events.append(Prompt(at, text))
            self.position.preview = self.position.preview or text.strip()[:PREVIEW_CHARS]
        return events

    def _taken_back(self, prompt: _Line) -> int:
        """How many prompts this one replaces. After a rewind it has an earlier one's parent."""
        parents = self.position.prompt_parents
        parent = (prompt.parent_uuid or "")[:_MAX_ID_CHARS]
        kept = parents.index(parent) if parent and parent in parents else len(parents)
        self.position.prompt_parents = [*parents[:kept], parent][-_REWINDABLE_PROMPTS:]
        return len(parents) - kept

    def _output(self, block: _Block) -> str:
        text = "\n".join(map(self._text, _blocks(_decode_content(block.content))))
        if len(text) > KEPT_OUTPUT_CHARS:
            self.left_out[f"middles of tool results over {KEPT_OUTPUT_CHARS} characters"] += 1
        return clip(text, KEPT_OUTPUT_CHARS)

    def _text(self, block: _Block) -> str:
        if block.type == "text":
            return block.text
        if block.type.endswith("thinking"):
            self.left_out["thinking blocks, which only their own model can read"] += 1
            return ""
        self.left_out["images and other blocks that are not text"] += 1
        return f"[{block.type} left out]"


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def _seal(file: BinaryIO, offset: int) -> str:
    start = max(0, offset - 4096)
    return hashlib.sha256(os.pread(file.fileno(), offset - start, start)).hexdigest()


def _mended(line: bytes) -> bytes:
    """The line without a BOM, and with U+FFFD for each half of a surrogate pair."""
    line = line.removeprefix(b"\xef\xbb\xbf")
    if b"\\ud" in line or b"\\uD" in line:
        return _ESCAPES.sub(lambda escape: escape[1] or rb"\ufffd", line)
    return line


def _blocks(content: str | list[_Block] | None) -> list[_Block]:
    return [_Block("text", content)] if isinstance(content, str) else content or []


def _call(block: _Block, at: int) -> ChatCall:
    arguments = bytes(block.input).decode()
    script = (parse_arguments(arguments) or {}).get("command") if block.name in _SHELLS else None
    return ChatCall(
        at,
        id=block.id,
        name=block.name,
        arguments=arguments,
        command=script if isinstance(script, str) else None,
    )


def _as_typed(text: str) -> str:
    """A prompt without the tags that the other agent put around it."""
    if not text.lstrip().startswith("<"):
        return text
    if text.startswith("<command-") and (name := _tagged(text, "command-name")):
        return f"{name} {_tagged(text, 'command-args')}".strip()
    return _tagged(text, "user_query") or text


def _tagged(text: str, tag: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()
