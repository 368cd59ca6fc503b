"""A turn's events as text: the answer for stdout, and the work behind it for stderr."""

import json
from collections import Counter
from collections.abc import Iterator

from turngate.cli.text import STDERR, STDOUT, printable
from turngate.protocol.wire import Json

Output = tuple[int, str]
"""A descriptor, and the text to write to it."""

_DELTAS = (
    "item/agentMessage/delta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "item/commandExecution/outputDelta",
)


def as_json(message: Json) -> Iterator[Output]:
    yield STDOUT, json.dumps(message, separators=(",", ":")) + "\n"


class TokenTotals:
    """Adds up the latest token counts of the turn's thread and of its sub-agents."""

    def __init__(self) -> None:
        self._by_thread: dict[str, dict[str, int]] = {}

    def note(self, message: Json) -> None:
        if message["method"] == "thread/tokenUsage/updated":
            params = message["params"]
            self._by_thread[params["threadId"]] = params["tokenUsage"]["total"]

    def counts(self) -> Counter[str]:
        """The sums, under their names on the wire."""
        return sum(map(Counter, self._by_thread.values()), Counter())


class ProtocolEvents:
    """Passes each notification and request on as it is."""

    def opened(self, thread_id: str) -> Iterator[Output]:
        return iter(())

    def render(self, message: Json) -> Iterator[Output]:
        return as_json(message)

    render_subagent = render


class TurnPrinter:
    """Turns each event into text for a stream, so that no note starts in the middle of a line.

    A terminal sees each message as it is written. A pipe gets only the last, the answer.
    """

    def __init__(self, *, to_terminal: bool) -> None:
        self._messages = STDOUT if to_terminal else STDERR
        self._streamed: set[str] = set()
        self._open_lines: set[int] = set()
        self._tokens = TokenTotals()

    def opened(self, thread_id: str) -> Iterator[Output]:
        return self._note(f"session id: {thread_id}")

    def render(self, message: Json) -> Iterator[Output]:
        method = message["method"]
        params = message["params"]
        self._tokens.note(message)
        if method in _DELTAS:
            stream = self._messages if method == "item/agentMessage/delta" else STDERR
            self._streamed.add(params["itemId"])
            if stream == STDOUT:
                yield from self._end_line(STDERR)
            yield from self._text(stream, params["delta"])
        elif method == "item/completed":
            yield from self._rest_of(params["item"])
        elif method == "turn/completed":
            if total := self._tokens.counts():
                counts = f"{total['inputTokens']:,} in, {total['outputTokens']:,} out"
                yield from self._note(f"tokens: {counts}")
            if self._messages == STDERR and (answer := answer_of(params["turn"])):
                yield from self._text(STDOUT, answer)
                yield from self._end_line(STDOUT)
        yield from self._note(_news(method, params))

    def render_subagent(self, message: Json) -> Iterator[Output]:
        """Only what a sub-agent does. Its words are for its parent."""
        self._tokens.note(message)
        if news := _news(message["method"], message["params"]):
            yield from self._note(f"sub-agent {message['params']['threadId'][-6:]}: {news}")

    def _rest_of(self, item: Json) -> Iterator[Output]:
        stream = self._messages if item["type"] == "agentMessage" else STDERR
        if item["id"] not in self._streamed:
            yield from self._text(stream, item.get("text") or item.get("aggregatedOutput") or "")
        self._streamed.discard(item["id"])
        yield from self._end_line(stream)

    def _text(self, stream: int, text: str) -> Iterator[Output]:
        if text := printable(text):
            if text.endswith("\n"):
                self._open_lines.discard(stream)
            else:
                self._open_lines.add(stream)
            yield stream, text

    def _end_line(self, stream: int) -> Iterator[Output]:
        if stream in self._open_lines:
            yield from self._text(stream, "\n")

    def _note(self, line: str) -> Iterator[Output]:
        if line:
            yield from self._end_line(STDERR)
            yield from self._text(STDERR, line + "\n")


def _news(method: str, params: Json) -> str:
    match method, params:
        case "item/started", {"item": {"type": "commandExecution", "command": command}}:
            return f"$ {command}"
        case "item/completed", {"item": {"type": "commandExecution"}}:
            item = params["item"]
            if item["status"] in ("failed", "declined"):
                code = item.get("exitCode")
                return f"(exit status {code})" if code else f"({item['status']})"
        case "item/completed", {"item": {"type": "fileChange"}}:
            item = params["item"]
            return "\n".join(f"{_describe(each)} ({item['status']})" for each in item["changes"])
        case "item/completed", {"item": {"tool": tool, "status": status}}:
            return f"tool {tool} ({status})"
        case "error", {"willRetry": True, "error": error}:
            return f"retrying: {explain(error)}"
    warning = warning_in(method, params)
    return warning and f"warning: {warning}"


def warning_in(method: str, params: Json) -> str:
    if method == "configWarning":
        return f"{params['summary']} {params.get('details') or ''}".rstrip()
    return str(params["message"]) if method == "warning" else ""


def answer_of(turn: Json) -> str | None:
    """The last message of a turn, as `turn/completed` has it. None unless the turn completed."""
    if turn["status"] != "completed":
        return None
    texts = [item["text"] for item in turn["items"] if item["type"] == "agentMessage"]
    return texts[-1] if texts else ""


def _describe(change: Json) -> str:
    moved = change["kind"].get("move_path")
    return f"{change['kind']['type']} {change['path']}" + (f" -> {moved}" if moved else "")


def explain(error: Json) -> str:
    return "\n".join(filter(None, [error["message"], error.get("additionalDetails")]))
