"""Turns a sandbox into the plan for its template. All of this blocks, so it runs off the loop."""

import contextlib
import errno
import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from turngate.exec import disk
from turngate.exec.command import Bubblewrap, Command, Launch, OwnMount
from turngate.exec.disk import is_within, lineage, steps
from turngate.exec.looks import Remembered
from turngate.exec.sandbox import unix_sockets
from turngate.exec.sandbox.layout import Layout, honest_roots
from turngate.exec.sandbox.policy import Sandbox, SandboxUnavailableError
from turngate.exec.sandbox.seccomp import MACHINES, seccomp_filter
from turngate.filesystem import here

_FIRST_FREE_DESCRIPTOR = 5
_CACHES = (".cache", ".npm")
_OWN = {"/dev/pts": "devpts", "/dev/shm": "tmpfs", "/proc": "proc"}
"""The file systems that each command gets anew, besides its caches."""
_ABOUT_THE_MACHINE = ("cpuinfo", "loadavg", "meminfo", "stat", "uptime")
_APART = ("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
"""The template adds the option for the user namespace."""
_HOLDER = ("/bin/sh", "-c", "echo; read _")
"""Stays among the mounts until the template's process has joined them (see template.py)."""


class _Choices(NamedTuple):
    """What decides how a sandbox is built, besides its layout."""

    bwrap: str
    seccomp: bytes
    has_own_network: bool
    proc: bool
    given: frozenset[str]
    """The paths that the user has chosen, which are never taken for caches."""


def wrap(command: Command, sandbox: Sandbox, cwd: str, bwrap: str | None, *, proc: bool) -> Launch:
    """How to start a command inside its sandbox. `proc` says whether it can have its own /proc."""
    if not bwrap:
        raise SandboxUnavailableError(
            "the sandbox needs bwrap from bubblewrap, outside the workspace: install it"
            " (apt install bubblewrap, or dnf install bubblewrap) on the server's PATH"
        )
    machine = MACHINES.get(os.uname().machine)
    if machine is None:
        raise SandboxUnavailableError(f"the sandbox needs Linux on {' or '.join(MACHINES)}")
    if not os.path.isdir(cwd):
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    for folder in sandbox.read_only:  # it must exist now, to hide what appears in it later
        with contextlib.suppress(OSError):
            os.makedirs(folder, mode=0o700)
    sockets = _listed_sockets(sandbox)
    sandbox = replace(sandbox, revealed=(*sandbox.revealed, *sockets))
    try:
        layout = sandbox.layout()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise OSError(errno.ESTALE, "it changed while it was read", error.filename) from error
    real_cwd = os.path.realpath(cwd)
    if layout.secrecy.hides(real_cwd) and real_cwd not in layout.secrecy.hidden:
        raise OSError(errno.EACCES, "the sandbox hides this folder", cwd)
    layout.secrecy.links.update(step for step, is_link in steps(cwd) if is_link)
    if here.filesystem.is_enclosed:  # with no /proc, the user's other sockets cannot be found
        has_sockets = bool(sockets)
    else:
        may_have = bool(sandbox.has_hosts_network or sockets)
        has_sockets = may_have and _hide_hosts_sockets(sandbox, layout)
    choices = _Choices(
        bwrap=bwrap,
        seccomp=seccomp_filter(machine, has_sockets),
        has_own_network=not (sandbox.has_hosts_network or command.loopback),
        proc=proc,
        given=frozenset([*sandbox.workspace_roots, *sandbox.revealed]),
    )
    added = frozenset(layout.secrecy.hidden), frozenset(layout.secrecy.links)
    kept = _kept_plans(layout.original, added, choices)
    bubblewrap = kept.get(lambda: _bubblewrap(layout, choices))
    env = {**command.env, "PWD": cwd}
    if not layout.is_open(os.path.realpath(env.get("TMPDIR") or "/tmp")):
        env["TMPDIR"] = "/dev/shm"  # the sandbox's own
    return Launch(command.argv, env, bubblewrap, layout)


def wrap_whole(bwrap: str, *, proc: bool) -> Bubblewrap:
    """The sandbox of a user's command that has none: their whole enclosure, and its own /proc."""
    options = [*_APART, "--bind", "/", "/", "--dev", "/dev", "--remount-ro", "/dev"]
    options += ["--proc" if proc else "--tmpfs", "/proc", "--remount-ro", "/proc"]
    seccomp = seccomp_filter(MACHINES[os.uname().machine], unix_sockets=True)
    return Bubblewrap(
        argv=(bwrap, *options, "--seccomp", "3", "--", *_HOLDER),
        files=(seccomp,),
        writable=("/",),
        seccomp=seccomp,
        own_mounts=tuple(OwnMount(*each) for each in _OWN.items() if proc or each[0] != "/proc"),
    )


def network_holder(bwrap: str | None) -> Command:
    """A shell in a new network, which prints its pid and stays until its input ends."""
    if not bwrap:
        raise OSError(errno.ENOENT, "bwrap is missing")
    options = ["--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]
    argv = [bwrap, *options, "/bin/sh", "-c", "echo $$; read _"]
    return Command(argv, "/", {}, stdin=True, merge_stderr=True, search="as given")


@functools.lru_cache(16)
def _kept_plans(*_all_but_the_disk: object) -> Remembered[Bubblewrap]:
    return Remembered()


def _bubblewrap(layout: Layout, choices: _Choices) -> Bubblewrap:
    mounts = _Mounts(layout)
    if not choices.proc:
        mounts.leave_out_processes()
    caches = mounts.add_caches(but=choices.given)
    sealed = mounts.protected()
    stand_ins = mounts.take_stand_ins()
    mount_options, mounted_files = mounts.options()
    options = [*_APART, *mount_options, "--seccomp", "4"]
    return Bubblewrap(
        argv=(choices.bwrap, "--args", "3", "--", *_HOLDER),
        files=(os.fsencode("\0".join([*options, ""])), choices.seccomp, *mounted_files),
        mount_points=mounts.points(),
        stand_ins=stand_ins,
        sealed=sealed,
        own_mounts=mounts.own(),
        has_own_network=choices.has_own_network,
        writable=tuple(sorted([*layout.roots, *caches])),
        seccomp=choices.seccomp,
    )


def _listed_sockets(sandbox: Sandbox) -> list[str]:
    """The sockets that a profile opens, but none that a command could have redirected by a link."""
    if not (sandbox.network and (listed := sandbox.network_rules.unix_sockets)):
        return []
    granted = (rule.path for rule in sandbox.rules if rule.access == "write")
    writable = [*sandbox.workspace_roots, *sandbox.writable_roots, *sandbox.scratch, *granted]
    # A project can list these, so nothing else may be revealed that way.
    return [path for path in honest_roots(listed, writable) if Path(path).is_socket()]


def _hide_hosts_sockets(sandbox: Sandbox, layout: Layout) -> bool:
    """Hide the sockets that others listen on. False if unix sockets must be refused as a whole."""
    from turngate.exec.guardian import confine  # with ctypes, which is slow to load

    names = unix_sockets.hosts_sockets()
    allowed = set(map(os.path.realpath, sandbox.revealed))
    for path in unix_sockets.socket_files(names):
        if path not in allowed and layout.secrecy.shows(path):
            layout.secrecy.hidden.add(path)
    return (
        confine.landlock_version() >= confine.FIRST_WITH_SOCKETS
        or not any(name[0] == "@" for name in names)
        or any(Path(path).is_socket() for path in sandbox.revealed)
    )


class _Passed(NamedTuple):
    """Stands among the options for the descriptor of one of `Bubblewrap.files`."""

    file: bytes | str


class _Mounts:
    """The mounts that give a command the view of the disk that a layout describes."""

    def __init__(self, layout: Layout) -> None:
        secrecy = layout.secrecy
        self._layout = layout
        self._mounts: dict[str, list[str | _Passed]] = {
            "/dev": ["--dev", "/dev"],
            "/proc": ["--proc", "/proc"],
        }
        self._own = dict(_OWN)
        self._sealed = {"/dev", "/proc"}
        """What bubblewrap makes anew. All commands of a template share it, so none may write it."""
        closed_homes = secrecy.hidden.intersection(secrecy.homes)
        is_enclosed = here.filesystem.is_enclosed
        if is_enclosed:  # a link in such a home could lead to the machine's /proc
            closed_homes = set()
        exceptions = (path for path in secrecy.visible if secrecy.hides(os.path.dirname(path)))
        for path, access in (dict.fromkeys(exceptions, "read") | layout.rules).items():
            if path in self._sealed or secrecy.hides(path):
                continue
            if is_enclosed and path.startswith("/proc/"):
                continue
            bind = "--bind" if access == "write" else "--ro-bind"
            if os.path.dirname(path) in closed_homes:  # only the user can change these names
                self._mounts[path] = [f"{bind}-try", path, path]
            else:  # by a descriptor, since a running command may swap the path for a link
                self._mounts[path] = [f"{bind}-fd", _Passed(path), path]
        for path in secrecy.hidden:
            if not secrecy.hides(os.path.dirname(path)):
                self._mask(path)
        for path in secrecy.links - secrecy.hidden:
            if secrecy.hides(os.path.dirname(path)) and (target := disk.entry(path)[1]):
                self._mounts[path] = ["--symlink", target, path]
        for path, content in (secrecy.copies | secrecy.scrubbed).items():
            # In a folder that was made anew a plain file will do, which is quicker than a mount.
            option = "--file" if secrecy.hides(os.path.dirname(path)) else "--ro-bind-data"
            self._mounts[path] = ["--perms", "0600", option, _Passed(content), path]
        if "/" not in self._mounts:
            self._sealed.add("/")
        for path in _OWN:  # a rule can hide one of these, or show the host's
            above = next(each for each in lineage(path) if each in self._mounts)
            if self._mounts[above][0] not in ("--dev", "--proc"):
                del self._own[path]

    def leave_out_processes(self) -> None:
        """Make do without a /proc of the sandbox's own. The host's would show its processes."""
        self._mounts["/proc"] = ["--tmpfs", "/proc"]
        self._own.pop("/proc", None)
        for path in (f"/proc/{name}" for name in _ABOUT_THE_MACHINE):
            self._mounts[path] = ["--ro-bind-try", path, path]

    def add_caches(self, but: frozenset[str]) -> list[str]:
        """Make the home's caches writable, and return them. What is written ends with the command.

        The host's must not change, since programs outside the sandbox run code from them.
        """
        secrecy = self._layout.secrecy
        homes = filter(disk.isdir, secrecy.hidden.intersection(secrecy.homes))
        paths = (f"{home}/{name}" for home in homes for name in _CACHES)
        caches = [path for path in paths if secrecy.hides(path) and not disk.islink(path)]
        for path in secrecy.visible - but - {*self._layout.roots}:
            is_cached = is_within(path, caches) and secrecy.hides(os.path.dirname(path))
            if is_cached and not secrecy.hides(path) and disk.isdir(path):
                self._mounts[path] = ["--ro-bind-fd", _Passed(path), path]
                self._own[path] = "overlay"
        self._mounts |= {path: ["--tmpfs", path] for path in caches}
        self._own |= dict.fromkeys(caches, "tmpfs")
        self._sealed.update(caches)
        return caches

    def own(self) -> tuple[OwnMount, ...]:
        """What each command mounts anew, from the top down, with what lies directly below each."""
        mounted = {*self._mounts, *self._own, "/"}
        below: dict[str, list[str]] = {path: [] for path in sorted(self._own)}
        for path in sorted(self._mounts.keys() - {"/"}):
            above = next(each for each in lineage(os.path.dirname(path)) if each in mounted)
            if above in below:
                below[above].append(path)
        return tuple(OwnMount(path, self._own[path], tuple(kept)) for path, kept in below.items())

    def options(self) -> tuple[list[str], list[bytes | str]]:
        """Bubblewrap's options, and the files that they name by a descriptor's number.

        No other file may be passed: it would stay open in the sandbox, as a way out.
        """
        options = []
        files: list[bytes | str] = []
        for word in (word for path in sorted(self._mounts) for word in self._mounts[path]):
            if isinstance(word, _Passed):
                options.append(str(_FIRST_FREE_DESCRIPTOR + len(files)))
                files.append(word.file)
            else:
                options.append(word)
        for path in sorted(self._sealed):
            options += ["--remount-ro", path]
        return options, files

    def protected(self) -> tuple[str, ...]:
        """The protected paths that only their own mount keeps from being written."""
        mounted = (path for path in sorted(self._layout.protected) if path in self._mounts)
        return tuple(path for path in mounted if self._layout.is_open(os.path.dirname(path)))

    def take_stand_ins(self) -> tuple[str, ...]:
        """Leave out the mounts of placeholders, and return their paths."""
        paths = tuple(
            path
            for path in sorted(self._layout.placeholders)
            if self._mounts.get(path) == ["--ro-bind-fd", _Passed(path), path]
            and self._layout.secrecy.shows(os.path.dirname(path))
        )
        for path in paths:
            del self._mounts[path]
        return paths

    def points(self) -> tuple[tuple[str, bool], ...]:
        """The host's paths that are bound or covered, each with whether its folder is writable."""
        layout = self._layout
        passed = {path for path, words in self._mounts.items() if _Passed(path) in words}
        named = {path for path, words in self._mounts.items() if str(words[0]).endswith("-try")}
        covered = {path for path in self._mounts if layout.secrecy.shows(os.path.dirname(path))}
        paths = passed.union(path for path in named | covered if not is_within(path, ["/proc"]))
        return tuple((path, layout.is_open(os.path.dirname(path))) for path in sorted(paths))

    def _mask(self, path: str) -> None:
        if disk.isdir(path):
            self._mounts[path] = ["--tmpfs", path]
            self._sealed.add(path)
        elif disk.exists(path):
            self._mounts[path] = ["--ro-bind", os.devnull, path]
