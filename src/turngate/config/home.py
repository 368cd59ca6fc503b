"""Where things are in the home, which Codex itself may share. Ours go under `turngate/`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from turngate.filesystem import WHOLE_MACHINE, Filesystem
from turngate.principal import Principal
from turngate.user_home import expand_home

_MAY_HOLD_SECRETS = (
    *("auth.json", ".credentials.json", ".env", "shell_snapshots"),
    *("config.toml", "turngate.toml", "*.config.toml"),
)


class Home:
    """The paths of the user's settings and of turngate's state, all below `$CODEX_HOME`."""

    def __init__(self, root: str | os.PathLike[str] | None, environ: Mapping[str, str]) -> None:
        self.environ = environ
        """The variables that the server started with, which `.env` can refer to."""
        self.user = Path(environ.get("HOME") or Path.home())
        chosen = root or environ.get("CODEX_HOME") or self.user / ".codex"
        self.root = Path(os.path.abspath(expand_home(os.fspath(chosen), self.user)))
        self.config = self.root / "config.toml"
        self.own_config = self.root / "turngate.toml"
        """A layer above `config.toml`, for what Codex would refuse to start on."""
        self.env_file = self.root / ".env"
        self.system = Path("/etc/codex")
        """The administrator's folder. No variable moves it, or a user could escape its rules."""
        self.state = self.root / "turngate"
        self.containers = self.state / "containers"
        """A folder for each thread that has containers now."""
        self.worktrees = self.root / "turngate-worktrees"
        """A folder for each sub-agent's worktree. No command could work below `state`."""
        self.socket = self.state / "app-server.sock"
        self.log = self.state / "server.log"
        """The log of a server that `turngate ui` has started."""
        self.service_variables = self.state / "service.env"
        """The keys of the systemd service. The file is there while the service is installed."""
        self.auto_start_marker = self.state / "service.auto-start"
        """An empty file, there while the service's install has Codex's own server switched off."""
        self.codex_socket = self.root / "app-server-control" / "app-server-control.sock"
        """Where plain `codex` looks for a server."""
        self.private_paths = (self.state, *(self.root / name for name in _MAY_HOLD_SECRETS))
        """What no sandboxed command may read. A name that starts with `*` is a pattern."""
        self.filesystem: Filesystem = WHOLE_MACHINE
        """Where these paths are. For a private home it is the user's enclosure."""
        self.start_folder: str | None = None
        """Where a request's relative paths start, if not in the server's own folder."""
        self.workspaces: Path | None = None
        """The folder that holds one for each user. Only a team's server has it."""
        self.ignores_rules = False
        """Whether only the administrator's rules for commands load."""
        self.trusts_every_hook = False
        """Whether hooks run that nobody has trusted."""
        self.guarded_projects: Sequence[str] = ()
        """The projects that ignored files trust. Later runs load their `.codex`."""

    def folder_of(self, user: Principal) -> Path:
        """A user's own folder, which they see at this same path."""
        assert self.workspaces
        return self.workspaces / user.name

    def state_of(self, user: Principal) -> Path:
        """Where the server keeps files for one user. No command sees the folder itself."""
        return self.state / "users" / user.name

    def make_folder_of(self, user: Principal) -> None:
        self.make_state()
        for folder in (self.folder_of(user), self.state_of(user)):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def ignore_user_config(self, trusted_projects: Sequence[str] = ()) -> None:
        """Have the user's two files of settings read as missing, but guard what they trust."""
        self.guarded_projects = trusted_projects
        self.config = self.state / "no-config.toml"
        self.own_config = self.state / "no-turngate.toml"

    def ignore_rules(self) -> None:
        self.ignores_rules = True

    def trust_every_hook(self) -> None:
        self.trusts_every_hook = True

    def make_state(self) -> Path:
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.state
