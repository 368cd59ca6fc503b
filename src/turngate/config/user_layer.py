"""A team's user's own layer: where it stands among the admin's, and what they see of those."""

from collections.abc import Sequence
from typing import NamedTuple

from turngate.config.document import TomlDocument
from turngate.config.home import Home
from turngate.config.layer import Layer, merged_table
from turngate.config.resolved import Config
from turngate.config.tables import dotted_keys, leaves, lookup, merged, nested, version_of
from turngate.config.unused import is_used
from turngate.config.user_keys import refusal_text, visible_part
from turngate.principal import Principal
from turngate.protocol.config import (
    ConfigLayer,
    ConfigReadResult,
    LayerMetadata,
    SystemSource,
    UserSource,
)
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import Json


class UserLayer(NamedTuple):
    """A user, and the settings that the store has for them."""

    user: Principal
    document: TomlDocument
    private_home: Home


def check_thread_config(config: Config, given: Json) -> None:
    """Refuse a closed key in the `config` that a user has just given. An unused one only drops."""
    names = {key.partition(".")[0].strip("\"'") for key in given}
    for layer in config.layers:
        for key in layer.closed_keys if layer.is_clients else ():
            if key[0] in names and is_used(key):
                raise RpcError(refusal_text(key), "adminsOnly")


def as_read_by_user(config: Config, table: Json, *, include_layers: bool) -> ConfigReadResult:
    """What `config/read` gives a user of `table`: all that is theirs, and none of the secrets."""
    own = merged_table(layer for layer in config.layers if layer.is_users)
    shown = [(path, value) for path, value in leaves(own) if lookup(table, path) == value]
    table = merged(visible_part(table), *(nested(path, value) for path, value in shown))
    layers = list(map(_listed, config.layers))
    origins: dict[str, LayerMetadata] = {}
    for layer, listed in zip(config.layers, layers, strict=True):
        metadata = LayerMetadata(listed.name, listed.version)
        origins |= dict.fromkeys(_decided_by(config, layer, listed.config), metadata)
    return ConfigReadResult(table, origins, layers[::-1] if include_layers else None)


def _listed(layer: Layer) -> ConfigLayer:
    if layer.is_users:
        return layer.listed()
    source = layer.source
    shown = visible_part(layer.raw)
    name = SystemSource(source.file) if isinstance(source, UserSource) else source
    # The hash of the whole would let a user test guesses of a secret.
    return ConfigLayer(name=name, version=version_of(shown), config=shown, disabled_reason=None)


def _decided_by(config: Config, layer: Layer, shown: Json) -> Sequence[str]:
    """The dotted keys of `shown` that this layer decides."""
    keys = (key for path, value in leaves(shown) for key in dotted_keys(path, value))
    return [key for key in keys if config.origins.get(key) is layer.metadata]
