"""Follows a workspace's links and manifests to what it needs outside itself. It blocks.

A command can write both. So they lead only to what is plainly a package, an interpreter or
instructions, and never to a file or folder of any other kind.
"""

import os
import re

from turngate.exec.disk import listing, read_settings, until_changed

MANIFESTS = frozenset(
    """
    package.json pyproject.toml setup.py requirements.txt Cargo.toml go.mod go.work pom.xml
    settings.gradle settings.gradle.kts Gemfile composer.json
    """.split()  # noqa: SIM905
)
_NAMED_PATH = re.compile(r"""(?:(?<![\w./-])(?:\.\.)?|(?<=file://))/[\w.@+-][\w./@+-]*""")
_INTERPRETER = re.compile(r"(.*)/bin/(?:python|pypy)[\d.t]*")


def paths_behind(lead: str) -> list[str]:
    """The paths that a manifest, a virtual environment or a link may need."""
    folder, name = os.path.split(lead)
    if name == "pyvenv.cfg":
        return editable_installs(folder)
    return _paths_named_in(lead) if name in MANIFESTS else [lead]


@until_changed
def _paths_named_in(manifest: str) -> list[str]:
    """The paths in a manifest that may lead out of its folder, such as `../library`."""
    named = dict.fromkeys(_NAMED_PATH.findall(read_settings(manifest)))
    paths = (os.path.normpath(os.path.join(os.path.dirname(manifest), each)) for each in named)
    return [path for path in paths if not path.startswith("//")][:100]


def editable_installs(prefix: str) -> list[str]:
    """The folders of source that a Python environment imports from."""
    versions = (name for name in listing(f"{prefix}/lib").folders if name.startswith("python"))
    files = (file for name in versions for file in _pointers(f"{prefix}/lib/{name}/site-packages"))
    return [path for file in files for path in _paths_named_in(file)]


def is_package(folder: str) -> bool:
    """Whether a folder holds the manifest of a project."""
    return not MANIFESTS.isdisjoint(listing(folder).files)


def interpreter_or_instructions(real_path: str) -> str | None:
    """The Python, the skill, the folder of skills or the Markdown file that a path is of."""
    if python := _INTERPRETER.fullmatch(real_path):
        libraries = listing(f"{python[1]}/lib").folders
        return python[1] if any(name.startswith(("python", "pypy")) for name in libraries) else None
    if os.path.isfile(f"{real_path}/pyvenv.cfg"):
        return real_path
    folder = real_path.removesuffix("/SKILL.md").removesuffix("/agents/openai.yaml")
    for each in (folder, f"{folder}/skills"):
        skills = [each, *(f"{each}/{name}" for name in listing(each).folders[:20])]
        if each.endswith("/skills") and any(map(_is_skill, skills)):
            return each
    if _is_skill(folder):
        return folder
    return real_path if real_path.endswith(".md") and os.path.isfile(real_path) else None


def _is_skill(folder: str) -> bool:
    return os.path.isfile(f"{folder}/SKILL.md")


@until_changed
def _pointers(packages: str) -> list[str]:
    names = listing(packages).files
    return [f"{packages}/{name}" for name in names if name.endswith((".pth", "_finder.py"))]
