"""Installs turngate as a user would, into an environment of a test's own."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def wheel(folder):
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("turngate-*.whl"))


def install(source, root):
    """The command in a new environment, which borrows only the dependencies from this one."""
    venv.create(root, symlinks=True)
    python = root / "bin" / "python"
    run(*PIP, "--python", python, "install", "--no-deps", "--no-compile", source)
    (packages,) = root.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import turngate; print(turngate.__file__)").startswith(str(root))
    return root / "bin" / "turngate"
