"""Tells the files that are a key or a login as a whole, by name and content. It blocks."""

import contextlib
import os
import re

from turngate.exec.disk import MAX_SETTINGS_BYTES, read_settings, until_changed
from turngate.exec.hidden.credentials import KEY_NAME, is_plain_file
from turngate.exec.hidden.stores import is_template, original_name
from turngate.exec.looks import look
from turngate.regex import lazy_regex
from turngate.secrets import RANDOM_PART

_KEY_FOLDERS = frozenset("keys .keys secrets .secrets credentials .ssh .gnupg .aws .kube".split())  # noqa: SIM905
_SOURCE = lazy_regex(
    r"\.(?:py[icx]?|typed|[cm]?[jt]sx?|map|vue|svelte|s?css|go|mod|sum|rs|java|class|kts?|scala|rb"
    r"|php|[cho]|[ch]pp|cc|cs|swift|dart|exs?|lua|proto|tf|md|rst|html|svg|pub|crt)$"
    r"|^(?:readme.*|license|makefile|dockerfile|cmakelists\.txt|\.gitignore|\.gitattributes"
    r"|(?:package|tsconfig)\.json|(?:cargo|pyproject)\.toml)$"
)
_MAY_HOLD_A_KEY = lazy_regex(
    r"\.(?:pem|p8|asc|priv|crt|cer)(?:\.txt)?$|(?:-[0-9a-f]{10,12}|(?<![a-z])sa)\.json$"
    r"|(?:key|priv|deploy|ssh|rsa|ecdsa|ed25519|account|gcp)[^.]*(?:\.json|\.txt)?$"
)
_PRIVATE_KEY = lazy_regex(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY")
_EVERYDAY_NAME = lazy_regex(r"(?<![a-z])(?:auth|tokens|keys|login|password)\.(?:json|ya?ml|xml)$")
_TOKEN = lazy_regex(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20}")
_IN_KEYS_FOLDER = lazy_regex(r"/keys/(?:[^/]+/)?[^/]+\.(?:json|ya?ml|xml)$")
_NUMBER_OR_HASH = lazy_regex(r"^\d+$|[0-9a-f]{16}")
_KEY_BYTES = range(100, 7000)
"""The sizes of private keys, from Ed25519 in PKCS #8 to RSA with 8192 bits."""
_KEY_LINE = lazy_regex(rf"^\ufeff?[ \t]*+{_PRIVATE_KEY.pattern}", re.MULTILINE)
"""It need not be the first, since openssl puts a curve or attributes before it."""


def may_be_key(path: str, top: str = "") -> bool:
    """Whether a file calls for `is_key`. The names of `top` and above it do not count."""
    name = path.rpartition("/")[2]
    if _has_key_name(path.removeprefix(top)) or _MAY_HOLD_A_KEY.search(original_name(name)):
        return True
    return is_unnamed_key(path)


def is_unnamed_key(path: str) -> bool:
    """Whether a file with no suffix may be a key, which ssh and openssl take under any name."""
    return _has_no_suffix(path) and _looks_like_key(path)


def may_become_key(path: str) -> bool:
    """Whether someone may save an unnamed key over a file. Only programs write a cache's files."""
    return _has_no_suffix(path) and not _NUMBER_OR_HASH.search(path.rpartition("/")[2])


def _has_no_suffix(path: str) -> bool:
    return "." not in path.rpartition("/")[2][1:]


@look
def _looks_like_key(path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.path.getsize(path) in _KEY_BYTES:
            return bool(_KEY_LINE.search(read_settings(path)))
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
