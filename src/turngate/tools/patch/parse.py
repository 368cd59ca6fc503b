"""Patch text to sections, one for each `*** Add File`, `*** Delete File` or `*** Update File`."""

import itertools
import os
import re
from typing import NamedTuple

from msgspec import Struct

from turngate.regex import lazy_regex
from turngate.tools.commands import simple_commands
from turngate.tools.patch.errors import PatchError
from turngate.tools.patch.from_unified import in_patch_format
from turngate.tools.patch.pacing import paced

_HEADER = lazy_regex(r"\*\*\* (Add File|Delete File|Update File|Move to):(.*)")
_LINE_NUMBERS = lazy_regex(r"-\d+(,\d+)? \+\d+(,\d+)?( @@.*)?")
_NO_NEWLINE = "\\ No newline"
_UNWRITABLE = lazy_regex("[\0\ud800-\udfff]")
_HEREDOC = lazy_regex(
    r"(?P<command>[^\n<]*)<<(?P<tabs>-?) *(?P<quote>['\"]?)\\?(?P<end>[\w-]+)(?P=quote)[ \t\r]*\n"
)


class Hunk(Struct):
    """One run of context, removed and added lines, and what says where it goes."""

    anchors: list[str] = []
    """The text of its `@@` lines, outermost first."""
    lines: list[str] = []
    """Each starts with its sign: a space, `+` or `-`."""
    at_end: bool = False
    numbered: bool = False
    """It is placed by a unified diff's line numbers, which models miscount."""

    def old_lines(self) -> list[str]:
        """The lines that it expects in the file."""
        return [line[1:] for line in paced(self.lines) if line[0] != "+"]

    def is_all_context(self) -> bool:
        return all(line[0] == " " for line in paced(self.lines))

    def context_below(self) -> int:
        """How many context lines follow its last change. The next hunk may share them."""
        signs = enumerate(line[0] for line in paced(reversed(self.lines)))
        return next((count for count, sign in signs if sign != " "), 0)


class Replacement(NamedTuple):
    """An exact string in a file, and the one to put in its place."""

    old: str
    new: str
    everywhere: bool = False


class FileSection(Struct):
    """What is asked for one file: `content` for an Add, `hunks` or `replacement` for an Update."""

    action: str
    path: str
    move_to: str | None = None
    content: str = ""
    hunks: list[Hunk] = []
    final_newline: bool | None = None
    """Whether the hunks leave the file with one, if they say."""
    replacement: Replacement | None = None
    written: list[str] = []
    """Its lines in the patch, from its header on."""

    def as_patch(self) -> str:
        """A patch of this file alone."""
        return "\n".join(["*** Begin Patch", *self.written, "*** End Patch"])


class _Part(NamedTuple):
    """A file's header, and the lines up to the next."""

    header: re.Match[str]
    first_number: int
    body: list[str]


class ScriptedPatch(NamedTuple):
    """A patch that a script sends, and the folder that the script first goes to, if any."""

    text: str
    folder: str = ""


def patch_in_command(script: str) -> ScriptedPatch | None:
    """The patch of a script that does nothing but call `apply_patch`."""
    if "apply_patch" not in script and "applypatch" not in script:  # far quicker than reading it
        return None
    if heredoc := _heredoc(script.strip()):
        command, body = heredoc
        commands = simple_commands(command, joined_by=("&&",))
        if commands:
            commands[-1].append(body)
    else:
        commands = simple_commands(script.strip(), joined_by=("&&",))
    match commands:
        case [["apply_patch" | "applypatch", patch]]:
            return ScriptedPatch(patch)
        case [["cd", folder], ["apply_patch" | "applypatch", patch]] if not folder.startswith("-"):
            return ScriptedPatch(patch, folder)
    return None


def parse_patch(text: str) -> list[FileSection]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if heredoc := _heredoc(text.strip()):
        command, text = heredoc
        if command.strip() not in ("", "apply_patch"):
            raise PatchError("Send the patch alone, without a shell command around it.")
    lines = in_patch_format(text).strip().split("\n")
    _check_writable(lines)
    if lines[0].strip() != "*** Begin Patch":
        raise PatchError("Start the patch with '*** Begin Patch', or send a unified diff.")
    if lines[-1].strip() != "*** End Patch":
        raise PatchError("The last line of the patch must be '*** End Patch'.")
    sections = [_parse_section(part) for part in paced(_split(lines[1:-1]))]
    if not sections:
        raise PatchError("The patch names no file.")
    return sections


def whole_file(path: str, content: str) -> FileSection:
    """The section that gives a file this content."""
    written = [f"*** Add File: {path}", *_signed("+", content)]
    _check_writable(written)
    return FileSection("Add", path, content=content, written=written)


def replacement_in(path: str, replacement: Replacement) -> FileSection:
    """The section that replaces a string in a file."""
    changed = [*_signed("-", replacement.old), *_signed("+", replacement.new)]
    written = [f"*** Update File: {path}", "@@", *changed]
    _check_writable(written)
    return FileSection("Update", path, replacement=replacement, written=written)


