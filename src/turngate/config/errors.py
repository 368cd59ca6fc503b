"""How reading and writing configuration fail."""

from turngate.protocol.errors import INTERNAL_ERROR, RpcError


class ConfigError(RpcError):
    """The error for configuration that cannot be used, with the `place` that is at fault.

    The place is a file and a line, or the word `overrides`.
    """

    def __init__(self, place: object, problem: object) -> None:
        super().__init__(
            f"failed to load configuration: {place}: {problem}", "invalidConfig", INTERNAL_ERROR
        )
        self.place = str(place)
        self.problem = str(problem)


def refused_write(message: str, reason: str = "configValidationError") -> RpcError:
    """The error for a write that is turned down, with the code that clients look for."""
    return RpcError(message, reason, config_write_error_code=reason)
