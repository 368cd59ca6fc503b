"""A config write: read, edit, check and replace the files under a lock that servers share."""

import codecs
import contextlib
import io
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turngate.config.document import MAX_BYTES, TomlDocument, read_file
from turngate.config.editing import rewrite
from turngate.config.errors import ConfigError, refused_write
from turngate.config.home import Home
from turngate.config.hook_trust import with_hashes_split
from turngate.config.keys import KeyPath, split_key
from turngate.config.layer import origin_of
from turngate.config.requirements import SANDBOX_MODES
from turngate.config.resolved import Config
from turngate.config.routing import apply_edit, edit_table
from turngate.config.stack import LayerStack, user_version
from turngate.config.tables import leaves, lookup, nested, version_of, without_nulls
from turngate.disk import locked, replacing
from turngate.protocol.config import ConfigEdit, ConfigWriteResult, LayerMetadata, Overridden
from turngate.protocol.errors import INTERNAL_ERROR, RpcError
from turngate.protocol.wire import Json

if TYPE_CHECKING:
    from turngate.config.user_layer import UserLayer

LOCK_SECONDS = 10
MAX_EDITS = 1000
MAX_USER_CHARS = 256 << 10


def write_edits(
    home: Home,
    overrides: Mapping[str, Any],
    edits: Sequence[ConfigEdit],
    *,
    file_path: str | None,
    expected_version: str | None,
) -> ConfigWriteResult:
    """Apply all the edits to the user's files, or raise and change nothing. It blocks."""
    named = Path(os.path.realpath(file_path)) if file_path and "\0" not in file_path else None
    if file_path and named not in (home.config.resolve(), home.own_config.resolve()):
        raise _not_writable(home.config)
    with _locked(home):
        old = [TomlDocument(path, read_file(path)) for path in (home.config, home.own_config)]
        _check_batch(edits, expected_version, user_version(old[0], old[1]))
        with _refusing_faults():
            edits = with_hashes_split(edits)
            keys = [_writable_key(edit.key_path) for edit in edits]
            new = _edited(old, keys, edits, only_own=named == home.own_config.resolve())
            config = LayerStack(home, {each.path: each for each in new}).resolve(None, overrides)
            if overrides:  # they must not hide a value that the next start would fail on
                _check_alone(home, old, new)
        _check_requirements(config, keys, edits)
        changed = [each for each, was in zip(new, old, strict=True) if each is not was]
        _save(changed)
    hidden = _overridden(config, keys, new)
    file = (changed[0].path if changed else home.config).resolve()
    return _result(user_version(new[0], new[1]), file, hidden)


def edit_user_layer(
    home: Home,
    overrides: Mapping[str, Any],
    edits: Sequence[ConfigEdit],
    *,
    layer: "UserLayer",
    file_path: str | None,
    expected_version: str | None,
) -> tuple[str, ConfigWriteResult]:
    """The text of a team's user's layer after the edits, which the caller stores. It blocks."""
    from turngate.config.saved_rules import SavedRulesSection
    from turngate.config.user_keys import refusal_text

    old = layer.document
    # A client that builds the path from `codexHome` means the user's own settings too.
    if file_path and Path(file_path) not in (old.path, home.config, home.own_config):
        raise _not_writable(old.path)
    _check_batch(edits, expected_version, version_of(old.table))
    with _refusing_faults():
        edits = with_hashes_split(edits)
        keys = [_writable_key(edit.key_path) for edit in edits]
        _, new = _edited([TomlDocument(old.path, None), old], keys, edits, only_own=True)
        if len(new.text) > MAX_USER_CHARS:
            raise ValueError(f"a user's settings hold at most {MAX_USER_CHARS} characters")
        config = LayerStack(home, user_layer=layer._replace(document=new)).resolve(None, overrides)
        config.section(SavedRulesSection)
    own = next(each for each in config.layers if each.document is new)
    for closed in own.closed_keys:
        if lookup(new.table, closed) != lookup(old.table, closed):
            raise refused_write(refusal_text(closed), "configRequirementReadonly")
    _check_requirements(config, keys, edits)
    hidden = _overridden(config, keys, [new])
    if hidden:  # by the managed file, whose value and hash may give a secret away
        hidden = Overridden(hidden.message, LayerMetadata(hidden.overriding_layer.name, ""), None)
    return new.text, _result(version_of(new.table), old.path, hidden)


def _result(version: str, file: Path, hidden: Overridden | None) -> ConfigWriteResult:
    return ConfigWriteResult(
        status="okOverridden" if hidden else "ok",
        version=version,
        file_path=str(file),
        overridden_metadata=hidden,
    )


def _not_writable(allowed: Path) -> RpcError:
    message = f"Only writes to the user config are allowed: {allowed}"
    return refused_write(message, "configLayerReadonly")


def _check_batch(edits: Sequence[ConfigEdit], expected_version: str | None, version: str) -> None:
    if len(edits) > MAX_EDITS:
        raise refused_write(f"a batch holds at most {MAX_EDITS} edits")
    if expected_version not in (None, version):
        message = "Configuration was modified since last read. Read it again and retry."
        raise refused_write(message, "configVersionConflict")


