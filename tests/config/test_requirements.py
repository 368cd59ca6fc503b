import pytest

from turngate import RpcError
from turngate.protocol.policy import DangerFullAccess, ExternalSandbox, ReadOnly, WorkspaceWrite


@pytest.fixture
def strict(system):
    (system / "requirements.toml").write_text(
        'allowed_approval_policies = ["on-request"]\nallowed_approvals_reviewers = ["user"]\n'
        'allowed_sandbox_modes = ["read-only", "workspace-write"]\nallow_login_shell = false\n'
    )


async def test_without_the_file_there_are_none(client, system):
    assert await client.call("configRequirements/read") == {"requirements": None}


@pytest.mark.usefixtures("strict")
async def test_a_forbidden_default_gives_way_to_an_allowed_one(load, client):
    config = await load(
        'approval_policy = "never"\nsandbox_mode = "danger-full-access"\nallow_login_shell = true'
    )
    assert (config.approval_policy, config.sandbox.policy()) == ("on-request", WorkspaceWrite())
    assert (config.table["allow_login_shell"], len(config.warnings)) == (False, 2)
    config.checks.check_turn(config.approval_policy, config.reviewer, config.sandbox.policy())
    assert (await client.call("config/read"))["config"]["sandbox_mode"] == "workspace-write"
    listed = (await client.call("configRequirements/read"))["requirements"]
    assert listed["allowedApprovalPolicies"] == ["on-request"]


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize(
    "choice",
    [
        ("never", "user", ReadOnly()),
        ("on-request", "auto_review", ReadOnly()),
        ("on-request", "user", DangerFullAccess()),
        ("on-request", "user", ExternalSandbox()),
    ],
)
async def test_a_forbidden_choice_is_refused(choice, loader):
    config = await loader.load()
    with pytest.raises(RpcError, match="not allowed by the requirements"):
        config.checks.check_turn(*choice)


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize(
    ("key", "value"), [("sandbox_mode", "danger-full-access"), ("allow_login_shell", True)]
)
async def test_a_forbidden_value_cannot_be_written(key, value, write, home):
    with pytest.raises(RpcError) as refusal:
        await write(key, value)
    assert refusal.value.reason == "configRequirementReadonly"
    assert not (home / "config.toml").exists()


@pytest.mark.usefixtures("strict")
async def test_profiles_are_listed_in_pages_with_whether_they_are_allowed(client):
    first = await client.call("permissionProfile/list", limit=2)
    last = await client.call("permissionProfile/list", cursor=first["nextCursor"])
    listed = {each["id"]: each["allowed"] for each in first["data"] + last["data"]}
    assert listed == {":read-only": True, ":workspace": True, ":danger-full-access": False}
    assert last["nextCursor"] is None


async def test_requirements_never_loosen_what_the_user_wrote(load, system):
    (system / "requirements.toml").write_text(
        'allowed_sandbox_modes = ["workspace-write"]\nallowed_approval_policies = ["never"]'
    )
    config = await load('sandbox_mode = "read-only"\napproval_policy = "on-request"')
    assert (config.sandbox.policy(), config.approval_policy) == (ReadOnly(), "on-request")


async def test_a_requirement_that_cannot_be_enforced_stops_work(loader, system):
    (system / "requirements.toml").write_text('enforce_residency = "us"')
    config = await loader.load()
    with pytest.raises(RpcError, match="sets enforce_residency, which turngate cannot enforce"):
        config.checks.check_turn("on-request", "user", ReadOnly())


async def test_a_required_provider_is_the_only_one_and_takes_no_additions(load, system):
    (system / "requirements.toml").write_text(
        'model_provider = "firm"\n[model_providers.firm]\nbase_url = "http://127.0.0.1:9"'
    )
    config = await load('model_provider = "ollama"\n[model_providers.firm]\nenv_key = "K"')
    assert config.provider(config.settings.model_provider).env_key is None
    with pytest.raises(RpcError, match="not allowed"):
        config.provider("ollama")


async def test_the_managed_files_policies_bind_too(loader, system):
    (system / "managed_config.toml").write_text('sandbox_mode = "workspace-write"')
    config = await loader.load()
    with pytest.raises(RpcError, match="not allowed"):
        config.checks.check_turn("never", "user", DangerFullAccess())
