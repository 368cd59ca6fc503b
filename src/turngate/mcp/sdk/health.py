"""What a transport knows of its own health, which the SDK's errors do not carry."""

import asyncio
from collections.abc import Collection

from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from turngate.limits import MIB
from turngate.mcp.definition import LoginRequiredError, McpError, SessionExpiredError
from turngate.redaction import redact
from turngate.threads.clipped import clip

MAX_MESSAGE_BYTES = 16 * MIB
TOO_LARGE = f"it sent a message of more than {MAX_MESSAGE_BYTES // MIB} MiB"


class TransportHealth:
    """Whether one transport still works, and the wording of its failures, without secrets."""

    def __init__(self, name: str, secrets: Collection[str]) -> None:
        self.name = name
        self._secrets = secrets
        self.note = ""
        """The end of the server's stderr, or its last HTTP status if that was an error."""
        self.error: McpError | None = None
        self.lost = asyncio.Event()

    def lose(self, error: McpError) -> None:
        self.error = self.error or error
        self.lost.set()

    def failure(self, problem: BaseException | str) -> McpError:
        """Our error for one of the SDK's, or for a problem in words."""
        while isinstance(problem, BaseExceptionGroup):
            problem = problem.exceptions[0]
        if isinstance(problem, McpError):
            return problem
        if isinstance(problem, AuthorizationRequiredError):
            return LoginRequiredError(self.name)
        if isinstance(problem, SessionNotFoundError):
            return SessionExpiredError(f"MCP server `{self.name}` has ended the session")
        if isinstance(problem, ConnectionClosedError) and self.error:
            return self.error
        said = clip(redact(str(problem), self._secrets), 2000) or type(problem).__name__
        if isinstance(problem, MCPError):
            said += f" (code {problem.code})"
        note = redact(self.note, self._secrets)[-1000:].strip()
        return McpError(f"MCP server `{self.name}` failed: {said}\n{note}".rstrip())
