"""Reads and extends `*.rules` files. Only their calls with literal arguments count; none runs."""

import ast
import inspect
import json
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from turngate.disk import locked
from turngate.tools.commands.rules import CommandRules, Decision, Rule, RuleVerdict

MAX_FILE_BYTES = 4 << 20
_LOCK_SECONDS = 10
Words = list[str | list[str]]
Keep = Callable[[Path, bytes], bool]
"""Says whether a file counts, given its content."""


class RulesError(Exception):
    """A rules file cannot be used. Going on without it could drop a `forbidden`."""


def load_rules(folders: Sequence[Path], keep: Keep = lambda *_: True) -> CommandRules:
    """Read the `*.rules` files in each of these `rules` folders. A folder may be missing."""
    rules = CommandRules()
    try:
        for folder in folders:
            try:
                names = sorted(os.listdir(folder))
            except (FileNotFoundError, NotADirectoryError):
                continue
            for name in names:
                # An editor's lock file, such as `.#default.rules`, is a dangling link.
                if name.lower().endswith(".rules") and not name.startswith(".#"):
                    _read(folder / name, rules, keep)
    except OSError as error:
        raise RulesError(f"cannot read {error.filename}: {error.strerror}") from None
    return rules


def add_allow_rule(folder: Path, prefix: Sequence[str]) -> None:
    """Append to `default.rules` in this `rules` folder, unless the rule is there."""
    if not prefix:
        raise RulesError("a rule needs at least one word")
    path = folder / "default.rules"
    pattern = json.dumps(list(prefix), ensure_ascii=False)
    line = f'prefix_rule(pattern={pattern}, decision="allow")'.encode()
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


def _read(path: Path, rules: CommandRules, keep: Keep) -> None:
    if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
        raise RulesError(f"{path} must be a regular file of at most {MAX_FILE_BYTES >> 20} MiB")
    content = path.read_bytes()
    if not keep(path, content):
        return
    try:
        statements = ast.parse(content.decode("utf-8-sig")).body
    except SyntaxError as error:
        raise RulesError(f"{path}:{error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise RulesError(f"{path}:1: save it as plain UTF-8 text ({error})") from None
    for statement in statements:
        try:
            _take(statement, rules)
        except (TypeError, ValueError, msgspec.ValidationError) as error:
            raise RulesError(f"{path}:{statement.lineno}: {error}") from None


def _take(statement: ast.stmt, rules: CommandRules) -> None:
    match statement:
        case ast.Expr(ast.Constant(str())):
            return
        case ast.Expr(ast.Call(ast.Name(name), args, keywords)) if name in _CALLS:
            named = {str(keyword.arg): _literal(keyword.value) for keyword in keywords}
            if len(named) < len(keywords):
                raise ValueError("an argument is given twice")
            call = _SIGNATURES[name].bind(rules, *map(_literal, args), **named)
            _CALLS[name](*call.args, **call.kwargs)
        case _:
            raise ValueError(f"write only calls of {', '.join(_CALLS)}; nothing else is supported")


def _literal(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError("write each argument as a literal string or list") from None


def _prefix_rule(
    rules: CommandRules,
    pattern: Words,
    decision: Decision = "allow",
    *,
    justification: str | None = None,
    match: Sequence[str | list[str]] = (),
    not_match: Sequence[str | list[str]] = (),
) -> None:
    if decision not in ("allow", "prompt", "forbidden"):
        raise ValueError(f'decision must be "allow", "prompt" or "forbidden", not {decision!r}')
    choices = [
        [each] if isinstance(each, str) else each for each in msgspec.convert(pattern, Words)
    ]
    if not choices or not all(choices):
        raise ValueError("neither a pattern nor a list of alternatives may be empty")
    rule = Rule(choices, RuleVerdict(decision, msgspec.convert(justification, str | None)))
    for examples, expected in ((match, True), (not_match, False)):
        for example in msgspec.convert(examples, Words):
            argv = shlex.split(example) if isinstance(example, str) else example
            by_name = [*map(os.path.basename, argv[:1]), *argv[1:]] if expected else argv
            if (rule.matches(argv) or rule.matches(by_name)) != expected:
                raise ValueError(f"the rule {'misses' if expected else 'matches'} {example!r}")
    rules.rules.append(rule)


def _host_executable(rules: CommandRules, name: str, paths: list[str]) -> None:
    for path in msgspec.convert(paths, list[str]):
        if os.path.isabs(path):
            rules.executables[path] = msgspec.convert(name, str)


def _network_rule(
    rules: CommandRules, host: str, protocol: str, decision: str, justification: str | None = None
) -> None:
    """Check a rule of Codex's proxy. With no proxy, an `allow` opens nothing and is harmless."""
    if decision != "allow":
        raise ValueError(f"turngate cannot block {host} alone; remove this network_rule")


_CALLS: dict[str, Callable[..., None]] = {
    "prefix_rule": _prefix_rule,
    "host_executable": _host_executable,
    "network_rule": _network_rule,
}
_SIGNATURES = {name: inspect.signature(call) for name, call in _CALLS.items()}
