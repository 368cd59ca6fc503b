"""What a container gets to see of the server's disk. All of it blocks.

An engine mounts by path, a moment after we have looked. So nothing of the host's is mounted from a
path that a running command could swap for a link in that moment.
"""

import csv
import errno
import io
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from turngate.exec.disk import is_within, lineage, listing
from turngate.exec.repositories.git_settings import git_folders
from turngate.exec.sandbox import unix_sockets
from turngate.exec.sandbox.layout import Layout
from turngate.repository import find_root


class Mount(NamedTuple):
    """A file or folder of the host's, as a container gets it."""

    source: str
    writable: bool = False

    def option(self, target: str) -> str:
        """The value of `--mount`, which both engines read as a line of CSV."""
        fields = ["type=bind", f"source={self.source}", f"target={target}"]
        line = io.StringIO()
        csv.writer(line).writerow(fields if self.writable else [*fields, "readonly"])
        return line.getvalue().removesuffix("\r\n")


def with_repositories(roots: Iterable[str], layout: Layout) -> set[str]:
    """The real paths of these folders, and of what git needs around them, as a sandbox shows it."""
    found = {*map(os.path.realpath, roots)}
    for root in [*found]:
        repository = str(find_root(Path(root)))
        if repository in layout.secrecy.visible:
            found.add(repository)
            folders = map(os.path.realpath, git_folders(f"{repository}/.git"))
            found.update(each for each in folders if os.path.isfile(f"{each}/HEAD"))
    return {path for path in found if layout.secrecy.shows(path)}


def shown_parts(paths: Collection[str], layout: Layout) -> set[str]:
    """The paths that a sandbox shows. Of a home, which it makes anew, the ordinary entries."""
    secrecy = layout.secrecy
    homes = (home for home in secrecy.homes if home in paths and secrecy.hides(home))
    entries = (f"{home}/{name}" for home in homes for name in listing(home).names if name[0] != ".")
    return {path for path in (*paths, *entries) if secrecy.shows(path) and not os.path.islink(path)}


def outermost(paths: Collection[str]) -> list[str]:
    """Those of the paths that exist, and lie in none of the others."""
    tops = (path for path in paths if path == "/" or not is_within(os.path.dirname(path), paths))
    return sorted(filter(os.path.exists, tops))


class Mounts:
    """The mounts of one command, by their place. What covers a file is made in `folder`."""

    def __init__(self, folder: Path, running: Collection[Layout]) -> None:
        self.places: dict[str, Mount] = {}
        self._folder = folder
        self._running = running

    def share(self, path: str, *, writable: bool) -> None:
        """Mount a folder that commands need. OSError if that is not safe now."""
        if self._can_be_swapped(path):
            problem = "a running command could replace this folder; end that command first"
            raise OSError(errno.EBUSY, problem, path)
        if os.path.realpath(path) != path:
            raise OSError(errno.ESTALE, "it changed while it was read", path)
        self.places[path] = Mount(path, writable)

    def confine(self, layout: Layout, shared: Collection[str]) -> None:
        """Mount the shared folders as a layout has them."""
        secrecy = layout.secrecy
        sockets = unix_sockets.socket_files(unix_sockets.hosts_sockets())
        exceptions = (path for path in secrecy.visible if secrecy.hides(os.path.dirname(path)))
        tops = outermost(shared)
        for path in sorted({*tops, *exceptions, *layout.rules}):
            if not is_within(path, tops) or secrecy.hides(path):
                continue
            if path in layout.placeholders and not listing(path).names:
                self._cover(path, b"" if layout.placeholders[path] else None)
            elif path in shared or not self._can_be_swapped(path):
                if os.path.exists(path):
                    self.share(path, writable=layout.is_open(path))
            elif layout.is_open(path):
                layout.rules.pop(path, None)  # this command can move it too
            else:
                self._cover(path, None if os.path.isdir(path) else b"")
        for path in sorted({*secrecy.hidden, *sockets}):
            is_shown = not secrecy.hides(os.path.dirname(path)) or path in tops
            if is_within(path, tops) and is_shown and os.path.exists(path):
                self._cover(path, None if os.path.isdir(path) else b"")
        for path, content in secrecy.scrubbed.items():
            if is_within(path, tops):
                self._cover(path, content)
        self._make_room_in_covers()

    def _cover(self, path: str, content: bytes | None) -> None:
        """Put a read-only file with this content over a path, or an empty folder for None."""
        cover = self._folder / os.urandom(8).hex()
        if content is None:
            cover.mkdir()
        else:
            cover.write_bytes(content)
        self.places[path] = Mount(str(cover))

    def _make_room_in_covers(self) -> None:
        """Make the mount points in the empty folders, where the engine cannot write."""
        for path, mount in sorted(self.places.items()):
            above = next((up for up in lineage(os.path.dirname(path)) if up in self.places), None)
            if above and self.places[above].source != above:
                point = Path(self.places[above].source, os.path.relpath(path, above))
                point.parent.mkdir(parents=True, exist_ok=True)
                if os.path.isdir(mount.source):
                    point.mkdir()
                else:
                    point.touch()

    def _can_be_swapped(self, path: str) -> bool:
        """Whether a running command can rename a step of a path. It cannot if that is a mount."""
        return any(
            step not in layout.rules and layout.is_open(os.path.dirname(step))
            for layout in self._running
            for step in lineage(path)
        )
