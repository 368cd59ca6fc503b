"""Which permission profile the layers choose, by `default_permissions` or `sandbox_mode`."""

from collections.abc import Sequence

from turngate.config.errors import ConfigError
from turngate.config.layer import Layer
from turngate.config.requirements import PROFILES

_KEYS = ("default_permissions", "sandbox_mode")
_ONLY_RESTRICTS = (
    "this file may only restrict here, so it cannot switch to or from a named permission profile;"
    " run `turngate trust` in the folder that you work in, or choose the profile there"
)


def overrule_projects(layers: Sequence[Layer], required: str | None) -> dict[str, list[str]]:
    """Keep projects from replacing a named profile that the user or the administrator chose.

    It takes their choices out of the layers, but for read-only. Gives them all, by that profile.
    """
    overruled: dict[str, list[str]] = {}
    for index, layer in enumerate(layers):
        if not (layer.is_projects and layer.gives_rights and (choice := _choice_of(layer))):
            continue
        name = standing_profile([each for each in layers[:index] if not each.is_projects], required)
        if not name or choice == name:
            continue
        overruled.setdefault(name, []).append(choice)
        for key in _KEYS:
            if choice != ":read-only" and key in layer.table:
                layer.ignore((key,), f"a project can only narrow your profile `{name}`")
    return overruled


def standing_profile(layers: Sequence[Layer], required: str | None) -> str | None:
    """The named profile whose denials hold, even if a stronger layer chooses a plain mode.

    Only the name of a built-in profile, from the user, puts an end to them.
    """
    for layer in reversed(layers):
        name: str | None = layer.table.get("default_permissions")
        if name and not (name in PROFILES and layer.is_projects):
            return None if name in PROFILES else name
    return None if required in PROFILES else required


def written_choice(layers: Sequence[Layer], known: Sequence[str]) -> str | None:
    """The choice of the strongest layer that makes one. It raises if that cannot be honoured."""
    choice = None
    problem = None
    for layer in layers:
        new = _choice_of(layer)
        if not new or (new == choice and not layer.gives_rights):
            continue
        key = "default_permissions" if "default_permissions" in layer.table else "sandbox_mode"
        if not layer.gives_rights and new != ":read-only" and {new, choice} - {None, *PROFILES}:
            problem = layer, key, _ONLY_RESTRICTS
        elif new not in known:
            problem = layer, key, f"there is no profile `{new}`; choose from {', '.join(known)}"
        else:
            problem = None
        choice = new
    if problem:
        layer, key, advice = problem
        raise ConfigError(layer.place((key,)), advice)
    return choice


def _choice_of(layer: Layer) -> str | None:
    """The profile that a layer chooses: a named one, or else the stricter of its two keys."""
    profile: str | None = layer.table.get("default_permissions")
    if profile and profile not in PROFILES:
        return profile
    mode = layer.table.get("sandbox_mode")
    return next((name for name in PROFILES if name == profile or PROFILES[name] == mode), None)
