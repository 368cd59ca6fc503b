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
    for name in ("src", "scripts"):
        shutil.copytree(CHECKOUT / name, folder / name)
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
    installed, turngate, model, workspace, environ, tmp_path
):
    """Through a link, as pipx makes one, and with the workspace on `PYTHONPATH`."""
    (link := tmp_path / "link").symlink_to(installed)
    environ["PYTHONPATH"] = ":/opt/lib"
    for module in ("sitecustomize", "re", "turngate"):
        (workspace / f"{module}.py").write_text("raise SystemExit('planted')")
    model.reply(call("exec_command", cmd="echo $PYTHONPATH$TURNGATE_PYTHONPATH > made"))
    model.reply(say("done"))
    flags = ("--base-url", model.url, "-s", "danger-full-access")
    status, out, log = await turngate("exec", *flags, "hi", program=[link])
    assert (status, out) == (0, "done\n"), log
    assert (workspace / "made").read_text() == ":/opt/lib\n"
