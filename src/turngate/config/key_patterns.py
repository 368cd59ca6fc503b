"""Lists of dotted keys in which `*` stands for any name, and what they cover of a table."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from turngate.config.keys import KeyPath
from turngate.protocol.wire import Json


class Coverage(NamedTuple):
    """The part of a table that some patterns cover, and the shortest keys of the rest."""

    covered: Json
    unknown: list[KeyPath]
    misshapen: list[KeyPath]
    """The keys that hold a plain value, where the patterns expect a table."""


def patterns(names: str, under: str = "") -> list[KeyPath]:
    """The patterns in a text, with white space between them. Each gets `under` in front."""
    return [tuple(f"{under}{name}".split(".")) for name in names.split()]


def fits(name: str, pattern: str) -> bool:
    """`fnmatchcase`, which would compile a regular expression for each plain name too."""
    return fnmatchcase(name, pattern) if "*" in pattern else name == pattern


def coverage(table: Json, listed: list[KeyPath], above: KeyPath = ()) -> Coverage:
    """Sort the keys of a table, which lies at `above`, by patterns that are relative to it."""
    result = Coverage({}, [], [])
    for name, value in table.items():
        key = (*above, name)
        below = [each[1:] for each in listed if fits(name, each[0])]
        if () in below:
            result.covered[name] = value
        elif not below:
            result.unknown.append(key)
        elif isinstance(value, dict):
            inner = coverage(value, below, key)
            if inner.covered:
                result.covered[name] = inner.covered
            result.unknown.extend(inner.unknown)
            result.misshapen.extend(inner.misshapen)
        else:
            result.misshapen.append(key)
    return result
