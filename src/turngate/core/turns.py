"""Starts, steers and stops turns, for a client or for any part of the server.

Each call holds the thread's queue until its input is on disk. The turn then runs outside the queue.
"""

from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from turngate.agent.prompts import APPROVED_RETRY
from turngate.config.resolved import Config
from turngate.core.reconfiguring import Reconfigurer
from turngate.core.resuming import Admitted
from turngate.core.stopping import stop_tree
from turngate.core.threads import Threads
from turngate.core.turn_runner import TurnParts, TurnRunner
from turngate.protocol import turns as wire
from turngate.protocol.errors import RpcError
from turngate.protocol.runs import LimitedTurn
from turngate.protocol.wire import Json, new_id, now_ms
from turngate.providers.history import Message, Text
from turngate.store.agendas import Dequeue
from turngate.store.records import TurnRecord
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.checkout import read_git_info
from turngate.threads.input import Input, read_input
from turngate.threads.overrides import apply_overrides
from turngate.threads.profile import COMPACTION, PROMPT, REVIEW, SHELL, Profile
from turngate.threads.rights import within_parents
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread
from turngate.tools.user_shell import run_user_command
from turngate.turns.lifecycle import active_turn, record_start
from turngate.turns.telemetry import TurnOrigin

_SERVER = TurnOrigin()
_REVIEW = "review"
_DENIAL_UNKNOWN = (
    "that denial is no longer known, as after a restart. Tell the agent what you allow, and have it"
    " try again."
)


