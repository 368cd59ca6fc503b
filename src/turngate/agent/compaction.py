"""Replaces a long history with the user's latest words and a summary of the rest."""

from turngate.agent import prompts
from turngate.agent.model import TurnModel
from turngate.agent.transcript import estimate_tokens, transcript, without_images
from turngate.protocol.items import ContextCompaction
from turngate.protocol.wire import new_id
from turngate.providers.history import Entry, Message, Text
from turngate.providers.model import ProviderError
from turngate.text import CHARS_PER_TOKEN
from turngate.tools.context import TurnContext
from turngate.turns.errors import TurnFailedError

_ASSUMED_WINDOW = 128_000
_SMALLEST_TRANSCRIPT = 2000
_KEPT_USER_TOKENS = 8000


async def compact(
    context: TurnContext, model: TurnModel, unanswered: list[Entry], *, trigger: str
) -> None:
    """Compact the history. `unanswered` is input that stays as it is, at the end."""
    turn = context.turn
    hooks = context.hooks
    if (await hooks.fire("PreCompact", trigger, trigger=trigger)).objection:
        return
    shown = turn.start(ContextCompaction(new_id()))
    length = len(turn.history)
    fresh = {id(entry) for entry in unanswered}
    old = [entry for entry in turn.history if id(entry) not in fresh]
    if old:
        request = context.config.settings.compact_prompt or prompts.SUMMARIZE
        summary, room = await _summarize(model, old, request)
        notes = Message("user", [Text(f"{prompts.SUMMARY_FOLLOWS}\n\n{summary}")], topic="summary")
        kept = _latest_user_words(old, min(_KEPT_USER_TOKENS, room // CHARS_PER_TOKEN // 4))
        # A command of the user's may have added to the history during the wait.
        history = [*kept, notes, *turn.history[length:], *unanswered]
        context.thread.restart_history(turn.id, history, estimate_tokens(history))
    shown.complete()
    await turn.save()
    await hooks.fire("PostCompact", trigger, trigger=trigger)
    await hooks.fire("SessionStart", "compact", source="compact")


async def _summarize(model: TurnModel, history: list[Entry], request: str) -> tuple[str, int]:
    """The summary, and a number of characters that the model has shown it can read."""
    room = (model.window or _ASSUMED_WINDOW) * CHARS_PER_TOKEN * 2 // 3
    while True:
        text = transcript(history, room // 16, room)
        try:
            summary = await model.ask(prompts.SUMMARIZER, f"{text}\n{request}")
        except ProviderError as error:
            room = min(room, len(text)) // 2
            if error.kind != "contextOverflow" or room < _SMALLEST_TRANSCRIPT:
                raise
            continue
        if not summary.strip():
            raise TurnFailedError("The model wrote no summary, so the history stays as it was.")
        return summary, room


def _latest_user_words(history: list[Entry], tokens: int) -> list[Entry]:
    kept = []
    for entry in reversed(history):
        if isinstance(entry, Message) and entry.role == "user" and not entry.topic:
            words = without_images(entry)
            if (tokens := tokens - estimate_tokens([words]) - 1) < 0:
                break
            kept.append(words)
    return kept[::-1]
