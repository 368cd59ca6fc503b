"""Recording the user's decision to trust a project. Nothing else grants trust."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from turngate.config.keys import join_key
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.protocol.config import ConfigEdit
from turngate.protocol.errors import RpcError


async def trust_project(
    loader: ConfigLoader,
    directory: str | os.PathLike[str],
    is_being_written: Callable[[str], bool] = lambda _: False,
) -> list[Path]:
    """Trust the project that holds `directory`, and `directory` too if it has settings of its own.

    Returns the folders that were recorded, the project's root first.
    """
    config = await loader.load(os.fspath(directory))
    folders = await asyncio.to_thread(_folders_to_trust, config, Path(directory))
    for folder in {*map(str, folders)}.difference(config.trusted_projects):
        if await asyncio.to_thread(is_being_written, folder):
            problem = f"a sandboxed command is running that can write {folder}; end it first"
            raise RpcError(problem, "folderInUse")
    keys = (join_key("projects", str(folder), "trust_level") for folder in folders)
    await loader.write([ConfigEdit(key, "trusted", "replace") for key in keys])
    return folders


def _folders_to_trust(config: Config, directory: Path) -> list[Path]:
    assert config.project_root
    if not directory.is_dir():
        raise RpcError(f"{directory} is not a folder", "notAFolder")
    real = directory.resolve()
    has_own = (real / ".codex").is_dir() or str(real) in config.settings.trust_levels
    return list(dict.fromkeys([config.project_root, real] if has_own else [config.project_root]))
