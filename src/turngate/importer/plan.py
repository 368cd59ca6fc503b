"""Plans: what importing one type of item would do now.

Detection shows a plan. An import makes it afresh and carries it out, so no path that a client sends
is ever followed.
"""

import contextlib
import io
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from turngate.files.operations import write_file
from turngate.importer.paths import ImportPaths
from turngate.protocol.wire import Json
from turngate.text import encodable

NO_EQUIVALENT = "turngate has no equivalent"
Reported = Collection[tuple[str | None, str]]
"""The folder and the message of each omission that an earlier import has told of."""


class NewFile(NamedTuple):
    """A file that an import creates, with its content or the file to copy."""

    path: Path
    content: bytes | Path
    """A path is copied, with its permissions."""


class Market(NamedTuple):
    """The marketplace that a plugin is to be installed from."""

    name: str
    source: str | None
    """Where to add it from, or None if it has been added already."""
    ref: str | None = None
    is_remote: bool = True
    """Whether installing the plugin may take a download."""


class ImportStep(NamedTuple):
    """One thing to import, which succeeds or fails as a whole."""

    names: Sequence[str]
    """What a client chooses it by, and what the results call it."""
    work: list[NewFile] | Json | Market
    """Files, of which the last makes the others count; keys for config.toml; or a plugin's home."""
    target: Path | None = None
    left_out: Sequence[str] = ()
    sources: Sequence[Path] = ()
    """The files that it draws on without copying them, which may be private."""


class SkippedEntry(NamedTuple):
    """Something that an import leaves out, with the message that says why."""

    source: str
    message: str


class ImportPlan:
    """The steps and the omissions for one type of item. `chosen` holds the names to import."""

    def __init__(self, paths: ImportPaths, chosen: Collection[str] | None = None) -> None:
        self.paths = paths
        self.chosen = chosen
        self.steps: list[ImportStep] = []
        self.omissions: list[SkippedEntry] = []

    def leave_out(self, source: object, reason: object) -> None:
        self.omissions.append(SkippedEntry(encodable(source), encodable(f"{source}: {reason}")))

    @contextlib.contextmanager
    def trying(self, source: object) -> Iterator[None]:
        """Leave out `source`, and go on, if the block fails."""
        try:
            yield
        except (OSError, ValueError) as error:
            self.leave_out(source, error)

    def is_new(self, file: NewFile) -> bool:
        """Whether a file is still to be created.

        Raises if another file is in its place, or if it may not be written.
        """
        content = file.content
        if not occupied(file.path):
            self.paths.writable(file.path)
            return True
        if isinstance(content, Path):
            if os.path.samefile(content, file.path):
                return False
            content = self.paths.read(content)
        real = self.paths.writable(file.path)
        if (
            not real.is_file()
            or real.stat().st_size != len(content)
            or real.read_bytes() != content
        ):
            raise ValueError(f"{file.path} exists and is kept; merge the two by hand")
        return False


def occupied(path: Path) -> bool:
    """Whether something other than an empty file is at `path`."""
    return os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path) == 0)


def create_files(paths: ImportPaths, files: list[NewFile]) -> None:
    """Create each file whole, so that an import that was cut off can go on where it stopped."""
    for path, content in files:
        real = paths.writable(path)
        if occupied(real):
            continue
        real.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            write_file(str(real), io.BytesIO(content))
        else:
            with open(paths.readable(content), "rb") as source:
                write_file(str(real), source, os.fstat(source.fileno()).st_mode & 0o777 | 0o600)
