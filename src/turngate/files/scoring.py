"""How well a query fits a path. Each word's letters must occur in order, in any case."""

import re

_LETTER, _WORD_START, _ADJACENT, _IN_NAME = 16, 13, 12, 4
_GAP, _MAX_GAP = 3, 8
_NAME_PREFIX, _WHOLE_STEM, _WHOLE_NAME = 24, 24, 24

WORD_START = re.compile(r"(?<![^\W_])[^\W_]|(?<=[a-z])[A-Z]|(?<=[A-Z])[A-Z](?=[a-z])")


def fold(text: str) -> str:
    """Lower case with each letter in its place: the dotted I alone would become two."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


def score(words: list[str], path: str) -> tuple[int, list[int]]:
    """The score and the matched positions, for folded words that all occur in the path."""
    folded, name_at = fold(path), path.rfind("/") + 1
    starts = {match.start() for match in WORD_START.finditer(path)}
    total, indices = 0, set[int]()
    for word in words:
        points, positions = _align(word, folded, starts, name_at)
        name, tail = folded[name_at:], word.rpartition("/")[2]
        if tail and name.startswith(tail):
            points += _NAME_PREFIX + _WHOLE_NAME * (name == tail)
            points += _WHOLE_STEM * (tail in (name, name.partition(".")[0]))
        total += points
        indices.update(positions)
    return total, sorted(indices)


def _align(word: str, text: str, starts: set[int], name_at: int) -> tuple[int, tuple[int, ...]]:
    """The best placing of the word: for each place of a letter, the best way to get there."""
    ways: list[tuple[int, int, tuple[int, ...]]] = [(-1, 0, ())]
    for letter in word:
        extended = []
        at = ways[0][0]
        while (at := text.find(letter, at + 1)) >= 0:
            best, best_positions = -1, ways[0][2]
            for previous, points, positions in ways:
                if previous >= at:
                    break
                if positions:
                    gap = at - previous - 1
                    points += -min(_GAP + gap // 2, _MAX_GAP) if gap else _ADJACENT
                if points > best:
                    best, best_positions = points, positions
            best += _LETTER + _WORD_START * (at in starts) + _IN_NAME * (at >= name_at)
            extended.append((at, best, (*best_positions, at)))
        # Keeps the work small on a path that repeats a letter. The first way rules out nothing.
        ways = extended if len(extended) <= 12 else [extended[0], *extended[-11:]]
    _, points, positions = max(ways, key=lambda way: way[1])
    return points, positions
