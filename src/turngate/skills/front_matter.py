"""The YAML block at the top of a Markdown file, as people write it. Every scalar stays text."""

import json
import re
import textwrap
from typing import Any, NamedTuple

from turngate.regex import lazy_regex

MAX_YAML_CHARACTERS = 32_000

_LINE_END = lazy_regex(r"\r*+\n|\r++")
_OPENING = lazy_regex(rf"\s*+---[ \t]*+(?:{_LINE_END.pattern})")
_CLOSING = lazy_regex(rf"(?<=[\r\n])---[ \t]*+(?:{_LINE_END.pattern}|\Z)")
_PASTED_SPACE = lazy_regex(r"^( *+[\w-]++:)\xa0", re.MULTILINE)
_ENTRY = lazy_regex(r"( *(?:- +)?)([\w-]+):[ \t]+([^\s#].*)")


class FrontMatterError(ValueError):
    """The front matter cannot be read. The message names the line, but not the file."""


class SkillFile(NamedTuple):
    """A Markdown file, split into its front matter and the text below."""

    fields: dict[str, Any] | None
    """The keys of the front matter, or None if the file has none."""
    body: str
    """The text below the front matter, as written."""


def parse_document(content: bytes) -> SkillFile:
    text = decode(content)
    if not (opening := _OPENING.match(text)):
        return SkillFile(None, text)
    if not (closing := _CLOSING.search(text, opening.end())):
        raise FrontMatterError("the front matter never ends; close it with a `---` line")
    first_line = len(_LINE_END.findall(opening.group())) + 1
    fields = parse_fields(text[opening.end() : closing.start()], first_line)
    return SkillFile(fields, text[closing.end() :])


def decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FrontMatterError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def parse_fields(text: str, first_line: int = 1) -> dict[str, Any]:
    if len(text) > MAX_YAML_CHARACTERS:
        raise FrontMatterError(f"the YAML is longer than {MAX_YAML_CHARACTERS} characters")
    text = _PASTED_SPACE.sub(r"\1 ", _LINE_END.sub("\n", text))
    try:
        fields = _load(text, first_line)
    except FrontMatterError:
        fields = _load(_quote_prose(text), first_line)
    if not isinstance(fields, dict | None):
        raise FrontMatterError(f"line {first_line}: write the YAML as `key: value` lines")
    return fields or {}


def _load(text: str, first_line: int) -> object:
    import yaml

    try:
        # The loader in Python: the one in C crashes the process on deep nesting.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        line = first_line + (mark.line if mark else 0)
        raise FrontMatterError(f"invalid YAML from line {line} on: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise FrontMatterError(f"invalid YAML: {str(error).splitlines()[0]}") from None


def _quote_prose(text: str) -> str:
    """Quote each value that is not YAML, such as one with `: ` in it. Lines keep their numbers."""
    lines = text.split("\n")
    start = 0
    while start < len(lines):
        end = start + 1
        if entry := _ENTRY.fullmatch(lines[start]):
            indent, key, value = entry.groups()
            while end < len(lines) and not lines[end][: len(indent) + 1].strip():
                end += 1
            rest = lines[start + 1 : end]
            try:
                _load(textwrap.dedent("\n".join([lines[start], *rest])), 1)
            except FrontMatterError:
                prose = " ".join(filter(None, map(str.strip, [value, *rest])))
                quoted = json.dumps(prose, ensure_ascii=False)
                lines[start:end] = [f"{indent}{key}: {quoted}", *[""] * len(rest)]
        start = end
    return "\n".join(lines)
