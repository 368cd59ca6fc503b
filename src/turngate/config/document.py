"""One TOML file: its text, its table, and the line on which a key is set."""

import bisect
import os
import re
import stat
import tomllib
from pathlib import Path

from turngate.config.errors import ConfigError
from turngate.config.keys import MAX_DEPTH, KeyPath
from turngate.config.tables import leaves, lookup
from turngate.filesystem import is_missing
from turngate.protocol.wire import Json

MAX_BYTES = 4 << 20


def read_file(path: Path) -> bytes | None:
    """The content of a file of settings, or None if there is no such file.

    A file that cannot be read raises `ConfigError`, so that it is never taken for an empty one.
    """
    if is_missing(path):  # as most are, at every check of a cached configuration
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not hang the open
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise ConfigError(path, "not a regular file")
            if status.st_size > MAX_BYTES:
                raise ConfigError(path, f"larger than {MAX_BYTES >> 20} MiB")
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                return file.readall()
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise ConfigError(path, "a link to a missing file; restore or remove it") from None
        return None
    except OSError as error:
        raise ConfigError(path, error.strerror) from None


class TomlDocument:
    """A parsed TOML file. Its `content` is None if the file does not exist."""

    def __init__(self, path: Path, content: bytes | None) -> None:
        self.path = path
        self.content = content
        try:
            self.text = (content or b"").decode("utf-8-sig")
            self.table: Json = tomllib.loads(self.text)
            too_deep = any(len(key) > 2 * MAX_DEPTH for key, _ in leaves(self.table))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{path}:{line}", "not UTF-8; save the file as UTF-8") from None
        except ValueError as error:
            at = re.search(r"\(at line (\d+)", str(error))
            line = int(at[1]) if at else self.text.rstrip().count("\n") + 1
            raise ConfigError(f"{path}:{line}", error) from None
        except RecursionError:
            too_deep = True
        if too_deep:
            raise ConfigError(path, "nested too deeply")

    def line_of(self, key: KeyPath) -> int:
        """The number of the line that sets a key.

        The parser keeps no positions, so this looks for the shortest start of the text that has it.
        """
        lines = self.text.split("\n")

        def is_set_by(count: int) -> bool:
            for end in range(count, len(lines)):
                try:
                    return lookup(tomllib.loads("\n".join(lines[:end]) + "\n"), key) is not None
                except tomllib.TOMLDecodeError:
                    continue  # cut inside a value of several lines
            return True

        return bisect.bisect_left(range(len(lines)), True, key=is_set_by)
