"""What the model has been granted beyond its sandbox, for one turn or for the session."""

from typing import NamedTuple

from turngate.protocol.permissions import PathRule
from turngate.threads.settings import Settings

GRANTS = "grants"
"""The name under which a turn keeps all that hold in it."""


class Grant(NamedTuple):
    """Paths and the network, as one answer gave them."""

    rules: tuple[PathRule, ...]
    network: bool


class SessionGrants:
    """A loaded thread's grants. They end when the user chooses another sandbox or environment."""

    def __init__(self) -> None:
        self._sandbox: object = None
        self._grants: list[Grant] = []

    def __bool__(self) -> bool:
        return bool(self._grants)

    def under(self, settings: Settings, environment: str) -> list[Grant]:
        """The grants that hold with these settings, in the list to which new ones are added."""
        sandbox = settings.permissions, settings.sandbox_policy, environment
        if sandbox != self._sandbox:
            self._sandbox = sandbox
            self._grants = []
        return self._grants
