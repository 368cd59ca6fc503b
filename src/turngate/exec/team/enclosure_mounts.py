"""What a user's enclosure shows. Whatever is not named here does not exist for them. It blocks."""

import errno
import os
import site
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from turngate.exec.disk import is_within, lineage

_TMP_BYTES = 1 << 30
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_NO_PROGRAMS = ("/usr/src", "/usr/local/etc", "/usr/local/src", "/usr/local/var")
_IN_ETC = """
    alternatives bash.bashrc bashrc ca-certificates crypto-policies debian_version fonts group
    host.conf hosts inputrc java ld.so.cache ld.so.conf ld.so.conf.d locale.alias localtime magic
    mime.types nsswitch.conf os-release passwd pki/ca-trust pki/tls/cert.pem pki/tls/certs
    pki/tls/openssl.cnf profile protocols services shells ssl/cert.pem ssl/certs ssl/openssl.cnf
    terminfo timezone
""".split()  # noqa: SIM905
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_PACKAGE = str(Path(__file__).absolute().parents[2])


class Contents(NamedTuple):
    """What one enclosure has besides the system's programs."""

    writable: Mapping[str, str]
    """Each of the user's folders as they see it, with its real path."""
    readable: Sequence[str]
    secret: Sequence[str]
    """The server's own files and all users' folders, which may lie among the programs."""


def mount_options(contents: Contents, bwrap: str) -> list[str]:
    """Bubblewrap's options for an enclosure."""
    shown = [*_PROGRAMS, *(f"/etc/{name}" for name in _IN_ETC), *_python(), bwrap]
    mounts = _read_only([*shown, *contents.readable], [*_NO_PROGRAMS, *contents.secret])
    mounts |= {f"/dev/{name}": ["--dev-bind", f"/dev/{name}"] for name in _DEVICES}
    mounts |= {path: ["--bind", real] for path, real in contents.writable.items()}
    imported = [os.path.abspath(entry) for entry in sys.path if entry]
    for entry in imported:
        if entry == "/tmp" or is_within(entry, contents.writable):
            raise OSError(errno.EPERM, f"the server imports from {entry}, which users can write")
    # Nobody may put a folder of their own in the place of one that the server relies on.
    for path in [*mounts, *imported]:
        if path.startswith("/tmp/"):
            mounts.setdefault("/".join(path.split("/")[:3]), ["--tmpfs"])
    sealed = ["/", *(path for path, how in mounts.items() if how == ["--tmpfs"])]
    mounts["/proc"] = ["--bind", "/proc"]
    mounts["/tmp"] = ["--perms", "1777", "--size", str(_TMP_BYTES), "--tmpfs"]
    options = [word for path in sorted(mounts) for word in (*mounts[path], path)]
    return options + [word for path in sealed for word in ("--remount-ro", path)]


def _read_only(shown: list[str], secret: list[str]) -> dict[str, list[str]]:
    """The mounts for these paths, each under its name and its real path, less the secret ones."""
    rules = {name: True for path in shown for name in (path, os.path.realpath(path))}
    rules = dict.fromkeys(map(os.path.realpath, secret), False) | rules
    mounts = {}
    for path in filter(os.path.exists, rules):
        above = (rules[each] for each in lineage(os.path.dirname(path)) if each in rules)
        if rules[path] == next(above, False):
            continue
        if rules[path]:
            is_link = os.path.islink(path)
            mounts[path] = ["--symlink", os.path.realpath(path)] if is_link else ["--ro-bind", path]
        else:
            mounts[path] = ["--tmpfs"] if os.path.isdir(path) else ["--ro-bind", os.devnull]
    return mounts


def _python() -> list[str]:
    """What the server imports from, since a thread may need a module while it is inside."""
    names = ("bin", "lib", "lib64", "pyvenv.cfg")
    parts = [f"{prefix}/{name}" for prefix in (sys.prefix, sys.base_prefix) for name in names]
    packages = os.path.dirname(os.path.dirname(msgspec.__file__))
    return [*map(os.path.normpath, (*parts, *site.getsitepackages(), packages, _PACKAGE))]
