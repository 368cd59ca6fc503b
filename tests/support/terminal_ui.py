"""The official terminal UI, driven in tmux."""

import asyncio
import contextlib
import os
import re
import shlex
import subprocess
import time

import psutil

from tests.support.programs import CODEX, require
from tests.support.reference import quiet_environment

_PATIENCE = 30
_EXITED = "the UI has exited"


class TerminalUi:
    """One process, with a throwaway home and a tmux server of its own in `folder`."""

    def __init__(self, folder, path, url, *arguments, codex=CODEX):
        self._env = quiet_environment(folder, path)
        self._tmux = require("tmux"), "-f", "/dev/null", "-S", str(folder / "tmux")
        self._command = shlex.join([codex, *arguments, "--remote", url])

    def through(self, env, cwd, *argv):
        """Have this command line open it, in a folder and with more variables."""
        self._env |= env
        self._command = f"cd {shlex.quote(str(cwd))} && {shlex.join(map(str, argv))}"
        return self

    async def __aenter__(self):
        script = f"{self._command}; echo {_EXITED} with $?; exec cat"
        # Tall enough for a whole test, and wider by the working folder, which the UI shows.
        size = "-x", str(140 + len(os.getcwd())), "-y", "300"
        server = await self._run(
            "new", "-d", "-s", "ui", *size, "-P", "-F", "#{pid}", "sh", "-c", script
        )
        self._server = psutil.Process(int(server))
        # One client in control mode reads the screen, as a process for each look is costly.
        # It is attached to a session of its own, so the UI does not notice it.
        self._reader = await self._start("-C", "new", "cat", stdin=subprocess.PIPE)
        self._reading = asyncio.Lock()
        await self._reply()
        return self

    async def __aexit__(self, *_):
        self._reader.kill()
        for process in [*self._server.children(recursive=True), self._server]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._reader.stdin.close()
        await self._reader.communicate()

    async def screen(self):
        async with self._reading:
            self._reader.stdin.write(b"capture-pane -p -J -t ui:\n")
            lines = (await self._reply()).splitlines()
        return "\n".join(line.rstrip() for line in lines if line.strip())

    async def press(self, *keys):
        await self._run("send-keys", "-t", "ui:", *keys)

    async def type(self, text):
        """As a paste, or the UI might take a quick Enter for part of one."""
        await self._run("set-buffer", "--", text, ";", "paste-buffer", "-p", "-t", "ui:")
        await self.shows(rf"(?m)^\W*{re.escape(text.lstrip('!'))}$")

    async def submit(self, text):
        await self.type(text)
        await self.press("Enter")

    async def trust_folder(self):
        """Agree to the question that `turngate ui` asks in a new project."""
        await self.shows("Do you trust")
        await self.press("y", "Enter")

    async def shows(self, pattern, *, present=True):
        """The screen, once it matches."""
        deadline = time.monotonic() + _PATIENCE
        while bool(re.search(pattern, screen := await self.screen())) != present:
            waiting = time.monotonic() < deadline and _EXITED not in screen
            assert waiting, f"{'no' if present else 'still'} {pattern!r} on the screen:\n{screen}"
            await asyncio.sleep(0.05)
        return screen

    async def hides(self, pattern):
        return await self.shows(pattern, present=False)

    async def _reply(self):
        """The output of the next command in control mode, between its two marks."""
        await self._reader.stdout.readuntil(b"%begin ")
        end = b"%end " + await self._reader.stdout.readline()
        return (await self._reader.stdout.readuntil(end)).removesuffix(end).decode()

    async def _start(self, *arguments, stdin=None):
        return await asyncio.create_subprocess_exec(
            *self._tmux,
            *arguments,
            env=self._env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            limit=1 << 20,
        )

    async def _run(self, *arguments):
        process = await self._start(*arguments)
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode()
