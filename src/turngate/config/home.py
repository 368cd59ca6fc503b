"""Where things are in the home, which Codex itself may share. Ours go under `turngate/`."""

import os
from collections.abc import Mapping
from pathlib import Path


class Home:
    def __init__(self, root: str | os.PathLike[str] | None, environ: Mapping[str, str]) -> None:
        self.user = Path(environ.get("HOME") or Path.home())
        chosen = root or environ.get("CODEX_HOME") or self.user / ".codex"
        self.root = Path(os.path.abspath(os.path.expanduser(chosen)))
        self.config = self.root / "config.toml"
        self.own_config = self.root / "turngate.toml"
        """A layer above `config.toml`, for what Codex would refuse to start on."""
        self.system = Path("/etc/codex")
        """The administrator's folder. No variable moves it, or a user could escape its rules."""
        self.state = self.root / "turngate"
        self.socket = self.state / "app-server.sock"
        self.private_paths = (self.state, self.root / "auth.json", self.root / ".credentials.json")
        """What no sandboxed command may read."""

    def make_state(self) -> Path:
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.state
