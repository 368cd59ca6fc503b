"""Text on its way to a terminal. What a model or a command wrote must not be able to drive it."""

import os
import select

import msgspec

STDOUT = 1
STDERR = 2
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_CONTROLS |= str.maketrans({"\n": "\n", "\t": "\t", "\r": ""})


def printable(text: str) -> str:
    """Makes text safe to read, by spelling out control characters."""
    return text.translate(_CONTROLS)


def explicit(text: str) -> str:
    """Makes text safe to approve, by spelling out all that is invisible or reorders it."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """As `explicit`, with line breaks spelled out too, so that no text can pass for a row."""
    return explicit(text).replace("\n", "\\n")


def print_json(value: object) -> None:
    write_all(STDOUT, msgspec.json.encode(value).decode() + "\n")


def write_all(descriptor: int, text: str) -> None:
    data = memoryview(text.encode(errors="backslashreplace"))
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # whoever shares the stream made it non-blocking
            select.select([], [descriptor], [])
