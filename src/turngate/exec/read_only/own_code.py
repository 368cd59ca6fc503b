"""Keeps what sandboxed commands write away from the server's own Python and its imports."""

import os
import pkgutil
import site
import sys
from collections.abc import Container
from importlib.machinery import FileFinder, ModuleSpec, all_suffixes
from pathlib import Path
from types import ModuleType

from turngate.exec import disk
from turngate.exec.disk import list_folder, matching, read_settings, until_changed
from turngate.exec.looks import look

_PACKAGE = str(Path(__file__).absolute().parents[2])


def install_paths() -> list[str]:
    """The interpreter, turngate itself, and every folder that this process imports from."""
    # The parts of a prefix are named too, for an environment that is the workspace itself.
    prefixes = {sys.prefix, sys.base_prefix}
    parts = [f"{prefix}/{name}" for prefix in prefixes for name in ("bin", "lib", "pyvenv.cfg")]
    paths = [sys.executable, _PACKAGE, *prefixes, *parts, *_import_path()]
    found = [path for path in paths if disk.exists(path)]
    # These two are read at the next start even if they are missing now.
    later = [sys.pycache_prefix, site.USER_SITE if site.ENABLE_USER_SITE else None]
    return [*found, *map(os.path.abspath, filter(None, later)), *_start_up_modules()]


@look
def _import_path() -> list[str]:
    return [*map(os.path.abspath, sys.path)]


def _start_up_modules() -> list[str]:
    """The modules that Python seeks by itself, in each folder that a `.pth` file adds to its path.

    A project's editable install adds one, which has to stay writable.
    """
    names = ["sitecustomize"]
    sites = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        names.append("usercustomize")
        sites.append(site.getusersitepackages())
    files = (file for folder in sites for file in matching(folder, "*.pth"))
    folders = [folder for file in files for folder in _added_by(file) if disk.isdir(folder)]
    endings = ["", *all_suffixes()]
    return [f"{folder}/{name}{end}" for folder in folders for name in names for end in endings]


@until_changed
def _added_by(pth_file: str) -> list[str]:
    lines = filter(None, map(str.rstrip, read_settings(pth_file).splitlines()))
    return [os.path.join(os.path.dirname(pth_file), line) for line in lines]


def pin_imports(roots: Container[str]) -> None:
    """Import no module that appears from now on in one of these folders.

    A host program's import path may hold the workspace itself, which has to stay writable.
    """
    folders: dict[str, str] = {}
    for entry in sys.path:
        key = entry or os.getcwd()
        finder = pkgutil.get_importer(key) if disk.resolve(key, folders) in roots else None
        if isinstance(finder, FileFinder) and not isinstance(finder, _PinnedFinder):
            sys.path_importer_cache[key] = _PinnedFinder(finder)


class _PinnedFinder(FileFinder):
    """Finds only the modules that its folder held when it was made."""

    def __init__(self, finder: FileFinder) -> None:
        super().__init__(finder.path)
        self._finder = finder
        names = {name.partition(".")[0] for name in list_folder(finder.path).names}
        self._specs = {name: finder.find_spec(name) for name in names if name.isidentifier()}

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        pinned = self._specs.get(fullname.rpartition(".")[2])
        spec = pinned and self._finder.find_spec(fullname, target)
        return spec if pinned and spec and spec.origin == pinned.origin else None
