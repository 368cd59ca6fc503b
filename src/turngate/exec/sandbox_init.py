"""The first process of one command's sandbox. It is a part of the guardian.

It starts in a copy of its template's mounts, and mounts anew what no two commands may share.
When a keeper's order comes, it mounts the stand-ins, gives up its rights and starts the command.
"""

import _socket
import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from turngate.exec import confine, starter
    from turngate.exec.process_tree import ProcessTree
    from turngate.exec.starter import attempt
else:
    import confine
    import starter
    from process_tree import ProcessTree
    from starter import attempt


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
        self._stand_ins = plan["stand_ins"]
        self._landlock = confine.Landlock(plan["writable"])

    def run(self, keeper: _socket.socket, users: int | None, may_make_users: bool) -> None:
        """Take a keeper's order. It gets this pid first, and at the end a 0 or a negated errno."""
        keeper.send(self._hosts_pid)
        _, (line, order, *stdio) = starter.receive(keeper)
        try:
            self._confine(stdio[2], users, may_make_users)
            # Or the command's folder could be a link to one of these, by way of /proc/self.
            starter.close_all_but(keeper.fileno(), line, order, *stdio, listed_in="fd")
            os.chdir("/")
            confine.forbid_inspection()
            tree = ProcessTree(line)
            tree.start(order, stdio)
        except OSError as error:
            outcome = starter.failure(error)
        else:
            tree.report(int(self._hosts_pid))
            tree.watch(keeper.fileno())
            tree.end()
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
    links = {each: os.readlink(each) for each in kept if os.path.islink(each)}
    old = {each: _open(each) for each in (path, *kept) if each not in links}
    confine.mount_new(b"tmpfs" if kind == b"overlay" else kind, path)
    if kind == b"overlay" and not attempt(_overlay, path, old[path]):
        confine.unmount(path)  # so the folder stays read-only, as before Linux 5.11
        return
    for each in kept:
        os.makedirs(os.path.dirname(each), exist_ok=True)
        if each in links:
            os.symlink(links[each], each)
            continue
        if not os.path.lexists(each):
            (os.mkdir if os.path.isdir(old[each]) else os.mknod)(each)
        confine.bind(old[each], _open(each))


def _overlay(path: bytes, lower: bytes) -> None:
    """Show the lower folder at a path. What is written goes to the tmpfs that is there now."""
    layers = _open(path)
    os.mkdir(layers + b"/upper", 0o755)
    os.mkdir(layers + b"/work", 0o755)
    options = b"lowerdir=%s,upperdir=%s/upper,workdir=%s/work,userxattr" % (lower, layers, layers)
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