class Turns:
    """The one route to a thread's turns. Await `ended()` on a returned turn for its outcome."""

    def __init__(self, threads: Threads, reconfigurer: Reconfigurer, parts: TurnParts) -> None:
        self._threads = threads
        self._reconfigurer = reconfigurer
        self._parts = parts

    async def start(
        self,
        params: wire.TurnStartParams,
        origin: TurnOrigin = _SERVER,
        *,
        queued: str | None = None,
        resolved: tuple[Settings, Config] | None = None,
    ) -> ActiveTurn:
        """Start a turn with this input and these settings, or add the input to a running one.

        On an idle thread, the entry `queued` leaves the queue in the commit that starts the turn.
        A caller that has `resolved` the settings itself passes them, with their configuration.
        """
        async with self._threads.for_work(params.thread_id) as thread:
            settings, config = resolved or await apply_overrides(
                thread.settings,
                params,
                loader=self._parts.loader.of(thread.user),
                providers=self._parts.providers,
            )
            settings = within_parents(thread, settings, config)
            async with _read_input(thread, params, settings.cwd) as given:
                if turn := await thread.running_turn():
                    _check_joinable(turn, settings, params)
                async with self._reconfigurer.switching(thread, settings, config) as fields:
                    if turn := await thread.running_turn():  # it may have ended meanwhile
                        await _steer(thread, turn, given, fields=fields)
                        return turn
                    turn = await self._new_prompt_turn(thread, params, settings, origin)
                    self._note_checkout(thread, settings, config)
                    await record_start(thread, turn, given, *_dequeue(queued, turn), **fields)
            runner = self._runner(thread, turn, origin, config=config)
            runner.launch(runner.answer)
        return turn

    async def start_with(
        self, thread_id: str, given: Input, *, queued: str | None = None, failure: RpcError | None
    ) -> ActiveTurn:
        """Start a turn on an idle thread, with the server's input. A `failure` ends it."""

        async def work() -> None:
            if failure:
                raise failure
            await runner.answer()

        async with self._threads.for_work(thread_id) as thread:
            profile = replace(PROMPT, goes_on=not failure)  # another server would not know of it
            turn = await self._new_turn(thread, profile, thread.settings, _SERVER)
            await record_start(thread, turn, given, *_dequeue(queued, turn))
            runner = self._runner(thread, turn, _SERVER, config=None)
            return runner.launch(work)

    async def steer(self, params: wire.TurnSteerParams, owner: object = None) -> ActiveTurn:
        """Add input to the running turn. An interrupt by its `owner` withdraws it, if it waits."""
        async with (
            self._threads.for_work(params.thread_id) as thread,
            _read_input(thread, params, thread.settings.cwd) as given,
        ):
            turn = await thread.running_turn()
            if turn is None:
                raise RpcError("no active turn to steer", "noActiveTurn")
            if turn.id != params.expected_turn_id:
                expected = params.expected_turn_id
                problem = f"expected active turn id `{expected}` but found `{turn.id}`"
                raise RpcError(problem, "wrongTurn", activeTurnId=turn.id)
            _check_steerable(turn)
            await _steer(thread, turn, given, fields={}, owner=owner)
        return turn

    async def interrupt(self, thread_id: str, turn_id: str = "", sender: object = None) -> None:
        """Stop this turn, or with no id whichever one runs, and all sub-agents, for good.

        This does not wait for the end. Waiting input stays in the turn, unless `sender` owns it.
        """
        await stop_tree(self._threads, thread_id, turn_id, sender)

    async def go_on(self, thread: Thread, admitted: Admitted) -> None:
        """Go on with the cut turn of a thread that has just been loaded."""
        cut, settings, config = admitted
        turn = await cut.revive(within_parents(thread, settings, config))
        runner = self._runner(thread, turn, TurnOrigin(cut.setup.client), config=config)

        async def tree_loaded() -> None:
            for loaded in dict.fromkeys([thread.root, thread]):
                async with self._threads.queue_of(loaded.id):
                    pass  # whoever loads the thread has subscribed to it by now

        async def work() -> None:
            await tree_loaded()
            if review := turn.progress.kept(_REVIEW, wire.ReviewStartParams):
                await runner.review(review.target)
            elif turn.profile is COMPACTION:
                await runner.compact()
            else:
                await runner.answer()

        # Sub-agents load one by one, and those that had the places must get them back.
        runner.launch(work, before_place=None if cut.had_place else tree_loaded)

    async def approve_retry(self, thread_id: str, review_id: str) -> None:
        """Approve one retry of what the automatic reviewer denied, and tell the model."""
        async with self._threads.for_work(thread_id) as thread:
            action = self._threads.resources[thread.id].denials.approve(review_id)
            if action is None:
                raise RpcError(_DENIAL_UNKNOWN, "denialNotFound")
            words = f"{APPROVED_RETRY}\n{msgspec.json.encode(action).decode()}"
            thread.history.add(Message("user", [Text(words)], topic="approval"))
            await thread.log.commit()

    async def compact(self, thread_id: str, origin: TurnOrigin = _SERVER) -> ActiveTurn:
        """Start a compaction, in place of any running turn."""
        async with self._threads.for_work(thread_id) as thread:
            runner = await self._begin(thread, COMPACTION, origin)
            return runner.launch(runner.compact)

    async def review(
        self, params: wire.ReviewStartParams, origin: TurnOrigin = _SERVER
    ) -> ActiveTurn:
        """Start a review, in place of any running turn."""
        async with self._threads.for_work(params.thread_id) as thread:
            runner = await self._begin(thread, REVIEW, origin, review=params)
            return runner.launch(partial(runner.review, params.target))

    async def run_user_command(
        self, params: wire.ShellCommandParams, origin: TurnOrigin = _SERVER
    ) -> None:
        """Run a command of the user's beside the running turn, or else as a turn of its own."""
        async with self._threads.for_work(params.thread_id) as thread:
            resources = self._threads.resources[thread.id]
            run = partial(
                run_user_command,
                params,
                thread,
                terminals=resources.terminals,
                loader=self._parts.loader,
                environments=resources.environments,
                environ=self._parts.environ_for(thread),
            )
            if turn := await thread.running_turn():
                thread.tasks.spawn("user command", run(turn.id, beside=True))
                return
            runner = await self._begin(thread, SHELL, origin)

            async def run_and_answer() -> None:
                await run(runner.turn_id, beside=False)
                await runner.answer()  # the user may have said something meanwhile

            runner.launch(run_and_answer)

    async def _begin(
        self,
        thread: Thread,
        profile: Profile,
        origin: TurnOrigin,
        review: wire.ReviewStartParams | None = None,
    ) -> TurnRunner:
        """Record a turn that has no input, and give its runner."""
        paused = thread.agenda.record.paused
        await thread.stop_turn()
        thread.agenda.update(paused=paused)  # the user has replaced a turn, and stopped nothing
        turn = await self._new_turn(thread, profile, thread.settings, origin)
        if review:
            turn.progress.keep(_REVIEW, review)
        await record_start(thread, turn)
        return self._runner(thread, turn, origin, config=None)

    async def _new_prompt_turn(
        self, thread: Thread, params: wire.TurnStartParams, settings: Settings, origin: TurnOrigin
    ) -> ActiveTurn:
        if params.service_tier_for_turn:
            settings = replace(settings, service_tier=params.service_tier_for_turn)
        turn = await self._new_turn(thread, PROMPT, settings, origin, params.output_schema)
        if isinstance(params, LimitedTurn):
            turn.progress.state.max_steps = params.max_steps
            turn.progress.state.deadline_ms = params.deadline_ms
        return turn

    async def _new_turn(
        self,
        thread: Thread,
        profile: Profile,
        settings: Settings,
        origin: TurnOrigin,
        output_schema: Json | None = None,
    ) -> ActiveTurn:
        if config := self._threads.resources[thread.id].config:
            settings = within_parents(thread, settings, config)
        progress = await self._parts.resuming.progress(
            thread,
            new_id(),
            profile=profile,
            settings=settings,
            output_schema=output_schema,
            client=origin.client,
        )
        record = TurnRecord(thread.log.next_seq(), progress.turn_id, "inProgress", now_ms())
        return active_turn(thread, record, progress, profile, settings, output_schema)

    def _runner(
        self, thread: Thread, turn: ActiveTurn, origin: TurnOrigin, config: Config | None
    ) -> TurnRunner:
        resources = self._threads.resources[thread.id]
        return TurnRunner(
            thread, turn, resources=resources, parts=self._parts, origin=origin, config=config
        )

    def _note_checkout(self, thread: Thread, settings: Settings, config: Config) -> None:
        """At a thread's first prompt, find out in the background which commit it begins on."""

        async def note() -> None:
            machine = self._parts.machine(thread.user)
            found = await read_git_info(settings.cwd, machine.launcher, machine.environ)
            if found and not thread.record.git_info:
                thread.update(git_info=found)

        if not thread.record.preview and config.in_repository:
            thread.tasks.spawn("git checkout", note())


