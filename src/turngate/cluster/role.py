"""How a node treats the connection by which another node speaks for a client."""

from turngate.protocol.errors import RpcError
from turngate.protocol.nodes import Detached
from turngate.rpc.connection import Role


def _node_is_stopping() -> RpcError:
    """The answer to a request that can no longer start here. The other node sends it anew."""
    return RpcError("the thread's node is stopping; try again", "notOwner")


RELAY = Role(refusal=_node_is_stopping, detached=Detached, is_local=False)
HOST = Role(is_local=False)
"""The connection by which a host's `set_tools` reaches another node."""