def _signed(sign: str, text: str) -> list[str]:
    return [sign + line for line in paced(text.removesuffix("\n").split("\n"))] if text else []


def _check_writable(lines: list[str]) -> None:
    if any(map(_UNWRITABLE.search, paced(lines))):
        raise PatchError("The patch holds a NUL or invalid Unicode. Write such files by command.")


def _heredoc(script: str) -> tuple[str, str] | None:
    """The command and the body of a script that is one here-document and nothing more."""
    head = _HEREDOC.match(script)
    last_line = script.rfind("\n") + 1
    if not head or script[last_line:].lstrip("\t") != head["end"]:
        return None
    body = script[head.end() : last_line]
    # The plain search comes first, since it is far quicker on a large patch.
    if head["end"] in body and re.search(rf"\n\t*{head['end']}\r?\n", f"\n{body}"):
        return None
    return head["command"], re.sub(r"(?m)^\t+", "", body) if head["tabs"] else body


def _split(lines: list[str]) -> list[_Part]:
    parts: list[_Part] = []
    for number, line in enumerate(paced(lines), start=2):
        # In an update, an indented header is context: the file itself quotes a patch.
        in_update = parts and parts[-1].header[1] == "Update File"
        header = _HEADER.match(line if in_update else line.lstrip())
        if header and not header[2].strip():
            raise _bad_line(number, line, "a path must follow the colon")
        if header and header[1] != "Move to":
            parts.append(_Part(header, number + 1, []))
        elif parts:
            parts[-1].body.append(line)
        elif line.strip():
            expected = "'*** Add File: PATH', '*** Update File: PATH' or '*** Delete File: PATH'"
            raise _bad_line(number, line, f"expected {expected}")
    return parts


def _parse_section(part: _Part) -> FileSection:
    header, first_number, body = part
    section = FileSection(header[1].removesuffix(" File"), header[2].strip())
    while body and not body[-1]:
        body.pop()
    section.written = [header[0], *body]
    section.final_newline = _final_newline(body)
    body = [line for line in paced(body) if not line.startswith(_NO_NEWLINE)]
    if section.action == "Update":
        if body and (move := _HEADER.match(body[0])):
            section.move_to = move[2].strip()
            body[0] = ""
        if _is_unified_header(body[:2], section.path):
            body[:2] = "", ""
        section.hunks = _parse_hunks(body, first_number)
        if section.hunks and section.final_newline is not None:
            section.hunks[-1].at_end = True
        if not section.hunks and not section.move_to:
            raise PatchError(f"The update of {section.path} has no lines that start with + or -.")
        return section
    for number, line in enumerate(paced(body), first_number):
        if section.action == "Delete":
            raise _bad_line(number, line, "nothing may follow '*** Delete File: PATH'")
        if line and line[0] != "+":
            raise _bad_line(number, line, "each line of a new file must start with +")
    section.content = "".join(f"{line[1:]}\n" for line in paced(body))
    if section.final_newline is False:
        section.content = section.content.removesuffix("\n")
    return section


def _final_newline(body: list[str]) -> bool | None:
    """What a unified diff's notes on a missing newline say of the new file."""
    pairs = paced(itertools.pairwise(body))
    signs = {line[:1] for line, following in pairs if following.startswith(_NO_NEWLINE)}
    if "+" in signs:
        return False
    return True if "-" in signs else None


def _is_unified_header(lines: list[str], path: str) -> bool:
    """Whether these are the `---` and `+++` lines that a model may repeat a file's name in."""
    marks = [line[:4] for line in lines if line.rstrip().endswith(os.path.basename(path))]
    return marks == ["--- ", "+++ "]


def _parse_hunks(body: list[str], first_number: int) -> list[Hunk]:
    hunks = [Hunk()]
    empty_lines = 0  # they are context inside a hunk, but after one they only space the patch out
    for number, line in enumerate(paced(body), first_number):
        hunk = hunks[-1]
        if line.startswith("@@"):
            empty_lines = 0
            if hunk.lines:
                hunk = Hunk()
                hunks.append(hunk)
            if _LINE_NUMBERS.fullmatch(line[2:].strip()):
                hunk.numbered = True
            elif (anchor := line[2:].removesuffix("@@").removeprefix(" ")).strip():
                hunk.anchors.append(anchor)
        elif line.rstrip() == "*** End of File":
            hunk.lines += [" "] * empty_lines
            hunk.at_end = True
            empty_lines = 0
        elif not line:
            if (hunk.lines or hunk.anchors) and not hunk.at_end:
                empty_lines += 1
        elif hunk.at_end:
            raise _bad_line(number, line, "no lines may follow '*** End of File'")
        elif line[0] in " +-":
            hunk.lines += [" "] * empty_lines
            hunk.lines.append(line)
            empty_lines = 0
        else:
            problem = "start each line with a space (context), + (add), - (remove) or @@"
            raise _bad_line(number, line, problem)
    return [hunk for hunk in hunks if hunk.lines]


def _bad_line(number: int, line: str, problem: str) -> PatchError:
    return PatchError(f"Line {number} of the patch, {line[:200]!r}: {problem}.")
