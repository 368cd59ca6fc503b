"""Turns a sandbox into a bubblewrap command line. All of this blocks, so it runs off the loop."""

import contextlib
import errno
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from turngate.exec.command import Command, Launch
from turngate.exec.credentials import places
from turngate.exec.disk import in_real_folder, is_within, listing
from turngate.exec.layout import Layout
from turngate.exec.programs import Programs
from turngate.exec.sandbox import Sandbox, SandboxUnavailableError
from turngate.exec.seccomp import MACHINES, seccomp_filter

MAX_REBUILT_ENTRIES = 100
"""Each costs a mount, and bubblewrap's time grows with the square of their number."""
_FIRST_FREE_DESCRIPTOR = 5


def wrap(command: Command, sandbox: Sandbox, cwd: str, programs: Programs) -> Launch:
    """How to start a command inside its sandbox."""

    def find(name: str, package: str) -> str:
        if found := programs.find(name):
            return found
        raise SandboxUnavailableError(
            f"the sandbox needs {name} from {package}, outside the workspace: install it"
            f" (apt install {package}, or dnf install {package}) on the server's PATH"
        )

    bwrap = find("bwrap", "bubblewrap")
    machine = MACHINES.get(os.uname().machine)
    if machine is None:
        raise SandboxUnavailableError(f"the sandbox needs Linux on {' or '.join(MACHINES)}")
    argv = command.argv
    _check_startable(argv[0], cwd, command.env)
    if command.tty:  # taken inside, or Ctrl-C would end bubblewrap instead of reaching the command
        argv = [find("setsid", "util-linux"), "-c", "--", *argv]
    for folder in sandbox.read_only:  # it must exist now, to hide what appears in it later
        with contextlib.suppress(OSError):
            os.makedirs(folder, mode=0o700)
    layout = sandbox.layout()
    mounts, mounted_files = _Mounts(sandbox, layout).options()
    options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    options += [] if sandbox.network else ["--unshare-net"]
    options += [*mounts, "--seccomp", "4", "--chdir", cwd]
    # Not as bubblewrap's own environment, where LD_PRELOAD would act outside the sandbox.
    for name, value in command.env.items():
        options += ["--setenv", name, value]
    # Agents, Docker and the desktop listen on unix sockets, and each of them is a way out.
    unix_sockets = sandbox.network and any(Path(path).is_socket() for path in sandbox.revealed)
    files = [os.fsencode("\0".join([*options, ""])), seccomp_filter(machine, unix_sockets)]
    return Launch(
        argv=[bwrap, "--args", "3", "--", *argv],
        env={},
        files=[*files, *mounted_files],
        placeholders=layout.placeholders,
    )


def _check_startable(program: str, cwd: str, env: Mapping[str, str]) -> None:
    """Raise the errors that bubblewrap would report as a mere exit code."""
    if not os.path.isdir(cwd):
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    folders = [""] if "/" in program else os.get_exec_path(env)
    candidates = [os.path.join(cwd, folder, program) for folder in folders]
    if not any(map(shutil.which, candidates)):
        code = errno.EACCES if any(map(os.path.exists, candidates)) else errno.ENOENT
        raise OSError(code, os.strerror(code))


class _Passed(NamedTuple):
    """Stands among the options for the descriptor of one of `Launch.files`."""

    file: bytes | str


class _Mounts:
    """The mounts that give a command the view of the disk that a layout describes."""

    def __init__(self, sandbox: Sandbox, layout: Layout) -> None:
        self._layout = layout
        self._secrecy = layout.secrecy
        self._mounts: dict[str, list[str | _Passed]] = {
            "/dev": ["--dev", "/dev"],
            "/proc": ["--proc", "/proc"],
        }
        self._sealed = ["/proc"]  # root needs no capability to write the kernel's settings
        rebuilt = self._folders_to_rebuild(sandbox)
        private = {in_real_folder(path) for path in sandbox.private}
        for folder in rebuilt:
            self._rebuild(folder, private)
        for path, access in layout.rules.items():
            if path not in ("/dev", *self._sealed):
                # By a descriptor, since a running command may swap the path for a link.
                option = "--bind-fd" if access == "write" else "--ro-bind-fd"
                self._mounts[path] = [option, _Passed(path), path]
        for path in self._secrecy.visible - layout.rules.keys():
            if self._secrecy.hides(os.path.dirname(path)) and not self._secrecy.hides(path):
                self._mounts[path] = ["--ro-bind-try", path, path]
        for path in self._secrecy.hidden:
            folder = os.path.dirname(path)
            if folder not in rebuilt and not self._secrecy.hides(folder):
                self._mask(path)
        for path, content in self._secrecy.scrubbed.items():
            self._mounts[path] = ["--ro-bind-data", _Passed(content), path]

    def options(self) -> tuple[list[str], list[bytes | str]]:
        """Bubblewrap's options, and the files that they name by a descriptor's number.

        No other file may be passed: the command would inherit it, and with it a way out.
        """
        options = []
        files: list[bytes | str] = []
        for word in (word for path in sorted(self._mounts) for word in self._mounts[path]):
            if isinstance(word, _Passed):
                options.append(str(_FIRST_FREE_DESCRIPTOR + len(files)))
                files.append(word.file)
            else:
                options.append(word)
        return options + [word for path in self._sealed for word in ("--remount-ro", path)], files

    def _folders_to_rebuild(self, sandbox: Sandbox) -> list[str]:
        """The read-only folders where a secret may be created or replaced while the command runs.

        A mask needs its file to exist, and is lifted when that is replaced. So these folders are
        made anew from their other entries: the server's own always, and the user's within a limit.
        """
        own = [os.path.realpath(folder) for folder in sandbox.read_only]
        named = [*places("HOME", sandbox.environ)[:1], *places("XDG_CONFIG_HOME", sandbox.environ)]
        usual = [os.path.realpath(folder) for folder in named]
        files = filter(os.path.isfile, (*self._secrecy.hidden, *self._secrecy.scrubbed))
        holders = sorted({os.path.dirname(path) for path in files if is_within(path, usual)})
        chosen = []
        room = MAX_REBUILT_ENTRIES
        for folder in dict.fromkeys([*own, *usual, *holders]):
            if self._layout.rule(folder) == "write" or self._secrecy.hides(folder):
                continue
            entries = listing(folder)
            cost = 0 if folder in own else len(entries.folders) + len(entries.files)
            if cost <= room and folder != "/" and os.access(f"{folder}/", os.R_OK):
                chosen.append(folder)
                room -= cost
        return chosen

    def _rebuild(self, folder: str, private: set[str]) -> None:
        self._mounts[folder] = ["--tmpfs", folder]
        self._sealed.append(folder)
        entries = listing(folder)
        for name in entries.links:
            if (path := f"{folder}/{name}") not in private:
                with contextlib.suppress(OSError):  # it has just been removed
                    self._mounts[path] = ["--symlink", os.readlink(path), path]
        for name in (*entries.folders, *entries.files):
            if (path := f"{folder}/{name}") not in self._secrecy.hidden:
                self._mounts.setdefault(path, ["--ro-bind-try", path, path])

    def _mask(self, path: str) -> None:
        if os.path.isdir(path):
            self._mounts[path] = ["--tmpfs", path]
            self._sealed.append(path)
        elif os.path.exists(path):
            self._mounts[path] = ["--ro-bind", os.devnull, path]