def _read_input(
    thread: Thread, params: wire.TurnStartParams | wire.TurnSteerParams, cwd: str
) -> AbstractAsyncContextManager[Input]:
    return read_input(
        params,
        cwd,
        images=thread.images,
        filesystem=thread.filesystem,
        waiting=thread.waiting_image_bytes,
    )


def _dequeue(entry_id: str | None, turn: ActiveTurn) -> list[Dequeue]:
    return [Dequeue(entry_id, turn.id)] if entry_id else []


async def _steer(
    thread: Thread, turn: ActiveTurn, given: Input, *, fields: dict[str, Any], owner: object = None
) -> None:
    async with turn.inbox.receiving(given, owner) as records:
        await thread.commit(*records, **fields)


def _check_steerable(turn: ActiveTurn) -> None:
    if not turn.profile.steerable:
        info = {"activeTurnNotSteerable": {"turnKind": turn.profile.name}}
        message = f"cannot steer a {turn.profile.name} turn"
        # The official UI reads the data as a turn error, and then queues the input itself.
        raise RpcError(message, "turnNotSteerable", codexErrorInfo=info, message=message)


def _check_joinable(turn: ActiveTurn, settings: Settings, params: wire.TurnStartParams) -> None:
    """Refuse input that asks for other bounds than those of the turn that it would join."""
    if params.output_schema not in (None, turn.output_schema):
        raise RpcError("the running turn has another `outputSchema`", "turnNotSteerable")
    _check_steerable(turn)
    if settings.bounds != turn.settings.bounds:
        raise RpcError(
            "the running turn has another folder, mode, sandbox or approval policy;"
            " interrupt it, or wait for its end",
            "turnNotSteerable",
        )
