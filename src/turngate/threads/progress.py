"""How far a turn has come: all that another process needs, beside the log, to go on with it.

Each change is appended to the log with what it describes, so every commit saves a whole state.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

import msgspec

from turngate.protocol.open_request import OpenRequest
from turngate.protocol.threads import Waiting
from turngate.protocol.turns import EndReason
from turngate.protocol.wire import Json, new_id, now_ms
from turngate.store.checkpoints import Checkpoint, CheckpointChange, Closure, Note, Standing
from turngate.threads.log import ThreadLog

T = TypeVar("T")
FOR_SUBAGENTS = "waiting"
"""The `resume_with` of a call that only waits for sub-agents."""
_ALIVE_EVERY_MS = 60_000


class Setup(msgspec.Struct, omit_defaults=True):
    """What a turn was started with, apart from its settings."""

    profile: str
    output_schema: Json | None
    client: str
    backend: str | None
    """The class of the host's backend. None for the built-in agent."""
    host_tools: list[str]


class CallQuestion(msgspec.Struct):
    """A question of one call. Its answer holds only for a question with the same fingerprint."""

    id: str
    fingerprint: bytes
    waiting: Waiting | None
    answer: bytes | None = None
    needs_watcher: bool = False
    """Whether it is dropped once no client watches, and so must not wait in the store."""


class CallState(msgspec.Struct, omit_defaults=True, eq=False):
    """One call of a tool. It is allowed once it holds an answer that accepts its question."""

    id: str
    stage: Literal["proposed", "begun", "ended"] = "proposed"
    questions: list[CallQuestion] = []
    resume_with: str | None = None
    """What the tool needs to be entered again after it has begun. None if it must not be."""
    rewritten: Json | None = None
    """What a hook has put in place of its arguments."""
    is_screened: bool = False
    """Whether a hook must see its output before the model does."""
    confirms: str | None = None
    """For a backend's `confirm`, the action. No call of the model's stands behind it."""

    @property
    def can_enter(self) -> bool:
        """Whether its tool can be run from the start with nothing happening twice."""
        return self.stage == "proposed" or (self.stage == "begun" and self.resume_with is not None)


class ProgressState(msgspec.Struct, omit_defaults=True):
    """The part of a turn's progress that changes."""

    alive_ms: int
    inputs: list[tuple[int, int]] = []
    """The first sequence number and the number of records of each input that waits."""
    task: int | None = None
    """A checksum of the message that the built-in agent works on."""
    steps: int = 0
    has_answer: bool = False
    """Whether the model's last step was its final answer."""
    calls: list[CallState] = []
    """The calls of the latest step."""
    calls_seq: int = 0
    """Where in the log their items start."""
    asked: int = 0
    """The model requests that were sent, without those that were cut."""
    answered: int = 0
    cut: int = 0
    """The model requests that were lost with a server."""
    recoveries: int = 0
    """The crashes since the history last grew."""
    is_suspended: bool = False
    """Whether its server has let it go in good order."""
    is_parked: bool = False
    """Whether it was left in the store until a question of its tree is settled."""
    max_steps: int | None = None
    """For a host's run, the most model requests."""
    deadline_ms: int | None = None
    """For a host's run, the Unix time at which it is interrupted."""


