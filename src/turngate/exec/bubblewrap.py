"""Turns a sandbox into a bubblewrap command line. All of this blocks, so it runs off the loop."""

import contextlib
import errno
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from turngate.exec.sandbox import Layout, Sandbox, SandboxUnavailableError, entries
from turngate.exec.seccomp import MACHINES, seccomp_filter

_SYSTEM_FOLDERS = ("/usr/bin", "/bin")
_INSTALL = "install it (apt install {0}, or dnf install {0}) on the server's PATH"


class Wrapped(NamedTuple):
    argv: list[str]
    files: list[bytes]
    """To be read from descriptors 3 and 4."""
    placeholders: list[Path]


def find_program(name: str, package: str, search_path: str, sandbox: Sandbox) -> str:
    """From the server's PATH, the system's own first, and never one that a command could plant."""
    unsafe = [os.path.realpath(root) for root in sandbox.untrusted if root != Path("/")]
    folders = filter(os.path.isabs, search_path.split(os.pathsep))
    for folder in sorted(folders, key=lambda each: each not in _SYSTEM_FOLDERS):
        if found := shutil.which(name, path=folder):
            places = Path(os.path.realpath(folder)), Path(os.path.realpath(found))
            planted = any(place.is_relative_to(root) for place in places for root in unsafe)
            if folder in _SYSTEM_FOLDERS or not planted:
                return found
    raise SandboxUnavailableError(
        f"the sandbox needs {name} from {package}, outside the workspace:"
        f" {_INSTALL.format(package)}"
    )


def wrap(
    sandbox: Sandbox,
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    tty: bool,
    search_path: str,
) -> Wrapped:
    bwrap = find_program("bwrap", "bubblewrap", search_path, sandbox)
    if (machine := MACHINES.get(os.uname().machine)) is None:
        raise SandboxUnavailableError(f"the sandbox needs Linux on {' or '.join(MACHINES)}")
    _check_startable(argv[0], cwd, env)
    if tty:  # taken inside, or Ctrl-C would end bubblewrap instead of reaching the command
        argv = [find_program("setsid", "util-linux", search_path, sandbox), "-c", "--", *argv]
    for folder in sandbox.read_only:  # it must exist now, to hide what appears in it later
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True)
    layout = Layout(sandbox)
    options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    options += [] if sandbox.network else ["--unshare-net"]
    options += [*_mounts(sandbox, layout), "--seccomp", "4", "--chdir", cwd]
    # Not as bubblewrap's own environment, where LD_PRELOAD would act outside the sandbox.
    for name, value in env.items():
        options += ["--setenv", name, value]
    return Wrapped(
        [bwrap, "--args", "3", "--", *argv],
        [os.fsencode("\0".join([*options, ""])), seccomp_filter(machine, sandbox.network)],
        sorted(layout.placeholders & layout.rules.keys()),
    )


def _check_startable(program: str, cwd: str, env: Mapping[str, str]) -> None:
    """Bubblewrap would report these as a mere exit code."""
    if not os.path.isdir(cwd):
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    folders = [""] if "/" in program else os.get_exec_path(env)
    candidates = [os.path.join(cwd, folder, program) for folder in folders]
    if not any(map(shutil.which, candidates)):
        code = errno.EACCES if any(map(os.path.exists, candidates)) else errno.ENOENT
        raise OSError(code, os.strerror(code))


def _mounts(sandbox: Sandbox, layout: Layout) -> list[str]:
    mounts = {
        path: ["--bind-try" if access == "write" else "--ro-bind", str(path), str(path)]
        for path, access in layout.rules.items()
    }
    mounts[Path("/dev")] = ["--dev", "/dev"]
    mounts[Path("/proc")] = ["--proc", "/proc"]
    sealed = [Path("/proc")]  # root needs no capability to write the kernel's settings
    # A mask is lifted when its file is replaced, and needs the file to exist. So a read-only
    # folder with secrets is rebuilt from its other entries.
    private = layout.hidden | {_in_real_folder(path) for path in layout.hidden_names}
    veiled = {Path(os.path.realpath(folder)) for folder in sandbox.read_only}
    veiled = {each for each in veiled & {path.parent for path in private} if each.is_dir()}
    for folder in veiled:
        mounts[folder] = ["--tmpfs", str(folder)]
        for entry in entries(folder):
            if (path := Path(entry.path)) in private:
                continue
            if entry.is_symlink():
                mounts[path] = ["--symlink", os.readlink(path), entry.path]
            else:
                mounts.setdefault(path, ["--ro-bind-try", entry.path, entry.path])
    for path in layout.hidden:
        if path.parent in veiled or layout.access(path.parent) == "hidden":
            continue
        if os.path.isdir(path):
            mounts[path] = ["--tmpfs", str(path)]
            sealed.append(path)
        elif os.path.exists(path):
            mounts[path] = ["--ro-bind", os.devnull, str(path)]
    options = [word for path in sorted(mounts) for word in mounts[path]]
    return options + [word for path in (*sealed, *veiled) for word in ("--remount-ro", str(path))]


def _in_real_folder(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)
