"""Narrows the command's import path to what is installed, so that no workspace is on it."""

import os
import sys

_SITE_FOLDERS = ("site-packages", "dist-packages")


def keep_installed_only() -> None:
    """Drop what `python -m`, `PYTHONPATH` or a project's editable install has added.

    A sandboxed command could write a module there, and turngate imports its parts on first use.
    The folder that turngate came from stays, since `pip install --target` puts all it needs there.
    """
    if (for_commands := os.environ.pop("TURNGATE_PYTHONPATH", None)) is not None:
        os.environ["PYTHONPATH"] = for_commands  # scripts/turngate has set it aside
    libraries = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    own = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    sys.path[:] = [
        entry
        for entry in sys.path
        if entry.startswith(libraries)
        or os.path.basename(entry) in _SITE_FOLDERS
        or os.path.abspath(entry) == own
    ]
