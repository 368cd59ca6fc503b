"""What the tools of one turn work with."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.exec.launcher import Launcher
from turngate.exec.sandbox import Sandbox
from turngate.hooks.runner import Hooks
from turngate.protocol.questions import AutoReview
from turngate.protocol.wire import Json
from turngate.threads.turn import Turn
from turngate.tools.patch import TurnDiff
from turngate.tools.tool import ToolError


@dataclass
class TurnContext:
    turn: Turn
    config: Config
    home: Home
    environ: Mapping[str, str]
    launcher: Launcher
    sandbox: Sandbox | None
    review: Callable[[str, Json, str | None], Awaitable[AutoReview]]
    """Has a model judge a call, given its id, its action and why that needs approval."""
    hooks: Hooks

    @cached_property
    def diff(self) -> TurnDiff:
        return TurnDiff(self.config.project_root or Path(self.turn.settings.cwd))

    def path(self, given: str) -> Path:
        if "\0" in given:
            raise ToolError("A path cannot hold a NUL character.")
        if given.partition("/")[0] == "~" and (home := self.environ.get("HOME")):
            given = home + given[1:]
        return Path(os.path.abspath(os.path.join(self.turn.settings.cwd, given)))

    def may_read(self, real_path: Path) -> bool:
        return not self.sandbox or self.sandbox.may_read(real_path)
