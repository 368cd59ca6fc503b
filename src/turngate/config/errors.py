"""How reading and writing configuration fail."""

from turngate.protocol.errors import INTERNAL_ERROR, RpcError


class ConfigError(RpcError):
    """The configuration cannot be used. `place` is a file and line, or the overrides."""

    def __init__(self, place: object, problem: object) -> None:
        super().__init__(
            f"failed to load configuration: {place}: {problem}", "invalidConfig", INTERNAL_ERROR
        )
        self.place, self.problem = str(place), str(problem)


def refused_write(message: str, reason: str = "configValidationError") -> RpcError:
    return RpcError(message, reason, config_write_error_code=reason)
