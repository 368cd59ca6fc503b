"""Moves a process into namespaces, and takes its rights away. It is a part of the guardian.

A read-only mount still lets a named pipe be written, and Landlock does not. But Landlock forbids
mounts, so it must come after bubblewrap, and an interpreter in there would take longer to start
than the whole sandbox. So the keeper's starter joins the finished sandbox, and starts the command.
"""

import _socket
import ctypes
import errno
import fcntl
import itertools
import os
import resource
import sys

FIRST_WITH_SOCKETS = 6
"""The version of Landlock that can shut off abstract sockets."""
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_WRITE = 1 << 1
_MOVE = 1 << 13
"""Landlock forbids a move between folders unless a rule allows it, which version 2 first can."""
_MS_RDONLY = 1
_MS_REMOUNT = 0x20
_MS_BIND = 0x1000
_MS_REC = 0x4000
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_NS_GET_USERNS = 0xB701
_PR_SET_SECCOMP = 22
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
THIS_THREAD = (0x20080522).to_bytes(4, sys.byteorder) + bytes(4)
"""The header of `capget` and `capset`: a version, and no process id."""
_libc = ctypes.CDLL(None, use_errno=True)
# Looked up here, or each forked child would do it anew.
_NAMES = ("capget", "capset", "execvpe", "mount", "prctl", "setns", "syscall", "unshare")
_FUNCTIONS = {name: _libc[name] for name in _NAMES}


class _Filter(ctypes.Structure):
    """The kernel's `sock_fprog`."""

    _fields_ = (("steps", ctypes.c_ushort), ("program", ctypes.c_char_p))


def call(name: str, *arguments: object) -> int:
    """Call a function of the C library. OSError if it fails."""
    passed = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = _FUNCTIONS[name](*passed)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name} has failed")
    return result


def new_user_namespace(more_flags: int = 0) -> None:
    """Move into a user namespace for this user alone, with every capability there."""
    user = os.geteuid()
    group = os.getegid()
    call("unshare", _CLONE_NEWUSER | more_flags)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def new_network() -> int:
    """Make a network namespace whose loopback is up, in a user namespace of its own."""
    new_user_namespace(_CLONE_NEWNET)
    is_up = b"lo".ljust(16, b"\0") + bytes(ctypes.c_short(1)).ljust(24, b"\0")
    fcntl.ioctl(_socket.socket(_socket.AF_INET).detach(), _SIOCSIFFLAGS, is_up)
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def enter(namespaces: list[int]) -> None:
    """Enter namespaces by way of the user namespace that owns the first."""
    current = os.stat("/proc/self/ns/user")
    owner = _owner(namespaces[0])
    way = namespaces if os.path.samestat(os.fstat(owner), current) else [owner, *namespaces]
    for namespace in way:
        call("setns", namespace, 0)
    os.close(owner)


class Guest:
    """This process, once it has joined a sandbox. Only its children are among the processes there.

    It may mount until `give_up_rights`, for which all that can be done early is done at once.
    """

    def __init__(self, member: int, writable: list[bytes], output: int, seccomp: bytes) -> None:
        """Join the sandbox of a process, so as to write only to these paths and the output."""

        def namespace(kind: str) -> int:
            return os.open(f"/proc/{member}/ns/{kind}", os.O_RDONLY)

        kinds = ["mnt", "pid", "ipc"]
        if not os.path.samefile(f"/proc/{member}/ns/net", "/proc/self/ns/net"):
            kinds.append("net")
        namespaces = [*map(namespace, kinds)]
        self._user = namespace("user")
        self._is_nested = not os.path.sameopenfile(self._user, _owner(namespaces[0]))
        enter(namespaces)
        call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        program = ctypes.byref(_Filter(len(seccomp) // 8, seccomp))
        call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)
        self._ruleset = _landlock_rules(writable, output)

    def give_up_rights(self) -> None:
        """Be as confined as the sandbox, for good."""
        if self._is_nested:
            call("setns", self._user, 0)
        _drop_capabilities()
        if self._ruleset is not None:
            call("syscall", _RESTRICT_SELF, self._ruleset, 0)


def limit_tasks(most: int) -> None:
    """Bound the processes and threads in this user namespace, with all that are made within it.

    Linux holds a new namespace to its maker's limit. Before 5.14 it counts the whole account
    instead, so no limit is set there. It never binds the machine's root.
    """
    major, minor = os.uname().release.replace("-", ".").split(".")[:2]
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    if (int(major), int(minor)) >= (5, 14) and (hard == resource.RLIM_INFINITY or most < hard):
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))


def bind(path: bytes) -> None:
    """Mount a path on itself."""
    call("mount", path, path, None, _MS_BIND | _MS_REC, None)


def seal(mount: bytes) -> None:
    """Make a mount read-only."""
    locked = os.statvfs(mount).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    call("mount", None, mount, None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked, None)


def landlock_version() -> int:
    """The kernel's version of Landlock, or 0 if it has none."""
    try:
        return call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def _owner(namespace: int) -> int:
    return fcntl.ioctl(namespace, _NS_GET_USERNS)


def _drop_capabilities() -> None:
    """Give up for good the capabilities that came with entering a user namespace."""
    try:
        for capability in itertools.count():
            call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:  # past the last one
            raise
    call("capset", THIS_THREAD, bytes(24))


def _landlock_rules(writable: list[bytes], output: int) -> int | None:
    """Rules that allow writes only below these paths, and only the command's abstract sockets."""
    if (version := landlock_version()) < 2:
        return None
    handled = _packed(_WRITE | _MOVE, 0, version >= FIRST_WITH_SOCKETS)
    ruleset = call("syscall", _CREATE_RULESET, handled, len(handled), 0)

    def allow(descriptor: int, rights: int) -> None:
        call("syscall", _ADD_RULE, ruleset, 1, _packed(rights, descriptor), 0)

    for path in filter(os.path.exists, (*writable, b"/dev")):
        allow(os.open(path, os.O_PATH), _WRITE | _MOVE * os.path.isdir(path))
    if os.isatty(output):  # it lies in the host's /dev
        allow(output, _WRITE)
    return ruleset


def _packed(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(8, sys.byteorder) for number in numbers)
