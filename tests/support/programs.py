"""Programs that tests run. The reference contacts its vendor, so it never sees a real network."""

import os
import shutil
import stat
import sys
from itertools import chain
from pathlib import Path

import codex_cli_bin
import pytest

CODEX = str(codex_cli_bin.bundled_codex_path())
TURNGATE = str(Path(sys.executable).with_name("turngate"))


def require(program):
    """The program's path. Without it a test skips, but in CI it fails."""
    if path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        return path
    return _lacking(f"{program} is not installed")


def from_npm(pattern):
    """The path of a file below `node_modules`, of a package in tests/clients/package.json."""
    for path in Path(sys.prefix, "clients/node_modules").glob(pattern):
        return str(path)
    return _lacking(f"{pattern} is not installed: run `make clients`")


def newest_codex():
    """The release from npm. `CODEX` is the oldest that turngate serves, and the reference."""
    return from_npm("@openai/codex-linux-*/vendor/*/bin/codex")


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def offline(*argv):
    """The command line that runs `argv` where loopback is the only interface."""
    flags = "-n" if os.geteuid() == 0 else "-rn"
    script = f'{require("ip")} link set lo up && exec "$@"'
    return [require("unshare"), flags, "sh", "-c", script, "sh", *argv]


def unprivileged(*argv):
    """The command line that runs `argv` as `nobody`, if this is the machine's root.

    Where a folder that is closed to others holds Python or the checkout, it shows only these.
    """
    if os.geteuid() or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        return [*argv]
    covers, mounts = {}, []
    for path in map(Path, (sys.base_prefix, Path(__file__).parents[2], sys.prefix)):
        if closed := [each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH]:
            covers[closed[-1]] = "--tmpfs", closed[-1]
            mounts += "--dir", path, "--ro-bind", path, path
    view = [require("bwrap"), "--dev-bind", "/", "/", *chain(*covers.values()), *mounts]
    return [*view, require("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", *argv]
