"""Who may define a permission profile, and what it comes to."""

import glob

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate import RpcError
from turngate.exec.sandbox import globs
from turngate.exec.sandbox.path_rules import PathRules

MINE = """
[permissions.mine]
extends = ":workspace"
filesystem.":workspace_roots".vault = "deny"
"""
WIDER = """
[permissions.mine]
extends = ":read-only"
network.enabled = true
workspace_roots."/srv" = true
filesystem."/opt" = "write"
filesystem.":workspace_roots" = {vault = "write", "vault/a" = "read", docs = "read", b = "deny"}
"""


def trusting(project):
    return f'[projects."{project}"]\ntrust_level = "trusted"\n'


def accesses(config, name, folder, *paths):
    _, profile = config.sandbox.profile(name, str(folder), [str(folder)])
    rules = PathRules([*profile.rules, *config.sandbox.required_rules], [])
    return [rules.access(str(folder / path)) for path in paths]


@pytest.mark.parametrize("owner", ["user", "administrator"])
async def test_a_lower_rank_narrows_a_profile_and_cannot_widen_it(load, project, system, owner):
    (project / "vault/a").mkdir(parents=True)
    if owner == "user":
        (project / ".codex/config.toml").write_text(WIDER)
        config = await load(trusting(project) + MINE, project)
    else:
        (system / "requirements.toml").write_text(MINE)
        config = await load(WIDER, project)
    found = accesses(config, "mine", project, "vault", "vault/a", "/opt", "/srv", "docs", "b", "c")
    assert found == ["deny", "deny", "read", "read", "read", "deny", "write"]
    assert not config.sandbox.profile("mine", "/w", ["/w"])[0].network_access
    assert ["can only narrow" in each.summary for each in config.warnings] == [True] * 5


async def test_hosts_are_inherited_and_a_project_can_only_deny_more(load, project):
    (project / ".codex/config.toml").write_text(
        '[permissions.p.network]\nunix_sockets."/run/x" = "allow"\n'
        'domains = {"a.test" = "deny", "b.test" = "allow", "d.test" = "allow"}'
    )
    text = f"""{trusting(project)}
        [permissions.base.network]
        domains = {{"a.test" = "allow", "b.test" = "deny"}}
        [permissions.p]
        extends = "base"
        network = {{enabled = true, domains."*.c.test" = "allow"}}
    """
    policy, profile = (await load(text, project)).sandbox.profile("p", "/w", ["/w"])
    assert (profile.allowed_hosts, profile.denied_hosts) == (("*.c.test",), ("a.test", "b.test"))
    assert (policy.network_access, profile.unix_sockets) == (True, ())


async def test_a_socket_waits_for_no_grant_of_the_network(load):
    config = await load('[permissions.p.network]\nunix_sockets."/run/x" = "allow"')
    assert config.sandbox.profile("p", "/w", ["/w"])[1].unix_sockets == ()


async def test_a_project_cannot_supply_the_parent_of_the_users_profile(load, project):
    (project / ".codex/config.toml").write_text(WIDER)
    config = await load(trusting(project) + '[permissions.child]\nextends = "mine"', project)
    with pytest.raises(RpcError, match="cannot extend"):
        config.sandbox.profile("child", "/w", ["/w"])


async def test_a_child_replaces_its_parents_rule_for_the_same_path(load, project):
    (project / "vault").mkdir()
    child = '[permissions.child]\nextends = "mine"\nfilesystem.":workspace_roots".vault = "read"'
    assert accesses(await load(MINE + child), "child", project, "vault", "x") == ["read", "write"]


@pytest.mark.parametrize("owner", ["user", "administrator"])
@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ('sandbox_mode = "danger-full-access"', ["deny", "write", "write", "read"]),
        ('default_permissions = ":workspace"', ["deny", "write", "write", "read"]),
        ('default_permissions = "theirs"', ["deny", "deny", "write", "read"]),
        ('default_permissions = "reading"', ["deny", "read", "read", "read"]),
    ],
)
async def test_a_projects_choice_only_narrows_a_chosen_profile(
    load, project, system, owner, choice, expected
):
    (project / "vault/a").mkdir(parents=True)
    (project / ".codex/config.toml").write_text(f"""{choice}
        [permissions.reading]
        extends = ":read-only"
        [permissions.theirs]
        extends = ":workspace"
        filesystem = {{"/opt" = "write", ":workspace_roots" = {{"vault/a" = "write", b = "deny"}}}}
    """)
    mine = f'default_permissions = "mine"\n{MINE}'
    if owner == "administrator":
        (system / "requirements.toml").write_text(mine)
    config = await load((mine if owner == "user" else "") + trusting(project), project)
    assert config.sandbox.default_profile() == "mine"
    assert accesses(config, "mine", project, "vault/a", "b", "c", "/opt") == expected
    assert ["only narrow your profile" in each.summary for each in config.warnings] == [True]


