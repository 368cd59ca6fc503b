"""Patches in the `*** Begin Patch` format: planned, approved, then applied. Each step blocks."""

from turngate.tools.patch.apply import apply_plan
from turngate.tools.patch.diff import FileDiff, TurnDiff
from turngate.tools.patch.entries import MAX_FILE_BYTES
from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.from_unified import in_patch_format
from turngate.tools.patch.parse import (
    FileSection,
    Replacement,
    parse_patch,
    patch_in_command,
    replacement_in,
    whole_file,
)
from turngate.tools.patch.plan import PatchPlan, plan_patch
from turngate.tools.patch.recovery import PatchRecovery
from turngate.tools.patch.search import as_shown
from turngate.tools.patch.text import is_binary, split_text

__all__ = [
    "MAX_FILE_BYTES",
    "FileDiff",
    "FileSection",
    "PatchError",
    "PatchPlan",
    "PatchRecovery",
    "Replacement",
    "TurnDiff",
    "apply_plan",
    "as_shown",
    "in_patch_format",
    "is_binary",
    "parse_patch",
    "patch_in_command",
    "plan_patch",
    "replacement_in",
    "split_text",
    "whole_file",
]
