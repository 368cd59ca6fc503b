"""What a request costs a team's user until its usage arrives, which an interrupt can prevent."""

from msgspec.structs import replace

from turngate.protocol.turns import TokenCounts
from turngate.providers.history import ToolCall
from turngate.providers.model import Event, Finished, ReasoningDelta, TextDelta
from turngate.text import CHARS_PER_TOKEN
from turngate.turns.turn import ReviseCharge


class Advance:
    """The estimate that is charged for one attempt: its input, and the output that has come."""

    def __init__(self, sent: TokenCounts, revise: ReviseCharge) -> None:
        self._sent = sent
        self._revise = revise
        self._chars = 0

    def on_event(self, event: Event) -> None:
        if isinstance(event, TextDelta | ReasoningDelta):
            self._chars += sum(map(len, event.fragments))
        elif isinstance(event, Finished) and isinstance(event.entry, ToolCall):
            self._chars += len(event.entry.arguments)

    def add_output(self) -> None:
        self._revise(replace(self._sent, output_tokens=self._chars // CHARS_PER_TOKEN))

    def refund(self) -> None:
        self._revise(None)
