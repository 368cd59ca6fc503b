"""Notices a model that makes the same calls and gets the same results, alone or in a cycle."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from turngate.providers.history import Entry, Text, ToolCall, ToolOutput
from turngate.providers.replay import parse_arguments
from turngate.regex import lazy_regex
from turngate.tools.terminals import STILL_RUNNING, Terminals

_SLEEP = lazy_regex(r"\bsleep\s+\d")


class LoopGuard:
    """Counts repeated calls. A new call or result may have changed things, and starts anew."""

    def __init__(self, terminals: Terminals) -> None:
        self._terminals = terminals
        self._seen: set[int] = set()
        self._repeats: Counter[int] = Counter()
        self._sessions: dict[str, int] = {}
        """What started each command that went on running. It stands for the ever new session ID."""

    def count(self, calls: Sequence[ToolCall], later: Sequence[Entry]) -> int:
        """Take a step's calls and what followed them. Tell how often one has now been made."""
        by_id = {call.call_id: call for call in calls}
        outputs = [each for each in later if isinstance(each, ToolOutput) and each.call_id in by_id]
        prints = [self._fingerprint(by_id[output.call_id], output) for output in outputs]
        known = [each for each in prints if each is not None]
        if None in prints or not self._seen.issuperset(known):
            self._seen.update(known)
            self._repeats.clear()
        else:
            for each, times in Counter(known).items():
                self._repeats[each] += max(times - 1, 1)  # twice in one step is only a slip
        return 1 + max((self._repeats[each] for each in known), default=0)

    def _fingerprint(self, call: ToolCall, output: ToolOutput) -> int | None:
        """What is equal for equal calls with equal results. None for a wait that goes on."""
        arguments = parse_arguments(call.arguments) or {}
        parts = [part.text if isinstance(part, Text) else part.url for part in output.content]
        running = STILL_RUNNING.match(parts[0]) if parts else None
        if running:
            parts[0] = parts[0][running.end() :]
        sleeps = call.name == "exec_command" and _SLEEP.search(call.arguments)
        if sleeps and not running and self._terminals.in_background():
            return None  # as in `sleep 30; tail build.log`
        if call.name == "wait_agent" and parts and parts[0].endswith('"timed_out":true}'):
            return None
        if call.name == "write_stdin":
            if running and not arguments.get("chars"):
                return None
            arguments["session_id"] = self._sessions.get(str(arguments.get("session_id")))
        fingerprint = hash((call.name, msgspec.json.encode(arguments, order="sorted"), *parts))
        if running:
            self._sessions.setdefault(running[1], fingerprint)
        return fingerprint
