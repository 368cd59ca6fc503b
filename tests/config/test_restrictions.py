"""Each of Codex's switches that narrows what the agent may do is honoured, or names itself."""

import json
import sys

import pytest

from tests.hooks.hooking import listed, write_hooks
from tests.plugins.markets import skill, write
from tests.support import mcp_stub
from turngate.config.plugins import is_enabled
from turngate.testing import call

ONLINE = {"sandbox": "workspace-write", "config": {"sandbox_workspace_write.network_access": True}}
REVIEWED = {"approvalsReviewer": "auto_review"}


@pytest.fixture
def etc(user):
    user.app._services.home.system.mkdir()
    return user.app._services.home.system


@pytest.mark.parametrize(
    ("key", "value", "thread"),
    [
        ("features.rollout_budget", "{enabled = true, limit_tokens = 5}", {}),
        ("features.credential_masking", "true", {}),
        ("features.network_proxy", "true", ONLINE),
        ("features.network_proxy", '{enabled = true, domains = {"a.test" = "allow"}}', ONLINE),
        ("features.guardian_approval", "false", REVIEWED),
        ("auto_review.policy", '"Never push."', REVIEWED),
        ("auto_review.circuit_break_action", '"strict"', REVIEWED),
        ("features.shell_tool", '"false"', {}),
    ],
)
async def test_a_switch_that_cannot_be_honoured_names_itself(key, value, thread, user, home):
    (home / "config.toml").write_text(f"\n{key} = {value}")
    message = (await user.error("thread/start", **thread))["message"]
    assert f"{home}/config.toml:2" in message
    assert key in message


async def test_such_a_switch_stops_the_next_turn_of_an_open_thread(user, model, home):
    thread = await user.start_thread()
    (home / "config.toml").write_text("features.rollout_budget.enabled = true")
    error = await user.error("turn/start", threadId=thread, input=[{"type": "text", "text": "go"}])
    assert "features.rollout_budget" in error["message"]
    assert model.requests == []


async def test_what_forbids_only_what_cannot_happen_stops_nothing(user, home, etc):
    (home / "config.toml").write_text(
        'web_search = "disabled"\nallow_login_shell = false\nhistory.persistence = "none"\n'
        'apps._default.enabled = false\nagents.max_depth = 1\nauto_review.policy = "Never push."\n'
        "[features]\nmulti_agent = false\ngoals = false\nnetwork_proxy = true\n"
        "rollout_budget = {enabled = false, limit_tokens = 5}\n[permissions.unused]\n"
    )
    (etc / "requirements.toml").write_text(
        'allowed_web_search_modes = []\nguardian_policy_config = "Never push."\n'
        "[features]\nbrowser_use = false\nimage_generation = false\n"
    )
    assert (await user.turn(await user.start_thread(), "go"))["status"] == "completed"


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        ("requirements.toml", 'guardian_policy_config = "Never push."', "guardian_policy_config"),
        (
            "requirements.toml",
            "feature_requirements.guardian_approval = false",
            "guardian_approval",
        ),
        ("managed_config.toml", 'approvals_reviewer = "user"', "approvals reviewer"),
    ],
)
async def test_an_administrator_can_rule_out_the_automatic_reviewer(file, text, named, user, etc):
    (etc / file).write_text(text)
    assert named in (await user.error("thread/start", **REVIEWED))["message"]


async def test_a_default_that_a_switch_rules_out_gives_way(user, home):
    (home / "config.toml").write_text(
        'approvals_reviewer = "auto_review"\nservice_tier = "fast"\n'
        "features = {guardian_approval = false, fast_mode = false}"
    )
    opened = await user.call("thread/start")
    assert (opened["approvalsReviewer"], opened["serviceTier"]) == ("user", None)


def test_a_plugin_with_no_switch_of_its_own_follows_the_default():
    plugins = {"_default": {"enabled": False}, "a@shop": {}, "b@shop": {"enabled": True}}
    assert [name for name in plugins if is_enabled({"plugins": plugins}, name)] == ["b@shop"]


async def test_the_requirements_can_name_the_chatgpt_workspaces(user, etc):
    (etc / "requirements.toml").write_text('allowed_chatgpt_workspaces = ["firm"]')
    login = {"type": "chatgptAuthTokens", "accessToken": "fake"}
    error = await user.error("account/login/start", chatgptAccountId="private", **login)
    assert "workspace" in error["message"]
    await user.call("account/login/start", chatgptAccountId="firm", **login)


