"""A scripted model for tests of turngate and of what is built on it."""

from turngate.testing.model import ScriptedModel
from turngate.testing.steps import (
    Step,
    call,
    cut,
    fail,
    length_stop,
    overflow,
    pause,
    raw_call,
    refuse,
    say,
    think,
    usage,
)
from turngate.testing.wire import RecordedRequest

__all__ = [
    "RecordedRequest",
    "ScriptedModel",
    "Step",
    "call",
    "cut",
    "fail",
    "length_stop",
    "overflow",
    "pause",
    "raw_call",
    "refuse",
    "say",
    "think",
    "usage",
]
