"""Git, outside the sandbox, runs no program of a repository that a sandboxed command made."""

import shlex
from dataclasses import replace

import pytest

from tests.support.programs import require
from turngate.exec.git import Git
from turngate.protocol.policy import WorkspaceWrite

COMMIT = "git -c user.name=a -c user.email=a@b commit -qm a"


@pytest.fixture
def ran(tmp_path):
    """A file that planted code makes. No sandboxed command can."""
    require("git")
    return tmp_path / "ran"


@pytest.fixture
def run(launcher, shell):
    async def run(script, **options):
        finished = await launcher.run(replace(shell(script), **options), 20)
        return (finished.stdout + finished.stderr).decode()

    return run


@pytest.mark.parametrize("search", ["installed", "safe", "keep python"])
async def test_a_folder_that_was_made_a_bare_repository_is_not_obeyed(
    search, run, sandbox, launcher, environ, workspace, ran
):
    await run(
        "git init -q --bare .; git config core.bare false; git config core.worktree $PWD"
        f"; git config core.fsmonitor 'touch {ran};:'; mkdir below",
        sandbox=sandbox,
    )
    assert "cannot use bare repository" in await run("git -C below status", search=search)
    assert await Git(launcher, environ).ask(workspace, "symbolic-ref", "HEAD") is None
    assert not ran.exists()
    await run("git status", search="as given")
    assert ran.exists()


async def test_the_users_numbered_settings_are_kept_and_win(run, environ, ran):
    env = environ | {"GIT_CONFIG_COUNT": "2", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "c"}
    env |= {"GIT_CONFIG_KEY_1": "safe.barerepository", "GIT_CONFIG_VALUE_1": "all"}
    script = "git config a.b; git config safe.bareRepository"
    assert await run(script, env=env, search="installed") == "c\nall\n"


@pytest.mark.parametrize(
    ("name", "disguise"),
    [
        ("n", ":"),
        ("a [b]*\\\né", ":"),
        ("n", "mv .git store; echo 'gitdir: store' >.git"),
        ("n", "cp -r .git store; echo ../store >.git/commondir; : >.git/config"),
    ],
)
async def test_the_users_own_programs_refuse_a_nested_repository_until_it_is_listed_as_safe(
    name, disguise, run, sandbox, launcher, workspace, ran
):
    nested = workspace / name
    await run("git init -q")
    await run(
        f"git init -q {shlex.quote(name)}; cd {shlex.quote(name)}; mkdir sub; echo 1 >a; git add a"
        f"; {COMMIT}; git config filter.f.clean 'touch {ran}; cat'; echo 2 >a"
        f"; echo '* filter=f' >.gitattributes; {disguise}",
        sandbox=sandbox,
    )
    assert "safe.directory" in await run("git status", cwd=nested / "sub", search="installed")
    assert "safe.directory" in await run("git add -A; git status", search="installed")
    assert not ran.exists()
    inside = launcher.sandbox(WorkspaceWrite(), [str(nested)])
    assert inside.repositories_with_programs() == [str(nested)]
    if name == "n":
        await run(f"git config --global safe.directory {nested}")
        await run("git status", cwd=nested, search="installed")
        assert (ran.exists(), inside.repositories_with_programs()) == (True, [])


async def test_a_repository_in_no_other_keeps_its_filters_but_not_its_file_monitor(run, ran):
    script = (
        f"git init -q; git config core.fsmonitor 'touch {ran};:'"
        "; git config filter.f.clean 'echo b'; echo 'a filter=f' >.gitattributes; echo a >a"
    )
    await run(script)
    assert await run("git add a; git show :a", search="installed") == "b\n"
    assert not ran.exists()


async def test_a_worktree_shares_its_repositorys_programs_but_a_forged_one_does_not(
    run, sandbox, workspace, ran
):
    await run(f"git init -q; {COMMIT} --allow-empty; git worktree add -q tree")
    await run("git config filter.f.clean ./clean")
    assert await run("git status -s", cwd=workspace / "tree", search="installed") == ""
    await run("mkdir a b; echo 'gitdir: ../.git' >a/.git; cp tree/.git b", sandbox=sandbox)
    assert sandbox.repositories_with_programs() == [f"{workspace}/a", f"{workspace}/b"]
    assert "safe.directory" in await run("git status", cwd=workspace / "a", search="installed")
