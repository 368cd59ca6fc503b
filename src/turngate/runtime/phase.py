"""Whether a server still takes work."""

import time


class ServerPhase:
    """How far the shutdown has come. The shutdown moves it on, and every part may read it."""

    def __init__(self) -> None:
        self.stage = 0
        """The stage of the shutdown, or 0 before it."""
        self.since = 0.0
        self.ready = True
        """Whether new threads and turns may start. False from stage 1 on."""
        self.accepting = True
        """Whether new connections and jobs may start. False from stage 2 on."""

    def enter(self, stage: int) -> None:
        self.stage = stage
        self.since = time.monotonic()
        self.ready = False
        self.accepting = stage < 2
