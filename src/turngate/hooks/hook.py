"""One hook, as a file defines it. Its key and hash are Codex's, so that both share the trust."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from turngate.config.json_places import JsonPlaces
from turngate.config.plugins import Plugin
from turngate.config.tables import version_of, without_nulls
from turngate.hooks.events import EVENTS, HookEvent
from turngate.protocol.hooks import HookSource

CONTEXT_TOKENS = 2500
_SECONDS = 600
_BRIEF_SECONDS = 1
_LONGEST_BRIEF_SECONDS = 3
_NOT_EVENTS = ("state", "managed_dir", "windows_managed_dir")
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class HookOrigin(NamedTuple):
    """A file, a layer of the configuration or a plugin that defines hooks, with its raw table."""

    name: str
    """What the keys of its hooks start with."""
    path: Path
    source: HookSource
    events: Any
    plugin: Plugin | None = None
    places: JsonPlaces = JsonPlaces()


class Handler(msgspec.Struct, rename="camel"):
    """A hook's command and options, as the user writes them."""

    type: Literal["command"]
    command: Annotated[str, msgspec.Meta(pattern=r"\S")]
    timeout: _Count | None = None
    is_async: bool = msgspec.field(default=False, name="async")
    status_message: str | None = None
    additional_context_limit: _Count | None = None
    on_failure: Literal["continue", "block"] | None = None


class HookGroup(msgspec.Struct):
    """Hooks that share one matcher."""

    hooks: list[dict[str, Any]]
    matcher: str | None = None


class Hook:
    """A checked hook, with its time limit, and the key and hash under which it is trusted."""

    def __init__(
        self, origin: HookOrigin, event: HookEvent, place: str, matcher: str | None, raw: Any
    ) -> None:
        self.origin = origin
        self.event = event
        self.key = f"{origin.name}:{place}"
        self.matcher = matcher if event.matches else None
        self._pattern = _pattern(self.matcher)
        if raw.get("type") != "command":
            raise ValueError(f"its type is `{raw.get('type')}`, and only `command` hooks can run")
        self.handler = msgspec.convert(raw, Handler)
        self.seconds = _time_limit(event, self.handler.timeout)
        self.hash = self._hash()

    def matches(self, names: Iterable[str]) -> bool:
        return not self._pattern or any(map(self._pattern.search, names))

    def _hash(self) -> str:
        """A hash of the options as they apply. One that changes nothing is left out."""
        fields = msgspec.to_builtins(self.handler) | {"timeout": self.seconds}
        if not self.event.adds_context or self.handler.additional_context_limit == CONTEXT_TOKENS:
            del fields["additionalContextLimit"]
        identity = {"event_name": self.event.snake_name, "matcher": self.matcher, "hooks": [fields]}
        return version_of(without_nulls(identity))


def _time_limit(event: HookEvent, timeout: int | None) -> int:
    if event.brief:
        return min(timeout or _BRIEF_SECONDS, _LONGEST_BRIEF_SECONDS)
    return _SECONDS if timeout is None else max(timeout, 1)


def _pattern(matcher: str | None) -> re.Pattern[str] | None:
    """Compile a matcher: plain names between `|` match exactly, and all else is a regex."""
    if not matcher or matcher == "*":
        return None
    try:
        return re.compile(f"^(?:{matcher})$" if re.fullmatch(r"[\w|]+", matcher) else matcher)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"its matcher is not a regular expression: {error}") from None


def read_hooks(origin: HookOrigin) -> Iterator[Hook | str]:
    """Yield each hook, or a warning in place of a faulty one. A fault spoils no other hook."""
    if not isinstance(origin.events, dict):
        yield f'{origin.path}: put the events in an object, as in {{"hooks": {{"Stop": []}}}}'
        return
    for name, groups in origin.events.items():
        if name in EVENTS and not isinstance(groups, list):
            yield f"{origin.path}: `{name}` is skipped: it must be a list of groups of hooks"
        elif name not in EVENTS and name not in _NOT_EVENTS:
            yield f"{origin.path}: `{name}` is skipped: the events are {', '.join(EVENTS)}"
    for name, event in EVENTS.items():
        if isinstance(groups := origin.events.get(name), list):
            for index, group in enumerate(groups):
                yield from _read_group(origin, event, index, raw=group)


def _read_group(origin: HookOrigin, event: HookEvent, index: int, raw: Any) -> Iterator[Hook | str]:
    skipped = f"{origin.path}: a {event.name} hook in group {index + 1} is skipped"
    under = "hooks", event.name, index
    try:
        group = msgspec.convert(raw, HookGroup)
    except msgspec.ValidationError as error:
        yield f"{skipped}: {origin.places.explain(error, *under)}"
        return
    for inner, handler in enumerate(group.hooks):
        try:
            yield Hook(
                origin,
                event,
                place=f"{event.snake_name}:{index}:{inner}",
                matcher=group.matcher,
                raw=handler,
            )
        except ValueError as error:
            yield f"{skipped}: {origin.places.explain(error, *under, 'hooks', inner)}"
