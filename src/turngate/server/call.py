"""A request to one of a host's own methods."""

from collections.abc import Callable
from typing import Any

from turngate.principal import Principal
from turngate.rpc.request import Request


class Call:
    """Lets a host's handler say when it leaves its queue, and what follows its reply."""

    def __init__(self, request: Request[Any]) -> None:
        self._request = request

    @property
    def user(self) -> Principal | None:
        """Who calls. None: the server's own user."""
        return self._request.user

    def detach(self) -> None:
        """Free the request's place in its queue, for a reply that takes long.

        The rest of the handler is cancelled if the client leaves.
        """
        self._request.detach()

    def after_reply(self, action: Callable[[], object]) -> None:
        """Run a function right behind a successful reply. Several run in the order given."""
        self._request.after_reply(action)
