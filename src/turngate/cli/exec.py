"""`turngate exec`: one turn, through the same methods that any client uses."""

import argparse
import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from turngate.cli import exec_arguments, process, settings
from turngate.cli.exec_events import ExecEvents
from turngate.cli.exec_output import Output, ProtocolEvents, TurnPrinter, answer_of, explain
from turngate.cli.exec_prompts import TerminalApprovals
from turngate.cli.process import UsageError
from turngate.cli.text import STDERR, STDOUT, printable, write_all
from turngate.config.errors import ConfigError
from turngate.config.resolved import Config
from turngate.config.trust import trust_project
from turngate.limits import Limits
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import UUID, Json
from turngate.providers import choice
from turngate.runtime import Supervisor
from turngate.server.app import AppServer, services_of
from turngate.server.client import Client
from turngate.services import Services

add_arguments = exec_arguments.add_arguments
take_words = exec_arguments.take_words
Printer = ExecEvents | ProtocolEvents | TurnPrinter

_LIMITS = Limits(turn_grace_seconds=0)
_LAST_WORDS_SECONDS = 2
_STATUS = {"completed": 0, "failed": process.FAILED, "interrupted": process.INTERRUPTED}


async def run(arguments: argparse.Namespace) -> int:
    overrides = exec_arguments.overrides(arguments)
    method, params = await asyncio.to_thread(exec_arguments.turn_request, arguments)
    logging.getLogger("turngate.threads.failures").setLevel(logging.ERROR)  # it prints those itself
    app = AppServer(config=overrides, limits=_LIMITS)
    services_of(app).host.run_briefly()
    async with app:
        config = await _prepare(services_of(app), arguments)
        setup = exec_arguments.thread_params(arguments, config.sandbox.default_profile())
        async with app.connect(name="turngate-exec") as client:
            approvals = TerminalApprovals(may_ask=not arguments.json)
            turn = _Turn(client, _printer(arguments), approvals)
            process.on_stop_signals(turn.stop)
            open_thread = partial(_open_thread, client, arguments, setup, overrides)
            status = await turn.run(open_thread, method, params)
    if arguments.output_last_message and turn.answer is not None:
        arguments.output_last_message.write_text(turn.answer, encoding="utf-8")
    return status


async def _prepare(services: Services, arguments: argparse.Namespace) -> Config:
    """Apply the flags that are about the server, and check that it can run a turn."""
    if arguments.trust and (await services.config.load(arguments.cd)).trust != "untrusted":
        await trust_project(
            services.config, arguments.cd, services.launcher.written.is_being_written
        )
    if arguments.ignore_user_config:
        trusted = []
        with contextlib.suppress(ConfigError):  # a broken file is a reason to give this flag
            trusted = (await services.config.load()).trusted_projects
        services.home.ignore_user_config(trusted)
    if arguments.ignore_rules:
        services.home.ignore_rules()
    if arguments.dangerously_bypass_hook_trust:
        services.home.trust_every_hook()
    if key := os.environ.pop("CODEX_API_KEY", "").strip():
        await services.credentials.hold(key)
    config = await services.config.load(arguments.cd)
    if arguments.strict_config and config.warnings:
        raise UsageError("\n".join(each.summary for each in config.warnings))
    is_new = arguments.action in (None, "review")  # a stored thread has a provider of its own
    problem = is_new and await choice.problem(services.providers, config)
    if problem:
        chosen = config.settings.model_provider
        raise UsageError(problem if chosen else f"{problem}\n{settings.OTHER_MODELS}")
    return config


def _printer(arguments: argparse.Namespace) -> Printer:
    if arguments.json:
        return ExecEvents()
    if arguments.protocol_json:
        return ProtocolEvents()
    return TurnPrinter(to_terminal=os.isatty(STDOUT))


async def _open_thread(
    client: Client, arguments: argparse.Namespace, params: Json, overrides: Json
) -> str:
    method = "thread/start"
    if source := await _stored_thread(client, arguments):
        resumes = arguments.action == "resume" and not arguments.ephemeral
        method = "thread/resume" if resumes else "thread/fork"
        # A null has the thread take that setting anew. So no right outlasts the run that gave it.
        anew = dict.fromkeys(["sandbox_mode", "approval_policy", *overrides])
        params |= {"threadId": source, "excludeTurns": True, "config": anew}
    return str((await client.call(method, params))["thread"]["id"])


