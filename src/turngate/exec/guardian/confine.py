"""Moves a process into namespaces, and takes its rights away.

A read-only mount still lets a named pipe be written, and Landlock does not. But Landlock forbids
mounts, so it must come after the last of them.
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
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_NOEXEC = 8
_MS_REMOUNT = 0x20
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MNT_DETACH = 2
_FILE_SYSTEMS = {
    b"proc": (_MS_NOSUID | _MS_NODEV | _MS_NOEXEC | _MS_RDONLY, b""),
    b"devpts": (_MS_NOSUID | _MS_NOEXEC, b"newinstance,ptmxmode=0666,mode=620"),
    b"tmpfs": (_MS_NOSUID | _MS_NODEV, b"mode=755"),
    b"overlay": (_MS_NOSUID | _MS_NODEV, b""),
}
"""Flags and options. Root needs no capability to write the kernel's settings in a /proc."""
_CLONE = {"x86_64": 56, "aarch64": 220}
_SIGCHLD = 17
_CLONE_NEWNS = 0x20000
_CLONE_NEWUTS = 0x4000000
_CLONE_NEWIPC = 0x8000000
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWPID = 0x20000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_NS_GET_USERNS = 0xB701
_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15
_PR_SET_SECCOMP = 22
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
THIS_THREAD = (0x20080522).to_bytes(4, sys.byteorder) + bytes(4)
"""The header of `capget` and `capset`: a version, and no process id."""
_libc = ctypes.CDLL(None, use_errno=True)
# Looked up here, or each forked child would do it anew.
_NAMES = ("capget", "capset", "execvpe", "mount", "prctl", "setns", "syscall", "umount2", "unshare")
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


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def rename_process(name: bytes) -> None:
    """Replace this process's name and arguments, or `pgrep python` would find it in a sandbox."""
    call("prctl", _PR_SET_NAME, name, 0, 0, 0)
    with open("/proc/self/stat", "rb", buffering=0) as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
    ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)


