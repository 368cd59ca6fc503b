"""What one turn's model reads. Each request that is made from it extends the one before."""

from collections.abc import Sequence

from msgspec.structs import replace

from turngate.agent import prompts
from turngate.agent.answer import NOTE_TOPIC
from turngate.agent.estimates import estimate_tokens
from turngate.agent.model import TurnModel
from turngate.agent.pairing import paired
from turngate.agent.state_notes import (
    changes,
    conversation,
    in_reading_order,
    is_prompt,
    is_state_note,
)
from turngate.providers.history import Entry, Message, Text
from turngate.providers.memo import HistoryMemo, SeamError
from turngate.providers.model import ModelRequest
from turngate.tools.context import TurnContext
from turngate.tools.offer import ToolOffer
from turngate.tools.tool_list import is_list_change

_LARGE_HISTORY_TOKENS = 100_000


def as_read(history: list[Entry], memo: HistoryMemo) -> list[Entry]:
    """The entries that a request holds, in its order."""
    read = memo.reading_order.convert(history, _piece_as_read, lambda _, after: is_prompt(after))
    return read.copy()  # a request may outlive the making of the next


def _piece_as_read(piece: Sequence[Entry], before: list[Entry]) -> list[Entry]:
    has_notes = bool(before) and is_state_note(before[0])
    seen = [entry for entry in piece if not is_list_change(entry)]
    read = paired(in_reading_order(seen, has_notes=has_notes))
    if before:
        has_first_notes = not has_notes and any(map(is_state_note, seen))
        has_late_output = not set(map(id, seen)) <= set(map(id, read))
        if has_first_notes or has_late_output:
            raise SeamError
    return read


class ModelView:
    """The instructions, the tools and the part of the history that a turn's requests hold."""

    def __init__(self, context: TurnContext, model: TurnModel, offer: ToolOffer) -> None:
        self.offer = offer
        self.task: Entry | None = None
        """What the model is working on in this turn."""
        self.unanswered: list[Entry] = []
        """Input that the model has yet to see."""
        self.answers = 0
        """How many requests of this turn the model has answered."""
        self.first_seen = 0
        """Where in the history the model starts to read."""
        self.first_new = len(context.turn.history)
        """Where the entries start that no request has held, and no token count covers."""
        self._context = context
        self._turn = context.turn
        self._model = model
        self._stands_apart = not context.active.profile.sees_earlier_turns

    def begin_with(self, first: Entry) -> None:
        """Name the entry of the history with which this turn's work begins."""
        history = self._turn.history
        self.first_new = next(at for at in reversed(range(len(history))) if history[at] is first)
        self.task = next(filter(is_prompt, history[self.first_new :]), None)
        if self._stands_apart:
            self.task = first
            self.first_seen = self.first_new

    def go_on_after_a_step(self) -> None:
        """Note that an earlier process has had the history so far answered."""
        self.first_new = len(self._turn.history)

    def tell_changes(self) -> None:
        """Append what has changed in the turn's state since the model was last told."""
        if not self._stands_apart:
            self._turn.remember(*changes(self._context.state, self._context.thread.history.notes))

    def correct(self, words: str) -> None:
        """Tell the model how to go on. It is appended, so the provider's cache holds."""
        note = Message("user", [Text(words)], topic=NOTE_TOPIC)
        self._turn.remember(note)
        self.unanswered.append(note)

    def request(self, history: list[Entry]) -> ModelRequest:
        """The request for the thread's history, or for a variant of it."""
        memo = self._context.thread.history.memo
        if self._stands_apart:  # its state ends with the turn, so the history need not hold it
            history = [*changes(self._context.state), *history[self.first_seen :]]
        base = prompts.BRIEF if self._model.facts.is_small else prompts.BASE
        request = self._model.request(
            self._context.base_instructions or base,
            as_read(history, memo),
            tools=self.offer.listed,
        )
        return replace(request, memo=memo)

    def answered(self) -> None:
        """Note that the model has read all of the history, and answered."""
        self.offer.accepted()
        self.unanswered = []
        self.answers += 1
        self.first_new = len(self._turn.history)
        if self.tokens() >= _LARGE_HISTORY_TOKENS and not self._has_limit():
            self._context.thread.warn_once(
                f"The context window of {self._model.name} is not known, so this long thread is"
                " compacted only once the provider refuses it. Set model_context_window."
            )

    def answered_history(self) -> list[Entry]:
        """The thread's history without the input that the model has yet to see."""
        fresh = set(map(id, self.unanswered))
        return [entry for entry in self._turn.history if id(entry) not in fresh]

    def past(self) -> list[Entry]:
        """The conversation that the model has read, without the notes on the state."""
        return conversation(self.answered_history()[self.first_seen :])

    def tokens(self) -> int:
        """The size of the next request: the server's last count, and an estimate of the rest."""
        history = self._turn.history
        usage = self._context.thread.record.usage
        # Some servers count nothing, and a revert drops the count.
        if not (usage.total.input_tokens and usage.last.total_tokens):
            return estimate_tokens(history[self.first_seen :])
        return usage.last.total_tokens + estimate_tokens(history[self.first_new :])

    def restart(self, entries: list[Entry]) -> None:
        """Replace what the model reads with the current state and these entries."""
        unseen = self._turn.history[: self.first_seen]
        history = [*(unseen if self._stands_apart else changes(self._context.state)), *entries]
        self._context.thread.restart_history(self._turn.id, history, estimate_tokens(history))
        self.first_new = len(history)

    def _has_limit(self) -> bool:
        configured = self._context.config.settings.model_auto_compact_token_limit
        return bool(configured or self._model.window)
