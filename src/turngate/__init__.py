"""An agent server for the Codex app-server protocol.

Names load on first use, so that the command starts without what it does not need.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turngate.methods.services import Call
    from turngate.protocol.errors import RpcError
    from turngate.protocol.wire import Params
    from turngate.rpc.limits import Limits
    from turngate.runtime import exclusive, shared
    from turngate.server.app import AppServer

__all__ = ["AppServer", "Call", "Limits", "Params", "RpcError", "exclusive", "shared"]

_MODULES = {
    "AppServer": "server.app",
    "Call": "methods.services",
    "Limits": "rpc.limits",
    "Params": "protocol.wire",
    "RpcError": "protocol.errors",
    "exclusive": "runtime",
    "shared": "runtime",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'turngate' has no attribute {name!r}")
    return getattr(importlib.import_module(f"turngate.{_MODULES[name]}"), name)
