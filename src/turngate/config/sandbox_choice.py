"""The sandbox that a configuration chooses: a plain mode or a named profile, if it is allowed."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import asdict

from turngate.config.home import Home
from turngate.config.layer import Layer
from turngate.config.permissions import Profiles, path_rule
from turngate.config.profile_choice import standing_profile, written_choice
from turngate.config.requirements import PROFILES, Requirements
from turngate.config.settings import WorkspaceWriteSettings
from turngate.network.rules import NetworkRules
from turngate.protocol.errors import RpcError
from turngate.protocol.permissions import NamedProfile, PathRule
from turngate.protocol.policy import (
    DangerFullAccess,
    ReadOnly,
    SandboxMode,
    SandboxPolicy,
    WorkspaceWrite,
)


class SandboxChoice:
    """The modes and profiles of one configuration, and the one that it chooses.

    `unchosen` is the built-in profile that holds where nobody has chosen any.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        requirements: Requirements,
        *,
        profiles: Profiles,
        workspace_write: WorkspaceWriteSettings,
        unchosen: str,
        home: Home,
    ) -> None:
        self._layers = layers
        self._requirements = requirements
        self._profiles = profiles
        self._workspace_write = workspace_write
        self._unchosen = unchosen
        self._home = home
        self.profile_ids = [*PROFILES, *profiles.tables]
        """The built-in permission profiles, and then the named ones."""

    def mode(self) -> SandboxMode:
        """The configured mode, within what the requirements allow."""
        return self._mode_of(self._choice)

    def policy(self, mode: SandboxMode | None = None) -> SandboxPolicy:
        """The plain policy for a mode, or for the configured one."""
        match mode or self.mode():
            case "read-only":
                return ReadOnly()
            case "workspace-write":
                return WorkspaceWrite(**asdict(self._workspace_write))
            case "danger-full-access":
                return DangerFullAccess()

    def default_profile(self) -> str | None:
        """The named profile that is configured, or None if a plain mode is."""
        choice = self._choice
        return None if choice in PROFILES else choice

    def standing_profile(self) -> str | None:
        """The named profile whose denials hold under a plain policy."""
        required = self._requirements.rules.default_permissions
        return self.default_profile() or standing_profile(self._layers, required)

    def profile(
        self, profile_id: str, cwd: str, workspace: Sequence[str]
    ) -> tuple[SandboxPolicy, NamedProfile | None]:
        """The policy of a profile in a workspace, and the profile itself unless it is built in."""
        if profile_id in PROFILES:
            return self.policy(PROFILES[profile_id]), None
        profile = self._profiles.resolve(profile_id, cwd, workspace)
        return profile.policy, profile

    def allows_profile(self, profile_id: str) -> bool:
        """Whether a profile makes sense, and the requirements allow it."""
        if profile_id in PROFILES:
            return self._requirements.allows_sandbox(PROFILES[profile_id])
        try:
            return self._requirements.allows_sandbox(self._mode_of(profile_id), profile_id)
        except RpcError:
            return False

    @cached_property
    def required_rules(self) -> list[PathRule]:
        """The administrator's denials, which every sandbox has."""
        folder = self._requirements.path.parent
        paths = self._requirements.denied_paths
        anchored = (path if path.startswith("~/") else str(folder / path) for path in paths)
        return [path_rule("deny", path, self._home, kind="limit") for path in anchored]

    @cached_property
    def profile_hosts(self) -> NetworkRules:
        """The rules for hosts in the named profile that is configured."""
        if not (name := self.standing_profile()):
            return NetworkRules()
        profile = self._profiles.resolve(name, "/", ())
        return NetworkRules(profile.allowed_hosts, profile.denied_hosts)

    @cached_property
    def _choice(self) -> str:
        """The profile that the layers choose, or the administrator's if that one is ruled out."""
        required = self._requirements.rules.default_permissions
        choice = written_choice(self._layers, self.profile_ids)
        if not choice:
            return required or self._unchosen
        if not required or choice == ":read-only":
            return choice
        name = None if choice in PROFILES else choice
        is_allowed = self._requirements.allows_sandbox(self._mode_of(choice), name)
        return choice if is_allowed else required

    def _mode_of(self, profile_id: str) -> SandboxMode:
        """The plain mode that comes nearest to a profile."""
        if profile_id in PROFILES:
            return self._requirements.permitted_mode(PROFILES[profile_id])
        folder = str(self._home.user)  # any workspace gives the same mode
        return self._profiles.resolve(profile_id, folder, [folder]).mode
