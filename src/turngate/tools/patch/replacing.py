"""An exact string replaced in a file. No byte changes that the replacement does not name.

The string is looked for in the file as the model was shown it: with plain line ends, no BOM, and
U+FFFD for bytes that are not UTF-8. The lines that change are then written as a hunk's are.
"""

import difflib
import itertools
import re
from collections.abc import Iterator

from turngate.tools.patch.entries import MAX_FILE_BYTES
from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.hunks import encoded, rewritten
from turngate.tools.patch.pacing import paced
from turngate.tools.patch.parse import Hunk, Replacement
from turngate.tools.patch.placement import PLACES_NAMED, Placed, listed
from turngate.tools.patch.search import LineIndex, unindented
from turngate.tools.patch.text import as_shown, editable_text
from turngate.tools.patch.unified import count_equal

_LINE_NUMBER = re.compile(r"^ *\d+\t", re.MULTILINE)
_WORD = re.compile(r"\w+|\S")
_MOST_LINES_COMPARED = 2000
_COMPARED_CHARS = 120
_QUOTED_CHARS = 2000


def apply_replacement(data: bytes, replacement: Replacement, name: str) -> bytes:
    text = editable_text(data, name)
    # With an empty last line, the file's final newline can be replaced like any other.
    if not text.ends_open:
        text.lines.append("")
        text.ends.append(text.ends[-1] if text.ends else "\n")
    lines = [line if line.isascii() else as_shown(line) for line in paced(text.lines)]
    shown = "\n".join(lines)
    old = replacement.old.removeprefix(text.bom).replace("\r\n", "\n")
    new = replacement.new.removeprefix(text.bom).replace("\r\n", "\n")
    if not old:
        raise PatchError(f"old_string is empty, but {name} is not. Give the text to replace.")
    if old not in shown:
        old, new = _spaced_like_file(lines, old, new)
    if old not in shown:
        raise PatchError(f"old_string is not in {name}. {_advice(lines, old, new, name=name)}")
    if not replacement.everywhere:
        _check_is_unique(shown, old, name)
    if shown.count(old) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise PatchError(f"That adds over {MAX_FILE_BYTES >> 20} MiB to {name}. Use a command.")
    changes = list(_changes(shown, old, new))
    pieces = rewritten(text, changes, data, name=name)
    _keep_last_ends(pieces, changes, text.ends)
    if "\ufffd" in old:
        _check_edges_are_kept(text.lines, pieces[::2], old, name=name)
    return encoded(text, pieces[:-1])


def _check_edges_are_kept(before: list[str], after: list[str], old: str, *, name: str) -> None:
    """Refuse a result in which unreadable bytes of the old string stand in for those around it."""
    real = "\n".join(before)
    result = "\n".join(after)
    shown = as_shown(real)
    head = as_shown(real[: count_equal(real, result)])
    tail = as_shown(real[len(real) - count_equal(reversed(real), reversed(result)) :])
    if len(head) < shown.find(old) or len(tail) < len(shown) - shown.rfind(old) - len(old):
        raise PatchError(
            f"{name} is not UTF-8, and this would mix up the bytes that you cannot read."
            " Replace less at a time, or use a command."
        )


def _keep_last_ends(pieces: list[str], changes: list[Placed], ends: list[str]) -> None:
    """Give each change's last line the end that it had, since that lies beyond the old string."""
    shift = 0
    for lines, span in paced(changes):
        shift += sum(line[0] != "-" for line in paced(lines)) - len(span)
        pieces[2 * (span[-1] + shift) + 1] = ends[span[-1]]


def _spaced_like_file(lines: list[str], old: str, new: str) -> tuple[str, str]:
    """A change of words in one whole line, with the file's blanks between them for the model's.

    Any other change stays as it is, and so does one that several lines could mean.
    """
    words = _WORD.findall(old[:_QUOTED_CHARS])
    if len(old + new) > _QUOTED_CHARS or old != old.strip() or _WORD.split(old) != _WORD.split(new):
        return old, new
    squeezed = "".join(words)
    alike = [line.strip() for line in paced(lines) if "".join(line.split()) == squeezed]
    if len(alike) != 1 or _WORD.findall(alike[0]) != words or "\n" in old:
        return old, new
    new_words = iter(_WORD.findall(new))
    return alike[0], _WORD.sub(lambda _: next(new_words), alike[0])


