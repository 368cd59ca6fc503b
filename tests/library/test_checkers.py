"""mypy and pyright find a host's misspellings, and nothing wrong with what is right."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import from_npm, require

PROGRAM = """\
from dataclasses import dataclass
from decimal import Decimal
from typing import assert_type

from turngate import Client
from turngate.events import AgentMessageDelta, CommandExecution, ItemCompleted


@dataclass
class Triage:
    level: int


async def work(client: Client) -> None:
    thread = await client.start_thread(approval_policy="untrusted")
    await client.start_thread(aproval_policy="untrusted")  # wrong
    await client.start_thread(sandbox="readonly")  # wrong
    result = await client.run(thread, "go", output=Triage, max_steps=3, timeout=9, key="k")
    await client.run(thread, "go", output=Triage, max_step=3)  # wrong
    assert_type(result.output, Triage)
    assert_type(result.cost_usd, Decimal | None)
    assert_type((await client.run(thread, "go")).output, str)
    assert_type((await client.run(thread, "go", output=list[Triage])).output, list[Triage])
    print(result.cost)  # wrong
    print(result.output.levle)  # wrong
    print(result.usage.total_token)  # wrong
    async for event in client.stream(thread, "go"):
        match event:
            case AgentMessageDelta():
                assert_type(event.delta, str)
                print(event.detla)  # wrong
            case ItemCompleted(item=CommandExecution() as ran):
                assert_type(ran.exit_code, int | None)
                print(ran.exitcode)  # wrong
"""


def mypy():
    cache = Path(__file__).parents[2] / ".mypy_cache"  # `make lint` has filled it
    return [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache]


def pyright():
    require("node")
    return ["node", from_npm("pyright/index.js"), "--pythonpath", sys.executable]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_misspelt_keyword_result_field_or_event_field_is_found(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    said = subprocess.run(
        [*checker(), "program.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    ).stdout
    found = {int(line) for line in re.findall(r"program\.py:(\d+)\S*(?: -)? error", said)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line}
    assert found == wrong, said
