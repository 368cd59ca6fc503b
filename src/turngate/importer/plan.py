"""What importing one type of item would do now. Detection shows a plan, and an import makes it
afresh and carries it out, so no path that a client sends is ever followed.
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
    path: Path
    content: bytes | Path
    """A path is copied, with its permissions."""


class Market(NamedTuple):
    name: str
    source: str | None
    """None if it has been added already."""
    ref: str | None = None
    is_remote: bool = True
    """Whether installing the plugin may take a download."""


class Step(NamedTuple):
    names: Sequence[str]
    """What a client chooses it by, and what the results call it."""
    work: list[NewFile] | Json | Market
    """Files, of which the last makes the others count; keys for config.toml; or a plugin's home."""
    target: Path | None = None
    left_out: Sequence[str] = ()
    sources: Sequence[Path] = ()
    """The files of settings that it draws on, which may be private."""


class SkippedEntry(NamedTuple):
    source: str
    message: str


class ImportPlan:
    def __init__(self, paths: ImportPaths, chosen: Collection[str] | None = None) -> None:
        self.paths, self.chosen = paths, chosen
        self.steps: list[Step] = []
        self.omissions: list[SkippedEntry] = []

    def leave_out(self, source: object, reason: object) -> None:
        self.omissions.append(SkippedEntry(encodable(source), encodable(f"{source}: {reason}")))

    @contextlib.contextmanager
    def trying(self, source: object) -> Iterator[None]:
        """What goes wrong in the block leaves out this one thing."""
        try:
            yield
        except (OSError, ValueError) as error:
            self.leave_out(source, error)

    def is_new(self, file: NewFile) -> bool:
        """False if it is there already. Raises if something else is, or it may not be written."""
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
    return os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path) == 0)


def create_files(paths: ImportPaths, files: list[NewFile]) -> None:
    """Each file appears whole, so an import that was cut off goes on where it stopped."""
    for path, content in files:
        if occupied(real := paths.writable(path)):
            continue
        real.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            write_file(str(real), io.BytesIO(content))
        else:
            with open(paths.readable(content), "rb") as source:
                write_file(str(real), source, os.fstat(source.fileno()).st_mode & 0o777 | 0o600)
