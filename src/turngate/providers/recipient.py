"""Whom a request is for, and the optional fields that they have refused by name."""

import re
from typing import Any

import msgspec

from turngate.protocol.wire import Json
from turngate.providers.model import ProviderError
from turngate.regex import lazy_regex

LONG_CALL_IDS = "long call ids"
LONG_ANSWERS = "long answers"
CUSTOM_TOOLS = "custom"
WEB_SEARCH = "web_search"
_OPTIONAL = {
    # A field that a request means the same without, and other words that errors use for it.
    "block_binding": r"prefix_mismatch_behavior|anthropic.beta|beta (flag|header)|thinking-binding",
    "cache_control": r"prompt caching|cache control",
    "client_metadata": "",
    "detail": "",
    "display": "",
    "effort": "",
    "extra_content": "",
    "include": r"encrypted content is not supported",
    "parallel_tool_calls": "",
    "phase": "",
    "prompt_cache_breakpoint": "",
    "prompt_cache_key": "",
    "prompt_cache_options": "",
    "reasoning": r"does not support thinking",
    "reasoning_content": "",
    "reasoning_details": "",
    "reasoning_effort": r"does not support thinking|reasoning effort|thinking.level",
    "stream_options": "include_usage",
    "strict": "",
    "summary": "",
    "thinking": "",
    "verbosity": "",
}
_TOOL_TYPES = {
    CUSTOM_TOOLS: r"\bcustom(?![a-z])|grammar|\blark\b",
    WEB_SEARCH: r"web.(search|access)(?!_call|_tool_result|_result|` tool use)",
}
"""The types of tool that a request can do without, and the words that errors use for each."""
_ONLY_FUNCTIONS = r"tool.type|type of tool|only.{0,30}function|must be\W+function"
_NOT_OURS = ("schema", "parameters", "input_schema")
"""The members that hold a user's JSON schema, in which any name can occur."""
_UNKNOWN = lazy_regex(
    r"unknown|unrecogni[sz]ed|unexpected|unsupported|extra_forbidden|extra (input|field)"
    r"|additional propert|no such (field|param)|invalid (beta|param)|must be verified"
    r"|disallowed"
    r"|(not|n't) (\w+ )?(support|permit|allow|accept|recogni[sz]e|available|valid|enabled|used)"
)
_WRONG_VALUE = lazy_regex(r"\binvalid\b|must be one of|should be|only (\w+ )?(allow|support)")
_QUOTED_KEY = lazy_regex(r"""[{,]\s*\\*['"]\w+\\*['"]\s*:""")
_TOO_LONG = {
    LONG_CALL_IDS: lazy_regex(r"call.id.{0,200}(length of 9|9 (\w+ )?char)"),
    LONG_ANSWERS: lazy_regex(r"max_tokens(: \d+ >|.{0,40}(too large|valid range|less than))"),
}
_OUTPUT_SCHEMA = lazy_regex(
    r"response.format|json.schema|text\.format|output.(config\.)?format|structured output"
)
_TOOLS = lazy_regex(r"\btools?\b|\bfunction")


class Recipient(msgspec.Struct, frozen=True):
    """One model at one provider, as far as it shapes a request."""

    origin: str
    """What marks the reasoning that it made, and takes back."""
    place: str = ""
    """The provider's id and address, by which vendors are told apart."""
    refused: frozenset[str] = frozenset()

    def fitted(self, value: Any) -> Any:
        """A part of a request without the refused fields, at any depth."""
        if self.refused and isinstance(value, list):
            return [self.fitted(each) for each in value]
        if not (self.refused and isinstance(value, dict)):
            return value
        kept = {}
        for key, inner in value.items():
            if key not in self.refused:
                fitted = inner if key in _NOT_OURS else self.fitted(inner)
                if fitted != {} or inner == {}:
                    kept[key] = fitted
        return kept


class _Tools(msgspec.Struct):
    """The part of a request that lists its tools."""

    tools: list[Json] = []


def refused_fields(error: ProviderError, body: bytes) -> frozenset[str]:
    """The optional fields of a request that its error refuses by name."""
    if error.kind in ("badRequest", "serverError") and (types := _refused_tool_types(error, body)):
        return types
    said = _complaint(error)
    if too_long := frozenset(name for name, words in _TOO_LONG.items() if words.search(said)):
        return too_long
    is_unknown = bool(_UNKNOWN.search(said))
    if error.kind != "badRequest" or not (is_unknown or _WRONG_VALUE.search(said)):
        return frozenset()
    sent = [name for name in _OPTIONAL if b'"%b":' % name.encode() in body]
    named = _last_steps([error.param or ""], sent)
    if not named:
        paths = re.findall(r"\w+(?:[.\[\]]+\w+)*", said)
        # A plain word, such as `thinking`, also occurs in errors that are about something else.
        named = _last_steps([each for each in paths if is_unknown or not each.isalpha()], sent)
        named |= {name for name in sent if _OPTIONAL[name] and re.search(_OPTIONAL[name], said)}
    return frozenset({name for name in named if "_" in name} or named)


def refuses_output_schema(error: ProviderError) -> bool:
    """Whether an error finds fault with the output schema itself, and not with tools beside it."""
    said = _complaint(error)
    return bool(said and _OUTPUT_SCHEMA.search(f"{error.param} {said}") and not _TOOLS.search(said))


def _complaint(error: ProviderError) -> str:
    """The words of a 400 or 422, without the keys of the request, which an error may quote."""
    return _QUOTED_KEY.sub(" ", str(error)).lower() if error.status in (400, 422) else ""


def _refused_tool_types(error: ProviderError, body: bytes) -> frozenset[str]:
    """The types of tool that an error refuses: by name, by place in the list, or all together."""
    if not any(b'{"type":"%b' % kind.encode() in body for kind in _TOOL_TYPES):
        return frozenset()
    said = f"{error.param} {error}".lower()
    places = re.findall(r"tools\W+(\d+)", said)
    tools = msgspec.json.decode(body, type=_Tools).tools
    return frozenset(
        kind
        for at, tool in enumerate(tools)
        for kind, words in _TOOL_TYPES.items()
        if tool.get("type", "").startswith(kind)
        and (str(at) in places or re.search(f"{words}|{_ONLY_FUNCTIONS}", said))
    )


def _last_steps(paths: list[str], names: list[str]) -> set[str]:
    """The innermost of the names in each path, such as `effort` in `reasoning.effort`."""
    spelled = {name.replace("_", ""): name for name in names}  # xAI writes `reasoningEffort`
    found = set()
    for path in paths:
        steps = re.split(r"\W+", path.lower().replace("_", ""))
        found.update([spelled[step] for step in steps if step in spelled][-1:])
    return found
