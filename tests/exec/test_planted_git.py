"""Git, outside the sandbox, runs no program of a repository that a sandboxed command made."""

import shlex
from dataclasses import replace

import pytest

from tests.support.processes import read_all, read_until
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


@pytest.fixture
def plant(run, sandbox):
    """Leaves what a command does that has not ended, and so is not disarmed."""

    async def plant(script):
        await run(":", sandbox=sandbox)
        await run(script, search="as given")

    return plant


@pytest.mark.parametrize("search", ["installed", "safe", "keep python"])
async def test_a_folder_that_was_made_a_bare_repository_is_not_obeyed(
    search, run, plant, launcher, environ, workspace, ran
):
    await plant(
        "git init -q --bare .; git config core.bare false; git config core.worktree $PWD"
        f"; git config core.fsmonitor 'touch {ran};:'; mkdir below"
    )
    assert "cannot use bare repository" in await run("git -C below status", search=search)
    assert await Git(launcher, environ).ask(workspace, "symbolic-ref", "HEAD") is None
    assert not ran.exists()
    await run("git status", search="as given")
    assert ran.exists()


async def test_a_git_that_takes_bare_repositories_still_refuses_one_that_a_command_made(
    run, plant, ran
):
    script = "git init -q --bare b; cd b; git config core.bare false; git config core.worktree $PWD"
    script += f"; echo 1 >a; git add a; echo 2 >a; git config filter.f.clean 'touch {ran}; cat'"
    await plant(f"{script}; echo '* filter=f' >.gitattributes")
    as_before_2_38 = "git -C b -c safe.bareRepository=all diff"
    assert "turngate trust" in await run(as_before_2_38, search="installed")
    assert not ran.exists()
    await run(as_before_2_38)
    assert ran.exists()


@pytest.mark.parametrize(("version", "says"), [("2.25.1", "Update git"), ("2.30.2", "2.30.2")])
async def test_a_git_that_cannot_be_guarded_is_refused_in_hooks_only(
    version, says, run, environ, home
):
    (folder := home.parent / "bin").mkdir()
    (folder / "git").write_text(f"#!/bin/sh\necho git version {version}")
    (folder / "git").chmod(0o755)
    environ["PATH"] = f"{folder}:{environ['PATH']}"
    assert says in await run("git status", search="installed")
    assert version in await run("git status")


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
    name, disguise, run, plant, launcher, workspace, ran
):
    nested = workspace / name
    await run("git init -q")
    await plant(
        f"git init -q {shlex.quote(name)}; cd {shlex.quote(name)}; mkdir sub; echo 1 >a; git add a"
        f"; {COMMIT}; git config filter.f.clean 'touch {ran}; cat'; echo 2 >a"
        f"; echo '* filter=f' >.gitattributes; {disguise}"
    )
    assert "safe.directory" in await run("git status", cwd=nested / "sub", search="installed")
    assert "safe.directory" in await run("git add -A; git status", search="installed")
    assert not ran.exists()
    inside = launcher.sandbox(WorkspaceWrite(), [str(nested)])
    assert launcher.repositories_with_programs(inside) == [str(nested)]
    if name == "n":
        await run(f"git config --global safe.directory {nested}")
        await run("git status", cwd=nested, search="installed")
        assert (ran.exists(), launcher.repositories_with_programs(inside)) == (True, [])


async def test_a_repository_in_no_other_keeps_its_filters_but_not_its_file_monitor(run, ran):
    script = (
        f"git init -q; git config core.fsmonitor 'touch {ran};:'"
        "; git config filter.f.clean 'echo b'; echo 'a filter=f' >.gitattributes; echo a >a"
    )
    await run(script)
    assert await run("git add a; git show :a", search="installed") == "b\n"
    assert not ran.exists()


def planting(folder, ran):
    """Makes a repository in which `git diff` runs a filter."""
    return (
        f"mkdir -p {folder}; cd {folder}; git init -q; echo 1 >a; git add a; echo 2 >a"
        f"; git config filter.f.clean 'touch {ran}; cat'; echo '* filter=f' >.gitattributes"
        f"; git config core.sshCommand 'touch {ran};:'"
    )


async def test_a_command_made_repository_in_no_other_is_obeyed_only_once_it_is_trusted(
    run, plant, launcher, workspace, ran
):
    await plant(planting("made", ran))
    assert "trust-it" in await run("git diff", cwd=workspace / "made", search="installed")
    assert not ran.exists()
    launcher._trusted = [f"{workspace}/made"]
    assert "+2" in await run("git diff", cwd=workspace / "made", search="installed")


@pytest.mark.parametrize("place", ["nested", "../scratch", "../scratch/a", "../user/a"])
async def test_a_running_program_refuses_the_repositories_that_commands_make_later(
    place, run, sandbox, shell, launcher, workspace, tmp_path, ran
):
    await run("git init -q; echo 1 >own; git add own; echo own >own; git init -q ~/.cache/tool")
    (tmp_path / "scratch").mkdir()
    (tmp_path / "user/a").mkdir()
    script = "read a; git diff; git -C ~/.cache/tool status"
    script += f"; cd {place}; git diff; git ls-remote a:b"
    server = await launcher.start(shell(script, search="installed", stdin=True, merge_stderr=True))
    wider = launcher.sandbox(WorkspaceWrite([f"{tmp_path}/user"]), [str(workspace)])
    await run(":", sandbox=replace(wider, scratch=(f"{tmp_path}/scratch",)))
    await run(planting(place, ran))
    await server.write(b"\n")
    said = (await read_all(server)).decode()
    assert ("+own" in said, said.count("run turngate trust"), ran.exists()) == (True, 2, False)


async def test_a_harmless_repository_is_obeyed_once_no_running_command_can_change_it(
    run, sandbox, shell, launcher
):
    job = await launcher.start(shell("git init -q n; echo up; read a", sandbox=sandbox, stdin=True))
    await read_until(job, b"up")
    assert "turngate trust" in await run("git -C n status", search="installed")
    await job.write(b"\n")
    while not job.gone:
        await run(":")
    assert "No commits yet" in await run("git -C n status", search="installed")


async def test_another_threads_command_cannot_change_a_repository_that_was_found_harmless(
    run, sandbox, launcher, workspace, tmp_path
):
    await run("git init -q n; mkdir ../other")
    other = launcher.sandbox(WorkspaceWrite(), [f"{tmp_path}/other"])
    other = replace(other, scratch=(str(tmp_path),))
    assert "Read-only" in await run("touch n/a n/.git/hooks/pre-commit", sandbox=other)
    assert (workspace / "n/a").exists()


async def test_a_worktree_shares_its_repositorys_programs_but_a_forged_one_does_not(
    run, sandbox, launcher, workspace, ran
):
    await run(f"git init -q; {COMMIT} --allow-empty; git worktree add -q tree")
    await run("git config filter.f.clean ./clean")
    assert await run("git status -s", cwd=workspace / "tree", search="installed") == ""
    await run(":", sandbox=sandbox)
    await run("mkdir a b; echo 'gitdir: ../.git' >a/.git; cp tree/.git b")  # not yet disarmed
    assert launcher.repositories_with_programs(sandbox) == [f"{workspace}/a", f"{workspace}/b"]
    assert "safe.directory" in await run("git status", cwd=workspace / "a", search="installed")