@pytest.mark.parametrize("layer", ["user", "profile", "thread", "managed", "requirements"])
async def test_without_the_shell_tool_no_command_runs(layer, user, model, home, etc, workspace):
    off = "features.shell_tool = false"
    files = {
        "user": {home / "config.toml": off},
        "profile": {home / "config.toml": f'profile = "p"\n[profiles.p]\n{off}'},
        "managed": {etc / "managed_config.toml": off},
        "requirements": {etc / "requirements.toml": off},
    }
    for path, text in files.get(layer, {}).items():
        path.write_text(text)
    asked = {"features.shell_tool": layer != "thread"} if layer not in ("user", "profile") else {}
    thread = await user.start_thread(sandbox="danger-full-access", config=asked)
    model.reply(call("exec_command", cmd="touch made"))
    assert (await user.turn(thread, "go"))["status"] == "completed"
    assert {"exec_command", "write_stdin"}.isdisjoint(model.requests[0].tools)
    assert "apply_patch" in model.requests[0].tools
    assert not (workspace / "made").exists()


@pytest.mark.parametrize(
    ("key", "tool"),
    [
        ("features.request_permissions_tool", "request_permissions"),
        ("features.view_image", "view_image"),
        ("tools.view_image", "view_image"),
        ("tools.update_plan.enabled", "update_plan"),
        ("tools.experimental_request_user_input.enabled", "request_user_input"),
    ],
)
async def test_a_switch_removes_its_tool_and_no_other(key, tool, user, model):
    for is_on in (True, False):
        await user.turn(await user.start_thread(config={key: is_on}), "go")
    with_it, without_it = (set(request.tools) for request in model.requests)
    assert with_it - without_it == {tool}


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("include_environment_context", "<cwd>"),
        ("include_environment_context_time", "<date>"),
        ("include_permissions_instructions", "sandbox"),
        ("skills.include_instructions", "Folds paper"),
    ],
)
async def test_a_switch_keeps_its_part_from_the_model(key, words, user, model, home):
    write(home, {"skills/fold/SKILL.md": skill("fold", "Folds paper")})
    for is_on in (True, False):
        await user.turn(await user.start_thread(config={key: is_on}), "go")
    assert [words in str(request.history) for request in model.requests] == [True, False]


@pytest.mark.parametrize("key", ["features.unified_exec_tty", "features.unified_exec"])
async def test_a_command_gets_no_terminal_where_that_is_off(key, user, model, workspace):
    thread = await user.start_thread(sandbox="danger-full-access", config={key: False})
    model.reply(call("exec_command", cmd="touch a", tty=True), call("exec_command", cmd="touch b"))
    await user.turn(thread, "go")
    assert [path.name for path in workspace.iterdir()] == ["b"]


async def test_the_model_reads_no_more_output_than_the_limit(user, model):
    config = {"tool_output_token_limit": 50}
    thread = await user.start_thread(sandbox="danger-full-access", config=config)
    model.reply(call("exec_command", cmd="seq 1000"))
    await user.turn(thread, "go")
    [output] = model.requests[-1].outputs
    assert ("1000" in output, len(output) < 250) == (True, True)


async def test_the_model_waits_for_a_command_no_longer_than_the_limit(user, model):
    config = {"background_terminal_max_timeout": 50}
    thread = await user.start_thread(sandbox="danger-full-access", config=config)
    model.reply(call("exec_command", cmd="sleep 600", yield_time_ms=50))
    await user.turn(thread, "start")
    [command] = [each["item"] for each in user.seen("item/started") if "processId" in each["item"]]
    session = int(command["processId"])
    model.reply(call("write_stdin", session_id=session, yield_time_ms=600_000))
    await user.turn(thread, "wait")
    assert "running" in model.requests[-1].outputs[-1]


@pytest.mark.parametrize(
    ("name", "has_shell"),
    [("m-1", False), ("vendor/m-1", False), ("m-large-1", True), ("other", True)],
)
async def test_a_model_catalog_can_take_the_shell_away(name, has_shell, user, model, home):
    models = [{"slug": "m", "shell_type": "disabled"}, {"slug": "m-large", "shell_type": "local"}]
    (home / "models.json").write_text(json.dumps({"models": models}))
    (home / "config.toml").write_text('model_catalog_json = "models.json"')
    await user.turn(await user.start_thread(model=name), "go")
    assert ("exec_command" in model.requests[0].tools) == has_shell


@pytest.mark.parametrize("text", [None, "{", '{"models": [{}]}'])
async def test_a_model_catalog_that_cannot_be_read_stops_the_turn(text, user, model, home):
    if text:
        (home / "models.json").write_text(text)
    (home / "config.toml").write_text('model_catalog_json = "models.json"')
    turn = await user.turn(await user.start_thread(), "go")
    assert f"{home}/models.json (model_catalog_json)" in turn["error"]["message"]
    assert model.requests == []


