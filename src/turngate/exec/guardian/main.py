"""Has a keeper (keeper.py) see through each command that the server sends.

A command ends when its line to the server closes, for whatever reason.

The guardian also makes and enters namespaces for the server, which cannot, since it has threads.
A message is one letter. In upper case, its last two descriptors are a user's limit and enclosure.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
import select
import sys

from . import confine, starter
from .keeper import keep
from .starter import attempt, reap_children
from .template import be_template

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def new_sockets() -> list[int]:
    """Make TCP sockets in this process's network: for IPv4, and for IPv6 if the system has it."""
    made = [_socket.socket(_socket.AF_INET).detach()]
    attempt(lambda: made.append(_socket.socket(_socket.AF_INET6).detach()))
    return made


def make(errand: bytes, within: int | None = None) -> list[int]:
    """Make an owner for networks (u), a network with its first sockets (n), or more sockets (s)."""
    if errand == b"u":
        return [confine.new_common_owner()]
    if errand == b"n":
        return [confine.new_network(within), *new_sockets()]
    assert within is not None
    confine.enter([within])
    return new_sockets()


def send_made(errand: bytes, line: int, *arguments: int) -> None:
    """Send the server what an errand makes, or else a negated errno."""
    server = _socket.socket(fileno=line)
    try:
        made = make(errand, *arguments)
    except OSError as error:
        server.send(starter.failure(error))
    else:
        starter.send(server, made)


def be_keeper(descriptors: list[int]) -> None:
    """Keep this command, and then offer to keep the next, which spares that one a fork."""
    guardian = _socket.socket(fileno=0)
    while descriptors and keep(*descriptors):
        signal.set_wakeup_fd(-1)
        starter.close_all_but(descriptors[0])  # its locks must be gone when it hangs up
        os.close(descriptors[0])
        ours, theirs = _socket.socketpair()
        starter.send(guardian, [theirs.fileno()])
        theirs.close()
        _, descriptors = starter.receive(ours)
        ours.close()


def obey(message: bytes, descriptors: list[int]) -> None:
    """Do what a message asks, in a new child of the guardian."""
    confine.adopt_orphans()
    if message.isupper():
        *descriptors, limit, enclosure = descriptors
        try:
            if message != b"S":  # its network lies within the enclosure already
                confine.enter([enclosure])
                confine.limit_tasks(starter.load(limit))
        except OSError as error:
            os.write(descriptors[0], starter.failure(error))
            return
    if message == b"k":
        be_keeper(descriptors)
    elif message == b"K":  # it cannot leave the enclosure, so it takes no other command
        keep(*descriptors)
    elif message.lower() == b"t":
        os.dup2(1, 0)  # no process in a sandbox may hold the line on which keepers offer
        be_template(*descriptors)
    else:
        send_made(message.lower(), *descriptors)


def serve(server: _socket.socket) -> None:
    """Give each message to the keeper that has offered last, or else to a new child."""
    offers, offering = _socket.socketpair()
    idle = None
    while True:
        if offers in select.select([offers, server], [], [])[0]:
            if idle:
                idle.close()  # which ends that keeper
            idle = _socket.socket(fileno=starter.receive(offers)[1][0])
            continue
        message, descriptors = starter.receive(server)
        if not message:
            break
        try:
            if idle and message == b"k" and attempt(starter.send, idle, descriptors):
                idle.close()
                idle = None
            elif os.fork() == 0:
                try:
                    os.dup2(offering.fileno(), 0)  # the server must notice if the guardian dies
                    for each in filter(None, (offers, offering, idle)):
                        each.close()
                    obey(message, descriptors)
                finally:
                    os._exit(0)
        except OSError as error:
            attempt(os.write, descriptors[0], starter.failure(error))
        for descriptor in descriptors:
            os.close(descriptor)
    for each in filter(None, (offers, offering, idle)):
        each.close()


def main() -> None:
    """Serve until the server hangs up, and wait for the keepers."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # Not SIG_IGN, which would drop the commands' CPU time from the server's account.
    signal.signal(signal.SIGCHLD, lambda *_: attempt(reap_children, os.WNOHANG))
    server = _socket.socket(fileno=0)
    serve(server)
    attempt(reap_children, 0)
    _folder, notes, *will = sys.argv[1:]
    has_died = not attempt(server.send, b".")
    if has_died and os.path.isdir(notes) and os.listdir(notes):
        os.execv(will[0], will)
    os._exit(0)
