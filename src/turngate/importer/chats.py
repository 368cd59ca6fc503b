"""Finds chat histories, and the folder that each was held in. All of it blocks."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from turngate.importer.paths import ImportPaths
from turngate.importer.plan import ImportPlan, Reported
from turngate.importer.transcript import TOO_LONG, UNREADABLE, ChatFile, Position, stamp_of
from turngate.protocol.imports import DetectParams, ImportableSession

MAX_AGE_DAYS = 30
MAX_SESSIONS = 50
_TITLE_BYTES = 64 << 10
_TITLE_BATCHES = 10
_EMPTY = "it holds no message"


def recent_chats(
    plan: ImportPlan, params: DetectParams, *, stamps: Mapping[str, str | None], reported: Reported
) -> tuple[list[ImportableSession], int]:
    """The chats with something new, newest first, and how many more the limits hide."""
    paths = plan.paths
    changed = []
    days = MAX_AGE_DAYS if params.max_session_age_days is None else params.max_session_age_days
    most = MAX_SESSIONS if params.max_sessions is None else params.max_sessions
    for project in paths.entries(paths.folder / "projects"):
        with plan.trying(project):
            for path in _files(paths, project):
                with plan.trying(path):
                    real = chat_path(paths, str(path))
                    status = os.stat(real)
                    if stamps.get(real) != stamp_of(status):
                        unfinished = stamps.get(real, "") is None
                        changed.append((unfinished, status.st_mtime, real, path))
    sessions: list[ImportableSession] = []
    for index, (unfinished, modified, real, path) in enumerate(sorted(changed, reverse=True)):
        if len(sessions) >= most or (time.time() - modified > days * 86400 and not unfinished):
            return sessions, len(changed) - index
        try:
            cwd, title = folder_and_title(paths, real)
            sessions.append(ImportableSession(str(path), cwd, title))
        except (OSError, ValueError) as error:
            plan.leave_out(path, error)
            if str(error) != _EMPTY and (None, plan.omissions[-1].message) not in reported:
                # It is listed all the same, so that its import says what is wrong.
                sessions.append(ImportableSession(str(path), str(path.parent)))
    return sessions, 0


def chat_path(paths: ImportPaths, path: str) -> str:
    """The real path of a chat history, which is its key in the ledger."""
    projects = paths.readable(paths.folder / "projects")
    real = paths.readable(Path(path))
    if not (real.is_relative_to(projects) and real.suffix == ".jsonl" and real.is_file()):
        raise ValueError(f"it is no .jsonl file under {projects}")
    return str(real)


def folder_and_title(paths: ImportPaths, path: str) -> tuple[str, str]:
    """A chat's folder and title, from its start and its end."""
    position = Position()
    head = ChatFile(path, position)
    while not head.read():
        if head.at_end:
            damage = next((each for each in (UNREADABLE, TOO_LONG) if each in head.left_out), None)
            raise ValueError(f"{_EMPTY}, only {damage}" if damage else _EMPTY)
    if not head.at_end:
        tail = Position(max(position.offset, os.path.getsize(path) - _TITLE_BYTES))
        rest = ChatFile(path, tail)
        for _ in range(_TITLE_BATCHES):
            if not rest.at_end:
                rest.read()
        position.custom_title = tail.custom_title or position.custom_title
        position.ai_title = tail.ai_title or position.ai_title
    project = Path(path).relative_to(paths.readable(paths.folder / "projects")).parts[0]
    return position.cwd or _folder_named(project), position.title


def project_cwd(paths: ImportPaths, project: Path) -> str:
    """The folder that one of the other agent's projects stands for."""
    for path in _files(paths, project):
        with contextlib.suppress(OSError, ValueError):
            return folder_and_title(paths, chat_path(paths, str(path)))[0]
    return _folder_named(project.name)


def _files(paths: ImportPaths, project: Path) -> list[Path]:
    found = paths.entries(project / "agent-transcripts" if paths.is_cursor else project)
    if paths.is_cursor:
        nested = (each / f"{each.name}.jsonl" for each in found)
        found += [each for each in nested if os.path.lexists(each)]
    return [each for each in found if each.suffix == ".jsonl"]


def _folder_named(encoded: str) -> str:
    """The folder that a project's name stands for.

    Both agents write a path with `-` for `/` and other signs, so only the disk can tell.
    """
    found = sorted(_spelled("/", _words(encoded))) if _words(encoded) else []
    exact = [path for path in found if path.replace("/", "-").strip("-") == encoded.strip("-")]
    found = exact or found
    if len(found) > 1:
        raise ValueError(f"its folder could be {' or '.join(found)}; rename one for the import")
    if not found:
        raise ValueError(f"it names no folder, and none on this machine is spelled like {encoded}")
    return found[0]


def _spelled(folder: str, words: list[str]) -> Iterator[str]:
    """Each folder below `folder` whose path consists of these words."""
    if not words:
        yield folder
        return
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in names:
        own = _words(name)
        path = os.path.join(folder, name)
        if own and own == words[: len(own)] and name.isprintable() and os.path.isdir(path):
            yield from _spelled(path, words[len(own) :])


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+", name)
