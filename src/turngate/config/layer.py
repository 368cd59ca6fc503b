"""One source of settings, put into the form in which layers are merged."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from turngate.config.document import TomlDocument
from turngate.config.errors import ConfigError
from turngate.config.keys import KeyPath, join_key
from turngate.config.tables import (
    leaves,
    lookup,
    merged,
    nested,
    replaced,
    version_of,
    without_nulls,
)
from turngate.protocol.config import (
    ConfigLayer,
    ConfigWarning,
    LayerMetadata,
    LayerSource,
    ProjectSource,
    TextPosition,
    TextRange,
)
from turngate.protocol.wire import Json
from turngate.user_home import expand_home

T = TypeVar("T")

_NOT_FOR_PROJECTS = (
    *("model_provider", "model_providers", "openai_base_url", "chatgpt_base_url", "notify", "otel"),
    *("profile", "profiles", "projects", "project_root_markers", "apps_mcp_product_sku"),
    *("environments", "responses_api_metadata", "experimental_realtime_ws_base_url"),
    *("experimental_realtime_webrtc_call_base_url", "sandbox_reveal", "oss_provider"),
)
_WEB_SEARCH_KEYS = ("allowed_domains", "context_size", "location")
_TABLES_OF_TABLES = ("model_providers", "projects", "profiles", "permissions")
_OFTEN_MISPLACED = {"approval_policy", "sandbox_mode", "default_permissions", "model_provider"}
_OFTEN_MISPLACED |= {"model", "model_reasoning_effort", "developer_instructions"}
_MAY_HOLD_THEM = {"profiles", "agents", "apps", "plugins", "desktop", "auto_review", "env", "set"}


class Layer:
    """The settings of one file, profile or set of overrides, and the warnings about them.

    `raw` is the table at `under` in `document`. With no document, it holds overrides.
    """

    def __init__(
        self,
        source: LayerSource,
        raw: Json,
        document: TomlDocument | None = None,
        *,
        under: KeyPath = (),
        is_clients: bool = False,
    ) -> None:
        self.source = source
        self.is_projects = isinstance(source, ProjectSource)
        self.raw = raw
        self.document = document
        self._under = under
        self.metadata = LayerMetadata(source, version_of(raw))
        self.table: Json = {}
        """What takes effect: nothing until `enable`."""
        self.disabled_reason: str | None = None
        self.is_inherited = False
        """Whether it is inherited from a project around this one, and so gives no right."""
        self.gives_rights = True
        """False if it is inherited, or nobody vouches for it, even where nothing was held back."""
        self.is_clients = is_clients
        """Whether it is the `config` that a client gave for a thread."""
        self.is_users = False
        """Whether one of a team's users wrote it, so that it holds only the keys open to them."""
        self.closed_keys: list[KeyPath] = []
        """The keys that were dropped from it for that reason."""
        self.held_back = False
        """Whether a part of it waits for the user's trust."""
        self.warnings: list[ConfigWarning] = []
        self.key_warnings: dict[KeyPath, ConfigWarning] = {}
        """Those of the warnings that say why a key has no effect."""

    def enable(self, folder: Path, user: Path) -> None:
        """Put the layer into effect. Relative paths start at `folder`, and `~` is `user`."""
        self.table = self.raw
        if self.is_projects:
            for key in _NOT_FOR_PROJECTS:
                if key in self.table:
                    self.ignore((key,), "a project cannot set it; move it to your own config")
        self._ignore_misplaced()
        if self.table.get("approval_policy") == "on-failure":
            self.table = replaced(self.table, ("approval_policy",), "on-request")
        if (search := lookup(self.table, ("tools", "web_search"))) is not None:
            # Clients refuse the old `true` here, and any key that strays in.
            known = {key: lookup(search, (key,)) for key in _WEB_SEARCH_KEYS}
            self.table = replaced(self.table, ("tools", "web_search"), without_nulls(known) or None)
        self._anchor_paths(folder, user)

    def inherit(self, restrictions: Json) -> None:
        """Keep only these settings, since the layer belongs to a project around this one."""
        self.table = restrictions
        self.is_inherited = True
        self.gives_rights = False

    def hold_back(self, kept: Json, warning: ConfigWarning) -> None:
        """Keep only these settings, since nobody vouches for the file. Warn if it had others."""
        if kept != self.table:
            self.held_back = True
            self.warnings.append(warning)
        self.table = kept
        self.gives_rights = False

    def confine(self, kept: Json, closed_keys: list[KeyPath]) -> None:
        """Keep only these settings, since one of a team's users wrote the layer."""
        self.table = kept
        self.closed_keys = closed_keys
        self.is_users = True

    def place(self, key: KeyPath) -> str:
        """Where a key is set: the file and the line, or `overrides`."""
        if not self.document:
            return "overrides"
        return f"{self.document.path}:{self.document.line_of((*self._under, *key))}"

    def listed(self) -> ConfigLayer:
        """The layer as `config/read` gives it."""
        return ConfigLayer(self.source, self.metadata.version, self.raw, self.disabled_reason)

    def _ignore_misplaced(self) -> None:
        if not isinstance(self.table.get("hooks", {}), dict):
            self.ignore(("hooks",), "it must be a table of events, as in [[hooks.Stop]]")
        for name in _TABLES_OF_TABLES:
            entries = self.table.get(name)
            if isinstance(entries, dict):
                for key in [key for key, entry in entries.items() if not isinstance(entry, dict)]:
                    self.ignore((name, key), f"only tables belong directly in [{name}]")
        for path, _ in leaves(self.table):
            meant = path[-1].lower().replace("-", "_")
            if len(path) == 1 and meant != path[0] and meant in _OFTEN_MISPLACED:
                self.warn(path, f"write `{meant}`")
            elif len(path) > 1 and path[-1] in _OFTEN_MISPLACED and not _MAY_HOLD_THEM & {*path}:
                self.warn(path, f"to set `{meant}`, move it above the first [table]")

    def ignore(self, key: KeyPath, advice: str) -> None:
        self.warn(key, advice)
        self.table = replaced(self.table, key, None)

    def warn(self, key: KeyPath, advice: str) -> None:
        place = self.place(key)
        warning = ConfigWarning(f"{place}: `{join_key(*key)}` has no effect: {advice}")
        if self.document:
            start = TextPosition(int(place.rpartition(":")[2]), 1)
            warning.path = str(self.document.path)
            warning.range = TextRange(start, start)
        self.warnings.append(warning)
        self.key_warnings[key] = warning

    def _anchor_paths(self, folder: Path, user: Path) -> None:
        def anchored(value: Any) -> Any:
            if isinstance(value, list):
                return [anchored(each) for each in value]
            if isinstance(value, dict) and "path" in value:
                return value | {"path": anchored(value["path"])}
            if not isinstance(value, str) or not value:
                return value  # the type check reports it
            return os.path.normpath(folder / expand_home(value, user))

        for path, value in list(leaves(self.table)):
            match path:
                case (
                    ("sandbox_workspace_write", "writable_roots")
                    | ("skills", "config")
                    | ("model_catalog_json" | "model_instructions_file",)
                    | ("model_providers", _, "auth", "cwd")
                    | ("agents", _, "config_file")
                ):
                    self.table = replaced(self.table, path, anchored(value))


def merged_table(layers: Iterable[Layer]) -> Json:
    """What the layers, weakest first, set together."""
    return merged(*(layer.table for layer in layers))


def origin_of(layers: Sequence[Layer], key: KeyPath) -> Layer | None:
    """The strongest layer that sets the key."""
    return next((each for each in reversed(layers) if lookup(each.table, key) is not None), None)


def convert(layers: Sequence[Layer], shape: type[T]) -> T:
    """Merge the layers, weakest first, and check them. An error names the line at fault."""
    table = merged_table(layers)
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        message = str(error)

    def fails_alike(key: KeyPath) -> bool:
        try:
            msgspec.convert(nested(key, lookup(table, key)), shape)
        except msgspec.ValidationError as error:
            return str(error) == message
        return False

    # The library's message does not name a table's keys, so narrow the fault down by trial.
    key: KeyPath = ()
    while isinstance(node := lookup(table, key), dict):
        deeper = next(filter(fails_alike, ((*key, name) for name in node)), None)
        if not deeper:
            break
        key = deeper
    place = (origin_of(layers, key) or layers[-1]).place(key)
    raise ConfigError(place, f"`{join_key(*key)}`: {message.partition(' - at `')[0]}")
