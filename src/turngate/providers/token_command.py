"""A provider's `auth` command, which prints a token that lasts for a while."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path

from turngate.config.providers import AuthCommand
from turngate.exec.command import Command
from turngate.exec.launcher import Launcher
from turngate.exec.outside.detach import detached
from turngate.providers.model import ProviderError

_MAX_TOKEN_BYTES = 64 << 10


class TokenCommand:
    """Runs the command once for all the requests that wait, and keeps its token."""

    def __init__(self, auth: AuthCommand, launcher: Launcher, environ: Mapping[str, str]) -> None:
        self._auth = auth
        self._launcher = launcher
        self._environ = environ
        self._running = asyncio.Lock()
        self._token: str | None = None
        self._expires_at = 0.0

    async def token(self) -> str:
        async with self._running:
            if not self._token or time.monotonic() >= self._expires_at:
                self._token = await self._run()
                lifetime = self._auth.refresh_interval_ms / 1000 or float("inf")
                self._expires_at = time.monotonic() + lifetime
            return self._token

    def forget(self) -> None:
        self._token = None

    async def _run(self) -> str:
        auth = self._auth
        # Not the server's own folder, where an untrusted project could shadow a script.
        cwd = Path(self._environ.get("HOME") or "/", auth.cwd or "")
        command = Command([auth.command, *auth.args], cwd, self._environ, search="installed")
        if not auth.cwd:
            command = detached(command)
        try:
            finished = await self._launcher.run(command, auth.timeout_ms / 1000, _MAX_TOKEN_BYTES)
        except TimeoutError:
            problem = f"took over {auth.timeout_ms} ms (auth.timeout_ms)"
        except OSError as error:
            problem = f"could not start: {error}"
        else:
            words = finished.stdout.decode("utf-8-sig", "replace").split()
            if finished.exit_code:
                problem = f"exited with {finished.exit_code}"
            elif len(words) != 1 or len(finished.stdout) == _MAX_TOKEN_BYTES:
                problem = "did not print one token"
            else:
                return words[0]
        # Its output stays out of the message, since it can hold the token.
        advice = "Run it by hand to see why."
        raise ProviderError("unauthorized", f"The auth command {auth.command} {problem}. {advice}")
