"""`[[skills.config]]`: entries that turn skills off and on. The last one that fits decides."""

import contextlib
import os
from collections.abc import Iterable

import msgspec

from turngate.config.layer import Layer, convert
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.config.settings import SkillSettings, SkillSwitch
from turngate.config.tables import lookup
from turngate.filesystem import Filesystem
from turngate.protocol.config import ConfigEdit, UserSource
from turngate.protocol.errors import RpcError

_KEY = ("skills", "config")
_WRITE_ATTEMPTS = 10


class _SkillsOnly(msgspec.Struct):
    """The part of a layer that is checked before its switches are rewritten."""

    skills: SkillSettings = msgspec.field(default_factory=SkillSettings)


def listed_path(path: str) -> str:
    """The path by which a skill is listed, from any path to its file or its folder."""
    with contextlib.suppress(ValueError):  # a NUL, which no skill's path has
        return os.path.realpath(f"{path}/SKILL.md" if os.path.isdir(path) else path)
    return path


def skill_switches(config: Config) -> list[SkillSwitch]:
    """The switches of all layers, weakest first, so that no project undoes the user's."""
    return _switches(config.layers)


def _switches(layers: Iterable[Layer]) -> list[SkillSwitch]:
    switches = []
    for layer in layers:
        if entries := lookup(layer.table, _KEY):
            with contextlib.suppress(msgspec.ValidationError):  # the strongest list is checked
                switches += msgspec.convert(entries, list[SkillSwitch])
    return switches


async def write_switch(loader: ConfigLoader, wanted: SkillSwitch, filesystem: Filesystem) -> bool:
    """Record a switch in the user's configuration, and return whether the skill is on then."""
    for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
        edit, version = await filesystem.run(_edit, await loader.load(), wanted)
        try:
            await loader.write([edit], None, version)
            break
        except RpcError as error:
            # Another server has written since the list was read.
            if error.reason != "configVersionConflict" or not attempts_left:
                raise
    switches = skill_switches(await loader.load())
    with filesystem.entered():
        fitting = [each for each in switches if _same_skill(each, wanted)]
    return fitting[-1].enabled if fitting else True


def _edit(config: Config, wanted: SkillSwitch) -> tuple[ConfigEdit, str]:
    own = [
        layer
        for layer in config.layers
        if isinstance(layer.source, UserSource) and not layer.source.profile
    ]
    own = [layer for layer in own if layer.is_users or not config.user]
    layer = next((each for each in reversed(own) if lookup(each.raw, _KEY) is not None), own[0])
    switches = convert([layer], _SkillsOnly).skills.config
    # Paths are compared in their absolute form, and written back as the user spelt them.
    pairs = zip(lookup(layer.raw, _KEY) or (), switches, strict=True)
    kept = [(written, switch) for written, switch in pairs if not _same_skill(switch, wanted)]
    weaker = _switches(config.layers[: config.layers.index(layer)])
    # On is the default. It takes an entry only to beat one that may fit the same skill.
    contested = any(
        not each.enabled and (_same_skill(each, wanted) or bool(each.name) != bool(wanted.name))
        for each in (*weaker, *(switch for _, switch in kept))
    )
    entries = [written for written, _ in kept]
    if contested or not wanted.enabled:
        selector = {"name": wanted.name} if wanted.name else {"path": wanted.path}
        entries.append({**selector, "enabled": wanted.enabled})
    return ConfigEdit(".".join(_KEY), entries or None, "replace"), layer.metadata.version


def _same_skill(switch: SkillSwitch, wanted: SkillSwitch) -> bool:
    if wanted.name:
        return switch.name == wanted.name
    return bool(switch.path) and listed_path(switch.path or "") == wanted.path
