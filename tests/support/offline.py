"""A test marked `offline` runs in a pytest of its own, where loopback is the only interface.

So do the servers and the scripted model that it starts. The mark names the programs it needs.
"""

import os
import re
import subprocess
import sys

import pytest

from tests.support.programs import offline, require
from tests.support.reference import is_offline


class OfflineRun(pytest.Item):
    def __init__(self, *, programs, **node):
        super().__init__(**node)
        self._programs = programs

    def runtest(self):
        for program in self._programs:
            require(program)
        command = offline(sys.executable, "-m", "pytest", "-q", "-rfEs", "-p", "no:cacheprovider")
        env = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
        run = subprocess.run(
            [*command, self.nodeid], cwd=self.config.rootpath, env=env, capture_output=True
        )
        if run.returncode:
            pytest.fail((run.stdout + run.stderr).decode(errors="replace"), pytrace=False)
        if skipped := re.findall("(?m)^SKIPPED .*", run.stdout.decode(errors="replace")):
            pytest.skip(f"wholly or in part: {'; '.join(skipped)}")

    def reportinfo(self):
        return self.path, None, self.name


def pytest_configure(config):
    config.addinivalue_line("markers", "offline(*programs): run with no network but loopback")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector, name, obj):
    if name.startswith("test_") and not is_offline():
        for mark in getattr(obj, "pytestmark", ()):
            if mark.name == "offline":
                run = OfflineRun.from_parent(collector, name=name, programs=mark.args)
                run.add_marker(pytest.mark.timeout(330))  # the inner run's limit comes first
                return run
    return None
