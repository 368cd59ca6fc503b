"""How well a query fits a path. Each word's letters must occur in order, in any case."""

import re

_LETTER = 16
_WORD_START = 13
_ADJACENT = 12
_IN_NAME = 4
_GAP = 3
_MAX_GAP = 8
_NAME_PREFIX = 24
_WHOLE_STEM = 24
_WHOLE_NAME = 24

WORD_START = re.compile(r"(?<![^\W_])[^\W_]|(?<=[a-z])[A-Z]|(?<=[A-Z])[A-Z](?=[a-z])")


def fold(text: str) -> str:
    """Puts text in lower case and keeps its length. `lower` alone makes two of the dotted I."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


def score(words: list[str], path: str) -> tuple[int, list[int]]:
    """The score and the matched positions, for folded words that all occur in the path."""
    folded = fold(path)
    name_at = path.rfind("/") + 1
    starts = {match.start() for match in WORD_START.finditer(path)}
    total = 0
    indices: set[int] = set()
    for word in words:
        points, positions = _align(word, folded, starts=starts, name_at=name_at)
        name = folded[name_at:]
        tail = word.rpartition("/")[2]
        if tail and name.startswith(tail):
            points += _NAME_PREFIX + _WHOLE_NAME * (name == tail)
            points += _WHOLE_STEM * (tail in (name, name.partition(".")[0]))
        total += points
        indices.update(positions)
    return total, sorted(indices)


def _align(word: str, text: str, *, starts: set[int], name_at: int) -> tuple[int, tuple[int, ...]]:
    """The best placing of the word: for each place of a letter, the best way to get there."""
    ways: list[tuple[int, int, tuple[int, ...]]] = [(-1, 0, ())]
    for letter in word:
        extended = []
        at = ways[0][0]
        while (at := text.find(letter, at + 1)) >= 0:
            best = -1
            best_positions = ways[0][2]
            for previous, points, positions in ways:
                if previous >= at:
                    break
                if positions:
                    gap = at - previous - 1
                    points += -min(_GAP + gap // 2, _MAX_GAP) if gap else _ADJACENT
                if points > best:
                    best = points
                    best_positions = positions
            best += _LETTER + _WORD_START * (at in starts) + _IN_NAME * (at >= name_at)
            extended.append((at, best, (*best_positions, at)))
        # Keeps the work small on a path that repeats a letter. The first way rules out nothing.
        ways = extended if len(extended) <= 12 else [extended[0], *extended[-11:]]
    _, points, positions = max(ways, key=lambda way: way[1])
    return points, positions
