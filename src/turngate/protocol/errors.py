"""Errors that a client sees. Clients parse the messages, so `data.reason` is there to rely on."""

from turngate.text import encodable

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
OVERLOADED = -32001


class RpcError(Exception):
    """An error reply, which a handler raises. Further keywords go into its `data`."""

    def __init__(
        self, message: str, /, reason: str, code: int = INVALID_REQUEST, **data: object
    ) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason
        self.code = code
        self.data = {"reason": reason, **data}


def describe_failure(error: Exception) -> str:
    """What an exception says, for a user. It is never empty, as that of a `MemoryError` is."""
    if isinstance(error, MemoryError):
        return "the server ran out of memory"
    return encodable(error) or type(error).__name__


def invalid_params(problem: object) -> RpcError:
    return RpcError(f"Invalid params: {problem}", "invalidParams", INVALID_PARAMS)


def invalid_cursor(cursor: str) -> RpcError:
    return RpcError(f"invalid cursor: {cursor}", "invalidCursor")


def overloaded(limit: str, cause: str = "") -> RpcError:
    # The official SDK retries only when it finds this marker in the data.
    return RpcError(
        f"Server overloaded; retry later. {cause}".rstrip(),
        "serverOverloaded",
        OVERLOADED,
        codexErrorInfo="server_overloaded",
        limit=limit,
    )


def shutting_down() -> RpcError:
    return RpcError("the server is shutting down", "serverShuttingDown")


def reply_too_large(limit: int) -> RpcError:
    return RpcError(
        f"the reply exceeds {limit} bytes; ask for less at a time, as thread/turns/list and"
        " thread/items/list do for history",
        "replyTooLarge",
    )
