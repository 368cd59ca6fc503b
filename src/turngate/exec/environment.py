"""The environment and the shell that a command gets."""

import functools
import os
import pwd
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Protocol

from turngate.exec.disk import access
from turngate.redaction import secret_words
from turngate.secrets import looks_secret

_CORE = ("HOME", "LANG", "LC_*", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "USER")
_DEFAULT_EXCLUDES = ("*KEY*", "*SECRET*", "*TOKEN*")
_POSIX_SHELLS = ("bash", "zsh", "sh", "dash", "ksh", "ash")
_REMEMBERED_CHARS = 4096
# Every command has much the same variables, and judging a usual set takes milliseconds.
_remembered = functools.lru_cache(512)(looks_secret)


class EnvironmentPolicy(Protocol):
    """The `shell_environment_policy` table."""

    @property
    def inherit(self) -> str | None: ...
    @property
    def ignore_default_excludes(self) -> bool | None: ...
    @property
    def exclude(self) -> Sequence[str] | None: ...
    @property
    def set(self) -> Mapping[str, str] | None: ...
    @property
    def include_only(self) -> Sequence[str] | None: ...


def command_environment(
    environ: Mapping[str, str], policy: EnvironmentPolicy, secret_variables: Collection[str]
) -> dict[str, str]:
    """Inherit, exclude, set, then keep only what is included, and none of `secret_variables`."""
    inherited = {"none": (), "core": _CORE}.get(policy.inherit or "all", ("*",))
    excluded = [*(policy.exclude or ())]
    if not policy.ignore_default_excludes:
        excluded += _DEFAULT_EXCLUDES
    names = _matching(environ, inherited) - _matching(environ, excluded)
    chosen = {name: value for name, value in environ.items() if name in names}
    chosen.update(policy.set or {})
    names = _matching(chosen, policy.include_only or ("*",)).difference(secret_variables)
    return {name: value for name, value in chosen.items() if name in names}


def without_secrets(
    env: Mapping[str, str], keys: Iterable[str], revealed: Collection[str]
) -> dict[str, str]:
    """A sandboxed command's variables: none that looks like a secret or holds one of `keys`."""
    words = secret_words(keys)
    kept = {
        name: value
        for name, value in env.items()
        if name in revealed
        or name in _CORE
        or not (_looks_secret(name, value) or any(word in value for word in words))
    }
    # Git stops if one half of a numbered setting is missing, so a harmless one takes its place.
    for name in env.keys() - kept.keys():
        if name.startswith(("GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")):
            number = name.rpartition("_")[2]
            kept |= {f"GIT_CONFIG_KEY_{number}": "hidden.setting", f"GIT_CONFIG_VALUE_{number}": ""}
    return kept


def user_shell(environ: Mapping[str, str]) -> str:
    """The user's shell if it speaks the POSIX syntax that models write, or else bash or sh."""
    for shell in (environ.get("SHELL") or _account_shell(), "/bin/bash", "/usr/bin/bash"):
        known = os.path.isabs(shell) and os.path.basename(shell) in _POSIX_SHELLS
        if known and access(shell, os.X_OK):
            return shell
    return "/bin/sh"


@functools.cache  # every turn asks, and the answer may come from a directory server
def _account_shell() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_shell
    except KeyError:  # a container may run as a user without an entry
        return ""


def _matching(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    if "*" in patterns:
        return set(names)
    return {name for each in patterns for name in names if fnmatchcase(name.upper(), each.upper())}


def _looks_secret(name: str, value: str) -> bool:
    is_short = len(name) + len(value) <= _REMEMBERED_CHARS
    return (_remembered if is_short else looks_secret)(name, value)