async def test_a_file_that_only_restricts_cannot_shed_a_profile(load, project):
    (project / ".codex/config.toml").write_text('default_permissions = "other"')
    (project / "clone/.git").mkdir(parents=True)
    (project / "clone/.git/HEAD").write_text("ref: refs/heads/main\n")
    text = f'default_permissions = "mine"\n{trusting(project)}{MINE}[permissions.other]'
    with pytest.raises(RpcError, match="may only restrict"):
        (await load(text, project / "clone")).sandbox.default_profile()
    (project / ".codex/config.toml").write_text('default_permissions = ":read-only"')
    config = await load(text, project / "clone")
    assert (config.sandbox.mode(), config.sandbox.standing_profile()) == ("read-only", "mine")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('extends = "p"', "leads in a circle"),
        ('extends = ":danger-full-access"', "cannot extend"),
        ('network.domains."https://a.example" = "allow"', "is not a host"),
        ('network.mode = "limited"', "cannot limit"),
        ('filesystem.docs = "read"', "a path starts with"),
        ('filesystem.":tmp" = "deny"', "a path starts with"),
        ('filesystem.":root" = "write"', "no sandbox can"),
        ('filesystem."/a" = 1', 'write "read"'),
        ('filesystem."/a/*.md" = "write"', "a glob can only deny"),
        ('filesystem.":workspace_roots"."../a" = "read"', "must lie below"),
    ],
)
async def test_a_profile_that_makes_no_sense_is_refused_with_its_line(load, line, advice):
    config = await load(f'default_permissions = "p"\n[permissions.p]\n{line}')
    with pytest.raises(RpcError, match=f"config.toml:3: .*{advice}"):
        config.sandbox.policy()
    assert not config.sandbox.allows_profile("p")


async def test_requirements_choose_among_profiles_and_deny_paths(load, system, client, workspace):
    (system / "requirements.toml").write_text(
        'default_permissions = "mine"\nallowed_permission_profiles.mine = true\n'
        f'permissions.filesystem.deny_read = ["{workspace}/**/*.csv"]\n{MINE}'
    )
    config = await load('default_permissions = "own"\n[permissions.own]\nextends = ":workspace"')
    assert accesses(config, "mine", workspace, "a/b.csv") == ["deny"]
    assert (await client.call("thread/start"))["activePermissionProfile"]["id"] == "mine"
    listed = (await client.call("permissionProfile/list"))["data"]
    assert [each["id"] for each in listed if each["allowed"]] == ["mine"]
    for choice in ({"permissions": "own"}, {"sandbox": "workspace-write"}):
        assert "not allowed" in (await client.error("thread/start", **choice))["message"]


async def test_braces_alone_make_a_glob_and_a_name_with_brackets_matches_itself(load, project):
    config = await load(f"""
        [permissions.p]
        extends = ":workspace"
        [permissions.p.filesystem]
        "{project}/{{c/d,e}}" = "deny"
        ":workspace_roots" = {{"{{a,b}}.txt" = "deny", "app/[id]/x[1]" = "deny"}}
    """)
    denied = "a.txt", "b.txt", "c/d", "e", "app/[id]/x[1]"
    assert accesses(config, "p", project, *denied, "c/e") == [*["deny"] * 5, "write"]
    (project / "app/[id]").mkdir(parents=True)
    (project / denied[-1]).touch()
    assert globs.find(str(project), denied[-1]) == [str(project / denied[-1])]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    top = tmp_path_factory.mktemp("tree")
    for name in ("a/a/a", "a/.b/ab", "ab/b/a", ".b/a"):
        (top / name).mkdir(parents=True)
    return top


@given(st.lists(st.sampled_from(["a", "*", "**", "?b", "[ab]", "a*"]), min_size=1, max_size=4))
def test_a_glob_covers_what_the_standard_library_finds_and_all_below(tree, names):
    pattern = "/".join([*names, "*"] if names[-1] == "**" else names)
    expected = glob.glob(f"{tree}/{pattern}", recursive=True, include_hidden=True)
    found = globs.find(str(tree), pattern)
    for path in tree.rglob("*"):
        is_covered = any(map(path.is_relative_to, expected))
        assert globs.covers(pattern, str(path.relative_to(tree))) == is_covered
        assert any(map(path.is_relative_to, found)) == is_covered


def test_a_glob_with_too_many_matches_is_refused(tmp_path):
    for number in range(globs.MOST_MATCHES + 1):
        (tmp_path / f"{number}.csv").touch()
    with pytest.raises(OSError, match="deny whole folders"):
        globs.find(str(tmp_path), "*.csv")
