"""Carries a host's `set_tools` to the node that has the thread. No client may call this method."""

from functools import partial
from typing import Any

from turngate.core.editing import set_host_tools
from turngate.core.threads import Threads, on_thread
from turngate.protocol.settings import ThreadParams
from turngate.rpc.registry import Method
from turngate.rpc.request import Request

SET_TOOLS = "turngate/node/setTools"


class SetToolsParams(ThreadParams):
    """The host's tools that a thread is to have. None: the default ones."""

    names: list[str] | None


def set_tools_method(threads: Threads) -> Method:
    return Method(SET_TOOLS, partial(_set_tools, threads), SetToolsParams, scope=on_thread)


async def _set_tools(threads: Threads, _: Request[Any], params: SetToolsParams) -> None:
    await set_host_tools(threads, params.thread_id, params.names)
