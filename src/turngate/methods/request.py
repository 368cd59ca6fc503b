"""The first argument of every built-in handler, and what its caller's user works with."""

from typing import TYPE_CHECKING

from turngate.rpc import request as rpc
from turngate.services import Services

if TYPE_CHECKING:
    from turngate.config.resolved import Config
    from turngate.core.machine import Machine

Request = rpc.Request[Services]


async def load_config(request: Request, cwd: str | None = None) -> "Config":
    """The caller's configuration, with that of the project in `cwd` if one is given."""
    return await request.services.config.of(request.user).load(cwd)


def machine_of(request: Request) -> "Machine":
    """The parts through which the caller's files and processes are reached."""
    return request.services.machine(request.user)
