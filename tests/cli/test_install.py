import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.programs import require
from turngate.testing import call, say

CHECKOUT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def wheel(folder):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("turngate-*.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    shutil.copytree(CHECKOUT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = (require("git"), "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.invalid")
    for step in ("init", "add .", "commit --no-gpg-sign --no-verify -m all"):
        run(*git, *step.split())
    return f"git+{folder.as_uri()}"


@pytest.fixture(params=[wheel, git_url])
def installed(request, tmp_path):
    """The command in a new environment, which borrows only the dependencies from this one."""
    venv.create(root := tmp_path / "environment", symlinks=True)
    python = root / "bin" / "python"
    run(*PIP, "--python", python, "install", "--no-deps", request.param(tmp_path / "source"))
    (packages,) = root.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import turngate; print(turngate.__file__)").startswith(str(root))
    return root / "bin" / "turngate"


async def test_an_installed_copy_runs_a_turn_outside_the_checkout(
    installed, turngate, model, workspace
):
    model.reply(call("exec_command", cmd="echo installed > made"))
    model.reply(say("done"))
    flags = ("--base-url", model.url, "-s", "danger-full-access")
    status, out, log = await turngate("exec", *flags, "hi", program=[installed])
    assert (status, out) == (0, "done\n"), log
    assert (workspace / "made").read_text() == "installed\n"
