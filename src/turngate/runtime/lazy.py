"""An attribute that is made on first use, and of which one can ask whether it has been."""

from functools import cached_property
from typing import TypeVar

T = TypeVar("T")


class Lazy(cached_property[T]):
    """A `cached_property` with a typed way to look at it without making it."""

    def if_made(self, instance: object) -> T | None:
        """The attribute's value, or None if nothing has used it yet."""
        return vars(instance).get(self.func.__name__)
