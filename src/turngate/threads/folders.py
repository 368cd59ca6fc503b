"""Notices that a thread's folder has been renamed or removed, so that no tool makes it anew."""

import stat
from collections.abc import Iterable
from pathlib import Path

from turngate.exec.files import Files, real_path
from turngate.text import encodable
from turngate.threads.settings import Settings


def gone_folders(settings: Settings, files: Files) -> list[Path]:
    """The real paths of those folders of the workspace that are missing. It blocks."""
    folders = dict.fromkeys([settings.cwd, *settings.workspace_roots])
    reals = (real_path(files, folder) for folder in folders) if settings.has_workspace else ()
    return [folder for folder in reals if _is_gone(folder, files)]


def gone_notice(folders: Iterable[Path]) -> str:
    """What the user is told."""
    names = " and ".join(map(encodable, folders))
    return (
        f"This thread works in {names}, which is gone. Nothing can be run or written there."
        " Put the folder back, or resume the thread in another one."
    )


def _is_gone(folder: Path, files: Files) -> bool:
    try:
        status = files.stat(folder)
        mode = status.mode if status else 0
        # While a command runs, its sandbox may hold a missing project's name with an empty folder.
        is_stand_in = bool(mode & stat.S_ISVTX) and not mode & stat.S_IWOTH
        return not stat.S_ISDIR(mode) or (is_stand_in and not files.list_folder(folder))
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        return False  # whatever uses it will name the cause
