"""Finds the user's credentials on the disk, so that a sandbox can hide them. It blocks.

Known stores come from stores.py. Beyond those, the folders where programs keep their settings are
searched: a file with a credential's name is a store, and a file of settings is scrubbed.
"""

import codecs
import contextlib
import fnmatch
import os
import pwd
import re
from collections.abc import Iterable, Iterator, Mapping

from turngate.exec import stores
from turngate.exec.disk import (
    MAX_SETTINGS_BYTES,
    is_within,
    listing,
    read_resolved,
    read_settings,
    until_changed,
)
from turngate.exec.git_settings import user_git_files, with_includes
from turngate.secrets import is_secret_name, scrub

_STORE_NAME = re.compile(
    r"(?<![a-z])(?:credentials?|creds|secrets?|o?auth|(?:api|access)[_-]?(?:keys?|tokens?)|tokens?"
    r"|passw(?:or)?ds?|cookies?|keyrings?|keys|logins?|history)(?![a-z])"
    r"|[a-z]history$|_hist$|^id_(?:rsa|dsa|ecdsa|ed25519)|^\.env(?:\.|$)",
    re.IGNORECASE,
)
_KEY_FILE = re.compile(r"\.(?:key|p12|pfx|ppk|kdbx|ovpn)$|^id_(?:rsa|dsa|ecdsa|ed25519)")
_PROGRAM_FILE = re.compile(r"\.(?:py|js|rb|so|el|lua|vim|md)$")
_SETTINGS_NAME = re.compile(
    r"(?:\.(?:json[c5]?|ya?ml|toml|ini|cfg|cnf|conf|config|properties|xml|env|fish|pem)"
    r"|rc|^config|^settings|^hosts|^env)(?:\.(?:bak|old|orig|backup|local)|~)?$",
    re.IGNORECASE,
)
_SSH_KEY = re.compile(r'^[ \t]*IdentityFile[ \t=]+"?([^"\r\n]+)', re.IGNORECASE | re.MULTILINE)
_GIT_STORE = re.compile(r"""store[ \t]+--file[ =]+["']?([^\s"']+)""")
_SOURCED = re.compile(
    r"""(?<!\S)(?:source|\.)[ \t]+["']?(?:~|\$HOME|\$\{HOME\})["']?/([^\s"';]+)"""
)
_XDG_FOLDERS = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_LINK_DEPTH = 2
_MOST_SEARCHED_NAMES = 1000
"""A folder with more holds data, not settings."""


def places(variable: str, environ: Mapping[str, str]) -> list[str]:
    """The folder that a variable names, and its default place in the home."""
    found = [environ.get(variable, "")]
    if variable in stores.DEFAULTS:
        found.append(os.path.join(user_home(environ), stores.DEFAULTS[variable]))
    elif variable == "HOME":
        found.append(_account_home())  # ssh, for one, goes by the account
    return list(dict.fromkeys(os.path.normpath(path) for path in found if os.path.isabs(path)))


def user_home(environ: Mapping[str, str]) -> str:
    """The folder that `~` stands for."""
    home = environ.get("HOME", "")
    return os.path.normpath(home) if os.path.isabs(home) else _account_home()


def matching(folder: str, pattern: str) -> list[str]:
    """The paths in a folder whose names fit a pattern."""
    return [f"{folder}/{name}" for name in fnmatch.filter(listing(folder).names, pattern)]


