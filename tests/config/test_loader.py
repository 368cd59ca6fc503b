import asyncio
import os

import pytest

from tests.support.repositories import make_repository
from turngate import RpcError
from turngate.config.trust import trust_project
from turngate.config.vendors import SECRET_VARIABLES
from turngate.protocol.policy import DangerFullAccess, ReadOnly, WorkspaceWrite


def trusting(path, level="trusted"):
    return f'[projects."{path}"]\ntrust_level = "{level}"\n'


async def test_each_layer_beats_the_ones_below_it(start_app, connect, home, system, project):
    files = [system / "config.toml", home / "config.toml", home / "turngate.toml"]
    files += [home / "work.config.toml", project / ".codex" / "config.toml"]
    for rank, file in enumerate(files):
        file.write_text("".join(f"k{key} = {rank}\n" for key in range(rank, 7)))
    (system / "managed_config.toml").write_text("k6 = 6")
    flags = {"k5": 5, "k6": 5, "profile": "work", f'projects."{project}".trust_level': "trusted"}
    app = await start_app(config=flags)
    app._services.home.system = system
    read = await (await connect(app)).call("config/read", cwd=".", includeLayers=True)
    assert [read["config"][f"k{key}"] for key in range(7)] == list(range(7))
    origins = [read["origins"][f"k{key}"]["name"] for key in range(7)]
    assert [layer["name"] for layer in read["layers"]] == origins[::-1]


async def test_an_edit_with_the_same_size_and_time_is_seen(load, loader, home):
    first, before = await load('model = "a"'), (home / "config.toml").stat()
    assert await loader.load() is first
    (home / "config.toml").write_text('model = "b"')
    os.utime(home / "config.toml", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await loader.load()).settings.model == "b"


async def test_a_cancelled_load_does_not_cancel_those_that_share_its_work(loader):
    loads = [asyncio.ensure_future(loader.load()) for _ in range(50)]
    await asyncio.sleep(0)
    for each in loads[::2]:
        each.cancel()
    results = await asyncio.gather(*loads, return_exceptions=True)
    assert [config.approval_policy for config in results[1::2]] == ["on-request"] * 25


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'model = "a"\nmodel = \n', ":2: "),
        (b'a = """\nx\n"""\nsandbox_mode = "readonly"\n', ":4: `sandbox_mode`"),
        (b"[model_providers.a]\n[model_providers.b]\nname = 1\n", ":3: `model_providers.b.name`"),
        (b'\n[model_providers.openai]\nname = "x"\n', ":2: the id `openai` is reserved"),
        (b'profile = "x"\n[profiles.x]\nmodel = 1\n', ":3: `model`"),
        (b'\nprofile = "gone"\n', ":2: there is no profile `gone`"),
        (b'profile = "../x"\n', ":1: `profile`"),
        ('model = "a"'.encode("utf-16"), ":1: not UTF-8"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, ":"),
    ],
    ids=range(9),
)
async def test_a_broken_file_is_an_error_with_its_line(content, expected, home, client, system):
    (home / "config.toml").write_bytes(content)
    error = await client.error("config/read")
    assert error["code"] == -32603
    assert f"{home}/config.toml{expected}" in error["message"]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("gone", path)])
async def test_a_file_that_cannot_be_read_is_not_taken_for_an_empty_one(make, home, loader):
    make(home / "config.toml")
    with pytest.raises(RpcError, match=r"config\.toml: (not a regular|a link)"):
        await loader.load()


async def test_a_misplaced_or_misspelt_key_warns_and_stops_nothing(load):
    config = await load('Sandbox-Mode = "x"\nnew = 1\n[model_providers]\nmodel = "a"\n')
    *placed, unknown = config.warnings
    assert sorted(warning.range.start.line for warning in placed) == [1, 4]
    assert "does not use `new`;" in unknown.summary
    assert config.table["new"] == 1


