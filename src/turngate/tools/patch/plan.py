"""What a patch would do, as `planner.py` has worked it out."""

from dataclasses import dataclass
from pathlib import Path

from turngate.protocol.changes import FileUpdateChange
from turngate.tools.patch.entries import Edit


@dataclass(frozen=True)
class PatchPlan:
    """Each file's state before and after a patch, and what the user and the model are told."""

    edits: dict[Path, Edit]
    new_folders: list[Path]
    """Parents first."""
    origins: dict[Path, Path]
    """Where each moved file comes from."""
    changes: list[FileUpdateChange]
    summary: str

    @property
    def targets(self) -> list[Path]:
        """Every resolved path that applying would create, change or remove."""
        return [*self.new_folders, *self.edits]
