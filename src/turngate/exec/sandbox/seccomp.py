"""The system-call filter, for the ways out that namespaces and read-only mounts leave open."""

import errno
import functools
import socket
import struct
import termios
from typing import NamedTuple


class Architecture(NamedTuple):
    """The numbers by which one architecture knows itself and the system calls that we filter."""

    audit_arch: int
    ioctl: int
    socket: int
    socketpair: int
    keyring: tuple[int, ...]


MACHINES = {
    "x86_64": Architecture(
        audit_arch=0xC000003E, ioctl=16, socket=41, socketpair=53, keyring=(248, 249, 250)
    ),
    "aarch64": Architecture(
        audit_arch=0xC00000B7, ioctl=29, socket=198, socketpair=199, keyring=(217, 218, 219)
    ),
}
_IO_URING = (425, 426, 427)  # it can open and connect sockets without these system calls
_FIRST_X32_CALL = 0x40000000
_SOCKET_TYPE_MASK = 0xF

# Instructions of classic BPF.
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06
# Offsets in the kernel's `seccomp_data`.
_NUMBER = 0
_ARCH = 4
_FIRST_ARGUMENT = 16
_SECOND_ARGUMENT = 24


def _step(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, operand)


_ALLOW = _step(_RETURN, 0x7FFF0000)
_REFUSE = _step(_RETURN, 0x00050000 | errno.EPERM)
_ABSENT = _step(_RETURN, 0x00050000 | errno.ENOSYS)
_KILL = _step(_RETURN, 0x80000000)


def _when(values: tuple[int, ...], *steps: bytes) -> bytes:
    body = b"".join(steps)
    return b"".join(
        _step(_IF_EQUAL, value, skip_if_false=len(body) // 8) + body for value in values
    )


@functools.cache
def seccomp_filter(machine: Architecture, unix_sockets: bool) -> bytes:
    """The compiled filter, as bubblewrap loads it."""
    injection = (termios.TIOCSTI, termios.TIOCLINUX)
    program = [
        _step(_LOAD, _ARCH),
        _step(_IF_EQUAL, machine.audit_arch, skip_if_true=1),
        _KILL,  # another architecture's calls have other numbers
        _step(_LOAD, _NUMBER),
        _step(_IF_AT_LEAST, _FIRST_X32_CALL, skip_if_false=1),
        _ABSENT,
        _when((*_IO_URING, *machine.keyring), _ABSENT),
        _when((machine.ioctl,), _step(_LOAD, _SECOND_ARGUMENT), _when(injection, _REFUSE), _ALLOW),
    ]
    if unix_sockets:
        to_the_hypervisor = _when((socket.AF_VSOCK,), _REFUSE)
        program.append(
            _when((machine.socket,), _step(_LOAD, _FIRST_ARGUMENT), to_the_hypervisor, _ALLOW)
        )
    else:
        # A network namespace can confine these families, but not unix or VM sockets.
        confined = _when((socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK), _ALLOW)
        # Half of a datagram pair could still send to any path.
        connected = _when((socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW)
        socket_type = _step(_LOAD, _SECOND_ARGUMENT) + _step(_AND, _SOCKET_TYPE_MASK)
        program += [
            _when((machine.socket,), _step(_LOAD, _FIRST_ARGUMENT), confined, _REFUSE),
            _when((machine.socketpair,), socket_type, connected, _REFUSE),
        ]
    return b"".join([*program, _ALLOW])
