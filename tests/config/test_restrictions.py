"""Each of Codex's switches that narrows what the agent may do is honoured, or names itself."""

import pytest

from turngate.config.plugins import is_enabled

ONLINE = {"sandbox": "workspace-write", "config": {"sandbox_workspace_write.network_access": True}}
REVIEWED = {"approvalsReviewer": "auto_review"}


@pytest.fixture
def etc(user):
    user.app.home.system.mkdir()
    return user.app.home.system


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
