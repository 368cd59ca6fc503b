"""Tells the files that are a key or a login as a whole, by name and content. It blocks."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from turngate.exec.credentials import KEY_NAME, is_plain_file
from turngate.exec.disk import (
    MAX_SETTINGS_BYTES,
    birth_time,
    is_within,
    lineage,
    read_settings,
    until_changed,
)
from turngate.exec.git_settings import git_folders
from turngate.exec.stores import is_template, original_name
from turngate.secrets import RANDOM_PART

_KEY_FOLDERS = frozenset("keys .keys secrets .secrets credentials .ssh .gnupg .aws .kube".split())  # noqa: SIM905
_SOURCE = re.compile(
    r"\.(?:py[icx]?|typed|[cm]?[jt]sx?|map|vue|svelte|s?css|go|mod|sum|rs|java|class|kts?|scala|rb"
    r"|php|[cho]|[ch]pp|cc|cs|swift|dart|exs?|lua|proto|tf|md|rst|html|svg|pub|crt)$"
    r"|^(?:readme.*|license|makefile|dockerfile|cmakelists\.txt|\.gitignore|\.gitattributes"
    r"|(?:package|tsconfig)\.json|(?:cargo|pyproject)\.toml)$"
)
_MAY_HOLD_A_KEY = re.compile(
    r"\.(?:pem|p8|asc|priv|crt|cer)(?:\.txt)?$|(?:-[0-9a-f]{10,12}|(?<![a-z])sa)\.json$"
    r"|(?:key|priv|deploy|ssh|rsa|ecdsa|ed25519|account|gcp)[^.]*(?:\.json|\.txt)?$"
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY")
_EVERYDAY_NAME = re.compile(r"(?<![a-z])(?:auth|tokens|keys|login|password)\.(?:json|ya?ml|xml)$")
_TOKEN = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20}")
_IN_KEYS_FOLDER = re.compile(r"/keys/(?:[^/]+/)?[^/]+\.(?:json|ya?ml|xml)$")
_TEST_FOLDER = re.compile(
    r"/[._]*(?:(?:(?:py)?test|te?mp(?!l))[^/]*|spec|fixtures|scratch|out|output)/"
)
_FAR_REMOTE = re.compile(r"(?im)^\s*url\s*=\s*(?![\s/.]|file:)")
_LONGEST_SPAN_SECONDS = 600
_NAMED_FILE_SECONDS = 60
_REMEMBERED_SPANS = 1024
_MOST_COMMAND_CHARS = 8000
_NAME = re.compile(r"[\w.+@-]+")
_WRITING = re.compile(r"(?:>|\b(?:openssl|ssh-keygen|mkcert|cp|mv|tee)\s)(?:\\\n|[^;&|\n])*")
_KEY_BYTES = range(200, 4000)
"""The sizes of the usual private keys, from Ed25519 to RSA with 4096 bits."""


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

    def has_made_folder_of(self, path: str) -> bool:
        """Whether a file's folder came into being in this time."""
        return self.times[0] < birth_time(os.path.dirname(path)) < self.times[1]


class OwnWork:
    """When and where the model could write, which tells a secret that it made from the user's."""

    def __init__(self) -> None:
        self._spans: deque[_Span] = deque(maxlen=_REMEMBERED_SPANS)
        self._secrets: deque[tuple[str, frozenset[str]]] = deque(maxlen=_REMEMBERED_SPANS)
        self._test_keys: deque[str] = deque(maxlen=_REMEMBERED_SPANS)

    def begin(self, paths: Collection[str], since: float, command: str = "") -> Callable[[], None]:
        """Count what is written at or below these paths, until the returned function is called.

        Of a command, only the files that it says it writes and those in a folder for tests that
        it has made: the user may save others meanwhile.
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

    def includes(self, real_path: str) -> bool:
        """Whether the model wrote this file last."""
        return bool(self._writers(real_path))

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

    def includes_secrets(self, real_path: str, secrets: frozenset[str]) -> bool:
        """Whether the model itself put all these words in a file.

        A command must spell them out, since the user may fill in a file that it has just copied.
        """
        if (real_path, secrets) in self._secrets:
            return True
        for span in self._writers(real_path) if secrets else ():
            is_spelled_out = span.names is None or all(word in span.command for word in secrets)
            if is_spelled_out or self._is_test_key(real_path, span):
                self._secrets.append((real_path, secrets))
                return True
        return False

    def _writers(self, real_path: str) -> list[_Span]:
        name = os.path.basename(real_path)
        return [
            span
            for span, seconds in self._during(real_path)
            if span.names is None
            or (name in span.names and seconds < _NAMED_FILE_SECONDS)
            or self._is_test_key(real_path, span)
        ]

    def _is_test_key(self, path: str, span: _Span) -> bool:
        """Whether a test could have made this up, now or in an earlier run.

        A token could be a real one, and a key in an older folder could be the user's.
        """
        is_known = path in self._test_keys
        if not (span.is_for_tests(path) and (is_known or span.has_made_folder_of(path))):
            return False
        text = read_settings(path)
        if RANDOM_PART.search(text) and not text.startswith("-----BEGIN"):
            return False
        if not is_known:
            self._test_keys.append(path)
        return True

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


def may_be_key(path: str, top: str = "") -> bool:
    """Whether a file calls for `is_key`. The names of `top` and above it do not count."""
    name = path.rpartition("/")[2]
    if _has_key_name(path.removeprefix(top)) or _MAY_HOLD_A_KEY.search(original_name(name)):
        return True
    if "." in name[1:]:
        return False
    with contextlib.suppress(OSError):  # ssh takes a key under any name
        if os.path.getsize(path) in _KEY_BYTES:
            return bool(_PRIVATE_KEY.match(read_settings(path)))
    return os.access(f"{path}.pub", os.F_OK)


def is_key(path: str, project: str = "") -> bool:
    """Whether a file is a key or a login. A large one of such a name is data.

    In a project, `auth.json` and the like are often translations or layouts, so they need a token.
    """
    if not may_be_key(path, project):
        return False
    size, (has_private_key, has_token, has_random_word) = _content(path)
    name = original_name(os.path.basename(path))
    if size and name.endswith((".kdbx", ".tfstate")):
        return True
    if not 0 < size <= MAX_SETTINGS_BYTES:
        return has_private_key and name.endswith(".pem")
    if has_private_key or not _has_key_name(path.removeprefix(project)):
        return has_private_key
    if project and _IN_KEYS_FOLDER.search(path) and not KEY_NAME.search(name):
        return has_random_word
    return has_token or not (project and _EVERYDAY_NAME.search(name))


@until_changed
def _content(path: str) -> tuple[int, list[bool]]:
    """The size of a file's start, and if that has a key, a token and a word that looks random."""
    start = read_settings(path) if is_plain_file(path) else ""
    if start.startswith("PK\3\4") and path.lower().endswith(".key"):  # Keynote's slides
        start = ""
    signs = (_PRIVATE_KEY, _TOKEN, RANDOM_PART)
    return len(os.fsencode(start)), [bool(sign.search(start)) for sign in signs]


def _has_key_name(path: str) -> bool:
    folder, _, name = path.lower().rpartition("/")
    name = original_name(name)
    if not _KEY_FOLDERS.isdisjoint(folder.rsplit("/", 2)[-2:]):
        is_named = not _SOURCE.search(name)
    else:
        is_named = name.endswith("sh_history") or bool(KEY_NAME.search(name))
    return is_named and not is_template(name)
