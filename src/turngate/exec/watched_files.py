"""Notices a secret that is written into a file, which leaves its folder unchanged. It blocks."""

import itertools
import sys
from collections.abc import Callable, Iterable

from turngate.exec.disk import Stamp, is_unchanged, stamp


class WatchedFiles:
    """A tree's files of one kind, and which of them hold a secret.

    A look checks up to `most` for a change. Past that, the files of the fullest folders take turns.
    """

    def __init__(
        self,
        is_watched: Callable[[str], bool],
        holds_secret: Callable[[str], bool],
        most: int = sys.maxsize,
    ) -> None:
        self._is_watched = is_watched
        self._holds_secret = holds_secret
        self._most = most
        self._stamps: dict[str, dict[str, Stamp | None]] = {}
        """By folder, in the order of their turns."""
        self._with_secrets: set[str] = set()

    def update(self, folder: str, paths: Iterable[str]) -> None:
        """Note the files that a folder has now."""
        known = self._stamps.pop(folder, {})
        files = {path: known.get(path) for path in paths if self._is_watched(path)}
        self._with_secrets -= known.keys() - files.keys()
        if files:
            self._stamps[folder] = files
            self._check(files, len(files))

    def look(self) -> list[str]:
        """The files that hold a secret."""
        room = self._most
        for done, files in enumerate(sorted(self._stamps.values(), key=len)):
            share = min(len(files), max(1, room // (len(self._stamps) - done)))
            self._check(files, share)
            room -= share
        return sorted(self._with_secrets)

    def _check(self, files: dict[str, Stamp | None], count: int) -> None:
        """Bring the first files of a folder up to date, and put them last."""
        for path in [*itertools.islice(files, count)]:
            files[path] = old = files.pop(path)
            if not is_unchanged(path, old):
                files[path] = stamp(path)
                self._with_secrets.discard(path)
                if self._holds_secret(path):
                    self._with_secrets.add(path)
