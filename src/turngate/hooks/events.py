"""What a hook can do at each event."""

import re
from typing import NamedTuple, cast

from turngate.protocol.hooks import HookEventName


class Event(NamedTuple):
    name: str
    matches: bool = False
    """Whether a matcher counts."""
    blocks: bool = False
    stops: bool = True
    """Whether a hook can end the turn."""
    adds_context: bool = False
    brief: bool = False
    """Something is waiting to end, so a hook gets seconds."""
    fires: bool = True

    @property
    def wire_name(self) -> HookEventName:
        return cast(HookEventName, self.name[0].lower() + self.name[1:])

    @property
    def snake_name(self) -> str:
        return re.sub("(?<=.)(?=[A-Z])", "_", self.name).lower()


EVENTS = {
    event.name: event
    for event in (
        Event("PreModelRequest", stops=False),
        Event("PostModelRequest", stops=False),
        Event("PreToolUse", matches=True, blocks=True, adds_context=True),
        Event("PermissionRequest", matches=True, blocks=True),
        Event("PostToolUse", matches=True, blocks=True, adds_context=True),
        Event("PreCompact", matches=True),
        Event("PostCompact", matches=True),
        Event("SessionStart", matches=True, adds_context=True),
        Event("SessionEnd", matches=True, brief=True, stops=False),
        Event("UserPromptSubmit", blocks=True, adds_context=True),
        Event("SubagentStart", matches=True, adds_context=True, fires=False),
        Event("SubagentStop", matches=True, fires=False),
        Event("Stop", blocks=True),
        Event("Interrupt", brief=True, stops=False),
    )
}
