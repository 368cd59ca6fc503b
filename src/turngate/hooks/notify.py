"""The user's `notify` program, which hears of each answered turn. It runs as their hooks do."""

from dataclasses import replace

import msgspec

from turngate.exec.launcher import Command
from turngate.exec.outside.detach import detached_server
from turngate.hooks.runner import Hooks
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.clipped import clip

_WAIT_SECONDS = 60
_TEXT_CHARS = 10_000
"""For the prompts, and again for the answer. Escaped, both fit into one argument of 128 KiB."""


async def notify(hooks: Hooks, turn: ActiveTurn) -> None:
    """Run the program with the event as its last argument, and warn if that fails."""
    argv = hooks.config.settings.notify
    # The event is added afterwards, so that the model's words cannot decide how the program runs.
    command = detached_server(Command(argv, hooks.settings.cwd, hooks.environment()))
    command = replace(command, argv=[*command.argv, _event(hooks, turn)])
    try:
        exit_code = (await hooks.launcher.run(command, _WAIT_SECONDS, max_bytes=0)).exit_code
        problem = exit_code and f"exited with {exit_code}"
    except TimeoutError:
        problem = f"did not end within {_WAIT_SECONDS} s"
    except OSError as error:
        problem = f"could not start: {error}"
    if problem:
        hooks.thread.warn_once(f"The `notify` program {argv[0]} {problem}.")


def _event(hooks: Hooks, turn: ActiveTurn) -> str:
    prompts = turn.inbox.latest_texts
    answer = turn.last_message.item.text if turn.last_message else None
    event = {
        "type": "agent-turn-complete",
        "thread-id": hooks.thread.id,
        "turn-id": turn.id,
        "cwd": hooks.settings.cwd,
        "client": hooks.thread.record.originator,
        "input-messages": [clip(each, _TEXT_CHARS // len(prompts)) for each in prompts],
        "last-assistant-message": answer and clip(answer, _TEXT_CHARS),
    }
    return msgspec.json.encode(event).decode()