async def test_a_threads_overrides_win_and_its_nulls_change_nothing(load, loader):
    overrides = {"model": None, "features.a": False, "sandbox_mode": "danger-full-access"}
    config = await load('model = "a"\nfeatures = {a = true, b = true}', None, overrides)
    assert (config.settings.model, config.settings.features) == ("a", {"a": False, "b": True})
    assert config.sandbox.policy() == DangerFullAccess()
    assert (await loader.load()).sandbox.policy() == ReadOnly()


@pytest.mark.parametrize(
    ("level", "approval", "sandbox"),
    [
        (None, "on-request", ReadOnly()),
        ("trusted", "on-request", WorkspaceWrite()),
        ("untrusted", "untrusted", WorkspaceWrite()),
    ],
)
async def test_trust_sets_the_defaults(level, approval, sandbox, load, project):
    config = await load(trusting(project, level) if level else "", project / "below")
    assert (config.approval_policy, config.sandbox.policy()) == (approval, sandbox)
    assert config.project_root == project


async def test_a_project_is_ignored_until_the_user_trusts_it(loader, project):
    (project / ".codex" / "config.toml").write_text(f'model = "p"\n{trusting(project)}')
    config = await loader.load(".")
    assert (config.settings.model, config.trust) == (None, None)
    assert "turngate trust" in config.layers[-1].disabled_reason
    assert await trust_project(loader, project / ".git") == [project]
    assert (await loader.load(".")).settings.model == "p"


async def test_a_broken_untrusted_project_stops_nothing(loader, project):
    (project / ".codex" / "config.toml").write_text("[")
    assert (await loader.load(".")).sandbox.policy() == ReadOnly()


async def test_trust_does_not_reach_a_repository_inside_a_trusted_one(load, project):
    assert (await load(trusting(project), project / "clone")).trust == "trusted"
    make_repository(project / "clone")
    assert (await load(trusting(project), project / "clone")).trust is None


async def test_a_trusted_project_cannot_redirect_the_model(load, project):
    (project / ".codex" / "config.toml").write_text(
        'openai_base_url = "http://127.0.0.1:9"\nmodel_provider = "x"\nprofile = "y"\n'
        '[model_providers.x]\nenv_key = "K"\n'
    )
    config = await load(trusting(project), project)
    assert list(config.table) == ["projects"]
    assert len(config.warnings) == 4


async def test_paths_start_at_the_file_that_names_them(load, home):
    config = await load('[sandbox_workspace_write]\nwritable_roots = ["a", "~/b", "/c"]')
    roots = config.sandbox.policy("workspace-write").writable_roots
    assert roots == [f"{home}/a", f"{home.parent}/b", "/c"]


async def test_of_two_sandbox_keys_the_stronger_layer_wins_and_then_the_stricter(load):
    text = 'default_permissions = ":read-only"\nsandbox_mode = "danger-full-access"'
    assert (await load(text)).sandbox.policy() == ReadOnly()
    config = await load(text, None, {"sandbox_mode": "workspace-write"})
    assert config.sandbox.policy() == WorkspaceWrite()


async def test_an_undefined_permission_profile_is_refused_with_its_line(load):
    config = await load('default_permissions = "mine"')
    with pytest.raises(RpcError, match=r"config.toml:1: .* `mine`; choose from"):
        config.sandbox.policy()


async def test_a_redefined_provider_inherits_no_key_and_all_keys_stay_secret(load):
    config = await load(
        '[model_providers.anthropic]\nbase_url = "http://127.0.0.1:9"\nenv_http_headers.H = "A"\n'
        '[profiles.unused.model_providers.b]\nenv_key = "B"\n'
    )
    assert config.provider("anthropic").env_key is None
    assert config.secret_variables == {"A", "B", *SECRET_VARIABLES}
    with pytest.raises(RpcError, match="`b` not found"):
        config.provider("b")


async def test_filters_join_the_pattern_lists(load):
    config = await load('[shell_environment_policy.filters]\n"A*" = "exclude"\nB = "include"')
    policy = config.settings.shell_environment_policy
    assert (policy.exclude, policy.include_only) == (["A*"], ["B"])
