"""The releases of Codex that the clients' tests run with."""

import os

import pytest

from tests.support.programs import CODEX, newest_codex

REAL_MODEL = "TURNGATE_TEST_BASE_URL"
collect_ignore = [] if os.environ.get(REAL_MODEL) else ["test_real_model.py"]


@pytest.fixture(params=["oldest", "newest"])
def release(request):
    """Runs a test with each release of Codex, whose program and schema it gives."""
    program = CODEX if request.param == "oldest" else newest_codex()
    return program, request.getfixturevalue(f"{request.param}_schema")
