"""Keeps the result of work on the disk for as long as all that the work looked at is the same.

A *look* is a function that tells something about the world, such as whether a path exists. Work
that learns nothing in any other way gives the same result whenever its looks do. So the looks are
recorded, and taking each once more is an exact check, which costs far less than the work.
"""

import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_Answers = dict[tuple[Callable[..., Any], tuple[Any, ...]], Any]
"""What each function gave for each set of arguments, in the order of the calls."""
_MOST_KEPT = 4
"""The disk often returns to an earlier state, as when other commands' placeholders come and go."""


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
    """The last few results of one piece of work, each with the looks that it took."""

    def __init__(self) -> None:
        self._kept: deque[tuple[T, _Answers]] = deque(maxlen=_MOST_KEPT)
        """The one that was used last comes first."""
        self._lock = threading.Lock()

    def get(self, work: Callable[[], T]) -> T:
        """What the work would give now. It blocks, also while another thread does the same work."""
        with self._lock:
            return self._get(work)

    def _get(self, work: Callable[[], T]) -> T:
        checked: _Answers = {}
        for place, (result, answers) in enumerate(self._kept):
            if (taken := _up_to_a_change(answers, checked)) is None:
                del self._kept[place]
                self._kept.appendleft((result, answers))
                return result
            checked |= taken
        recording = _current.recording = _Recording(checked)
        try:
            result = work()
        finally:
            _current.recording = None
        if recording.is_complete:
            self._kept.appendleft((result, recording.answers))
        return result


def _up_to_a_change(answers: _Answers, checked: _Answers) -> _Answers | None:
    """Take the looks again, and give them up to the first with another answer. None if all hold.

    Those in `checked` were taken a moment ago, and are not taken again.
    """
    for count, (call, old) in enumerate(answers.items()):
        function, arguments = call
        try:
            new = checked[call] if checked and call in checked else function(*arguments)
        except OSError:
            return {}
        if new is not old and new != old:
            return dict(itertools.islice(answers.items(), count)) | {call: new}
    return None
