"""Keeps the machine's variables, home and settings from the tests."""

import ctypes
import os
import signal
import sys
from pathlib import Path

import pytest

_KEPT_VARIABLES = ("PATH", "CI")
_KEPT_PREFIXES = ("TURNGATE_", "PYTEST_", "COVERAGE_")
_SYSTEM_SETTINGS = Path("/etc/codex")
_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_REC_PRIVATE = 0x44000


def pytest_configure():
    sys.dont_write_bytecode = False  # or each worker of each run would compile every test anew
    # A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if _SYSTEM_SETTINGS.is_dir() and any(_SYSTEM_SETTINGS.iterdir()):
        _hide(_SYSTEM_SETTINGS)  # by design, no variable leads a server process away from it


def _hide(folder):
    """Cover a folder with an empty one, for this process and its children only."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result):
        if result:
            cause = os.strerror(ctypes.get_errno())
            raise pytest.UsageError(
                f"{folder} would change the tests, and cannot be hidden: {cause}"
            )

    uid = os.geteuid()
    gid = os.getegid()
    check(libc.unshare(_CLONE_NEWNS | (_CLONE_NEWUSER if uid else 0)))
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    check(libc.mount(None, b"/", None, _MS_REC_PRIVATE, None))
    check(libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, None))


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """What a program inherits if a test gives it no `env`. It also fixes the mode of new files."""
    base = tmp_path_factory.getbasetemp()
    umask = os.umask(0o022)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name not in _KEPT_VARIABLES and not name.startswith(_KEPT_PREFIXES):
                patch.delenv(name)
        patch.setenv("LANG", "C.UTF-8")
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("GIT_CEILING_DIRECTORIES", str(base))
        yield
    os.umask(umask)
