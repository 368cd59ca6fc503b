import re

import pytest

from turngate.config.unused import _used
from turngate.telemetry.settings import Otel

# With the next two lists, the top-level keys that Codex 0.173.0 and 0.177.4 name.
WORKING = """
    approval_policy approvals_reviewer auto_review background_terminal_max_timeout chatgpt_base_url
    cli_auth_credentials_store compact_prompt default_permissions developer_instructions
    experimental_use_unified_exec_tool features forced_chatgpt_workspace_id forced_login_method
    hooks include_collaboration_mode_instructions include_environment_context
    include_environment_context_time include_permissions_instructions marketplaces
    mcp_oauth_callback_port mcp_oauth_callback_url mcp_oauth_credentials_store
    mcp_optional_startup_grace_ms mcp_servers model model_auto_compact_token_limit
    model_catalog_json model_context_window model_instructions_file model_provider model_providers
    model_reasoning_effort model_reasoning_summary model_verbosity notify openai_base_url otel
    oss_provider plugins profile profiles project_doc_fallback_filenames project_doc_max_bytes
    project_root_markers projects review_model sandbox_mode sandbox_workspace_write service_tier
    shell_environment_policy skills thread_unload_delay_secs tool_output_token_limit tools
    web_search agents
"""
FOR_THE_UI = """
    analytics audio check_for_update_on_startup desktop disable_paste_burst feedback file_opener
    hide_agent_reasoning history log_dir notice plan_mode_reasoning_effort show_raw_agent_reasoning
    suppress_unstable_features_warning tui windows
"""
UNUSED = """
    allow_login_shell allow_symlinked_codex_home apps apps_mcp_product_sku browser_use cloud
    code_mode computer_use experimental_compact_prompt_file experimental_realtime_start_instructions
    experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt
    experimental_realtime_ws_base_url experimental_realtime_ws_model
    experimental_realtime_ws_startup_context experimental_thread_store
    experimental_thread_store_endpoint ghost_snapshot goals include_apps_instructions instructions
    js_repl_node_module_dirs js_repl_node_path mcp_enterprise_managed_auth memories
    model_auto_compact_token_limit_scope model_post_turn_compact_threshold_percent orchestrator
    personality realtime responses responses_api_metadata rollout_trace
    sqlite_home tool_suggest
"""


def named(warnings):
    return [key for each in warnings for key in re.findall("`(.+?)`", each.partition(";")[0])]


def named_by(config):
    return named(each.summary for each in config.warnings)


async def test_each_key_that_does_nothing_is_named_once_and_the_uis_are_quiet(load):
    config = await load("".join(f'{key} = "x"\n' for key in f"{FOR_THE_UI} {UNUSED}".split()))
    assert (named_by(config), len(config.warnings)) == (UNUSED.split(), 1)


def test_no_key_that_works_is_called_unused():
    assert set(WORKING.split()) <= {key[0] for key in _used()}
    assert set(Otel.__struct_fields__) == {key[1] for key in _used() if key[0] == "otel"}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (
            '[model_providers."a.b"]\nenv_key = "K"\naws.region = "x"\nsupports_websockets = true'
            '\nhttp_headers.X-Any = "x"\nauth = {command = "x", retries = 1}',
            ["aws", "supports_websockets", "auth.retries"],
        ),
        (
            '[mcp_servers.a]\ncommand = "x"\nenv.ANY = "x"\nenable = false\noauth.client_id = "x"'
            '\noauth.client_secret = "x"\ntools.t = {approval_mode = "prompt", x = 1}',
            ["enable", "oauth.client_secret", "tools.t.x"],
        ),
        (
            "[features]\nmemories = true\nsteer = false\nshell_tool = true\nweb_search = true"
            "\ncode_mode.enabled = true\ntui_workspace = true\nfrom_a_later_codex = true",
            ["memories", "steer", "code_mode", "from_a_later_codex"],
        ),
        ('[otel]\nenvironment = "x"\nlog_sse_deltas = true', ["log_sse_deltas"]),
        ("[sandbox_workspace_write]\nnetwork_acess = false", ["network_acess"]),
    ],
)
async def test_keys_inside_tables_are_named_too(load, text, keys):
    table = text[1 : text.index("]")]
    assert named_by(await load(text)) == [f"{table}.{key}" for key in keys]


async def test_a_switch_that_says_what_turngate_does_anyway_is_quiet(load):
    config = await load(
        "allow_login_shell = false\nagents = {enabled = false, max_depth = 2}\n"
        "features = {memories = false, steer = true, apps = false}\n"
        "model_providers.a.supports_websockets = false\n"
        "[approval_policy.granular]\nsandbox_approval = true\nrules = true\nmcp_elicitations = true"
    )
    assert config.warnings == []


async def test_only_the_chosen_profile_counts_and_a_key_can_be_kept_quiet(load, home):
    (home / "turngate.toml").write_text('quiet_keys = ["agents", "features.memories"]')
    config = await load(
        'profile = "a"\nagents.max_depth = 2\nfeatures = {memories = true, apps = true}\n'
        'profiles.a.personality = "x"\nprofiles.b.instructions = "x"'
    )
    assert named_by(config) == ["features.apps", "personality"]


async def test_a_key_on_the_servers_command_line_is_named_too(start_agent):
    user = await start_agent(personality="x")
    summary = (await user.notified("configWarning"))["summary"]
    assert summary.startswith("overrides: turngate does not use `personality`;")


async def test_a_client_hears_once_of_the_users_keys_and_once_of_a_projects(
    start_agent, home, project
):
    trusted = f'projects."{project}".trust_level = "trusted"'
    (home / "config.toml").write_text(f'personality = "x"\n{trusted}')
    (project / ".codex/config.toml").write_text("memories.use_memories = true")
    user = await start_agent()
    for _ in range(2):
        thread = await user.start_thread(cwd=str(project), config={"only_the_clients": 1})
    await user.turn(thread, "go")
    assert named(each["summary"] for each in user.seen("configWarning")) == [
        "personality",
        "memories",
    ]


async def test_a_feature_that_a_flag_turns_on_in_vain_gives_a_warning(user):
    features = {"memories": True, "goals": False, "steer": True, "shell_tool": True}
    await user.turn(await user.start_thread(config={"features": features}), "go")
    warnings = [each["summary"] for each in user.seen("configWarning")]
    assert warnings == ["turngate does not use `features.memories`"]
