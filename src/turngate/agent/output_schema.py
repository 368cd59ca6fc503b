"""Holds a turn's answer to the schema that the client gave."""

import asyncio

import msgspec

from turngate.agent import schema_errors
from turngate.exec.isolated import isolated_command
from turngate.exec.launcher import Launcher
from turngate.protocol.wire import Json
from turngate.regex import lazy_regex
from turngate.turns.errors import TurnFailedError

_MAY_BE_SLOW = lazy_regex(r'"(?:pattern\w*|\$\w*[rR]ef|uniqueItems|unevaluated\w+)":')
"""Keywords whose check can take any time. A regular expression even stalls all other threads."""
_LONGEST_IN_THREAD = 1 << 16
_WAIT_SECONDS = 60
_PACKAGES = ("jsonschema", "jsonschema_specifications", "referencing", "attrs", "rpds")


class OutputSchema:
    """A schema that checks answers off the event loop, and in a process if that may take long."""

    def __init__(self, schema: Json, launcher: Launcher) -> None:
        self.text = msgspec.json.encode(schema).decode()
        self._schema = schema
        self._launcher = launcher

    async def check_usable(self) -> None:
        """Fail the turn if no answer could be checked."""
        try:
            await asyncio.to_thread(schema_errors.check_schema, self._schema)
        except Exception as error:
            raise _unusable(str(error).partition("\n")[0]) from None

    async def errors_in(self, answer: str) -> list[str]:
        """The ways in which an answer does not fit."""
        try:
            msgspec.json.decode(answer, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError) as error:
            return [f"It is not JSON alone: {error}"]
        if len(answer) > _LONGEST_IN_THREAD or _MAY_BE_SLOW.search(self.text):
            return await self._errors_from_process(answer)
        try:
            return await asyncio.to_thread(schema_errors.errors_in, answer, self._schema)
        except (ValueError, RecursionError) as error:
            return [f"It cannot be read: {error}"]

    async def _errors_from_process(self, answer: str) -> list[str]:
        command = await asyncio.to_thread(isolated_command, schema_errors.__file__, *_PACKAGES)
        job = msgspec.json.encode([answer, self._schema])
        try:
            done = await self._launcher.run(command, _WAIT_SECONDS, stdin=job)
        except OSError as error:
            raise _unusable(str(error) or "the check takes too long") from None
        if done.exit_code:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise _unusable(said or f"the check takes over {schema_errors.CPU_SECONDS} seconds")
        return msgspec.json.decode(done.stdout, type=list[str])


def _unusable(why: str) -> TurnFailedError:
    return TurnFailedError(
        f"The answer cannot be checked against outputSchema: {why}", "badRequest"
    )