async def test_the_list_of_features_shows_each_switch_as_it_stands(user, home, etc):
    (home / "config.toml").write_text("features.shell_tool = false\nfeatures.view_image = true")
    (etc / "requirements.toml").write_text("features.view_image = false")
    features = (await user.call("experimentalFeature/list"))["data"]
    off = {each["name"] for each in features if not each["enabled"]}
    assert off == {"external_agent_memory_import", "shell_tool", "view_image"}
    page = await user.call("experimentalFeature/list", cursor=features[1]["name"], limit=1)
    assert page == {"data": features[1:2], "nextCursor": features[2]["name"]}


@pytest.mark.parametrize("method", ["thread/resume", "thread/fork"])
async def test_a_threads_own_switch_outlasts_a_request_that_sets_other_keys(method, user, model):
    thread = await user.start_thread(config={"features": {"shell_tool": False}})
    await user.turn(thread, "first")
    await user.call("thread/unsubscribe", threadId=thread)
    opened = await user.call(method, threadId=thread, config={"features.view_image": False})
    await user.turn(opened["thread"]["id"], "second")
    assert "exec_command" not in model.requests[-1].tools


@pytest.mark.parametrize("method", ["thread/resume", "thread/fork"])
async def test_a_profile_that_a_request_picks_narrows_a_kept_thread(method, user, home):
    (home / "strict.config.toml").write_text(
        'sandbox_mode = "read-only"\napproval_policy = "untrusted"'
    )
    thread = await user.start_thread(sandbox="danger-full-access", approvalPolicy="never")
    await user.turn(thread, "first")
    await user.call("thread/unsubscribe", threadId=thread)
    opened = await user.call(method, threadId=thread, config={"profile": "strict"})
    assert (opened["sandbox"]["type"], opened["approvalPolicy"]) == ("readOnly", "untrusted")


async def test_a_switch_that_a_request_gives_beats_a_kept_one_in_either_spelling(user, model):
    thread = await user.start_thread(config={"features": {}, "features.shell_tool": True})
    await user.turn(thread, "first")
    off = {"features": {"shell_tool": False}}
    fork = await user.call("thread/fork", threadId=thread, config=off)
    await user.turn(fork["thread"]["id"], "second")
    assert "exec_command" not in model.requests[-1].tools


async def test_an_mcp_server_can_be_kept_from_the_model_alone(user, model, tmp_path):
    server = {"command": sys.executable, "args": [mcp_stub.__file__, str(tmp_path / "log")]}
    server |= {"required": True, "omit_tools_from": ["direct"]}
    thread = await user.start_thread(config={"mcp_servers.stub": server})
    await user.turn(thread, "go")
    assert [name for name in model.requests[0].tools if "mcp" in name] == []
    assert await user.call("mcpServer/tool/call", threadId=thread, server="stub", tool="pid")


async def test_a_request_for_a_tier_that_is_off_is_refused(user):
    config = {"features.fast_mode": False}
    error = await user.error("thread/start", serviceTier="fast", config=config)
    assert "features.fast_mode" in error["message"]


async def test_hooks_can_be_turned_off_by_the_older_name(user, home):
    write_hooks(home, Stop="true")
    assert len((await listed(user))["hooks"]) == 1
    (home / "config.toml").write_text("features.codex_hooks = false")
    assert (await listed(user))["hooks"] == []


@pytest.mark.parametrize(("trusted", "status"), [(True, "failed"), (False, "completed")])
async def test_a_guarding_hook_that_cannot_run_stops_the_turn(trusted, status, user, home):
    write_hooks(home, PreToolUse={"hooks": [{"type": "mcp_tool", "server": "a", "tool": "b"}]})
    key = f"{home}/hooks.json:pre_tool_use:0:0"
    state = {"hooks.state": {key: {"trusted_hash": "sha256:0"}}} if trusted else {}
    turn = await user.turn(await user.start_thread(config=state), "go")
    assert (turn["status"], key in str(turn["error"])) == (status, trusted)


async def test_a_forced_chatgpt_login_rules_out_a_key_that_is_there(start_agent, model, environ):
    environ["OPENAI_API_KEY"] = "fake-key"
    user = await start_agent(
        forced_login_method="chatgpt", model_provider="openai", openai_base_url=model.url
    )
    turn = await user.turn(await user.start_thread(), "go")
    assert "forced_login_method" in turn["error"]["message"]
    assert model.requests == []
