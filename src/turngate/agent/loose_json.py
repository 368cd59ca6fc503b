"""Reads JSON as models write it, where there is no doubt of its meaning.

It takes raw line ends in strings, trailing commas, bare keys, Python's literals and keyword
arguments, and Gemma's quotes. It never adds a missing quote or bracket, as libraries for this do:
half a command can do harm.
"""

import re
from typing import Any

import msgspec

from turngate.protocol.wire import Json
from turngate.regex import lazy_regex

LONGEST_CHARS = 1 << 20
"""Longer text is not repaired. No model writes that much in one answer."""
_TOKEN = lazy_regex(
    r"""\s*+(?:
        (?P<mark><\|"\|>|<escape>) (?P<raw>.*?) (?P=mark)
      | (?P<triple>\"{3}|'{3}) (?P<long>(?:\\.|[^\\])*?) (?P=triple)
      | (?P<string>"(?:[^"\\]++|\\.)*+" | '(?:[^'\\]++|\\.)*+')
      | (?P<key>[A-Za-z_][\w-]*+) (?=\s*+[:=])
      | (?P<word>[\w.+-]++)
      | (?P<trailing>,) (?=\s*+[]})])
      | (?P<sign>[][{}(),:=])
    )""",
    re.VERBOSE | re.DOTALL,
)
_AS_JSON = {"True": "true", "False": "false", "None": "null", "(": "{", ")": "}", "=": ":"}
_DEPTH = {"{": 1, "[": 1, "(": 1, "}": -1, "]": -1, ")": -1}
_TO_ESCAPE = lazy_regex(r'\\.|["\x00-\x1f]', re.DOTALL)
_FENCED = lazy_regex(r"```[\w-]*+(.*)```", re.DOTALL)


def unfenced(text: str) -> str:
    """The text without the space around it, and without a code fence around all of it."""
    text = text.strip()
    fenced = _FENCED.fullmatch(text)
    return fenced[1].strip() if fenced else text


def read_value(text: str, at: int = 0) -> tuple[Any, int]:
    """The value that starts at this index, and the index of its end. ValueError if it is none."""
    if len(text) - at > LONGEST_CHARS:
        raise ValueError("too long")
    tokens = []
    depth = 0
    while token := _TOKEN.match(text, at):
        if token["sign"] == "(" and depth:
            break  # a tuple or a call, which has no JSON form
        tokens.append(_strict(token))
        depth += _DEPTH.get(token["sign"], 0)
        at = token.end()
        if depth <= 0:
            try:
                return msgspec.json.decode(" ".join(tokens)), at
            except (msgspec.DecodeError, RecursionError):
                break
    raise ValueError("not whole")


def whole_value(text: str) -> Any:
    """The one value that all of the text is. ValueError if it is not."""
    value, end = read_value(text)
    if text[end:].strip():
        raise ValueError("more than one value")
    return value


def as_object(value: object) -> Json:
    """An object, or the one in a text, even if fenced or encoded twice. ValueError if none is."""
    for _ in range(2):
        if isinstance(value, str):
            value = whole_value(unfenced(value) or "{}")
    if not isinstance(value, dict):
        raise ValueError("not an object")
    return value


def _strict(token: re.Match[str]) -> str:
    text = token[token.lastgroup or 0]
    match token.lastgroup:
        case "raw" | "key":
            return msgspec.json.encode(text).decode()
        case "string":
            return f'"{_TO_ESCAPE.sub(_escaped, text[1:-1])}"'
        case "long":
            return f'"{_TO_ESCAPE.sub(_escaped, text)}"'
        case "trailing":
            return ""
    return _AS_JSON.get(text, text)


def _escaped(found: re.Match[str]) -> str:
    """One character or escape of a string, as JSON. An unknown escape stays, and so fails."""
    if len(found[0]) == 1:
        return f"\\u{ord(found[0]):04x}"
    return "'" if found[0] == "\\'" else found[0]
