"""Who has got into the threads page: links that work once, and the sessions that follow."""

import hashlib
import secrets
import time
from dataclasses import dataclass, field

from aiohttp import web

LINK_SECONDS = 300
IDLE_SECONDS = 12 * 3600
SESSIONS_PER_TOKEN = 32


@dataclass(eq=False)
class Session:
    """One sign-in. The browser holds only its key, so no browser stores a user's token."""

    headers: dict[str, str]
    """What proves it to the server."""
    sockets: set[web.WebSocketResponse] = field(default_factory=set)
    used_at: float = field(default_factory=time.time)

    @property
    def has_lapsed(self) -> bool:
        return not self.sockets and time.time() - self.used_at > IDLE_SECONDS


class Sessions:
    """Keeps links and sessions in memory alone. Looking them up by digest hides their timing."""

    def __init__(self) -> None:
        self._link: tuple[bytes, float] | None = None
        self._sessions: dict[bytes, Session] = {}

    def new_link(self) -> str:
        """The code for a link, which replaces any that is still unused."""
        code = secrets.token_urlsafe(32)
        self._link = _digest(code), time.time() + LINK_SECONDS
        return code

    def spend_link(self, code: str) -> bool:
        if not self._link or self._link[0] != _digest(code):
            return False
        _, deadline = self._link
        self._link = None
        return time.time() < deadline

    def add(self, session: Session) -> str:
        """Keep a session, and give its key. One user's many sign-ins push out only their own."""
        kept = {digest: each for digest, each in self._sessions.items() if not each.has_lapsed}
        alike = [digest for digest, each in kept.items() if each.headers == session.headers]
        if len(alike) >= SESSIONS_PER_TOKEN:
            del kept[min(alike, key=lambda each: (bool(kept[each].sockets), kept[each].used_at))]
        key = secrets.token_urlsafe(32)
        self._sessions = kept | {_digest(key): session}
        return key

    def find(self, key: str) -> Session | None:
        session = self._sessions.get(_digest(key))
        return session if session and not session.has_lapsed else None

    def remove(self, key: str) -> Session | None:
        return self._sessions.pop(_digest(key), None)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
