"""What a connection or a thread holds (watches, processes), to be released when it ends."""

import logging
from collections.abc import Callable
from typing import Protocol, TypeVar, cast

log = logging.getLogger(__name__)


class Resource(Protocol):
    def close(self) -> None: ...


H = TypeVar("H", bound=Resource)


class Resources:
    """Keyed by class and name, so that a watch and a process may have the same name."""

    def __init__(self) -> None:
        self._held: dict[tuple[type, str], Resource] = {}
        self._released = False

    def add(self, name: str, resource: Resource) -> None:
        """Hold something, in place of any namesake. A late handler's is released at once."""
        self.release(type(resource), name)
        if self._released:
            resource.close()
        else:
            self._held[type(resource), name] = resource

    def get(self, kind: type[H], name: str) -> H | None:
        return cast(H | None, self._held.get((kind, name)))

    def one(self, kind: type[H], make: Callable[[], H]) -> H:
        """The only holding of its class, made on first use."""
        if (resource := self.get(kind, "")) is None:
            self.add("", resource := make())
        return resource

    def count(self, kind: type[Resource]) -> int:
        return sum(held is kind for held, _ in self._held)

    def release(self, kind: type[Resource], name: str) -> bool:
        if (resource := self._held.pop((kind, name), None)) is None:
            return False
        resource.close()
        return True

    def release_all(self) -> None:
        self._released = True
        for kind, name in list(self._held):
            try:
                self.release(kind, name)
            except Exception:
                log.exception("could not release %s %s", kind.__name__, name)
