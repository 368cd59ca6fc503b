"""The `Machine` of the server's own user, which is all of it. `Services` adds the other parts."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from turngate.config.home import Home
from turngate.filesystem import WHOLE_MACHINE
from turngate.protocol.wire import Notification
from turngate.runtime import Supervisor
from turngate.runtime.lazy import Lazy

if TYPE_CHECKING:
    from turngate.exec.launcher import Launcher
    from turngate.files.watcher import Watcher
    from turngate.skills.catalog import Skills
    from turngate.tools.patch import PatchRecovery


class ServersMachine:
    """Makes the parts that touch files or start processes on first use, as `UserMachine` does."""

    def __init__(
        self,
        home: Home,
        environ: Mapping[str, str],
        *,
        hidden: Callable[[], list[Path]],
        load_trusted: Callable[[], Awaitable[Sequence[str]]],
        notify: Callable[[Notification], None],
    ) -> None:
        self.home = home
        self.environ = environ
        self.filesystem = WHOLE_MACHINE
        self.tasks = Supervisor("server")
        self.closers: dict[str, Callable[[], Awaitable[None] | None]] = {}
        """How to close each part that was made. They run side by side, after the threads end."""
        self._hidden = hidden
        self._load_trusted = load_trusted
        self._notify = notify

    @Lazy
    def launcher(self) -> "Launcher":
        from turngate.exec.launcher import Launcher

        launcher = Launcher(
            self.tasks.child("processes"),
            self.environ,
            hidden=self._hidden(),
            read_only=[self.home.root],
            state=self.home.state,
            load_trusted=self._load_trusted,
            skill_roots=self._extra_skill_roots,
        )
        self.closers["processes"] = launcher.close
        return launcher

    def _extra_skill_roots(self) -> Sequence[str]:
        skills = ServersMachine.skills.if_made(self)
        return skills.extra_roots if skills else ()

    @Lazy
    def watcher(self) -> "Watcher":
        from turngate.files.watcher import Watcher

        watcher = Watcher(self.tasks.child("watcher"))
        self.closers["watcher"] = watcher.close
        return watcher

    @Lazy
    def file_pool(self) -> ThreadPoolExecutor:
        """The threads for clients' file work, so that a flood of it cannot stall a turn."""
        pool = ThreadPoolExecutor(8, "turngate-files")
        self.closers["file pool"] = partial(pool.shutdown, wait=False, cancel_futures=True)
        return pool

    @Lazy
    def patch_recovery(self) -> "PatchRecovery":
        from turngate.tools.patch import PatchRecovery

        return PatchRecovery(self.home.state / "patches")

    @Lazy
    def skills(self) -> "Skills":
        from turngate.skills.catalog import Skills

        tasks = self.tasks.child("skills")
        skills = Skills(
            tasks,
            self.home,
            watcher_factory=lambda: self.watcher,
            notify=self._notify,
            may_read=self.launcher.may_read,
        )
        self.closers["skills"] = skills.close
        return skills
