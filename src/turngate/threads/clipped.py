"""Bounds the length of text by leaving out its middle, which usually says least."""

from collections import deque


class ClippedText:
    """Collects text piece by piece, and keeps only its start and its end, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self.length = 0
        """The length of all that was added, kept or not."""
        self._half = limit // 2
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_length = 0

    def add(self, text: str) -> None:
        self.length += len(text)
        if self.length <= self._half:
            self._head.append(text)
            return
        room = max(0, self._half - self.length + len(text))
        if room:
            self._head.append(text[:room])
        if rest := text[room:]:
            self._tail.append(rest)
            self._tail_length += len(rest)
            while self._tail and self._tail_length - len(self._tail[0]) >= self._half:
                self._tail_length -= len(self._tail.popleft())

    def __str__(self) -> str:
        head = "".join(self._head)
        tail = "".join(self._tail)
        if (omitted := self.length - 2 * self._half) <= 0:
            return head + tail
        return f"{head}\n[{omitted} characters left out]\n{tail[len(tail) - self._half :]}"


def clip(text: str, limit: int) -> str:
    clipped = ClippedText(limit)
    clipped.add(text)
    return str(clipped)
