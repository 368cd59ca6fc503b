"""Remembers what a configuration was read from, to tell later whether that has changed."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from turngate.config.errors import ConfigError
from turngate.filesystem import Filesystem, here

T = TypeVar("T")


class Look(Protocol):
    """Calls a probe on a path, and may remember the result to see a change later."""

    def __call__(self, probe: Callable[[Any], T], path: object) -> T: ...


def just_look(probe: Callable[[Any], T], path: object) -> T:
    return probe(path)


class Looks:
    """A `Look` that remembers each result, and the filesystem in which it was got."""

    def __init__(self) -> None:
        self._seen: dict[Filesystem, list[tuple[Callable[[Any], object], object, object]]] = {}

    def __call__(self, probe: Callable[[Any], T], path: object) -> T:
        result = probe(path)
        self._seen.setdefault(here.filesystem, []).append((probe, path, result))
        return result

    def are_current(self) -> bool:
        """Whether every probe still gives the same result. It blocks.

        It compares contents, since times and sizes would miss two edits within one clock tick.
        """
        try:
            for filesystem, seen in self._seen.items():
                with filesystem.entered():
                    for probe, path, result in seen:
                        if probe(path) != result:
                            return False
        except ConfigError:
            return False
        return True