def find_credentials(environ: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The stores that exist, and the files of settings that may hold a token."""
    home = user_home(environ)
    hidden = _existing(stores.STORES, environ)
    hidden += _named_by(stores.STORE_VARIABLES, environ)
    secret_files = _named_by(filter(is_secret_name, environ), environ)
    hidden += [path for path in secret_files if _is_plain_file(path)]
    settings = _existing(stores.SETTINGS_FILES, environ)
    settings += _named_by(stores.SETTINGS_VARIABLES, environ)
    git_files = with_includes(user_git_files(environ, home), home)
    settings += git_files

    known = set(hidden)
    for folder in _settings_folders(environ):
        if not is_within(folder, known):
            found_stores, found_settings = _search(folder)
            hidden += found_stores
            settings += found_settings
    for name in listing(home).names:
        path = os.path.join(home, name)
        if _KEY_FILE.search(name) or (name[0] == "." and _STORE_NAME.search(name)):
            hidden.append(path)
        elif name[0] == "." and os.path.isfile(path):
            settings += [path, *(os.path.join(home, each) for each in _sourced_files(path))]
        elif name.endswith(".pem"):
            settings.append(path)

    named = _SSH_KEY.findall(read_settings(f"{home}/.ssh/config"))
    named += [path for file in git_files for path in _GIT_STORE.findall(read_settings(file))]
    paths = (re.sub(r"^(?:~|%d|\$HOME)/", "", each.strip()) for each in named)
    hidden += filter(os.path.isfile, (os.path.join(home, path) for path in paths))
    return hidden, settings


def links_inside(store: str, depth: int = _LINK_DEPTH) -> Iterator[str]:
    """The links in a store, which may lead to a key that is kept in a repository of dotfiles."""
    found = listing(store)
    yield from (f"{store}/{name}" for name in found.links)
    if depth > 1 and len(found.folders) <= 16:
        for name in found.folders:
            yield from links_inside(f"{store}/{name}", depth - 1)


@until_changed
def scrubbed(real_path: str) -> bytes | None:
    """A settings file without its secrets, or None if it has none. One too large is emptied."""
    if not (os.path.isfile(real_path) and os.access(real_path, os.R_OK)):
        return None
    content = read_resolved(real_path, MAX_SETTINGS_BYTES + 1)
    if len(content) > MAX_SETTINGS_BYTES:
        return b""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding, errors = ("utf-16", "replace") if is_wide else ("utf-8", "surrogateescape")
    text = content.decode(encoding, errors)
    clean = scrub(text)
    return None if clean == text else clean.encode(encoding, errors)


def _existing(patterns: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    """The paths in one of the tables of stores.py that exist on this machine."""
    found: list[str] = []
    folders = {"": [""]}
    for pattern in patterns:
        variable, _, rest = pattern.partition("/")
        if variable not in folders:
            folders[variable] = places(variable[1:], environ)
        for folder in folders[variable]:
            path = f"{folder}/{rest}"
            if "*" in rest:
                found += matching(os.path.dirname(path), os.path.basename(path))
            elif os.access(path, os.R_OK):
                found.append(path)
    return found


def _named_by(variables: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    paths = (path for name in variables for path in environ.get(name, "").split(":"))
    home = user_home(environ)
    expanded = (home + path[1:] if path.startswith("~/") else path for path in paths if path)
    return [os.path.abspath(path) for path in expanded if os.path.exists(path)]


def _is_plain_file(path: str) -> bool:
    """Whether it is a file and no program, as the value of `GIT_ASKPASS` is."""
    return os.path.isfile(path) and not read_settings(path).startswith(("#!", "\x7fELF"))


def _settings_folders(environ: Mapping[str, str]) -> Iterable[str]:
    """The home's dot folders, the XDG folders and theirs, and those that variables have moved."""
    home = user_home(environ)
    in_home = listing(home)
    folders = [f"{home}/{name}" for name in (*in_home.folders, *in_home.links) if name[0] == "."]
    for variable in stores.DEFAULTS:
        for folder in places(variable, environ):
            folders.append(folder)
            if variable in _XDG_FOLDERS:
                inner = listing(folder)
                folders += [f"{folder}/{name}" for name in (*inner.folders, *inner.links)]
    return dict.fromkeys(folder for folder in folders if folder != home)


@until_changed
def _search(folder: str) -> tuple[list[str], list[str]]:
    """The stores and the files of settings that lie directly in a folder, by their names."""
    found = listing(folder)
    hidden = [
        name
        for name in found.names
        if (_STORE_NAME.search(name) or _KEY_FILE.search(name)) and not _PROGRAM_FILE.search(name)
    ]
    files = [*found.files, *found.links] if len(found.names) <= _MOST_SEARCHED_NAMES else []
    settings = [name for name in files if name[0] == "." or _SETTINGS_NAME.search(name)]
    return [f"{folder}/{name}" for name in hidden], [f"{folder}/{name}" for name in settings]


@until_changed
def _sourced_files(path: str) -> list[str]:
    """What a shell's start-up file reads from the home, where users keep their `export` lines.

    A long file is a tool's own script, which scrubbing could break.
    """
    folder = os.path.dirname(path)
    named = _SOURCED.findall(read_settings(path))
    return [each for each in named if len(read_settings(os.path.join(folder, each))) < 16_000]


def _account_home() -> str:
    with contextlib.suppress(KeyError):  # a container may run as a user without an entry
        return pwd.getpwuid(os.getuid()).pw_dir
    return "/nonexistent"
