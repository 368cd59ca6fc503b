"""Finds the host's unix sockets, so that a command with the network may have its own. It blocks.

Agents, Docker and the desktop listen on them, and each of those is a way out.
"""

import contextlib
import glob
import os
from pathlib import Path

from turngate.exec.disk import listing


def hosts_sockets() -> set[str]:
    """The names of the sockets that no sandboxed command made. An abstract one starts with `@`."""
    lines = os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n")[1:]
    rows = [row for line in lines if len(row := line.split(maxsplit=7)) == 8]
    own = _open_in_sandboxes() if rows else set()
    # A connection that is not yet accepted has the listener's name, and the inode 0.
    return {row[7] for row in rows if row[6] != "0" and f"socket:[{row[6]}]" not in own}


def socket_files(names: set[str]) -> list[str]:
    """Where the sockets of these names are on the disk."""
    paths = {name for name in names if name[0] == "/"}
    if relative := [name for name in names if name[0] not in "/@"]:
        folders = _targets("/proc/[0-9]*/cwd")
        guesses = (f"{folder}/{name}" for folder in folders for name in relative)
        paths.update(filter(os.path.exists, guesses))
    # One that is missing may have been renamed, as ssh does with its own.
    for folder in {os.path.dirname(path) for path in paths if not os.path.exists(path)}:
        paths.update(f"{folder}/{name}" for name in listing(folder).files)
    reachable = (path for path in paths if os.access(path, os.W_OK))
    return [os.path.realpath(path) for path in reachable if Path(path).is_socket()]


def _open_in_sandboxes() -> set[str]:
    """What this server's sandboxed commands have open, such as the socket of a database."""
    found: set[str] = set()
    outside = {os.readlink("/proc/self/ns/pid")}
    family = [str(os.getpid())]
    for pid in family:
        for children in glob.glob(f"/proc/{pid}/task/*/children"):
            with contextlib.suppress(OSError):  # it has just ended
                family += Path(children).read_text().split()
        if _targets(f"/proc/{pid}/ns/pid") - outside:
            found |= _targets(f"/proc/{pid}/fd/*")
    return found


def _targets(pattern: str) -> set[str]:
    found = set()
    for link in glob.glob(pattern):
        with contextlib.suppress(OSError):  # it is another user's, or has just gone
            found.add(os.readlink(link))
    return found
