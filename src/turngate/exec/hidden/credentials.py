"""Finds the user's credentials and files of settings on the disk. It blocks."""

import codecs
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from turngate.exec import disk
from turngate.exec.disk import (
    MAX_SETTINGS_BYTES,
    Stamp,
    keep_latest,
    lineage,
    listing,
    matching,
    read_resolved,
    read_settings,
    resolve,
    stamp,
    until_changed,
)
from turngate.exec.hidden import needed, stores
from turngate.exec.hidden.stores import original_name
from turngate.exec.looks import look
from turngate.exec.repositories.git_settings import git_folders, user_git_files, with_includes
from turngate.regex import lazy_regex
from turngate.repository import blob_names
from turngate.secrets import is_secret_name, removed_words, scrub
from turngate.user_home import account_home, expand_home, user_home

_DATA_SUFFIX = r"(?:\.(?:json|ya?ml|toml|ini|cfg|conf|xml|txt|db))?$"
KEY_NAME = lazy_regex(
    r"(?<![a-z])(?:credentials?|creds|secrets?|o?auth|(?:api|access)[_-]?keys?|tokens?|keys|logins?"
    rf"|passw(?:or)?ds?|cookies?|vault[_-]?pass|(?:recovery|backup)[_-]codes){_DATA_SUFFIX}"
    r"|\.(?:key|p12|pfx|ppk|kdbx|ovpn)$|[_-]key$|^id_(?:rsa|dsa|ecdsa|ed25519)(?!.*\.pub$)"
    rf"|kube_?config{_DATA_SUFFIX}|^client_secret.*\.json$|\.tfstate$"
    r"|(?:access_?keys?|credentials|passwords|rootkey)\.csv$|^bitwarden_export|^\.?pgpass$"
)
_STORE_NAME = lazy_regex(rf"{KEY_NAME.pattern}|(?<![a-z])history{_DATA_SUFFIX}")
_SETTINGS_NAME = lazy_regex(rf"^(?:config|settings|\.\w+rc){_DATA_SUFFIX}|\.(?:pem|conf)$")
_LINKED_NAME = lazy_regex(r"(?:\.(?:json|ya?ml|toml|ini|cfg|conf)|rc|/config)$")
_INNER_SETTINGS = {"etc": "npmrc", "conf": "settings.xml", ".git": "config"}
_SSH_KEY = lazy_regex(r'^[ \t]*IdentityFile[ \t=]+"?([^"\r\n]+)', re.IGNORECASE | re.MULTILINE)
_GIT_STORE = lazy_regex(r"""store[ \t]+--file[ =]+["']?([^\s"']+)""")
_NEEDED_PATH = lazy_regex(
    r"(?<!\w)(?:excludesfile|attributesfile|sslcainfo|cafile|cainfo|cert|localRepository|store-dir)"
    r"""[ \t]*[=>][ \t]*["']?([~/][^\r\n"'<]*)""",
    re.IGNORECASE,
)
_LINK_DEPTH = 2


class CleanSettings(NamedTuple):
    """A file of settings as a command may see it."""

    content: bytes
    had_secrets: bool
    secrets: frozenset[str] = frozenset()
    """The words that were taken out."""


def places(variable: str, environ: Mapping[str, str]) -> list[str]:
    """The folder that a variable names, and its default place in the home."""
    homes = environ.get("HOME", ""), account_home()  # ssh, for one, goes by the account
    return [*_places(variable, environ.get(variable, ""), homes)]


@functools.lru_cache(1024)
def _places(variable: str, value: str, homes: tuple[str, str]) -> tuple[str, ...]:
    found = [*homes] if variable == "HOME" else [value]
    if variable in stores.DEFAULTS:
        found += [f"{home}/{stores.DEFAULTS[variable]}" for home in homes if home]
    return tuple(dict.fromkeys(os.path.normpath(path) for path in found if os.path.isabs(path)))


