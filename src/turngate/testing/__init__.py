"""A scripted model for tests of turngate and of what is built on it."""

from turngate.testing.model import ScriptedModel
from turngate.testing.steps import (
    Step,
    call,
    cut,
    cut_call,
    decline,
    fail,
    length_stop,
    missing_call,
    overflow,
    pause,
    raw_call,
    refuse,
    rejected_call,
    say,
    search,
    think,
    usage,
)
from turngate.testing.tools import run_tool
from turngate.testing.wire import RecordedRequest

__all__ = [
    "RecordedRequest",
    "ScriptedModel",
    "Step",
    "call",
    "cut",
    "cut_call",
    "decline",
    "fail",
    "length_stop",
    "missing_call",
    "overflow",
    "pause",
    "raw_call",
    "refuse",
    "rejected_call",
    "run_tool",
    "say",
    "search",
    "think",
    "usage",
]
