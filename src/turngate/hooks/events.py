"""What a hook can do at each event."""

from typing import NamedTuple, cast

from turngate.protocol.hooks import HookEventName
from turngate.text import snake_case


class HookEvent(NamedTuple):
    """A point at which hooks run, and the powers that they have there."""

    name: str
    matches: bool = False
    """Whether a matcher counts."""
    blocks: bool = False
    stops: bool = True
    """Whether a hook can end the turn."""
    adds_context: bool = False
    brief: bool = False
    """Whether a hook gets only seconds, because something is waiting to end."""

    @property
    def wire_name(self) -> HookEventName:
        return cast(HookEventName, self.name[0].lower() + self.name[1:])

    @property
    def snake_name(self) -> str:
        return snake_case(self.name)


EVENTS = {
    event.name: event
    for event in (
        HookEvent("PreModelRequest", stops=False),
        HookEvent("PostModelRequest", stops=False),
        HookEvent("PreToolUse", matches=True, blocks=True, adds_context=True),
        HookEvent("PermissionRequest", matches=True, blocks=True),
        HookEvent("PostToolUse", matches=True, blocks=True, adds_context=True),
        HookEvent("PreCompact", matches=True),
        HookEvent("PostCompact", matches=True),
        HookEvent("SessionStart", matches=True, adds_context=True),
        HookEvent("SessionEnd", matches=True, brief=True, stops=False),
        HookEvent("UserPromptSubmit", blocks=True, adds_context=True),
        HookEvent("SubagentStart", matches=True, adds_context=True),
        HookEvent("SubagentStop", matches=True, blocks=True),
        HookEvent("Stop", blocks=True),
        HookEvent("Interrupt", brief=True, stops=False),
    )
}
