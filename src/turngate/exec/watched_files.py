"""Notices a secret that is written into a file, which leaves its folder unchanged. It blocks."""

from collections.abc import Callable, Iterable

from turngate.exec.disk import Stamp, is_unchanged, stamp


class WatchedFiles:
    """A tree's files of one kind, and which of them hold a secret."""

    def __init__(
        self, is_watched: Callable[[str], bool], holds_secret: Callable[[str], bool]
    ) -> None:
        self._is_watched = is_watched
        self._holds_secret = holds_secret
        self._stamps: dict[str, dict[str, Stamp | None]] = {}
        """By folder."""
        self._with_secrets: set[str] = set()

    def update(self, folder: str, paths: Iterable[str]) -> None:
        """Note the files that a folder has now."""
        known = self._stamps.pop(folder, {})
        files = {path: known.get(path) for path in paths if self._is_watched(path)}
        self._with_secrets -= known.keys() - files.keys()
        if files:
            self._stamps[folder] = files

    def look(self) -> list[str]:
        """The files that hold a secret."""
        for files in self._stamps.values():
            for path, old in files.items():
                if not is_unchanged(path, old):
                    files[path] = stamp(path)
                    self._with_secrets.discard(path)
                    if self._holds_secret(path):
                        self._with_secrets.add(path)
        return sorted(self._with_secrets)
