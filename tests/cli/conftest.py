import asyncio
import os
import subprocess
from typing import NamedTuple

import pytest

from tests.support.programs import TURNGATE


class Outcome(NamedTuple):
    status: int
    out: str
    log: str


@pytest.fixture
async def launch(environ, workspace):
    """Starts the command, away from the terminal that runs the tests."""
    processes = []

    async def start(*arguments, program=(TURNGATE,), env=None, stdout=subprocess.PIPE):
        process = await asyncio.create_subprocess_exec(
            *program,
            *map(os.fspath, arguments),
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env={**environ, **(env or {})},
            start_new_session=True,
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


@pytest.fixture
def turngate(launch):
    """Runs the command to its end."""

    async def run(*arguments, stdin=b"", **options):
        process = await launch(*arguments, **options)
        process.stdin.write(stdin)
        process.stdin.close()
        out, log = await process.communicate()
        return Outcome(process.returncode, out.decode(), log.decode())

    return run
