"""The JSON files of hooks and plugins. One that is broken stops nothing but itself."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from turngate.config.document import read_file
from turngate.config.errors import ConfigError
from turngate.protocol.wire import Json


class JsonFile(NamedTuple):
    """The object that a JSON file holds, or the reason why it could not be read."""

    path: Path
    table: Json
    problem: str | None = None
    """Why the table is empty."""


def read_json(path: Path) -> JsonFile | None:
    """Read a JSON file, or give None if there is no such file. It blocks."""
    try:
        if (content := read_file(path)) is None:
            return None
        text = content.decode("utf-8-sig")
        return JsonFile(path, msgspec.json.decode(text.rstrip() or "{}", type=Json))
    except ConfigError as error:
        return JsonFile(path, {}, error.problem)
    except UnicodeDecodeError:
        return JsonFile(path, {}, "not UTF-8; save the file as UTF-8")
    except (msgspec.DecodeError, RecursionError) as error:
        return JsonFile(path, {}, str(error))
