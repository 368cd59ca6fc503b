"""Keeps out of git what the user kept out of it. Such a file may hold a secret anywhere."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from turngate.exec.git import Git
from turngate.importer.paths import ImportPaths
from turngate.importer.plan import ImportStep
from turngate.repository import is_repository

_NEVER_SHARED = ("settings.local.json", ".claude.json")
_IGNORED = ("--others", "--ignored", "--exclude-standard")


async def keep_from_git(paths: ImportPaths, step: ImportStep, git: Git) -> str | None:
    """Have git ignore what a step writes if a source is private. Returns why, if it cannot."""
    if not paths.cwd or not (sources := await git.filesystem.run(_sources, step)):
        return None
    in_git = await git.filesystem.run(is_repository, paths.root)
    if not any(each.name in _NEVER_SHARED for each in sources) and not (
        in_git and await _lists(git, paths.root, sources, kinds=_IGNORED)
    ):
        return None
    targets = {
        path: await git.filesystem.run(paths.writable, path) for path in _targets(paths, step)
    }
    for path, real in targets.items():
        if in_git and await _lists(git, paths.root, [real], kinds=["--cached"]):
            return f"it is private, and git tracks {path}; add it in {paths.home.root} by hand"
    for real in targets.values():
        await git.filesystem.run(_ignore, real)
    return None


def _sources(step: ImportStep) -> list[Path]:
    """The files that a step draws on or copies, and those that their links lead to."""
    files = step.work if isinstance(step.work, list) else []
    named = [*step.sources, *(each.content for each in files if isinstance(each.content, Path))]
    return list({*named, *(Path(os.path.realpath(each)) for each in named)})


def _targets(paths: ImportPaths, step: ImportStep) -> list[Path]:
    """The files that a step writes, or the folder of its skill."""
    if not isinstance(step.work, list):
        return [paths.config]
    folder = step.work[-1].path.parent
    return [folder] if folder.parent == paths.skills else [each.path for each in step.work]


async def _lists(git: Git, folder: Path, files: Sequence[Path], *, kinds: Sequence[str]) -> bool:
    """Whether `git ls-files` names any of these files."""
    words = "--literal-pathspecs", "ls-files", *kinds, "--", *map(str, files)
    return bool(await git.run(folder, *words))


def _ignore(path: Path) -> None:
    """Add a path to the .gitignore beside it, unless the deciding line there already ignores it.

    Git reads no .gitignore that is a link, so none is followed.
    """
    rule = b"/" + re.sub(rb"[^\w.-]", b"?", os.fsencode(path.name))
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(path.with_name(".gitignore"), flags, 0o666), "r+b") as file:
        old = file.read()
        deciding = [line for line in old.splitlines() if line == rule or line.startswith(b"!")]
        if deciding[-1:] != [rule]:
            file.write((b"\n" if old and not old.endswith(b"\n") else b"") + rule + b"\n")
