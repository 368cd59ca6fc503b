"""One script on both servers gives the same events, but for the listed differences."""

import pytest

from tests.clients.differences import comparable, expected_of_turngate
from tests.clients.flows import Flows
from tests.support.programs import CODEX, TURNGATE
from tests.support.reference import quiet_environment, stdio_server

# Without these the reference sends tool types that the scripted model rejects.
FUNCTION_TOOLS_ONLY = {"web_search": "disabled", "features.multi_agent": False}


@pytest.mark.offline("bwrap")
async def test_the_main_flows_differ_only_as_listed(schema, model, environ, tmp_path, monkeypatch):
    async def outlines(program, folder):
        env = quiet_environment(folder, environ["PATH"])
        (folder / "workspace").mkdir()
        monkeypatch.chdir(folder / "workspace")
        flows = Flows(model)
        for script in (flows.in_a_new_thread, flows.after_a_restart):
            config = model.config() | FUNCTION_TOOLS_ONLY
            async with stdio_server(program, schema, env, config) as client:
                await script(client)
        return flows.outlines

    theirs = await outlines(CODEX, tmp_path / "reference")
    ours = await outlines(TURNGATE, tmp_path / "turngate")
    assert len(ours) == 15
    assert [flow for flow, outline in ours.items() if outline[0] != "reply"] == ["resume"]
    for flow, outline in theirs.items():
        assert comparable(ours[flow]) == expected_of_turngate(flow, outline), (flow, outline)
