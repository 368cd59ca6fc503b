"""Who may call a method, and on what. Every request of a user is checked here, and only here."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from turngate.principal import Principal
from turngate.protocol.errors import RpcError

if TYPE_CHECKING:
    from turngate.rpc.registry import Method

OwnerOf = Callable[[str], Awaitable[str | None]]
"""Gives the name of a thread's owner. None if it is the admins', or if there is no such thread."""


def check_method(user: Principal, method: "Method") -> None:
    if method.access == "admins" and not user.admin:
        raise RpcError(f"{method.name} is for this server's admins", "adminsOnly")


async def check_threads(user: Principal, method: "Method", params: Any, owner_of: OwnerOf) -> None:
    """Refuse a request on another's thread exactly as one on a thread that never was."""
    for thread_id in () if user.admin else method.threads_in(params):
        if await owner_of(thread_id) != user.name:
            raise RpcError(f"thread not found: {thread_id}", "threadNotFound")
