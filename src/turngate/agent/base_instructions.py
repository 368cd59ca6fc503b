"""The file that `model_instructions_file` names, which takes the place of our own instructions."""

import os
from pathlib import Path

from turngate.config.document import MAX_BYTES
from turngate.config.errors import ConfigError
from turngate.exec.disk import read_resolved
from turngate.tools.context import TurnContext


async def instructions_from_file(context: TurnContext) -> str | None:
    """The file's text, or None if there is no such setting. Ours never stand in for a bad file."""
    path = context.config.settings.model_instructions_file
    if not path:
        return None
    try:
        filesystem = context.config.filesystem_for("model_instructions_file")
        return await filesystem.run(_read, Path(path), context)
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path} (model_instructions_file)", problem) from None


def _read(path: Path, context: TurnContext) -> str:
    real = Path(os.path.realpath(path))
    if not (_is_users_choice(path, context) or context.reading_sandbox.may_read(real)):
        raise ValueError("it leads to a file that is hidden from the model")
    data = read_resolved(str(real), MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"larger than {MAX_BYTES >> 20} MiB")
    if b"\0" in data:
        raise ValueError("not UTF-8; save the file as UTF-8")
    if not (text := "\n".join(data.decode("utf-8-sig", "replace").splitlines()).strip()):
        raise ValueError("the file is empty")
    return text


def _is_users_choice(path: Path, context: TurnContext) -> bool:
    """Whether the user named this very file. Outside the home, a command may have made a link."""
    if context.config.is_from_project("model_instructions_file"):
        return False
    if context.filesystem.is_enclosed:  # the admin's file, which no user's command can reach
        return True
    links = filter(os.path.islink, (path, *path.parents))
    return path.is_relative_to(context.home.root) or not any(links)