def may_make_user_namespaces() -> bool:
    """False where AppArmor keeps them for chosen programs, as on Ubuntu 24.04."""
    try:
        with open("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "rb") as file:
            return file.read(1) == b"0"
    except OSError as error:
        return error.errno == errno.ENOENT


def new_user_namespace(more_flags: int = 0, own_proc: str = "/proc/self") -> None:
    """Move into a user namespace for this user alone, with every capability there."""
    user = os.geteuid()
    group = os.getegid()
    call("unshare", _CLONE_NEWUSER | more_flags)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        file = os.open(f"{own_proc}/{name}", os.O_WRONLY)
        try:
            os.write(file, text.encode())
        finally:
            os.close(file)


def new_common_owner() -> int:
    """Make a user namespace for many networks, but only if each command can have one below it."""
    if not may_make_user_namespaces():
        raise OSError(errno.EPERM, "commands of different threads would share it")
    new_user_namespace()
    return os.open("/proc/self/ns/user", os.O_RDONLY)


def new_network(owner: int | None) -> int:
    """Make a network whose loopback is up, in this user namespace or else in one of its own."""
    if owner is None:
        new_user_namespace(_CLONE_NEWNET)
    else:
        call("setns", owner, _CLONE_NEWUSER)
        call("unshare", _CLONE_NEWNET)
    start_loopback()
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def start_loopback() -> None:
    is_up = b"lo".ljust(16, b"\0") + bytes(ctypes.c_short(1)).ljust(24, b"\0")
    fcntl.ioctl(_socket.socket(_socket.AF_INET).detach(), _SIOCSIFFLAGS, is_up)


def join_network(network: int) -> None:
    call("setns", network, _CLONE_NEWNET)


def owner_of(namespace: int) -> int:
    """The user namespace to which another namespace belongs."""
    return fcntl.ioctl(namespace, _NS_GET_USERNS)


def enter(namespaces: list[int]) -> None:
    """Enter namespaces by way of the user namespace that owns the first."""
    current = os.stat("/proc/self/ns/user")
    owner = owner_of(namespaces[0])
    way = namespaces if os.path.samestat(os.fstat(owner), current) else [owner, *namespaces]
    for namespace in way:
        call("setns", namespace, 0)
    os.close(owner)


def join(member: int) -> int | None:
    """Enter the mounts of bubblewrap's process, with the right to change them.

    Gives that process's user namespace if it is a further one, as bubblewrap may make.
    """
    mounts = os.open(f"/proc/{member}/ns/mnt", os.O_RDONLY)
    users = os.open(f"/proc/{member}/ns/user", os.O_RDONLY)
    is_nested = not os.path.sameopenfile(users, owner_of(mounts))
    enter([mounts])
    return users if is_nested else None


def fork_into_namespaces(has_own_network: bool) -> int:
    """As `os.fork`, for a process with no threads. The child is the first of a sandbox."""
    # `unshare` would take a second fork, since it gives a process only one PID namespace.
    flags = _CLONE_NEWNS | _CLONE_NEWPID | _CLONE_NEWIPC | _CLONE_NEWUTS | _SIGCHLD
    flags |= _CLONE_NEWNET if has_own_network else 0
    return call("syscall", _CLONE[os.uname().machine], flags, 0, 0, 0, 0)


def filter_calls(seccomp: bytes) -> None:
    """Bind this process and all below it to a filter, and let none gain a privilege."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    program = ctypes.byref(_Filter(len(seccomp) // 8, seccomp))
    call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def give_up_rights(users: int | None, may_make_users: bool) -> None:
    """Lose every capability for good. The current folder must be this process's in /proc."""
    if users is not None:
        call("setns", users, 0)
    if may_make_users:
        new_user_namespace(own_proc=".")
    _drop_capabilities()


def forbid_inspection() -> None:
    """Keep this process's memory and descriptors from its children, who have the same rights."""
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


class Landlock:
    """Rules that allow writes only below some paths, and only the command's abstract sockets."""

    def __init__(self, writable: list[bytes]) -> None:
        self._rules = None
        if (version := landlock_version()) < 2:
            return
        handled = _packed(_WRITE | _MOVE, 0, version >= FIRST_WITH_SOCKETS)
        self._rules = call("syscall", _CREATE_RULESET, handled, len(handled), 0)
        for path in filter(os.path.exists, (*writable, b"/dev")):
            descriptor = os.open(path, os.O_PATH)
            self._allow(descriptor, _WRITE | _MOVE * os.path.isdir(path))
            os.close(descriptor)

    def allow_terminal(self, output: int) -> None:
        """Allow the output too, if it is a terminal. That lies in the host's /dev."""
        if self._rules is not None and os.isatty(output):
            self._allow(output, _WRITE)

    def enforce(self) -> None:
        if self._rules is not None:
            call("syscall", _RESTRICT_SELF, self._rules, 0)

    def _allow(self, descriptor: int, rights: int) -> None:
        call("syscall", _ADD_RULE, self._rules, 1, _packed(rights, descriptor), 0)


def limit_tasks(most: int) -> None:
    """Bound the processes and threads in this user namespace, with all that are made within it.

    Linux holds a new namespace to its maker's limit. Before 5.14 it counts the whole account
    instead, so no limit is set there. It never binds the machine's root.
    """
    major, minor = os.uname().release.replace("-", ".").split(".")[:2]
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    if (int(major), int(minor)) >= (5, 14) and (hard == resource.RLIM_INFINITY or most < hard):
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))


def mount_new(kind: bytes, path: bytes, options: bytes = b"") -> None:
    """Mount a new file system of one of the kinds in `_FILE_SYSTEMS`."""
    flags, usual = _FILE_SYSTEMS[kind]
    call("mount", kind, path, kind, flags, options or usual)


def unmount(path: bytes) -> None:
    call("umount2", path, _MNT_DETACH)


def bind(source: bytes, path: bytes) -> None:
    """Show a file or folder at a path, with the mounts below it."""
    call("mount", source, path, None, _MS_BIND | _MS_REC, None)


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


def _drop_capabilities() -> None:
    """Give up for good the capabilities that came with entering a user namespace."""
    try:
        for capability in itertools.count():
            call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:  # past the last one
            raise
    call("capset", THIS_THREAD, bytes(24))


def _packed(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(8, sys.byteorder) for number in numbers)
