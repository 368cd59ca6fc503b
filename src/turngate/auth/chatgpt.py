"""ChatGPT tokens that a client lends to the server. They never reach the disk."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from turngate.auth.account import Account, NoCredentialError, fingerprint, header_safe
from turngate.config.tables import lookup
from turngate.protocol.account import PLANS, RefreshTokens, Tokens
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.wire import ServerRequest

REFRESH_SECONDS = 10


class ChatgptTokens:
    """A client's tokens. `ask_lender` sends that client a request, or gives None if it left."""

    token: str
    account: Account

    def __init__(
        self,
        ask_lender: Callable[[ServerRequest], OpenRequest | None],
        allowed_workspaces: list[str] | None,
    ) -> None:
        self._ask_lender = ask_lender
        self._workspaces = allowed_workspaces
        self._refreshing = asyncio.Lock()
        self._failures = 0
        self._failure = ""

    async def accept(self, tokens: Tokens) -> None:
        """Take these tokens, unless they are malformed or for a workspace that is not allowed."""
        token = header_safe(tokens.access_token, "access token")
        workspace = header_safe(tokens.chatgpt_account_id, "account id")
        if self._workspaces is not None and workspace not in self._workspaces:
            raise NoCredentialError(
                "Use a workspace that forced_chatgpt_workspace_id and the requirements allow."
            )
        claims = await asyncio.to_thread(_claims, token)
        auth = "https://api.openai.com/auth"
        profile = "https://api.openai.com/profile"
        email = _text(claims, "email") or _text(claims, profile, "email")
        user = _text(claims, auth, "chatgpt_user_id") or _text(claims, "sub") or email
        plan = (tokens.chatgpt_plan_type or _text(claims, auth, "chatgpt_plan_type") or "").lower()
        self.token = token
        self.account = Account(
            mode="chatgptAuthTokens",
            fingerprint=fingerprint(f"{workspace} {user}"),
            account_id=workspace,
            email=email,
            plan=plan if plan in PLANS else "unknown",
        )

    async def refresh(self, refused: str) -> None:
        """Replace a refused token. Callers that come together share one request and its end."""
        failures = self._failures
        async with self._refreshing:
            if self.token != refused:
                return None
            if self._failures == failures:
                try:
                    return await self.accept(await self._ask())
                except NoCredentialError as error:
                    self._failures = failures + 1
                    self._failure = str(error)
            raise NoCredentialError(f"The ChatGPT token was refused. {self._failure}")

    async def _ask(self) -> Tokens:
        open_request = self._ask_lender(RefreshTokens("unauthorized", self.account.account_id))
        if not open_request:
            raise NoCredentialError("The client that gave it has left. Sign in again.")
        try:
            async with asyncio.timeout(REFRESH_SECONDS):
                return msgspec.json.decode(await open_request.answer or b"", type=Tokens)
        except TimeoutError:
            problem = f"no new one within {REFRESH_SECONDS} s"
        except msgspec.DecodeError:
            problem = "no new one"  # its answer stays out of the message, since it can hold a token
        raise NoCredentialError(f"The client gave {problem}. Sign in again.")


def _claims(token: str) -> object:
    """The claims of a token, unchecked. They only name the user; the backend judges the token."""
    import jwt

    try:
        return jwt.decode(token, options={"verify_signature": False})
    except jwt.InvalidTokenError:
        return None


def _text(claims: Any, *path: str) -> str | None:
    claim = lookup(claims, path)
    return claim if isinstance(claim, str) else None