def _check_is_unique(shown: str, old: str, name: str) -> None:
    starts = [shown.find(old)]
    while len(starts) <= PLACES_NAMED and (start := shown.find(old, starts[-1] + 1)) >= 0:
        starts.append(start)
    if len(starts) > 1:
        numbers = [shown.count("\n", 0, start) + 1 for start in starts]
        raise PatchError(
            f"old_string fits {name} at lines {listed(numbers)}. Add the text around the one you"
            " mean, or set replace_all to change them all."
        )


def _changes(shown: str, old: str, new: str) -> Iterator[Placed]:
    """A hunk for each run of lines that hold the old string."""
    at = 0
    number = 0
    while (found := shown.find(old, at)) >= 0:
        start = shown.rfind("\n", 0, found) + 1
        stop = found
        while found >= 0:  # the next one may begin on the line where this one ends
            after = found + len(old)
            if after > stop and (stop := shown.find("\n", after)) < 0:
                stop = len(shown)
            found = shown.find(old, after, stop + len(old))
        number += shown.count("\n", at, start)
        before = shown[start:stop].split("\n")
        signed = _signed(before, shown[start:stop].replace(old, new).split("\n"))
        yield Placed(signed, range(number, number + len(before)))
        number += len(before) - 1
        at = stop


def _signed(before: list[str], after: list[str]) -> list[str]:
    """The lines of a hunk that makes `after` of `before`. Those alike at its edges are context."""
    tail = count_equal(reversed(before[1:]), reversed(after[1:]))
    removed = before[: len(before) - tail]
    added = after[: len(after) - tail]
    head = count_equal(removed[:-1], added[:-1])
    below = before[len(removed) :]
    runs = [(" ", removed[:head]), ("-", removed[head:]), ("+", added[head:]), (" ", below)]
    return [sign + line for sign, lines in runs for line in paced(lines)]


def _advice(lines: list[str], old: str, new: str, *, name: str) -> str:
    """Why the old string is likely to have missed, with the lines that come closest to it."""
    shown = "\n".join(lines)
    if _LINE_NUMBER.match(old) and _LINE_NUMBER.sub("", old) in shown:
        return "Leave out the number and the tab before each line: they are not in the file."
    wanted = old.strip("\n").split("\n")
    index = LineIndex(lines, [Hunk(lines=[f" {line}" for line in wanted])], name)
    first = next(index.starts(wanted, unindented, range(len(lines))), None)
    if first is None and (difference := index.first_difference(wanted)):
        at, line = difference
        return f"Line {at + 1} is {lines[at][:200]!r}, not {line[:200]!r}. Copy it exactly."
    if first is None:
        first = _most_alike(lines, wanted[0])
    done = "new_string is there already. " if new.strip() and new in shown else ""
    if first is None:
        return f"{done}Read the file, and copy the text exactly."
    quote = "\n".join(lines[first : first + len(wanted)])[:_QUOTED_CHARS]
    return f"{done}Copy the text exactly, blanks too. The closest is at line {first + 1}:\n{quote}"


def _most_alike(lines: list[str], wanted: str) -> int | None:
    """The line most like the wanted one, among those that have its longest word."""
    wanted = wanted.strip().lower()
    word = max(re.findall(r"\w+", wanted), key=len, default="")
    having = (at for at, line in enumerate(paced(lines)) if word in line.lower())
    near = [*itertools.islice(having, _MOST_LINES_COMPARED)]
    places = {lines[at].strip().lower()[:_COMPARED_CHARS]: at for at in reversed(near)}
    alike = difflib.get_close_matches(wanted[:_COMPARED_CHARS], places, 1, cutoff=0.3)
    return places[alike[0]] if alike else None
