"""One script on both servers gives the same events, but for the listed differences."""

import pytest

from tests.clients.differences import comparable, expected_of_turngate
from tests.clients.flows import Flows
from tests.clients.subagent_flows import SubagentFlows, speak_in_namespaces
from tests.support.programs import CODEX, TURNGATE
from tests.support.reference import quiet_environment, stdio_server
from turngate.testing.responses import ResponsesApi

# Without these the reference sends tool types that the scripted model rejects.
FUNCTION_TOOLS_ONLY = {"web_search": "disabled", "features.multi_agent": False}


def without_outputs_of_no_call(decode):
    """The reference sends a goal as such an output, which the scripted model would reject."""

    def lenient(api, request):
        items = request.body["input"]
        items[:] = [each for each in items if "output" not in each or "call_id" in each]
        decode(api, request)

    return lenient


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
                if script == flows.after_a_restart:
                    flows.outlines |= await SubagentFlows(model, client).run()
                    model.respond = respond
        return flows.outlines

    respond = model.respond

    with monkeypatch.context() as patch:
        patch.setattr(ResponsesApi, "decode", without_outputs_of_no_call(ResponsesApi.decode))
        speak_in_namespaces(patch)
        theirs = await outlines(CODEX, tmp_path / "reference")
    ours = await outlines(TURNGATE, tmp_path / "turngate")
    assert len(ours) == 33
    unanswered = (flow for flow, outline in ours.items() if outline[:1] != ["reply"])
    assert [flow for flow in unanswered if ":" not in flow] == ["resume"]
    for flow, outline in theirs.items():
        assert comparable(ours[flow]) == expected_of_turngate(flow, outline), (flow, outline)
