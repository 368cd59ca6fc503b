"""Tells a call that a model wrote as text from text that only quotes one.

Only a text that is nothing but calls is certain to mean them. A call in a code span, in a block
quote or within a sentence is a quotation. Whatever lies between is sent back to the model.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turngate.agent.call_syntax import (
    NAME_KEYS,
    NAMESPACE,
    CallableTools,
    WrittenCall,
    read_calls,
)
from turngate.agent.loose_json import LONGEST_CHARS
from turngate.providers.replay import BRIDGE
from turngate.regex import lazy_regex

_FLAGS = re.VERBOSE | re.DOTALL | re.IGNORECASE | re.MULTILINE
_TAG = rf"""<(?!(?-i:[A-Z][a-z]))  # not a type or a component, as in `List<ToolCall>`
    {NAMESPACE}(?:
        tool[_▁]?call | tool_(?:use|code)> | (?:start_)?function_?call | function=
      | (?:function|invoke|tool)\ name | use_mcp_tool | python_tag | tools_prefix | start_action
      | calls\| | content_invoke_tool | open\|>(?:tools|call)
    ) | (?-i:\[TOOL_(?:CALLS?|REQUEST)) | \[(?:calling\ tool|tool\ call):\ \w | ✿FUNCTION✿:\ \w"""
"""The start of a call in a template that marks its calls."""
_HARMONY = r"""(?:<\|\w++\|>\ ?\w*+\ ?){0,2}
    (?:\bto=(?:functions|multi_tool_use)\. | (?<=assistant\ )to=)"""
"""The start of a call of gpt-oss, whose marks a server may have stripped."""
_BARE = rf"""(?:```(?:json|xml|tool_\w+)?\s{{0,8}}+)? (?:
        (?:functools)?\[?\s{{0,8}}+\{{.{{0,120}}?
        ["'](?:{"|".join(NAME_KEYS)})["']\s?:\s?["'](?P<named>[\w.-]++)["']
        (?=\s*+\Z|,(?!\s*+["']description))
      | call:(?P<prefixed>default_api:[\w-]++)
      | (?:\[|>>>|Action:\ |print\(|<)? (?P<called>[\w.-]++) (?:\(|>|\s?\{{|\nAction\ Input)
    )"""
"""The start of a call without marks. It counts only if it names one of the tools."""
_LANDMARK = lazy_regex(
    rf"""(?> (?=[<\[{{✿`~] | \ \{{ | to=) | ^ )  # rules out most places at a fifth of the cost
    (?: (?P<tag>(?:{_TAG})[^<>\]\n]{{0,80}}+[>\]]? | {_HARMONY})
      | (?P<patch>^(?:apply_patch\ <<.{{0,12}}?\n)?\*\*\*\ Begin\ Patch$)
      | (?:^|(?<=[:.>])\ ?(?=\{{)) (?={_BARE})
      | (?P<fence>`{{3,8}}|~{{3}}) .*? (?:(?P=fence)|\Z) | `[^`\n]++` | ^(?:>|\ {{4}})[^\n]*+
    )""",
    _FLAGS,
)
"""Where a call may start. The last line matches quotations, so that the search passes them."""
_ONLY_FOR_CALLS = lazy_regex(r"[{\[]|functools|```tool|to=|Action:")
"""The forms without marks in which nobody would write an example."""
_FENCED_TAG = lazy_regex(rf"```\w*+\s*+(?:{_TAG})", _FLAGS)
_MENTION = lazy_regex(r""" [A-Za-z]++(?![<{(\[_])|[,.;:)"']|</| \|""")
"""What follows a tag that a sentence only speaks of."""
_PROSE = lazy_regex(r"""[`"'.,)\s]*?\s[^\W\d_]|["']?\.\s*+\Z""")
"""A sentence that goes on after the last closing bracket."""
_MOST_TRIES = 8
_SEARCHED_CHARS = 1 << 18
"""How far into a text a call may start. The search holds up the event loop, even from a thread."""

_RESULT_TAG = rf"""<{NAMESPACE}(?:tool|function)[_▁]?(?:response|result|output) | \[TOOL_RESULT"""
_RESULT = lazy_regex(_RESULT_TAG, _FLAGS)

_HELD_ANYWHERE = lazy_regex(rf"<[|｜]\w|{_TAG}|{_RESULT_TAG}", _FLAGS)  # noqa: RUF001
_MAY_BECOME_TAG = lazy_regex(r"[<\[][\w|｜▁:]{0,32}\Z")  # noqa: RUF001
_HELD_AT_START = lazy_regex(
    r"""\s*+(?:```(?:tool|\w*+\s*+[{\[])|\[\w++\(|\[?\s*+\{\s*+["'](?:name|type|func|tool|action))"""
)
_MAY_BECOME_START = lazy_regex(r"""\s*+(?:`{1,3}\w*+\s*+|[\[{][\s{]*+["']?\w*+)?""")
_UNDECIDED_CHARS = 200


class Attempt(NamedTuple):
    """A model's attempt to call tools in its text."""

    start: int
    calls: list[WrittenCall]
    """Empty unless the text is nothing else, and every call is whole."""
    is_certain: bool = False
    """Whether only a call is written so. A code block or `name(...)` may also be an example."""


def find_attempt(text: str, tools: CallableTools) -> Attempt | None:
    """The attempt in a text that has no space around it, if it has one."""
    if text.endswith("```") and _FENCED_TAG.match(text):  # most likely an example: it never runs
        return Attempt(0, [])
    calls = read_calls(text, tools) if len(text) <= LONGEST_CHARS else []
    text = text[:LONGEST_CHARS]
    if calls and _HELD_ANYWHERE.match(text) and not _RESULT.match(text):
        return Attempt(0, calls, is_certain=True)
    if calls and all(tools.named(call.name) for call in calls):
        return Attempt(0, calls, is_certain=bool(_ONLY_FOR_CALLS.match(text)))
    ends_in_prose = bool(_PROSE.match(text, max(map(text.rfind, ">}]")) + 1))
    tries = 0
    for found in _LANDMARK.finditer(text, 0, _SEARCHED_CHARS):
        start = found.start()
        if found["tag"]:
            in_sentence = ends_in_prose and start > 0 and text[start - 1] != "\n"
            is_attempt = not in_sentence and not _MENTION.match(text, found.end())
        elif found["patch"]:
            is_attempt = bool(tools.named("apply_patch"))
        elif not tools.named(found["named"] or found["prefixed"] or found["called"] or ""):
            is_attempt = False
        elif not found["called"] or text.startswith("```tool", start):
            is_attempt = not (start and ends_in_prose)
        else:  # it may as well be code or a formula, unless all that follows is calls
            tries += 1
            is_attempt = tries <= _MOST_TRIES and bool(read_calls(text[start:], tools))
        if is_attempt:
            return Attempt(start, [])
    return None


def imitates_result(text: str) -> bool:
    """Whether a text begins with what a chat template, or our request, puts around a result."""
    return text == BRIDGE or bool(_RESULT.match(text))


def has_call_markup(text: str) -> bool:
    return text.strip() == BRIDGE or bool(_HELD_ANYWHERE.search(text))


class CallFilter:
    """Holds a streamed message back from where a call may begin, until its meaning is known."""

    def __init__(self, *, holds_all: bool = False) -> None:
        self.held: list[str] = []
        self._is_shut = holds_all
        self._before = ""
        """The last character that has passed."""

    def feed(self, fragments: Sequence[str]) -> Sequence[str]:
        """The fragments that can be shown now."""
        if self._is_shut:
            self.held += fragments
            return []
        if self.held:
            fragments = [*self.held, *fragments]
        text = "".join(fragments)
        cut = self._hold_from(text)
        if not cut:
            self.held = [*fragments]
            return []
        self._before = text[cut - 1]
        self.held = [text[cut:]] if cut < len(text) else []
        return [text[:cut]] if self.held else fragments

    def _hold_from(self, text: str) -> int:
        if not self._before:
            self._is_shut = bool(_HELD_AT_START.match(text))
            is_open = len(text) < _UNDECIDED_CHARS and _MAY_BECOME_START.fullmatch(text)
            if self._is_shut or is_open:
                return 0
        if "<" not in text and "[" not in text:
            return len(text)
        for tag in _HELD_ANYWHERE.finditer(text):
            if (text[tag.start() - 1] if tag.start() else self._before) != "`":
                self._is_shut = True
                return tag.start() if self._before or text[: tag.start()].strip() else 0
        begun = _MAY_BECOME_TAG.search(text, max(0, len(text) - 40))
        if not begun:
            return len(text)
        return begun.start() if self._before or text[: begun.start()].strip() else 0
