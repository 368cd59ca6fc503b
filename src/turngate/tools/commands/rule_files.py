"""Reads and extends `*.rules` files. Each content is evaluated once, by `rule_program`."""

import asyncio
import io
import json
import os
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import msgspec

from turngate.config.resolved import Config
from turngate.disk import locked
from turngate.exec.isolated import isolated_command
from turngate.exec.launcher import Launcher
from turngate.filesystem import Filesystem
from turngate.network.rules import parse_pattern
from turngate.protocol.errors import RpcError
from turngate.tools.commands import rule_program
from turngate.tools.commands.rules import CommandRules, Rule, RuleVerdict

MAX_FILE_BYTES = 4 << 20
_MAX_RESULT_BYTES = 8 << 20
_LOCK_SECONDS = 10
_WAIT_SECONDS = 60
_REMEMBERED_FILES = 32
Keep = Callable[[Path, bytes], bool]
"""Says whether a file counts, given its content."""


class RulesError(Exception):
    """A rules file cannot be used. Going on without it could drop a `forbidden`."""


class _Evaluated(msgspec.Struct):
    """What one file declares, or else its `error`: a line number, a colon and the reason."""

    rules: list[Rule] = []
    executables: dict[str, str] = {}
    hosts: list[tuple[str, str]] = []
    error: str | None = None


_evaluated: dict[str, _Evaluated] = {}
"""The result of each text, least recently used first. It depends on nothing but the text."""


async def load_rules(
    folders: Sequence[Path], launcher: Launcher, keep: Keep = lambda *_: True
) -> CommandRules:
    """Read the `*.rules` files in each of these `rules` folders. A folder may be missing."""
    rules = CommandRules()
    for path, text in await _texts_for(launcher.filesystem, folders, keep):
        result = _evaluated.get(text) or await _evaluate(path, text, launcher)
        _remember(text, result)
        if result.error:
            raise RulesError(f"{path}:{result.error}")
        rules.rules += result.rules
        rules.executables |= result.executables
        rules.host_decisions += result.hosts
    return rules


async def load_all_rules(config: Config, launcher: Launcher) -> CommandRules:
    """The rules in force, with those of the projects around this one."""
    folders, inherited = config.rule_folders
    return await _with_saved(config, await load_rules([*folders, *inherited], launcher))


async def load_own_rules(config: Config, launcher: Launcher) -> CommandRules:
    """The rules that may allow something, which inherited ones never do."""
    rules = await load_rules(config.rule_folders[0], launcher, config.may_allow)
    return await _with_saved(config, rules)


def may_have_rules(config: Config) -> bool:
    """False if `load_all_rules` would find no rule and no fault. It blocks."""
    folders, inherited = config.rule_folders
    try:
        # A team's user has saved rules too, and does not see the server's files.
        return bool(config.user) or any(map(_files_in, [*folders, *inherited]))
    except OSError:
        return True


async def _with_saved(config: Config, rules: CommandRules) -> CommandRules:
    if config.rule_keeper:
        try:
            saved = await config.rule_keeper.saved_rules()
        except RpcError as error:
            raise RulesError(error.message) from None
        for prefix in saved.prefixes:
            rules.rules.append(Rule([[word] for word in prefix], RuleVerdict("allow")))
        rules.host_decisions += saved.hosts.items()
    return rules


def add_allow_rule(folder: Path, prefix: Sequence[str]) -> None:
    """Append to `default.rules` in this `rules` folder, unless the rule is there."""
    if not prefix:
        raise RulesError("a rule needs at least one word")
    pattern = json.dumps(list(prefix), ensure_ascii=False)
    _append(folder, f'prefix_rule(pattern={pattern}, decision="allow")'.encode())


def add_host_rule(folder: Path, host: str, protocol: str, decision: str) -> None:
    """Append a `network_rule` to `default.rules` in this `rules` folder, unless it is there."""
    given = {"host": host, "protocol": protocol, "decision": decision}
    arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in given.items())
    _append(folder, f"network_rule({arguments})".encode())


def _append(folder: Path, line: bytes) -> None:
    path = folder / "default.rules"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("a+b", buffering=0) as file, locked(path, seconds=_LOCK_SECONDS):
            file.seek(0)
            if line in (old := file.readall()).splitlines():
                return
            end = b"\r\n" if b"\r\n" in old else b"\n"
            addition = (end if old and not old.endswith(b"\n") else b"") + line + end
            if file.write(addition) != len(addition):
                file.truncate(len(old))  # half a rule would make the whole file unreadable
                raise RulesError(f"cannot write {path}: the disk is full")
    except OSError as error:
        raise RulesError(f"cannot write {path}: {error.strerror}") from None


async def _texts_for(
    filesystem: Filesystem, folders: Sequence[Path], keep: Keep
) -> list[tuple[Path, str]]:
    texts = []
    for holder, its_folders in groupby(folders, lambda each: filesystem.holding(each.parent)):
        texts += await holder.run(_texts, [*its_folders], keep)
    return texts


def _texts(folders: Sequence[Path], keep: Keep) -> list[tuple[Path, str]]:
    texts = []
    try:
        for path in (path for folder in folders for path in _files_in(folder)):
            if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
                limit = MAX_FILE_BYTES >> 20
                raise RulesError(f"{path} must be a regular file of at most {limit} MiB")
            if keep(path, content := path.read_bytes()):
                texts.append((path, io.StringIO(content.decode("utf-8-sig"), newline=None).read()))
    except OSError as error:
        raise RulesError(f"cannot read {error.filename}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RulesError(f"{path}:{line}: not UTF-8; save the file as UTF-8") from None
    return texts


def _files_in(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    # An editor's lock file, such as `.#default.rules`, is a dangling link.
    return [folder / n for n in names if n.lower().endswith(".rules") and not n.startswith(".#")]


async def _evaluate(path: Path, text: str, launcher: Launcher) -> _Evaluated:
    command = await asyncio.to_thread(isolated_command, rule_program.__file__, "starlark")
    try:
        done = await launcher.run(command, _WAIT_SECONDS, _MAX_RESULT_BYTES, stdin=text.encode())
    except OSError as error:
        raise RulesError(f"cannot evaluate {path}: {str(error) or 'it takes too long'}") from None
    if done.exit_code:
        limits = f"{rule_program.CPU_SECONDS} seconds and {rule_program.MEMORY_BYTES >> 20} MiB"
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RulesError(f"cannot evaluate {path} within {limits}. {said}".rstrip())
    if done.truncated:
        return _Evaluated(error=f"1: it makes over {_MAX_RESULT_BYTES >> 20} MiB of rules")
    return await asyncio.to_thread(_decode, done.stdout, text)


def _decode(output: bytes, text: str) -> _Evaluated:
    result = msgspec.json.decode(output, type=_Evaluated)
    for host, _ in result.hosts:
        try:
            parse_pattern(host)
        except ValueError as error:
            line = text.count("\n", 0, max(text.find(host), 0)) + 1
            return _Evaluated(error=f"{line}: in a network_rule, {error}")
    return result


def _remember(text: str, result: _Evaluated) -> None:
    _evaluated.pop(text, None)
    _evaluated[text] = result
    if len(_evaluated) > _REMEMBERED_FILES:
        del _evaluated[next(iter(_evaluated))]
