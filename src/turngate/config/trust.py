"""Recording the user's decision to trust a project. Nothing else grants trust."""

import os
from pathlib import Path

from turngate.config.loader import ConfigLoader
from turngate.config.overrides import join_key
from turngate.protocol.config import ConfigEdit
from turngate.protocol.errors import RpcError


async def trust_project(loader: ConfigLoader, directory: str | os.PathLike[str]) -> Path:
    """Trust the project that holds `directory`, and return its root."""
    root = (await loader.load(os.fspath(directory))).project_root
    assert root
    if not os.path.isdir(directory):  # noqa: ASYNC240  (the load has just looked at it)
        raise RpcError(f"{directory} is not a folder", "notAFolder")
    key = join_key("projects", str(root), "trust_level")
    await loader.write([ConfigEdit(key, "trusted", "replace")])
    return root