@contextlib.contextmanager
def _refusing_faults() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise refused_write(str(error)) from None
    except ConfigError as error:
        raise refused_write(f"Invalid configuration: {error.place}: {error.problem}") from None


@contextlib.contextmanager
def _locked(home: Home) -> Iterator[None]:
    try:
        with locked(home.make_state() / "config.lock", seconds=LOCK_SECONDS):
            yield
    except TimeoutError:
        message = f"another server has been writing {home.config} for {LOCK_SECONDS} s; retry"
        raise RpcError(message, "configLocked", INTERNAL_ERROR) from None
    except OSError as error:
        message = f"could not write the configuration in {home.root}: {error}"
        raise RpcError(message, "configWriteFailed", INTERNAL_ERROR) from None


def _writable_key(key_path: str) -> KeyPath:
    key = split_key(key_path)
    if key[0] in ("profile", "profiles"):
        raise ValueError(f"`{key[0]}` cannot be written; use --profile NAME with NAME.config.toml")
    return key


def _edited(
    old: list[TomlDocument], keys: list[KeyPath], edits: Sequence[ConfigEdit], only_own: bool
) -> list[TomlDocument]:
    shared, own = (document.table for document in old)
    for key, edit in zip(keys, edits, strict=True):
        value = without_nulls(edit.value)
        _check_value(value, in_list=False)
        if only_own:
            own = edit_table(own, key, value, strategy=edit.merge_strategy)
        else:
            shared, own = apply_edit(
                shared, own, key=key, value=value, strategy=edit.merge_strategy
            )
    return [rewritten(table, was) for table, was in zip((shared, own), old, strict=True)]


def _check_value(value: Any, in_list: bool) -> None:
    if value is None and in_list:
        raise ValueError("a list cannot hold null in TOML")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{value} does not fit in a TOML integer")
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_value(each, in_list=True)


def rewritten(table: Json, old: TomlDocument) -> TomlDocument:
    """The document `old`, rewritten to hold `table` with as few changes as can be."""
    if (text := rewrite(old.text, old.table, table)) == old.text:
        return old
    mark = codecs.BOM_UTF8 if (old.content or b"").startswith(codecs.BOM_UTF8) else b""
    content = mark + text.encode()
    if len(content) > MAX_BYTES:
        raise ValueError(f"{old.path} would be larger than {MAX_BYTES >> 20} MiB")
    new = TomlDocument(old.path, content)
    if version_of(sorted(leaves(new.table))) != version_of(sorted(leaves(table))):
        raise ValueError(f"this edit would change other settings; make it in {old.path} by hand")
    return new


def _check_alone(home: Home, old: list[TomlDocument], new: list[TomlDocument]) -> None:
    """Raise if the new files would fail without the overrides, and the old ones did not."""
    try:
        LayerStack(home, {each.path: each for each in old}).resolve(None)
    except ConfigError:
        return  # the files already rely on the overrides
    LayerStack(home, {each.path: each for each in new}).resolve(None)


def _check_requirements(config: Config, keys: list[KeyPath], edits: Sequence[ConfigEdit]) -> None:
    requirements = config.requirements
    policies = requirements.approval_policies
    reviewers = requirements.rules.allowed_approvals_reviewers
    modes = list(filter(requirements.allows_sandbox, SANDBOX_MODES))
    profiles = list(filter(config.sandbox.allows_profile, config.sandbox.profile_ids))
    choices: dict[KeyPath, Sequence[object] | None] = {
        ("approval_policy",): policies,
        ("approvals_reviewer",): reviewers,
        ("sandbox_mode",): modes,
        ("default_permissions",): profiles,
    }
    choices |= {path: [pinned] for path, pinned in leaves(requirements.pinned)}
    for key, edit in zip(keys, edits, strict=True):
        for path, written in leaves(nested(key, edit.value)):
            allowed = choices.get(path)
            if written is not None and allowed is not None and written not in allowed:
                message = requirements.refusal(".".join(path), written).message
                raise refused_write(message, "configRequirementReadonly")


def _overridden(
    config: Config, keys: list[KeyPath], files: list[TomlDocument]
) -> Overridden | None:
    """The stronger layer that hides what was written at one of the keys, if there is one."""
    user = [each for each in config.layers if any(each.raw is file.table for file in files)]
    stronger = config.layers[config.layers.index(user[-1]) + 1 :]
    for key, layer in itertools.product(keys, stronger):
        for path, _ in leaves(lookup(layer.table, key), key):
            winner = origin_of(stronger, path)
            writer = origin_of(user, path)
            if not winner or (path != key and not writer):
                continue
            if not writer or lookup(writer.table, path) != lookup(winner.table, path):
                by = winner.place(path) if winner.document else "session flags"
                return Overridden(f"Overridden by {by}", winner.metadata, lookup(config.table, key))
    return None


def _save(documents: list[TomlDocument]) -> None:
    """Replace the files, but only once all are written in full, so a full disk changes none."""
    with contextlib.ExitStack() as drafts:
        for document in reversed(documents):  # the stack ends in the opposite order
            target = document.path.resolve()
            content = io.BytesIO(document.content or b"")
            drafts.enter_context(replacing(target, content, None if target.exists() else 0o600))
