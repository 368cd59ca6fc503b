"""Keeps the result of work on the disk for as long as all that the work looked at is the same.

A *look* is a function that tells something about the world, such as whether a path exists. Work
that learns nothing in any other way gives the same result whenever its looks do. So the looks are
recorded, and taking each once more is an exact check, which costs far less than the work.
"""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_Answers = dict[tuple[Callable[..., Any], tuple[Any, ...]], Any]
"""What each function gave for each set of arguments, in the order of the calls."""


class _Recording:
    """The looks of one piece of work."""

    def __init__(self, checked: _Answers) -> None:
        self.checked = checked
        """Those that were taken just before it began, which it need not take again."""
        self.answers: _Answers = {}
        self.is_complete = True


class _Current(threading.local):
    """The recording to which the calling thread's looks go, if any."""

    recording: _Recording | None = None


_current = _Current()


def look(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Make a function a look. Its arguments must be hashable, and nobody may change its result.

    A function with a cache of its own must be one, or it might keep what an earlier look has said.
    """

    @functools.wraps(function)
    def recorded(*arguments: *Arguments) -> T:
        if not (recording := _current.recording):
            return function(*arguments)
        call = function, arguments
        if call not in recording.checked:
            _current.recording = None  # it stands for the looks within it
            try:
                recording.checked[call] = function(*arguments)
            except BaseException:
                recording.is_complete = False
                raise
            finally:
                _current.recording = recording
        answer: T = recording.checked[call]
        recording.answers[call] = answer
        return answer

    return recorded


class Remembered(Generic[T]):
    """The last result of one piece of work, with the looks that it took."""

    def __init__(self) -> None:
        self._last: tuple[T, _Answers] | None = None
        self._lock = threading.Lock()

    def get(self, work: Callable[[], T]) -> T:
        """What the work would give now. It blocks, also while another thread does the same work."""
        with self._lock:
            return self._get(work)

    def _get(self, work: Callable[[], T]) -> T:
        checked: _Answers | None = {}
        if (last := self._last) and (checked := _up_to_a_change(last[1])) is None:
            return last[0]
        recording = _current.recording = _Recording(checked or {})
        try:
            result = work()
        finally:
            _current.recording = None
        self._last = (result, recording.answers) if recording.is_complete else None
        return result


def _up_to_a_change(answers: _Answers) -> _Answers | None:
    """Take the looks again, and give them up to the first with another answer. None if all hold."""
    for count, ((function, arguments), old) in enumerate(answers.items()):
        try:
            new = function(*arguments)
        except OSError:
            return {}
        if new is not old and new != old:
            return dict(itertools.islice(answers.items(), count)) | {(function, arguments): new}
    return None
