"""Tells the settings and hooks with which git runs no program. It blocks.

Git has many settings that name a program, and gains more. So those that do not are listed, and a
line that is not written plainly counts as one that does, since it may be meant to mislead.
"""

import os
import re
from collections.abc import Callable

from turngate.exec.disk import MAX_SETTINGS_BYTES, listing, read_settings
from turngate.regex import lazy_regex

SETTINGS_FILES = ("config", "config.worktree")
STEPS_THAT_RUN = {
    "rebase-merge/git-rebase-todo": lazy_regex(r"^[ \t]*+(?:x|exec)\s", re.MULTILINE),
    "rebase-merge/strategy": lazy_regex("/"),
    "sequencer/opts": lazy_regex("/"),
}
"""The files of an unfinished rebase or cherry-pick, and what in each has `--continue` run code."""
_COMMENT = lazy_regex(r"[ \t]*+(?:[#;].*|\r)?")
_SECTION = lazy_regex(r'\ufeff?[ \t]*+\[([\w-]+)(?: "[^"\\\0]*+")?\][ \t\r]*+', re.ASCII)
_SETTING = lazy_regex(r"[ \t]*+([\w-]++)[ \t\r]*+(?:=([^\\\0]*+))?", re.ASCII)
_SWITCH = lazy_regex(r"true|false|-?\d+[kmg]?", re.ASCII | re.IGNORECASE)
_NAMES_A_PATH = ("path", "dir", "file")
_TEXT_KEY = lazy_regex(
    r"(?:user|author|committer)\.(?:name|email|signingkey)|(?:extensions|color|advice|gui)\..*"
    r"|branch\.(?!mergeoptions).*|submodule\.(?:url|branch|active|ignore)|init\.defaultbranch"
    r"|remote\.(?:(?:push)?url|fetch|push(?:default)?|tagopt|partialclonefilter|gh-resolved)"
    r"|core\.(?:autocrlf|safecrlf|eol|whitespace|sharedrepository)|pull\.(?:rebase|ff)|lfs\.access"
    r"|push\.default|receive\.deny\w+|diff\.algorithm|merge\.(?:conflictstyle|ff)"
)


def inert_settings(text: str, may_be_worktree: Callable[[str], bool]) -> str:
    """A repository's settings, with each line that could name a program made a comment."""
    lines = []
    section = ""
    for line in text.split("\n"):
        if header := _SECTION.fullmatch(line):
            section = header[1]
            is_inert = True
        elif setting := _SETTING.fullmatch(line):
            key = f"{section}.{setting[1]}".lower()
            value = (setting[2] or "true").strip(" \t\r")
            is_inert = may_be_worktree(value) if key == "core.worktree" else _is_inert(key, value)
        elif not (is_inert := bool(_COMMENT.fullmatch(line))) and line.lstrip()[:1] == "[":
            section = ""
        lines.append(line if is_inert else f"# disarmed by turngate: {line}")
    return "\n".join(lines)


def has_hooks(hooks: str) -> bool:
    """Whether a folder of hooks has one, or cannot be listed."""
    is_closed = os.path.isdir(hooks) and not os.access(hooks, os.R_OK)
    return is_closed or any(not name.endswith(".sample") for name in listing(hooks).names)


def runs_programs(git_folder: str) -> bool:
    """Whether a repository has a hook, or a setting that could name a program."""
    texts = [read_settings(f"{git_folder}/{name}") for name in SETTINGS_FILES]
    return has_hooks(f"{git_folder}/hooks") or any(
        len(os.fsencode(text)) > MAX_SETTINGS_BYTES or inert_settings(text, bool) != text
        for text in texts
    )


def _is_inert(key: str, value: str) -> bool:
    if key.endswith(_NAMES_A_PATH):
        return value == os.devnull
    return key[0] != "." and bool(_SWITCH.fullmatch(value) or _TEXT_KEY.fullmatch(key))
