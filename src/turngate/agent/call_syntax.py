"""Reads tool calls in the syntax of models' chat templates, which a server has left as text.

All templates come to one grammar. Between tags that only frame it, a call is either a JSON object
with a name and arguments, or a name and then its arguments: as JSON, as Python or as XML.
"""

import contextlib
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from turngate.agent.loose_json import as_object, read_value, whole_value
from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec
from turngate.regex import lazy_regex

NAMESPACE = r"[|｜]?(?:\w{1,12}[:|｜]\ ?)?"  # noqa: RUF001
"""What may stand before a tag's name, as in `<seed:tool_call>`. DeepSeek's bars are wide."""
NAME_KEYS = ("name", "tool_name", "tool", "function", "action", "recipient_name")
_ARGUMENT_KEYS = (
    "arguments",
    "parameters",
    "args",
    "params",
    "input",
    "tool_input",
    "action_input",
)
_IDLE_KEYS = {"id", "call_id", "tool_call_id", "type", "index"}
_FLAGS = re.VERBOSE | re.DOTALL | re.IGNORECASE
_FRAME = lazy_regex(
    rf"""(?:
        [\s,;\])] | print\( | >>> | functools(?=\[) | \[(?=[\w.]++\() | Action\ Input:
      | ```(?:json|xml|tool_\w+)?
      | <[|｜][\w▁:]++[|｜]> (?:\s*+(?:assistant|commentary|analysis|function(?:\ call)?)\b)?
      | json\b
      | </?{NAMESPACE}(?:start_|end_)?(?:tool|function)(?:s|_?calls?|_use|_code|_sep)?\|?>
      | </?{NAMESPACE}invoke\|?>
      | \[/?(?:TOOL_CALLS?|(?:END_)?TOOL_REQUEST|ARGS)\] | \[CALL_ID\]\w++
    )*+""",  # noqa: RUF001
    _FLAGS,
)
_NAME = lazy_regex(
    rf"""<{NAMESPACE}(?:function=|(?:function|invoke)\ name=)["']?([\w.-]++)["']?>?
      | <([\w-]++)>
      | (?:call:|to=|Action:\ )?([\w.-]++)(?::\d++)?""",
    _FLAGS,
)
_PARAMETER = lazy_regex(
    rf"""\s*+(?:
        <parameter=([\w-]++)> \n?+(.*?)\n? </parameter>
      | <{NAMESPACE}param(?:eter)?\ name="([\w-]++)"[^<>]*+> (.*?) </{NAMESPACE}param(?:eter)?>
      | <{NAMESPACE}arg_key>([\w-]++)</{NAMESPACE}arg_key> \s*+
        <{NAMESPACE}arg_value> (.*?) </{NAMESPACE}arg_value>
      | <(?P<tag>[\w-]++)> (.*?) </(?P=tag)>
    )""",
    _FLAGS,
)
_IN_DOUBT = lazy_regex(rf"<{NAMESPACE}(?:param(?:eter)?[= ]|arg_key>)|\A<!\[CDATA\[")
"""In a value, this shows that its end tag is missing, or that it is not meant to the letter."""
_END_TAG = lazy_regex(rf"\s*+</{NAMESPACE}[\w-]++>")
_AROUND_NAME = lazy_regex(r"\A(?:functions?|tools?|default_api)[.:/_]|<\|.*", re.I | re.DOTALL)


class WrittenCall(NamedTuple):
    """A call that was read from text, under the name as written."""

    name: str
    arguments: Json


class CallableTools:
    """Finds the tool that a name means, whatever its letter case, separators or usual prefix."""

    def __init__(self, specs: Iterable[ToolSpec]) -> None:
        self._schemas = {spec.name: spec.parameters for spec in specs}

    def named(self, name: str) -> str | None:
        """The tool's true name. None if no tool fits, or several do."""
        if name in self._schemas:
            return name
        bare = _AROUND_NAME.sub("", name)
        fitting = self._by_letters.get(_letters(name)) or self._by_letters.get(_letters(bare), [])
        return fitting[0] if len(fitting) == 1 else None

    def properties(self, name: str) -> Json:
        """The schema of each of a tool's arguments."""
        return dict(self._schemas.get(self.named(name) or "", {}).get("properties", {}))

    @cached_property
    def _by_letters(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self._schemas:
            names.setdefault(_letters(name), []).append(name)
        return names


def read_calls(text: str, tools: CallableTools) -> list[WrittenCall]:
    """The calls that make up all of a text. There are none if any part of it is something else."""
    calls: list[WrittenCall] = []
    at = _past_frame(text, 0)
    try:
        while at < len(text):
            if text[at] in "{[":
                value, at = read_value(text, at)
                calls += _from_json(value, by_key=text.startswith("<|"))
            else:
                call, at = _named_call(text, at, tools)
                calls.append(call)
            at = _past_frame(text, at)
    except (ValueError, RecursionError):
        return []
    return calls


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def _past_frame(text: str, at: int) -> int:
    frame = _FRAME.match(text, at)
    return frame.end() if frame else at


def _from_json(value: Any, *, by_key: bool) -> list[WrittenCall]:
    """The calls in a JSON value. With `by_key`, a lone key may be the name, as for Apertus."""
    match value:
        case [*several] | {"tool_calls": [*several]}:
            return [call for each in several for call in _from_json(each, by_key=by_key)]
        case {"function": dict(inner)} | {"tool_call": dict(inner)}:
            return _from_json(inner, by_key=by_key)
    fields = {key: each for key, each in as_object(value).items() if key not in _IDLE_KEYS}
    names = [fields[key] for key in NAME_KEYS if isinstance(fields.get(key), str)]
    arguments = [fields[key] for key in _ARGUMENT_KEYS if key in fields]
    if len(fields) == 2 and names and arguments:
        return [WrittenCall(names[0], as_object(arguments[0]))]
    if len(fields) == 1 and by_key:
        return [WrittenCall(name, as_object(each)) for name, each in fields.items()]
    raise ValueError("not a call")


def _named_call(text: str, at: int, tools: CallableTools) -> tuple[WrittenCall, int]:
    if not (head := _NAME.match(text, at)):
        raise ValueError("no name")
    name = head[head.lastindex or 0]
    at = _past_frame(text, head.end())
    if text.startswith("({", at):  # JSON in brackets, of which the second counts as frame
        at += 1
    if text.startswith(("{", "("), at):
        value, at = read_value(text, at)
        if len(value) == 2 and value.get("name") == name:  # some templates name the tool twice
            return _from_json(value, by_key=False)[0], at
        return WrittenCall(name, value), at
    arguments: Json = {}
    at = head.end()
    while parameter := _PARAMETER.match(text, at):
        key, written = (each for each in parameter.groups() if each is not None)
        if key in arguments or _IN_DOUBT.search(written):
            raise ValueError("in doubt")
        arguments[key] = _typed(written, tools.properties(name).get(key))
        at = parameter.end()
    if not (end := _END_TAG.match(text, at)):
        raise ValueError("unfinished")  # more arguments may have been meant to follow
    return WrittenCall(name, arguments), end.end()


def _typed(written: str, schema: object) -> object:
    """An XML argument as a value. Only the tool's schema tells the text "1" from the number."""
    if isinstance(schema, dict):
        choices = [each for each in (schema, *schema.get("anyOf", ())) if isinstance(each, dict)]
        if not any("string" in str(each.get("type")) for each in choices):
            with contextlib.suppress(ValueError):
                return whole_value(written)
    return written
