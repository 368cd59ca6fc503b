"""The two failures that a turn expects. Neither is logged as a bug."""

from turngate.protocol.turns import TurnError
from turngate.protocol.wire import Json

MAX_STEPS = "maxSteps"
"""The `additionalDetails` of a run that has used up its model requests."""


class TurnFailedError(Exception):
    """Fails the turn. Clients get the message, with `info` as its `codexErrorInfo`."""

    def __init__(self, message: str, info: str | Json = "other") -> None:
        super().__init__(message)
        self.error = TurnError(message, info)


def out_of_steps(most: int) -> TurnFailedError:
    failure = TurnFailedError(f"The turn needs more than its {most} requests to the model.")
    failure.error.additional_details = MAX_STEPS
    return failure


class ToolError(Exception):
    """Fails one tool call. The model reads the message, and the turn goes on."""
