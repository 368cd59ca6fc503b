"""Whether a server still takes work."""

import time


class ServerPhase:
    """How far the shutdown has come. The shutdown moves it on, and every part may read it."""

    def __init__(self) -> None:
        self.stage = 0
        """The stage of the shutdown, or 0 before it."""
        self.since = 0.0

    @property
    def ready(self) -> bool:
        """Whether new threads and turns may start."""
        return self.stage < 1

    @property
    def accepting(self) -> bool:
        """Whether new connections and jobs may start."""
        return self.stage < 2

    def enter(self, stage: int) -> None:
        self.stage = stage
        self.since = time.monotonic()
