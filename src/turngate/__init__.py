"""An agent server for the Codex app-server protocol. docs/library.md describes these names.

They load on first use, so that the command starts without what it does not need.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turngate.exec.command import Command as Command
    from turngate.exec.files import FileKind as FileKind
    from turngate.exec.files import FileStatus as FileStatus
    from turngate.host import NodeLink as NodeLink
    from turngate.limits import Limits as Limits
    from turngate.principal import Principal as Principal
    from turngate.protocol.errors import RpcError as RpcError
    from turngate.protocol.wire import Params as Params
    from turngate.providers.model import Provider as Provider
    from turngate.runtime import exclusive as exclusive
    from turngate.runtime import shared as shared
    from turngate.server.app import AppServer as AppServer
    from turngate.server.call import Call as Call
    from turngate.server.client import Client as Client
    from turngate.server.run import RunError as RunError
    from turngate.server.run import RunResult as RunResult
    from turngate.threads.input import Input as Input
    from turngate.threads.open_item import OpenItem as OpenItem
    from turngate.threads.settings import Settings as Settings
    from turngate.tools.call import ToolCall as ToolCall
    from turngate.tools.environments.environment import Environment as Environment
    from turngate.tools.environments.environment import RunningCommand as RunningCommand
    from turngate.tools.patch import PatchPlan as PatchPlan
    from turngate.tools.tool import about as about
    from turngate.turns.errors import ToolError as ToolError
    from turngate.turns.errors import TurnFailedError as TurnFailedError
    from turngate.turns.turn import Backend as Backend
    from turngate.turns.turn import PendingRequest as PendingRequest
    from turngate.turns.turn import Turn as Turn

_NAMES = {
    "exec.command": ["Command"],
    "exec.files": ["FileKind", "FileStatus"],
    "principal": ["Principal"],
    "protocol.errors": ["RpcError"],
    "protocol.wire": ["Params"],
    "providers.model": ["Provider"],
    "host": ["NodeLink"],
    "limits": ["Limits"],
    "runtime": ["exclusive", "shared"],
    "server.app": ["AppServer"],
    "server.call": ["Call"],
    "server.client": ["Client"],
    "server.run": ["RunError", "RunResult"],
    "threads.input": ["Input"],
    "threads.open_item": ["OpenItem"],
    "threads.settings": ["Settings"],
    "tools.call": ["ToolCall"],
    "tools.environments.environment": ["Environment", "RunningCommand"],
    "tools.patch": ["PatchPlan"],
    "tools.tool": ["about"],
    "turns.errors": ["ToolError", "TurnFailedError"],
    "turns.turn": ["Backend", "PendingRequest", "Turn"],
}


def __dir__() -> list[str]:
    return [name for names in _NAMES.values() for name in names]


if not TYPE_CHECKING:  # or a type checker would take any misspelt name for one of ours
    __all__ = __dir__()

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names:
                return getattr(importlib.import_module(f"turngate.{module}"), name)
        raise AttributeError(f"module 'turngate' has no attribute {name!r}")