async def _stored_thread(client: Client, arguments: argparse.Namespace) -> str | None:
    """The id of the thread to go on from, if there is one."""
    wanted: str | None = arguments.thread
    if wanted is None and not arguments.last:
        return None
    if wanted and re.fullmatch(UUID, wanted):
        return wanted
    query = {
        "sortKey": "updated_at",
        "sourceKinds": ["cli", "vscode", "exec", "appServer"],
        "cwd": None if arguments.all else arguments.cd,
        "searchTerm": wanted,
        "cursor": None,
    }
    while True:
        page = await client.call("thread/list", query)
        for thread in page["data"]:
            if arguments.last or thread["name"] == wanted:
                return str(thread["id"])
        if not page["nextCursor"]:
            break
        query["cursor"] = page["nextCursor"]
    if arguments.last and arguments.action == "resume":
        await _show([(STDERR, "there is no thread to resume, so this is a new one\n")])
        return None
    named = f" named {wanted!r}" if wanted else ""
    raise RpcError(f"there is no thread{named}; --all looks in every folder", "threadNotFound")


class _Turn:
    """Starts the one turn, prints its events, answers its requests and gives the exit status."""

    def __init__(self, client: Client, printer: Printer, approvals: TerminalApprovals) -> None:
        self.answer: str | None = None
        """The last message, once the turn has completed."""
        self._client = client
        self._printer = printer
        self._tasks = Supervisor("exec")
        self._approvals = approvals
        self._stopping = asyncio.Event()
        self._asking: asyncio.Task[Json] | None = None

    def stop(self) -> None:
        """Interrupt the turn. A second call does not wait to show its end."""
        if self._stopping.is_set():
            self._tasks.cancel()
        self._stopping.set()
        if self._asking:
            self._asking.cancel()

    async def run(
        self, open_thread: Callable[[], Awaitable[str]], method: str, params: Json
    ) -> int:
        following = self._tasks.spawn("turn", self._follow(open_thread, method, params))
        await asyncio.wait([following])
        await self._tasks.stop()
        outcome = process.INTERRUPTED if following.cancelled() else following.result()
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    async def _follow(
        self, open_thread: Callable[[], Awaitable[str]], method: str, params: Json
    ) -> int | RpcError:
        """The exit status, or the error to report. Raised here, it would be logged as a crash."""
        try:
            with self._client.listen() as events:
                thread_id = await open_thread()
                await _show(self._printer.opened(thread_id))
                started = await self._client.call(method, {"threadId": thread_id, **params})
                self._tasks.spawn("stop", self._interrupt_on_stop(thread_id, started["turn"]["id"]))
                async for message in events:
                    is_own = message["params"].get("threadId") in (None, thread_id)
                    render = self._printer.render if is_own else self._printer.render_subagent
                    await _show(render(message))
                    self._approvals.observe(message)
                    if "id" in message:
                        await self._answer(message)
                    elif is_own and message["method"] == "turn/completed":
                        self.answer = answer_of(message["params"]["turn"])
                        return await _conclude(message["params"]["turn"])
        except RpcError as error:
            return error
        except BrokenPipeError:  # as after `| head`
            return process.INTERRUPTED
        except OSError as error:
            return RpcError(f"cannot write the output: {error}", "outputFailed")
        return RpcError("the server stopped before the turn ended", "serverShuttingDown")

    async def _interrupt_on_stop(self, thread_id: str, turn_id: str) -> None:
        await self._stopping.wait()
        with contextlib.suppress(RpcError):  # it has just ended by itself
            await self._client.call("turn/interrupt", {"threadId": thread_id, "turnId": turn_id})
        await asyncio.sleep(_LAST_WORDS_SECONDS)
        self._tasks.cancel()  # nobody reads our output

    async def _answer(self, request: Json) -> None:
        if self._stopping.is_set():
            return  # the interrupt withdraws it
        self._asking = self._tasks.spawn("ask", self._approvals.answer(request))
        await asyncio.wait([self._asking])
        if not self._asking.cancelled():
            self._client.answer(request["id"], self._asking.result())


async def _show(outputs: Iterable[Output]) -> None:
    for stream, text in outputs:
        await asyncio.to_thread(write_all, stream, text)


async def _conclude(turn: Json) -> int:
    if turn["status"] != "completed":
        cause = f": {printable(explain(turn['error']))}" if turn.get("error") else ""
        await _show([(STDERR, f"turngate: turn {turn['status']}{cause}\n")])
    return _STATUS[turn["status"]]
