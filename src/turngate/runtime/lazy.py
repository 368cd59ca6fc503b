"""An attribute that is made on first use, and of which one can ask whether it has been."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class Lazy(Generic[T]):
    """Like `functools.cached_property`, with a typed way to look without making."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make
        self._name = make.__name__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> Self | T:
        if instance is None:
            return self
        made = vars(instance)[self._name] = self._make(instance)
        return made

    def if_made(self, instance: object) -> T | None:
        return vars(instance).get(self._name)
