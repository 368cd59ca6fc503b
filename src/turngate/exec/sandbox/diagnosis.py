"""Says why bubblewrap cannot make a sandbox, and how to mend that. It blocks."""

from pathlib import Path

from turngate.exec.disk import read_settings
from turngate.regex import lazy_regex

_REFUSED = lazy_regex("Permission denied|not permitted|No permissions")
_UBUNTU = (
    "AppArmor keeps it from using a user namespace, as on Ubuntu 24.04. Give bwrap its profile:"
    " `sudo apt install bubblewrap apparmor-profiles && sudo install -m 644"
    " /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/"
    " && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`."
    " That profile covers only /usr/bin/bwrap"
)
_CONTAINER = (
    "this container's seccomp or AppArmor profile forbids user namespaces or mounts. Start it with"
    " `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`, or, if the container"
    " is itself the sandbox, choose danger-full-access"
)
_ON_THE_HOST = (
    "The host's AppArmor restricts user namespaces too, by"
    " kernel.apparmor_restrict_unprivileged_userns"
)
_NO_NAMESPACES = (
    "the kernel allows no more user namespaces. Raise its limit with"
    " `sudo sysctl -w user.max_user_namespaces=15000`, and keep that in /etc/sysctl.d"
)
_ONLY_FOR_ROOT = (
    "the kernel keeps user namespaces for root. Allow them with"
    " `sudo sysctl -w kernel.unprivileged_userns_clone=1`, and keep that in /etc/sysctl.d"
)
_UNKNOWN = (
    "install your distribution's current bubblewrap package and allow it user namespaces, or,"
    " inside a container that is itself the sandbox, choose danger-full-access"
)


def sandbox_failure(cause: str, root: Path = Path("/")) -> str:
    """The message for what bubblewrap said as it failed, on the system that is in `root`."""
    return f"bubblewrap cannot make a sandbox here ({cause}): {_advice(cause, root)}"


def _advice(cause: str, root: Path) -> str:
    def setting(name: str) -> str:
        return read_settings(f"{root}/proc/sys/{name}").strip()

    if "max_*_namespaces" in cause or setting("user/max_user_namespaces") == "0":
        return _NO_NAMESPACES
    if not _REFUSED.search(cause):
        return _UNKNOWN
    if setting("kernel/unprivileged_userns_clone") == "0":
        return _ONLY_FOR_ROOT
    is_restricted = setting("kernel/apparmor_restrict_unprivileged_userns") == "1"
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return f"{_CONTAINER}. {_ON_THE_HOST}" if is_restricted else _CONTAINER
    return _UBUNTU if is_restricted else _UNKNOWN
