"""The skills of one folder at one moment, and what the model is told of them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, get_args

from msgspec.structs import replace

from turngate.config.settings import SkillSwitch
from turngate.exec.files import Files
from turngate.filesystem import WHOLE_MACHINE, Filesystem
from turngate.protocol.skills import SkillMetadata, SkillScope
from turngate.regex import lazy_regex
from turngate.skills.front_matter import decode
from turngate.skills.scan import Scan
from turngate.skills.skill import Skill, parse_skill, read_skill_file
from turngate.skills.switches import listed_path

CATALOG_CHARACTERS = 16_000
_DESCRIPTION_LENGTHS = (1024, 512, 256, 128, 64, 0)
_MENTION = lazy_regex(r"\$(?<![\w$\\]\$)([\w.:-]+)")
_GUIDE = (
    "A skill is a file of instructions for one kind of task. When a task fits a description below,"
    " or the user names a skill, read that file first and follow it. Paths in it start at its"
    " folder; open only those that the task needs. A skill whose text is in the conversation"
    " already need not be read again."
)


class Invocation(NamedTuple):
    """A skill that the user has called on, with its text for the model."""

    skill: SkillMetadata
    text: str
    """A message for the model, to follow the user's own."""


class SkillSet:
    """The skills that some scans found, with the user's switches applied."""

    def __init__(self, scans: Sequence[Scan], switches: Sequence[SkillSwitch]) -> None:
        self.scans = scans
        self.switches = switches
        # A file that two roots lead to belongs to the first.
        found: dict[str, Skill] = {}
        self._files: dict[str, Files] = {}
        for scan in reversed(scans):
            for skill in scan.skills:
                found[skill.listing.path] = skill
                self._files[skill.listing.path] = scan.files
        self.errors = list({each.path: each for scan in scans for each in scan.errors}.values())
        self.skills = sorted(
            (replace(each.listing, enabled=self._enabled(each.listing)) for each in found.values()),
            key=lambda skill: (get_args(SkillScope).index(skill.scope), skill.name, skill.path),
        )
        self._offered = [each for each in self.skills if each.enabled and found[each.path].implicit]
        self._catalogs: dict[int, str] = {}

    def is_current(self) -> bool:
        """Whether new scans would find the same. It blocks."""
        return all(scan.is_current() for scan in self.scans)

    def without(self, paths: Iterable[str]) -> "SkillSet":
        """The same set, with the skills in these files switched off."""
        off = (SkillSwitch(path=path, enabled=False) for path in paths)
        return SkillSet(self.scans, [*self.switches, *off])

    def catalog_text(self, room: int = CATALOG_CHARACTERS) -> str | None:
        """The list for the model. To fit, descriptions get shorter before any skill is left out."""
        if self._offered and room not in self._catalogs:
            self._catalogs[room] = self._catalog(room)
        return self._catalogs.get(room)

    async def invoked(
        self, texts: list[str], named: list[tuple[str, str]], filesystem: Filesystem = WHOLE_MACHINE
    ) -> list[Invocation]:
        """The enabled skills that input items pick by path, then those that `$name` picks."""
        if not self.skills or not (named or any("$" in text for text in texts)):
            return []
        return await filesystem.run(self._invoked, texts, named)

    @cached_property
    def _real_switches(self) -> list[tuple[SkillSwitch, str | None]]:
        return [(each, each.path and listed_path(each.path)) for each in self.switches]

    def _enabled(self, skill: SkillMetadata) -> bool:
        for switch, path in reversed(self._real_switches):
            if path == skill.path or switch.name == skill.name:
                return switch.enabled
        return True

    def _catalog(self, room: int) -> str:
        for length in _DESCRIPTION_LENGTHS:
            lines = [_catalog_line(skill, length) for skill in self._offered]
            if (size := sum(len(line) + 1 for line in lines)) <= room:
                break
        while size > room:
            size -= len(lines.pop()) + 1
        if left_out := len(self._offered) - len(lines):
            lines.append(f"({left_out} more do not fit here; the user can call on them by name.)")
        return "\n".join(["<skills_instructions>", _GUIDE, *lines, "</skills_instructions>"])

    def _invoked(self, texts: list[str], named: list[tuple[str, str]]) -> list[Invocation]:
        enabled = {skill.path: skill for skill in self.skills if skill.enabled}
        paths = [listed_path(path) for _, path in named]
        by_name: dict[str, list[str]] = {}
        for skill in enabled.values():
            by_name.setdefault(skill.name, []).append(skill.path)
        for mention in _mentions(texts):
            # A sentence may end right after the name.
            matches = by_name.get(mention) or by_name.get(mention.rstrip(".:-"), [])
            paths += matches if len(matches) == 1 else []
        chosen = (path for path in dict.fromkeys(paths) if path in enabled)
        return [_invoke(enabled[path], self._files[path]) for path in chosen]


def _mentions(texts: list[str]) -> Iterable[str]:
    return dict.fromkeys(match[1] for text in texts for match in _MENTION.finditer(text))


def _catalog_line(skill: SkillMetadata, length: int) -> str:
    text = skill.description
    about = f": {text if len(text) <= length else text[: length - 1] + '…'}" if length else ""
    return f"- {skill.name}{about} (file: {skill.path})"


def _invoke(skill: SkillMetadata, files: Files) -> Invocation:
    try:
        data = read_skill_file(skill.path, files)
        # Since the scan, the file may have stopped being a skill.
        parse_skill(data, path=skill.path, folder_name="skill", scope=skill.scope)
        content = decode(data)
    except (OSError, ValueError) as error:
        content = f"The file could not be read ({error}). Tell the user so."
    head = f"<name>{skill.name}</name>\n<path>{skill.path}</path>"
    return Invocation(skill, f"<skill>\n{head}\n{content}\n</skill>")
