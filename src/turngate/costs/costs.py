from typing import Any

from turngate.threads.turn import Observer


class Costs(Observer):
    def __init__(self, *parts: Any) -> None: ...
    def start(self) -> None: ...
