"""Patch text to sections, one for each `*** Add File`, `*** Delete File` or `*** Update File`."""

import re
from dataclasses import dataclass, field

from turngate.tools.commands.words import simple_commands

_HEADER = re.compile(r"\*\*\* (Add File|Delete File|Update File|Move to):(.*)")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)?( @@.*)?")
_HEREDOC = re.compile(
    r"(?P<command>[^\n<]*)<<(?P<tabs>-?) *(?P<quote>['\"]?)\\?(?P<end>[\w-]+)(?P=quote)[ \t\r]*\n"
    r"(?P<body>.*?)^\t*(?P=end)\r?$(?P<rest>.*)",
    re.DOTALL | re.MULTILINE,
)


class PatchError(Exception):
    """The message tells the model what to fix."""


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    """A sign (space, `+` or `-`) and the text behind it."""
    at_end: bool = False
    numbered: bool = False
    """It is placed by a unified diff's line numbers, which models miscount."""


@dataclass
class FileSection:
    action: str
    path: str
    move_to: str | None = None
    content: list[str] = field(default_factory=list)
    hunks: list[Hunk] = field(default_factory=list)


def patch_in_command(script: str) -> tuple[str, str | None] | None:
    """The patch and the `cd` folder of a script that does nothing but call `apply_patch`."""
    if (heredoc := _HEREDOC.fullmatch(script.strip())) and not heredoc["rest"]:
        commands = simple_commands(heredoc["command"], joined_by=("&&",))
        body = re.sub(r"(?m)^\t+", "", heredoc["body"]) if heredoc["tabs"] else heredoc["body"]
        if commands:
            commands[-1].append(body)
    else:
        commands = simple_commands(script.strip(), joined_by=("&&",))
    match commands:
        case [["apply_patch" | "applypatch", patch]]:
            return patch, None
        case [["cd", folder], ["apply_patch" | "applypatch", patch]] if not folder.startswith("-"):
            return patch, folder
    return None


def parse_patch(text: str) -> list[FileSection]:
    if re.search("[\0\ud800-\udfff]", text):
        raise PatchError("The patch holds a NUL or invalid Unicode. Write such files by command.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if (heredoc := _HEREDOC.fullmatch(text)) and not heredoc["rest"]:
        if heredoc["command"].strip() not in ("", "apply_patch"):
            raise PatchError("Send the patch alone, without a shell command around it.")
        text = heredoc["body"].strip()
    lines = text.split("\n")
    if lines[0].strip() != "*** Begin Patch":
        raise PatchError("The first line of the patch must be '*** Begin Patch'.")
    if lines[-1].strip() != "*** End Patch":
        raise PatchError("The last line of the patch must be '*** End Patch'.")
    sections = [_parse_section(header, body) for header, body in _split(lines[1:-1])]
    if not sections:
        raise PatchError("The patch names no file.")
    return sections


def _split(lines: list[str]) -> list[tuple[re.Match[str], list[tuple[int, str]]]]:
    parts: list[tuple[re.Match[str], list[tuple[int, str]]]] = []
    for number, line in enumerate(lines, start=2):
        # In an update, an indented header is context: the file itself quotes a patch.
        in_update = parts and parts[-1][0][1] == "Update File"
        header = _HEADER.match(line if in_update else line.lstrip())
        if header and not header[2].strip():
            raise _bad_line(number, line, "a path must follow the colon")
        if header and header[1] != "Move to":
            parts.append((header, []))
        elif parts:
            parts[-1][1].append((number, line))
        elif line.strip():
            expected = "'*** Add File: PATH', '*** Update File: PATH' or '*** Delete File: PATH'"
            raise _bad_line(number, line, f"expected {expected}")
    return parts


def _parse_section(header: re.Match[str], body: list[tuple[int, str]]) -> FileSection:
    section = FileSection(header[1].removesuffix(" File"), header[2].strip())
    while body and not body[-1][1]:
        body.pop()
    if section.action == "Update":
        if body and (move := _HEADER.match(body[0][1])):
            section.move_to = move[2].strip()
            del body[0]
        section.hunks = _parse_hunks(body)
        if not section.hunks and not section.move_to:
            raise PatchError(f"The update of {section.path} has no lines that start with + or -.")
        return section
    for number, line in body:
        if section.action == "Delete":
            raise _bad_line(number, line, "nothing may follow '*** Delete File: PATH'")
        if line and line[0] != "+":
            raise _bad_line(number, line, "each line of a new file must start with +")
        section.content.append(line[1:])
    return section


def _parse_hunks(body: list[tuple[int, str]]) -> list[Hunk]:
    hunks = [Hunk()]
    for number, line in body:
        hunk = hunks[-1]
        if line.startswith("@@"):
            if hunk.lines:
                hunks.append(hunk := Hunk())
            if _LINE_NUMBERS.fullmatch(line[2:].strip()):
                hunk.numbered = True
            elif (anchor := line[2:].removesuffix("@@").removeprefix(" ")).strip():
                hunk.anchors.append(anchor)
        elif line.rstrip() == "*** End of File":
            hunk.at_end = True
        elif not line:
            if (hunk.lines or hunk.anchors) and not hunk.at_end:
                hunk.lines.append((" ", ""))
        elif hunk.at_end:
            raise _bad_line(number, line, "no lines may follow '*** End of File'")
        elif line[0] in " +-":
            hunk.lines.append((line[0], line[1:]))
        else:
            problem = "start each line with a space (context), + (add), - (remove) or @@"
            raise _bad_line(number, line, problem)
    return [hunk for hunk in hunks if hunk.lines]


def _bad_line(number: int, line: str, problem: str) -> PatchError:
    return PatchError(f"Line {number} of the patch, {line[:200]!r}: {problem}.")
