"""Tells the keys, settings and repositories that the model has made from the user's. It blocks."""

import os
import time
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from turngate.exec.disk import is_within, lineage, read_settings
from turngate.exec.looks import look
from turngate.exec.repositories.git_settings import git_folders
from turngate.regex import lazy_regex

_TEST_FOLDER = lazy_regex(
    r"/[._]*(?:(?:(?:py)?test|te?mp(?!l))[^/]*|spec|fixtures|scratch|out|output)/"
)
_FAR_REMOTE = lazy_regex(r"(?im)^\s*url\s*=\s*(?![\s/.]|file:)")
_LONGEST_SPAN_SECONDS = 600
_NAMED_FILE_SECONDS = 60
_REMEMBERED_SPANS = 1024
_MOST_COMMAND_CHARS = 8000
_NAME = lazy_regex(r"[\w.+@-]+")
_WRITING = lazy_regex(r"(?:>|\b(?:openssl|ssh-keygen|mkcert|cp|mv|tee)\s)(?:\\\n|[^;&|\n])*")


class _Span(NamedTuple):
    """A time in which the model could write at or below some paths."""

    times: list[float]
    paths: Collection[str]
    names: frozenset[str] | None
    """The files that a command says it writes. None for a patch."""
    command: str

    def is_for_tests(self, path: str) -> bool:
        """Whether a file lies in a folder for tests or their output, below its nearest root."""
        root = next(each for each in lineage(path) if each in self.paths)
        return bool(_TEST_FOLDER.search(path.removeprefix(root).lower()))


class OwnWork:
    """When and where the model could write, which tells a secret that it made from the user's."""

    def __init__(self) -> None:
        self._spans: deque[_Span] = deque(maxlen=_REMEMBERED_SPANS)
        self._secrets: deque[tuple[str, frozenset[str]]] = deque(maxlen=_REMEMBERED_SPANS)

    def begin(self, paths: Collection[str], since: float, command: str = "") -> Callable[[], None]:
        """Count what is written at or below these paths, until the returned function is called.

        Of a command, only the files that it says it writes: the user may save others meanwhile.
        """
        writing = " ".join(_WRITING.findall(command))[:_MOST_COMMAND_CHARS]
        names = frozenset(_NAME.findall(writing)) if command else None
        span = [since, since + _LONGEST_SPAN_SECONDS]
        self._spans.append(
            _Span(span, paths, names, command[:_MOST_COMMAND_CHARS] if names else "")
        )

        def end() -> None:
            span[1] = min(span[1], time.time())

        return end

    @look
    def includes(self, real_path: str) -> bool:
        """Whether the model wrote this file last."""
        return bool(self._writers(real_path))

    @look
    def includes_repository(self, path: str) -> bool:
        """Whether this repository was made in a folder for tests while a command could write it.

        To protect it would gain nothing, since that command could have given it hooks already.
        """
        if not (path.endswith("/.git") or os.path.isdir(f"{path}/objects")):
            return False
        folder = os.path.realpath(git_folders(path)[-1])
        first = f"{folder}/description"  # git writes it only once
        is_made = any(span.is_for_tests(first) for span, _ in self._during(first))
        return is_made and not _FAR_REMOTE.search(read_settings(f"{folder}/config"))

    @look
    def includes_secrets(self, real_path: str, secrets: frozenset[str]) -> bool:
        """Whether the model itself put all these words in a file.

        A command must spell them out, since the user may fill in a file that it has just copied.
        """
        if (real_path, secrets) in self._secrets:
            return True
        for span in self._writers(real_path) if secrets else ():
            if span.names is None or all(word in span.command for word in secrets):
                self._secrets.append((real_path, secrets))
                return True
        return False

    def _writers(self, real_path: str) -> list[_Span]:
        name = os.path.basename(real_path)
        return [
            span
            for span, seconds in self._during(real_path)
            if span.names is None or (name in span.names and seconds < _NAMED_FILE_SECONDS)
        ]

    def _during(self, real_path: str) -> list[tuple[_Span, float]]:
        """The spans in which a file was last written, each with how long after its start."""
        try:
            written = os.stat(real_path).st_mtime
        except OSError:
            return []
        return [
            (span, written - span.times[0])
            for span in tuple(self._spans)  # another thread may add one
            if span.times[0] < written < span.times[1] and is_within(real_path, span.paths)
        ]