class Progress:
    """One turn's progress. A turn that cannot go on elsewhere stores it only once it has calls."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        fate: EndReason | None,
        log: ThreadLog,
        on_rest: Callable[[], None],
        state: ProgressState | None = None,
        notes: dict[str, bytes] | None = None,
    ) -> None:
        """`state` and `notes` are those of an earlier process."""
        self.turn_id = checkpoint.turn_id
        self.fate = fate
        """Why the turn ends if it is cut. None if it goes on."""
        self.state = state or ProgressState(now_ms())
        self.is_continued = state is not None
        self.was_answered = asyncio.Event()
        """Set once the model has answered a request of this process."""
        self.running: set[CallState] = set()
        self.requests: dict[str, OpenRequest] = {}
        """The questions that are open, by their ids in the store."""
        self.unclaimed = [asked for call in self.state.calls for asked in call.questions]
        """The questions of an earlier process that their calls have yet to ask again."""
        self._unstored = None if state else checkpoint
        self._notes = notes or {}
        self._log = log
        self._on_rest = on_rest
        self._waits: dict[CallState, CallQuestion] = {}
        self._is_leaving = False
        self._is_paused = False
        self._doomed = asyncio.Event()
        self._is_closed = False

    @property
    def goes_on(self) -> bool:
        return self.fate is None

    @property
    def only_waits(self) -> bool:
        """Whether nothing happens until a question is answered, which could be asked anew."""
        held_up = {call for call, asked in self._waits.items() if not asked.needs_watcher}
        has_others = len(self.requests) > len(held_up)
        return bool(self.running) and self.running <= held_up and not has_others

    @property
    def waits_for_others(self) -> bool:
        """Whether it only waits for its sub-agents, or as one for a place to work in."""
        has_waits = all(call.resume_with == FOR_SUBAGENTS for call in self.running)
        return (self._is_paused or bool(self.running)) and has_waits and not self.requests

    def is_at_safe_point(self, *, has_clients: bool) -> bool:
        """Whether suspending the turn now loses nothing. A client gets to finish its own tool."""

        def is_at_rest(call: CallState) -> bool:
            if asked := self._waits.get(call):
                return bool(asked.waiting) or not has_clients
            return call.can_enter and (self._is_paused or call.stage == "begun")

        return (self._is_paused or bool(self.running)) and all(map(is_at_rest, self.running))

    def update(self, **fields: Any) -> None:
        """Change fields of the state, or note a change within it. The next commit saves that."""
        for name, value in fields.items():
            setattr(self.state, name, value)
        if self.goes_on or self.state.calls or not self._unstored:
            self.state.alive_ms = now_ms()
            state = msgspec.json.encode(self.state)
            waits = self.only_waits or self.state.is_parked
            self.append(Standing(self.turn_id, self.fate, waits, state, self.state.deadline_ms))

    def append(self, change: CheckpointChange) -> None:
        if self._is_closed:
            return
        if self._unstored:
            self._log.append(self._unstored)
            self._unstored = None
        self._log.append(change)

    def keep(self, name: str, value: object) -> None:
        """Store a value that the turn needs if it goes on in another process."""
        if self.goes_on:
            self.append(Note(self.turn_id, name, msgspec.json.encode(value)))

    def kept(self, name: str, kind: type[T]) -> T | None:
        """What an earlier process has kept under this name."""
        return msgspec.json.decode(self._notes[name], type=kind) if name in self._notes else None

    def kept_names(self, prefix: str) -> list[str]:
        return [name for name in self._notes if name.startswith(prefix)]

    def show_life(self) -> None:
        """Keep the stored time fresh while the turn works in silence."""
        if not self.only_waits and now_ms() - self.state.alive_ms > _ALIVE_EVERY_MS:
            self.update()

    def propose(self, call_ids: Iterable[str]) -> None:
        self.update(calls=[CallState(each) for each in call_ids], calls_seq=self._log.last_seq)

    def confirming(self, action: str) -> CallState:
        """A running call for a backend's question: that of an earlier process, or a new one."""
        calls = [call for call in self.state.calls if call.stage != "ended"]
        same = (call for call in calls if call.confirms == action and call not in self.running)
        if not (call := next(same, None)):
            call = CallState(new_id(), confirms=action)
            self.state.calls = [*calls, call]
        self.running.add(call)
        return call

    def wait(self, call: CallState, asked: CallQuestion | None) -> None:
        """Note which question holds a call up, or that none does any more."""
        if asked:
            self._waits[call] = asked
        else:
            del self._waits[call]
        self.update()
        self._on_rest()

    async def begin(self, call: CallState, resume_with: str | None = None) -> None:
        """Put on disk that a call is about to take effect. Its answers are spent with that."""
        await self.pause_if_leaving()
        if call.stage == "proposed" and resume_with is None:
            call.questions = []
        call.stage = "begun"
        call.resume_with = resume_with
        self.update()
        await self._log.commit()
        self._on_rest()

    def end(self, call: CallState) -> None:
        self.running.discard(call)
        call.stage = "ended"
        call.questions = []
        call.resume_with = None
        call.rewritten = None
        self.update()
        self._on_rest()

    def leave(self) -> None:
        """Have the turn stand still at its next safe point, from which it is then suspended."""
        self._is_leaving = True

    async def pause_if_leaving(self) -> None:
        if self._is_leaving and self.goes_on and all(call.can_enter for call in self.running):
            with self.standing_still():
                await self._doomed.wait()  # or until its suspension cancels this

    @contextlib.contextmanager
    def standing_still(self) -> Iterator[None]:
        """Mark a block in which the turn does nothing, so that it can be suspended."""
        self._is_paused = True
        self._on_rest()
        try:
            yield
        finally:
            self._is_paused = False

    def doom(self, fate: EndReason) -> None:
        """Note that the turn must end for this reason, even if its server dies first."""
        if self.goes_on or not self._unstored:
            self.append(Standing(self.turn_id, fate, False, msgspec.json.encode(self.state)))
        self.fate = fate
        self._doomed.set()

    def close(self) -> None:
        """Drop all that is stored, with the commit that ends the turn."""
        if not self._unstored:
            self.append(Closure(self.turn_id))
        self._is_closed = True
