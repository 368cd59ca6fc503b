"""A process that keeps a layout's mounts and copies them for each command.

Bubblewrap makes the mounts once. No command runs among them, and none can write the folders that
were made for them. One copy is always ready (sandbox_init.py). The template ends when the server
hangs up, when the host mounts or unmounts anything, or when one of its own mounts has changed.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import errno
import os
import select

from . import confine, held_files, starter
from .process_tree import signal_descendants
from .sandbox_init import SandboxInit
from .starter import attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


def be_template(line: int, plan_file: int, network: int | None = None) -> None:
    """Answer each keeper that asks on this line with a sandbox, or the first with what is wrong."""
    requests = _socket.socket(fileno=line)
    try:
        plan = starter.load(plan_file)
        owner = None
        if network is not None and plan["is_shared"]:
            owner = confine.owner_of(network)
            os.close(network)
        elif network is not None:
            confine.enter([network])
        template = Template(requests, plan, owner)
        while template.serve_one():
            pass
    except OSError as error:
        _refuse(requests, error)
    requests.close()
    attempt(starter.reap_children, 0)


class Template:
    """This process, once it has had bubblewrap make the mounts, and has moved in among them."""

    def __init__(self, requests: _socket.socket, plan: "dict[str, Any]", owner: int | None) -> None:
        """`plan` has the fields of a `Bubblewrap`. ESTALE if the mounts cannot be made.

        With an `owner`, they are made in that user namespace, whose networks a sandbox can join.
        """
        self._owner = owner
        self._requests = requests
        self._plan = plan
        self._proc = os.open("/proc", os.O_PATH)  # the sandbox's has no `self`
        self._hosts_table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._may_make_users = confine.may_make_user_namespaces()
        confine.rename_process(b"turngate-init")
        hosts_root = os.open("/", os.O_PATH)
        gate, holder = self._build()
        self._users = confine.join(holder)
        gate.close()
        # The table shows no difference when a source on NFS has been removed and made anew.
        on_nfs = plan["mount_points"] if b" - nfs" in self._mounts else ()
        self._sources = BoundSources(on_nfs, os.open("/", os.O_PATH), hosts_root)
        confine.filter_calls(plan["seccomp"])

    def serve_one(self) -> bool:
        """Have a new sandbox wait for a keeper. False if no more are to follow."""
        taken, tell = os.pipe()
        if confine.fork_into_namespaces(self._plan["has_own_network"]) == 0:
            try:
                self._be_sandbox(tell)
            finally:
                os._exit(0)
        os.close(tell)
        with open(taken, "rb", buffering=0) as file:
            return bool(file.read(1))

    def _be_sandbox(self, tell: int) -> None:
        try:
            init = SandboxInit(self._plan, self._proc)
        except OSError as error:
            _refuse(self._requests, error)
            return
        if keeper := self._next_keeper():
            os.write(tell, b".")
            self._requests.close()
            init.run(keeper, self._users, self._may_make_users)

    def _next_keeper(self) -> _socket.socket | None:
        """Wait for a request. None if the server hangs up, or the mounts are out of date."""
        awaited = {self._requests.fileno(): select.POLLIN, self._hosts_table: select.POLLPRI}
        if self._hosts_table in _events(awaited):  # at once, or we might keep a disk in use
            return None
        _, keepers = starter.receive(self._requests)
        # The table shows a source that has moved, and a mount that an editor's save has lifted.
        is_current = keepers and _whole(self._table) == self._mounts and self._sources.hold()
        return _socket.socket(fileno=keepers[0]) if is_current else None

    def _build(self) -> tuple[_socket.socket, int]:
        """Give the pid of a shell among the mounts, with the line that keeps it there."""
        mount_points = self._plan["mount_points"]
        held = {path: starter.open_resolved(path) for path in mount_points}
        try:
            gate, holder = self._start_bubblewrap(held)
            self._table = os.open(f"/proc/{holder}/mountinfo", os.O_RDONLY)
            self._mounts = _whole(self._table)
            if not all(map(held_files.is_in_place, held, held.values())):
                raise OSError(errno.ESTALE, "")
        except OSError:
            signal_descendants(signal.SIGKILL)  # first, or bubblewrap might yet make a mount point
            for path, is_writable in mount_points.items():  # it makes anew one that has gone
                if is_writable and not held_files.is_in_place(path, held[path]):
                    attempt(held_files.remove_if_empty, path)
            raise
        finally:
            for descriptor in held.values():
                os.close(descriptor)
        return gate, holder

    def _start_bubblewrap(self, held: dict[bytes, int]) -> tuple[_socket.socket, int]:
        gate, inside = _socket.socketpair()
        gate.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        errors = _memory_file(b"")
        files = [
            held[each] if is_path else _memory_file(each) for each, is_path in self._plan["files"]
        ]
        given = [inside.fileno(), inside.fileno(), errors, *files]
        program, *arguments = self._plan["argv"]
        if self._owner is None:
            starter.spawn([program, b"--unshare-user", *arguments], {}, given)
        else:
            users = b"--userns", b"%d" % len(given)
            starter.spawn([program, *users, *arguments], {}, [*given, self._owner])
        for descriptor in {inside.detach(), *files}.difference(held.values()):
            os.close(descriptor)
        awaited = {gate.fileno(): select.POLLIN, self._requests.fileno(): select.POLLRDHUP}
        if gate.fileno() not in _events(awaited):
            raise OSError(errno.ECANCELED, "the server has hung up")
        said, sender, _, _ = gate.recvmsg(1, 64)
        if not said:
            raise OSError(errno.ESTALE, os.fsdecode(_whole(errors)))
        return gate, memoryview(sender[0][2]).cast("i")[0]


class BoundSources:
    """Those of some paths at which a template shows the host's own file or folder."""

    def __init__(self, paths: "Iterable[bytes]", own_root: int, hosts_root: int) -> None:
        self._roots = own_root, hosts_root
        self._paths = [*filter(self._is_hosts, paths)]

    def hold(self) -> bool:
        """Whether each still shows what the host has there."""
        return all(map(self._is_hosts, self._paths))

    def _is_hosts(self, path: bytes) -> bool:
        try:
            ours, hosts = (os.lstat(b"." + path, dir_fd=root) for root in self._roots)
        except OSError:
            return False
        return ours.st_nlink > 0 and os.path.samestat(ours, hosts)


def _refuse(requests: _socket.socket, error: OSError) -> None:
    """Tell the next keeper why it gets no sandbox."""
    cause = error.strerror or ""
    if error.errno and error.errno != errno.ESTALE:
        cause = f"the sandbox could not be set up: {os.strerror(error.errno)}"
    for keeper in starter.receive(requests)[1]:
        attempt(os.write, keeper, os.fsencode(cause))
        os.close(keeper)


def _events(wanted: dict[int, int]) -> list[int]:
    """Wait for the event that is wanted of any descriptor, and give those that have theirs."""
    poll = select.poll()
    for descriptor, event in wanted.items():
        poll.register(descriptor, event)
    return [descriptor for descriptor, _ in poll.poll()]


def _whole(file: int) -> bytes:
    os.lseek(file, 0, os.SEEK_SET)
    return b"".join(iter(lambda: os.read(file, 1 << 16), b""))


def _memory_file(content: bytes) -> int:
    descriptor = os.memfd_create("turngate")
    os.pwrite(descriptor, content, 0)
    return descriptor
