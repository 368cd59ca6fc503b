"""`.env` in the home: variables for the server's own use, such as a provider's key. It blocks."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from turngate.config.document import read_file
from turngate.config.errors import ConfigError
from turngate.protocol.config import ConfigWarning
from turngate.regex import lazy_regex

_MAX_VALUE_CHARS = 100_000
"""Linux starts no program with a variable of over 128 KiB."""
_SINGLE_QUOTED = lazy_regex(r"[^=]*=\s*'")
_DOLLAR = lazy_regex(r"\\\$|\$(\w+)|\$\{(\w+)\}")


class EnvFile(NamedTuple):
    """The variables of the file, and a warning for what was left out. None quotes a value."""

    variables: dict[str, str]
    warnings: list[ConfigWarning]


def read_env_file(path: Path, environ: Mapping[str, str]) -> EnvFile:
    """Read the file, if there is one. `$NAME` comes from an earlier line, or from `environ`."""
    try:
        text = (read_file(path) or b"").decode("utf-8-sig")
    except ConfigError as error:
        return _left_out(path, error.problem)
    except UnicodeDecodeError:
        return _left_out(path, "not UTF-8; save the file as UTF-8")
    return _parse(path, text, environ) if text else EnvFile({}, [])


def _left_out(path: Path, problem: str) -> EnvFile:
    return EnvFile({}, [ConfigWarning(f"{path} is not read: {problem}", path=str(path))])


def _parse(path: Path, text: str, environ: Mapping[str, str]) -> EnvFile:
    from dotenv.parser import parse_stream  # `dotenv_values` would log a bad line and drop it

    variables: dict[str, str] = {}
    known = dict(environ)
    faults: dict[str, list[int]] = {}
    for name, value, (written, line), is_broken in parse_stream(io.StringIO(text, newline=None)):
        if not (name or is_broken):
            continue
        if value and not _SINGLE_QUOTED.match(written):
            value = _expanded(value, known)
        if not name or value is None or "=" in name or "\0" in name + value:
            fault = "write NAME=value, and put a value with spaces in quotes"
        elif name.upper().startswith("CODEX_"):
            fault = "as in Codex, this file cannot set a variable that starts with CODEX_"
        elif len(value) > _MAX_VALUE_CHARS:
            fault = f"a value holds at most {_MAX_VALUE_CHARS} characters"
        else:
            variables[name] = value
            known[name] = value
            continue
        blank_lines = written.count("\n", 0, len(written) - len(written.lstrip()))
        faults.setdefault(fault, []).append(line + blank_lines)
    said = (
        f"{path}:{','.join(map(str, lines[:10]))}: left out; {fault}"
        for fault, lines in faults.items()
    )
    return EnvFile(variables, [ConfigWarning(each, path=str(path)) for each in said])


def _expanded(value: str, known: Mapping[str, str]) -> str:
    """Replace the known variables, and an escaped `$`. Any other `$` may be part of a password."""
    return _DOLLAR.sub(lambda use: known.get(use[1] or use[2], use[0].removeprefix("\\")), value)
