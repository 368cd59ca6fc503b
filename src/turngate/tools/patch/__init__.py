"""Patches in the `*** Begin Patch` format: planned, approved, then applied. Each step blocks.

`planner` is half of the package, so its names load on first use.
"""

import importlib
from typing import TYPE_CHECKING

from turngate.tools.patch.apply import apply_plan
from turngate.tools.patch.diff import FileDiff, TurnDiff
from turngate.tools.patch.entries import MAX_FILE_BYTES, Edit, Entries, FileState
from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.from_unified import in_patch_format
from turngate.tools.patch.parse import (
    FileSection,
    Replacement,
    ScriptedPatch,
    parse_patch,
    patch_in_command,
    replacement_in,
    whole_file,
)
from turngate.tools.patch.plan import PatchPlan
from turngate.tools.patch.recovery import PatchRecovery
from turngate.tools.patch.text import as_shown, is_binary, split_text
from turngate.tools.patch.undo import name_files
from turngate.tools.patch.unified import unified_hunks

if TYPE_CHECKING:
    from turngate.tools.patch.planner import MAX_SECTIONS, MAX_TOTAL_BYTES, plan_edits, plan_patch
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.planner"), name)


__all__ = [
    "MAX_FILE_BYTES",
    "MAX_SECTIONS",
    "MAX_TOTAL_BYTES",
    "Edit",
    "Entries",
    "FileDiff",
    "FileSection",
    "FileState",
    "PatchError",
    "PatchPlan",
    "PatchRecovery",
    "Replacement",
    "ScriptedPatch",
    "TurnDiff",
    "apply_plan",
    "as_shown",
    "in_patch_format",
    "is_binary",
    "name_files",
    "parse_patch",
    "patch_in_command",
    "plan_edits",
    "plan_patch",
    "replacement_in",
    "split_text",
    "unified_hunks",
    "whole_file",
]