def existing(table: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    """Those paths of a table, as in stores.py, that exist."""
    table = tuple(table)
    folders = tuple(
        (variable, folder, stamp(folder or "/"))
        for variable in _variables(table)
        for folder in (places(variable[1:], environ) if variable else [""])
    )
    found: list[str] = []
    for folder, rest in _candidates(table, folders):
        path = f"{folder}/{rest}"
        if "*" in rest:
            found += matching(os.path.dirname(path), os.path.basename(path))
        elif disk.access(path, os.R_OK):
            found.append(path)
    return found


@functools.lru_cache(32)
def _variables(table: tuple[str, ...]) -> set[str]:
    return {pattern.partition("/")[0] for pattern in table}


@look
@functools.lru_cache(64)
def _candidates(
    table: tuple[str, ...], folders: tuple[tuple[str, str, Stamp | None], ...]
) -> list[tuple[str, str]]:
    """The few entries of a table whose first name exists, which holds until its folder changes."""

    @functools.cache
    def has(folder: str, name: str) -> bool:
        return bool(matching(folder, name)) if "*" in name else disk.lexists(f"{folder}/{name}")

    patterns = (pattern.partition("/") for pattern in table)
    return [
        (folder, rest)
        for variable, _, rest in patterns
        for name, folder, is_there in folders
        if name == variable and is_there and has(folder, rest.partition("/")[0])
    ]


def named_by(variables: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    """The paths that these variables name, and that exist."""
    paths = (path for name in variables if name in environ for path in environ[name].split(":"))
    expanded = (expand_home(path, user_home(environ)) for path in paths if path)
    return [disk.abspath(path) for path in expanded if disk.exists(path)]


def user_settings(environ: Mapping[str, str]) -> list[str]:
    """The user's files of settings that work needs."""
    named = named_by(needed.SETTINGS_VARIABLES, environ)
    of_node = (f"{each}/etc/npmrc" for each in existing(needed.NODE_INSTALLATIONS, environ))
    named += filter(disk.exists, of_node)
    return [*existing(needed.SETTINGS_FILES, environ), *named, *_git_files(environ)]


def needed_by(settings_file: str, environ: Mapping[str, str]) -> list[str]:
    """The certificates, lists of ignored files and caches that a file of settings names."""
    home = user_home(environ)
    return [os.path.normpath(expand_home(path, home)) for path in _needed_paths(settings_file)]


def find_credentials(
    environ: Mapping[str, str],
    at_start_up: Mapping[str, list[str]],
    folders: Iterable[str],
    shows: Callable[[str], bool],
) -> tuple[list[str], list[str]]:
    """The stores, and the files of settings that may hold a token, wherever they could show.

    Beyond the known ones, they are looked for directly in `folders` and in tools' own folders.
    `at_start_up` has the paths that the shell's start-up files put in variables.
    """
    home = user_home(environ)
    moved = {name: at_start_up[name][-1] for name in at_start_up.keys() & stores.DEFAULTS}
    with_moved = {**moved, **environ}
    variables = dict(environ)
    for name in at_start_up.keys() - {"HOME"}:
        variables[name] = ":".join([environ.get(name, ""), *at_start_up[name]])
    hidden = existing(stores.STORES, with_moved) + named_by(stores.STORE_VARIABLES, variables)
    hidden += filter(is_plain_file, named_by(filter(is_secret_name, variables), variables))
    named = _SSH_KEY.findall(read_settings(f"{home}/.ssh/config"))
    named += [
        each for file in _git_files(environ) for each in _GIT_STORE.findall(read_settings(file))
    ]
    paths = (re.sub(r"^(?:~|%d|\$HOME)/", "", each.strip()) for each in named)
    hidden += filter(disk.isfile, (os.path.join(home, path) for path in paths))

    # These may lead into the workspace, if that is a repository of dotfiles.
    links = [f"{home}/{name}" for name in listing(home).links if name[0] == "."]
    settings = [*links, *_linked_settings(environ, shows)]
    hidden += _named_as_stores(home)
    tools = [each for variable in stores.DEFAULTS for each in places(variable, with_moved)]
    in_tools = [f"{folder}/{name}" for folder in tools for name in listing(folder).links]
    real_folders: dict[str, str] = {}
    shown = (each for each in (*tools, *links, *in_tools) if shows(resolve(each, real_folders)))
    for folder in {home, *folders, *shown}:
        found_stores, found_settings = _search(folder)
        hidden += found_stores
        settings += found_settings
    return hidden, settings


@look  # so that a new file in a store, such as a thread's lock, is no change
def links_inside(store: str) -> list[str]:
    """The links in a store, which may lead to a key that is kept in a repository of dotfiles."""
    return sorted(_links_below(store, _LINK_DEPTH))


def _links_below(store: str, depth: int) -> Iterator[str]:
    found = listing(store)
    yield from (f"{store}/{name}" for name in found.links)
    if depth > 1 and len(found.folders) <= 16:
        for name in found.folders:
            yield from _links_below(f"{store}/{name}", depth - 1)


@until_changed
def clean_settings(real_path: str) -> CleanSettings | None:
    """A file of settings without its secrets, if it can be read. One too large is emptied."""
    if not (disk.isfile(real_path) and disk.access(real_path, os.R_OK)):
        return None
    content = read_resolved(real_path, MAX_SETTINGS_BYTES + 1)
    if len(content) > MAX_SETTINGS_BYTES:
        return CleanSettings(b"", had_secrets=True)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding, errors = ("utf-16", "replace") if is_wide else ("utf-8", "surrogateescape")
    text = content.decode(encoding, errors)
    if (clean := scrub(text)) == text:
        return CleanSettings(content, had_secrets=False)
    return CleanSettings(
        clean.encode(encoding, errors), had_secrets=True, secrets=removed_words(text, clean)
    )


def is_in_git(real_path: str, shows: Callable[[str], bool], or_changed: bool = False) -> bool:
    """Whether git has this very content. It would print that, and take a copy for a change.

    With `or_changed` it is enough that git tracks the file.
    """
    marks = (f"{above}/.git" for above in lineage(os.path.dirname(real_path)))
    dot_git = next(filter(disk.exists, marks), None)
    if not dot_git or not shows(dot_git):
        return False
    index = disk.realpath(f"{git_folders(dot_git)[0]}/index")
    tracked_as = real_path.removeprefix(dot_git.removesuffix(".git")) if or_changed else ""
    return _is_in_index(real_path, index, tracked_as, (stamp(real_path), stamp(index)))


@keep_latest(1024)
def _is_in_index(
    real_path: str, index: str, tracked_as: str, _stamps: tuple[Stamp | None, ...]
) -> bool:
    try:
        entries = read_resolved(index, min(os.path.getsize(index), 64 << 20))
        content = read_resolved(real_path, MAX_SETTINGS_BYTES + 1)
    except OSError:
        return False
    # A path follows its length, unless a flag such as `assume-unchanged` says that it is private.
    path = os.fsencode(tracked_as)
    if path and len(path).to_bytes(2) + path + b"\0" in entries:
        return True
    return any(name in entries for name in blob_names(content))


def _linked_settings(environ: Mapping[str, str], shows: Callable[[str], bool]) -> Iterator[str]:
    """The files of settings that links in `~/.config` lead to, as in a folder of dotfiles."""
    for home in places("XDG_CONFIG_HOME", environ):
        for folder in (home, *(f"{home}/{name}" for name in listing(home).folders)):
            for link in (f"{folder}/{name}" for name in listing(folder).links):
                if shows(disk.realpath(link)):
                    inner = [link, *(f"{link}/{name}" for name in listing(link).folders[:16])]
                    files = (f"{each}/{name}" for each in inner for name in listing(each).files)
                    yield from filter(_LINKED_NAME.search, (link, *files))


def _git_files(environ: Mapping[str, str]) -> list[str]:
    home = user_home(environ)
    return with_includes(user_git_files(environ, home), home)


@until_changed
def _needed_paths(settings_file: str) -> list[str]:
    return [path.strip() for path in _NEEDED_PATH.findall(read_settings(settings_file))]


def is_plain_file(path: str) -> bool:
    """Whether it is a file and no program, as the value of `GIT_ASKPASS` is."""
    return disk.isfile(path) and not read_settings(path).startswith(("#!", "\x7fELF"))


@until_changed
def _named_as_stores(home: str) -> list[str]:
    names = listing(home).names
    return [
        f"{home}/{each}" for each in names if _STORE_NAME.match(original_name(each).lstrip("."))
    ]


def _search(folder: str) -> tuple[list[str], list[str]]:
    """The stores and the files of settings that lie directly in a folder."""
    hidden, settings = _search_names(folder)
    return list(filter(_is_plain_store, hidden)), settings


_is_plain_store = until_changed(is_plain_file)


@until_changed
def _search_names(folder: str) -> tuple[list[str], list[str]]:
    """What `_search` may find, by names alone: a file can change while its folder does not."""
    found = listing(folder)
    files = [*found.files, *found.links]
    hidden = [f"{folder}/{name}" for name in files if _STORE_NAME.search(original_name(name))]
    settings = [
        name
        for name in files
        if _SETTINGS_NAME.search(original_name(name)) or stores.is_login_file(name)
    ]
    settings += [
        f"{name}/{_INNER_SETTINGS[name]}" for name in _INNER_SETTINGS.keys() & found.folders
    ]
    return hidden, [f"{folder}/{name}" for name in settings]
