"""Changes the statements of a TOML text that differ, and no other byte.

tomlkit formats values and edits within one statement. It is not given the whole file, because it
regroups arrays of tables that are apart, and ends new lines with LF in a CRLF file.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import tomlkit

from turngate.config.tables import nested
from turngate.protocol.wire import Json

Address = tuple[Any, ...]
"""Keys, with an index after each `[[array]]`."""

_KEY = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^="'])*=[ \t]*""")


class _Statement(NamedTuple):
    """One header, assignment, comment or blank line of a TOML text."""

    text: str
    section: Address | None
    """The table that it lies in or opens. None for a comment or a blank line."""
    key: Address = ()
    """The key that it assigns, below its section. It is empty for a header."""

    def is_under(self, address: Address) -> bool:
        return self.section is not None and _starts((*self.section, *self.key), address)


def rewrite(text: str, old: Json, new: Json) -> str:
    """`text`, which holds `old`, changed to hold `new`."""
    editor = _Editor(text)
    editor.change((), old, new)
    return "".join(statement.text for statement in editor.statements)


class _Editor:
    """A TOML text as a list of statements, which `change` rewrites in place."""

    def __init__(self, text: str) -> None:
        self.statements = list(_split(text))
        self._newline = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"

    def change(self, address: Address, old: Any, new: Any) -> None:
        """Turn the value at `address` from `old` into `new`. None stands for no value."""
        if repr(old) == repr(new):  # == would take 1 for true, and nan for a change
            return
        holder = next(
            (s for s in self.statements if s.key and (*(s.section or ()), *s.key) == address), None
        )
        if holder and new is not None:
            self._reassign(holder, old, new)
        elif isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                self.change((*address, key), old.get(key), new.get(key))
        elif _is_array(old) and _is_array(new) and len(new) >= len(old) and _is_plain(address):
            for index, (before, after) in enumerate(zip(old, new, strict=False)):
                self.change((*address, index), before, after)
            if added := new[len(old) :]:
                self._append(address, added)
        else:
            self.statements = [each for each in self.statements if not each.is_under(address)]
            if new is not None:
                self._add(address, new)

    def _reassign(self, holder: _Statement, old: Any, new: Any) -> None:
        start = _key_end(holder.text)
        rest = holder.text[start:]
        line: Any = tomlkit.parse(f"v = {rest}")
        source = line.item("v").as_string()
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                if key not in new:
                    del line["v"][key]
                elif repr(old.get(key)) != repr(new[key]):
                    line["v"][key] = _inline(new[key])
            value = line["v"].as_string()
        else:
            value = _inline(new).as_string()
        text = holder.text[:start] + value + rest[len(source) :]
        self.statements[self.statements.index(holder)] = holder._replace(text=text)

    def _add(self, address: Address, value: Any) -> None:
        parent = address[:-1]
        # A table has one home: its header, or the section whose dotted keys make it.
        members = [
            (index, each.section)
            for index, each in enumerate(self.statements)
            if each.section is not None
            and _starts(parent, each.section)
            and (each.is_under(parent) or not _is_plain(address))
        ]
        needs_header = isinstance(value, dict) or _is_array(value)
        if _is_plain(address) and (needs_header or (parent and not members)):
            self._append(address, value)
            return
        index, section = max(members, key=lambda each: (len(each[1]), each[0]), default=(-1, ()))
        key = address[len(section) :]
        line = f"{tomlkit.key(list(key)).as_string()} = {_inline(value).as_string()}"
        self._insert(index + 1, [_Statement(line + self._newline, section, key)])

    def _append(self, address: Address, value: Any) -> None:
        gap = "\n" if self.statements and self.statements[-1].text.strip() else ""
        text = gap + tomlkit.dumps(nested(address, value))
        self._insert(len(self.statements), [_Statement(text.replace("\n", self._newline), None)])
        self.statements = list(_split("".join(each.text for each in self.statements)))

    def _insert(self, index: int, statements: list[_Statement]) -> None:
        if index and not self.statements[index - 1].text.endswith("\n"):
            statements = [_Statement(self._newline, None), *statements]
        self.statements[index:index] = statements


def _split(text: str) -> Iterator[_Statement]:
    section: Address = ()
    lengths: Counter[Address] = Counter()
    pending = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if not pending and line.strip()[:1] in ("", "#"):
            yield _Statement(line, None)
            continue
        opened = bool(pending)
        pending = pending + line
        if opened and not re.search(r"""["']{3}|[\]}]""", line):
            continue  # nothing here could close the value
        try:
            table = tomllib.loads(pending)
        except tomllib.TOMLDecodeError:
            continue  # the value goes on
        if pending.lstrip().startswith("["):
            *parents, name = _only_path(table)
            section = ()
            for parent in parents:
                section += (parent,)
                section += (lengths[section] - 1,) if section in lengths else ()
            section += (name,)
            if pending.lstrip().startswith("[["):
                lengths[section] += 1
                section += (lengths[section] - 1,)
            yield _Statement(pending, section)
        else:
            key = _only_path(tomllib.loads(pending[: _key_end(pending)] + "0"))
            yield _Statement(pending, section, key)
        pending = ""


def _key_end(statement: str) -> int:
    match = _KEY.match(statement)
    assert match
    return match.end()


def _only_path(table: Any) -> Address:
    if not table or not isinstance(table, dict):
        return ()
    [(key, value)] = table.items()
    return (key, *_only_path(value))


def _inline(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(each) for key, each in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_inline(each) for each in value)
        return array
    return tomlkit.item(value)


def _is_array(value: Any) -> bool:
    """Whether it can be written as `[[array]]`."""
    return isinstance(value, list) and {type(each) for each in value} == {dict}


def _is_plain(address: Address) -> bool:
    return all(isinstance(key, str) for key in address)


def _starts(address: Address, prefix: Address) -> bool:
    return address[: len(prefix)] == prefix
