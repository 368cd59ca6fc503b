"""The globs of a profile's denials. `*` stays within a name, and `**` stands for any folders.

A name in a glob also matches itself, since real ones such as `[id]` look like patterns.
"""

import errno
import functools
import os
import re
from fnmatch import fnmatchcase, translate

from turngate.exec.disk import list_folder
from turngate.regex import lazy_regex

MOST_MATCHES = 1000
"""Each costs a mount, and bubblewrap's time grows with the square of their number."""
_MOST_FOLDERS = 200_000
_CHOICE = lazy_regex(r"\{([^{}]*,[^{}]*)\}")

_Rests = frozenset[tuple[str, ...]]
"""Each way in which a glob can go on, as the names that are still to match."""


def covers(glob: str, relative_path: str) -> bool:
    """Whether a glob matches a path, or a folder above it."""
    rests = _start(glob)
    for name in relative_path.split("/"):
        rests = _after(rests, name)
        if () in rests:
            return True
    return False


def find(folder: str, glob: str) -> list[str]:
    """What matches below a folder. No link is entered. It blocks, and raises past its limits."""
    found = []
    ahead = [(folder, _start(glob))]
    for _ in range(_MOST_FOLDERS):
        here, rests = ahead.pop()
        entries = list_folder(here)
        folders = set(entries.folders)
        for name in (*folders, *filter(_last_names(rests).match, (*entries.files, *entries.links))):
            after = _after(rests, name)
            if () in after:
                found.append(os.path.join(here, name))
            elif after and name in folders:
                ahead.append((os.path.join(here, name), after))
        if len(found) > MOST_MATCHES:
            break
        if not ahead:
            return found
    raise OSError(
        errno.E2BIG,
        f"the permission profile denies `{glob}`, which has over {MOST_MATCHES:,} matches or"
        f" {_MOST_FOLDERS:,} folders to search; deny whole folders, or narrow the glob",
        folder,
    )


@functools.lru_cache(256)
def _start(glob: str) -> _Rests:
    if not (choice := _CHOICE.search(glob)):
        return _with_skips(tuple(glob.split("/")))
    globs = (glob[: choice.start()] + each + glob[choice.end() :] for each in choice[1].split(","))
    return frozenset().union(*map(_start, globs))


@functools.lru_cache(256)
def _last_names(rests: _Rests) -> re.Pattern[str]:
    """Matches a name that can end a glob here. It passes over most files in one step."""
    names = [rest[0] for rest in rests if rest and {*rest[1:]} <= {"**"}]
    return re.compile("|".join([*map(translate, names), *map(re.escape, names)]) or "(?!)")


def _after(rests: _Rests, name: str) -> _Rests:
    matching = (rest for rest in rests if rest and (name == rest[0] or fnmatchcase(name, rest[0])))
    return frozenset().union(
        *(_with_skips(rest if rest[0] == "**" else rest[1:]) for rest in matching)
    )


@functools.lru_cache(1024)
def _with_skips(rest: tuple[str, ...]) -> _Rests:
    """A rest, and what is left of it if a `**` at its start stands for no folder."""
    return frozenset([rest, *(_with_skips(rest[1:]) if rest[:1] == ("**",) else ())])
