"""What a connection holds (watches, processes), to be released when it ends."""

import logging
from typing import Protocol, TypeVar, cast

log = logging.getLogger(__name__)


class Resource(Protocol):
    """Something that must be closed when its client leaves."""

    def close(self) -> None: ...


H = TypeVar("H", bound=Resource)


class Resources:
    """Resources by class and name, so that a watch and a process may have the same name."""

    def __init__(self) -> None:
        self._held: dict[tuple[type, str], Resource] = {}
        self.released = False

    def add(self, name: str, resource: Resource) -> None:
        """Hold a resource, in place of any namesake. One that comes too late is closed at once."""
        self.release(type(resource), name)
        if self.released:
            resource.close()
        else:
            self._held[type(resource), name] = resource

    def get(self, kind: type[H], name: str) -> H | None:
        return cast(H | None, self._held.get((kind, name)))

    def count(self, kind: type[Resource]) -> int:
        return sum(held is kind for held, _ in self._held)

    def release(self, kind: type[Resource], name: str) -> None:
        if (resource := self._held.pop((kind, name), None)) is not None:
            resource.close()

    def release_all(self) -> None:
        self.released = True
        for kind, name in list(self._held):
            try:
                self.release(kind, name)
            except Exception:
                log.exception("could not release %s %s", kind.__name__, name)
