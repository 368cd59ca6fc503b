"""The first process of one command's sandbox.

It starts in a copy of its template's mounts, and mounts anew what no two commands may share.
When a keeper's order comes, it joins the thread's network, mounts the stand-ins, gives up its
rights and starts the command.
"""

import _socket
import errno
import os
import stat

from . import confine, starter
from .process_tree import ProcessTree
from .seals import Seals
from .starter import attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SandboxInit:
    """This process, in namespaces of its own. It does all that it can before the order comes."""

    def __init__(self, plan: "dict[str, Any]", hosts_proc: int) -> None:
        """Until the command starts, the current folder is this process's in the host's /proc."""
        os.setsid()
        os.fchdir(hosts_proc)
        self._hosts_pid = os.readlink(b"self")
        os.chdir("self")
        if plan["has_own_network"]:
            confine.start_loopback()
        for path, kind, kept in plan["own_mounts"]:
            _mount_anew(path, kind, kept)
        self._needs_network = plan["is_shared"]
        self._stand_ins = plan["stand_ins"]
        self._sealed = plan["sealed"]
        self._landlock = confine.Landlock(plan["writable"])

    def run(self, keeper: _socket.socket, users: int | None, may_make_users: bool) -> None:
        """Take a keeper's order. It gets this pid first, and at the end a 0 or a negated errno."""
        keeper.send(self._hosts_pid)
        _, (line, order, *stdio) = starter.receive(keeper)
        try:
            if self._needs_network:  # until now it is in the host's
                confine.join_network(stdio.pop(3))
            self._confine(stdio[2], users, may_make_users)
            # Or the command's folder could be a link to one of these, by way of /proc/self.
            starter.close_all_but(keeper.fileno(), line, order, *stdio, listed_in="fd")
            seals = Seals(self._sealed, stdio[2])
            os.chdir("/")
            confine.forbid_inspection()
            tree = ProcessTree(line)
            tree.start(order, stdio)
        except OSError as error:
            outcome = starter.failure(error)
        else:
            tree.report(int(self._hosts_pid))
            tree.watch(keeper.fileno(), seals=seals)
            tree.end()
            seals.explain()
            tree.report_end()
            outcome = b"0"
        os.close(line)  # now, so that nobody waits while the namespaces are taken down
        keeper.send(outcome)

    def _confine(self, output: int, users: int | None, may_make_users: bool) -> None:
        for path in self._stand_ins:
            _make_read_only(path)
        self._landlock.allow_terminal(output)
        confine.give_up_rights(users, may_make_users)
        self._landlock.enforce()


def _mount_anew(path: bytes, kind: bytes, kept: list[bytes]) -> None:
    """Mount a new file system, and carry over the mounts and links that were below the old one."""
    lower = _open(path)
    old = {each: os.open(each, os.O_PATH | os.O_NOFOLLOW) for each in kept}
    confine.mount_new(b"tmpfs" if kind == b"overlay" else kind, path)
    sources = {each: _make_place(each, old[each]) for each in kept}
    if kind == b"overlay" and not attempt(_overlay, path, lower):
        confine.unmount(path)  # so the folder stays read-only, as before Linux 5.11
        return
    for each, source in sources.items():
        if source:
            confine.bind(source, _open(each))


def _make_place(path: bytes, old: int) -> bytes | None:
    """Make an entry like an old one, and give what is to be mounted on it, if anything."""
    status = os.fstat(old)
    source = b"fd/%d" % old
    os.makedirs(path if stat.S_ISDIR(status.st_mode) else os.path.dirname(path), exist_ok=True)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(b"", dir_fd=old), path)
        return None
    if not os.path.lexists(path):
        os.mknod(path)
    if status.st_nlink:
        return source
    # Bubblewrap's file for a scrubbed copy has no name, so it cannot be mounted a second time.
    with open(source, "rb") as original, open(path, "wb") as copy:
        copy.write(original.read())
    _make_read_only(path)
    return _open(path)


def _overlay(path: bytes, lower: bytes) -> None:
    """Show the lower folder at a path. What is written goes to the tmpfs that is there now."""
    upper, work = (_open(path) + name for name in (b"/.upper", b"/.work"))
    os.mkdir(upper, 0o755)
    os.mkdir(work, 0o755)
    options = b"lowerdir=%s,upperdir=%s,workdir=%s,userxattr" % (lower, upper, work)
    confine.mount_new(b"overlay", path, options)


def _make_read_only(path: bytes) -> None:
    """Mount a path on itself, read-only. ESTALE if it has changed."""
    try:
        covered = _open(path)
        confine.bind(covered, covered)
        confine.seal(_open(path))
    except OSError as error:
        raise OSError(errno.ESTALE, "it has changed") from error


def _open(path: bytes) -> bytes:
    """A name for what is at a path now, which holds whatever is later mounted or moved there."""
    return b"fd/%d" % starter.open_resolved(path, descriptors=b"fd")
