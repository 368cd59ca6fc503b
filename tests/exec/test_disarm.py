"""The user's own git runs no program of a repository that a command has made."""

import asyncio
import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import ended
from tests.support.programs import require
from turngate.exec import disk, tree_index
from turngate.exec.repositories import disarm, sweeps
from turngate.exec.repositories.disarm_later import ReachNotes
from turngate.exec.repositories.git_index import is_forged
from turngate.exec.repositories.git_inert import inert_settings

COMMIT = "git -c user.name=a -c user.email=a@b commit -qm a"
NESTED = f"git init -q n; cd n; echo 1 >a; git add a; {COMMIT}; echo 2 >a"
MONITOR = 'git config core.fsmonitor "$RUN"'
USERS_GIT = "git add -A; git status"


@pytest.fixture
def ran(tmp_path):
    """A file that planted code makes. No sandboxed command can."""
    return tmp_path / "ran"


@pytest.fixture
def warnings():
    return asyncio.Queue()


@pytest.fixture
async def run(launcher, shell, ran, warnings):
    """Runs a script in a workspace that is a repository, by default as the user's terminal does."""
    require("git")

    async def run(script, **options):
        command = shell(f"RUN='touch {ran}; cat'; {script}", search="as given")
        finished = await launcher.run(replace(command, warn=warnings.put_nowait, **options), 20)
        return finished.stdout.decode()

    await run("git init -q")
    return run


@pytest.mark.parametrize(
    "arm",
    [
        MONITOR,
        "git config filter.f.clean \"$RUN\"; echo '* filter=f' >.gitattributes",
        'printf \'[Core]FSmonitor\\t="%s"\\r\\n\' "$RUN" >>.git/config; chmod 555 .git',
        'git config -f more core.fsmonitor "$RUN"; git config include.path ../more',
        f"{MONITOR}; mv .git store; echo 'gitdir: store' >.git",
        f"cp -r .git s; {MONITOR}; mv .git 's '; echo 'gitdir: s ' >.git",
        f"{MONITOR}; mv .git store; ln -s store .git",
        f"cp -r .git ../s; {MONITOR}; mv .git s; ln -s /proc/self/cwd/s .git",
        f"{MONITOR}; cp -r .git store; echo ../store >.git/commondir; : >.git/config",
        'echo 1 >a; h=.git/hooks/post-index-change; echo "$RUN </dev/null" >$h; chmod +x $h',
        f"git init -q .git/x; (cd .git/x; {COMMIT} --allow-empty; {MONITOR})"
        "; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),-git/x"
        "; sed -i s,-git/x,.git/x, .git/index",
    ],
)
async def test_a_nested_repositorys_program_runs_only_once_the_user_has_restored_it(
    arm, run, sandbox, ran, warnings
):
    await run(f"{NESTED}; {arm}", sandbox=sandbox)
    restore = "".join(warnings.get_nowait().split("To restore it: ")[1:])
    await run(USERS_GIT)
    assert not ran.exists()
    await run(f"git rm -rqf --cached .; {restore}; touch -d yesterday n/a; {USERS_GIT}")
    assert ran.exists()


async def test_git_runs_nothing_wherever_the_user_enters_what_a_command_made(
    run, sandbox, workspace, ran
):
    await run("rm -r .git")
    alias = 'git config alias.go "!$RUN"'
    made = {
        "alias": f"git init -q; {alias}",
        "hook": 'git init -q; h=.git/hooks/pre-commit; echo "$RUN" >$h; chmod +x $h',
        "bare": f"git init -q --bare; {alias}",
        "pointer": f"git init -q --bare b; (cd b; {alias}; mv HEAD ..); echo b >commondir",
        "outer/.git/modules/a/b": f"git init -q ../../../..; git init -q --bare; {alias}",
        ".": f"git init -q --bare; {alias}",
    }
    script = "; ".join(f"(mkdir -p {name}; cd {name}; {how})" for name, how in made.items())
    await run(script, sandbox=sandbox)
    use = f"git go; {COMMIT} --allow-empty"
    await run("; ".join(f"(cd {name}; {use})" for name in made))
    assert not ran.exists()
    assert len([*workspace.rglob("*.disarmed")]) == len(made)


async def test_the_users_relative_hooks_path_finds_nothing_that_a_command_made(
    run, sandbox, workspace, ran
):
    await run("git config --global core.hooksPath .githooks; mkdir .githooks; : >.githooks/own")
    hook = 'mkdir h; echo "$RUN </dev/null" >h/pre-commit; chmod +x h/*'
    made = {"moved": "mv h .githooks", "linked": "ln -s h .githooks", "plain": ":"}
    script = "; ".join(f"(git init -q {n}; cd {n}; {hook}; {how})" for n, how in made.items())
    await run(script, sandbox=sandbox)
    commits = "; ".join(f"(cd {name}; {COMMIT} --allow-empty)" for name in made)
    await run(commits)
    assert not ran.exists()
    assert sorted(each.parent.name for each in workspace.rglob("*.disarmed")) == ["linked", "moved"]
    await run(f"mv moved/.githooks.disarmed moved/.githooks; {commits}")
    assert ran.exists()


async def test_continuing_a_commands_rebase_runs_none_of_its_programs(run, sandbox, workspace, ran):
    def stopped(name, step):
        rebase = f"GIT_SEQUENCE_EDITOR=\"sed -i -e 1ibreak -e '1i{step}'\" git rebase -qi --root"
        return f"(git init -q {name}; cd {name}; : >a; git add a; {COMMIT}; {rebase})"

    await run("git config --global user.name a; git config --global user.email a@b")
    await run(
        f"{stopped('n', 'exec $RUN </dev/null')}; {stopped('plain', 'noop')}", sandbox=sandbox
    )
    await run("git -C n rebase --continue")
    assert not ran.exists()
    assert (workspace / "plain/.git/rebase-merge").is_dir()
    await run("mv n/.git/rebase-merge.disarmed n/.git/rebase-merge; git -C n rebase --continue")
    assert ran.exists()


async def test_a_repository_above_a_workspace_in_a_temporary_folder_is_disarmed(
    run, sandbox, tmp_path, ran
):
    (inner := tmp_path / "scratch/project").mkdir(parents=True)
    roots = {"workspace_roots": (str(inner),), "writable_roots": (str(inner),)}
    sandbox = replace(sandbox, scratch=(str(inner.parent),), **roots)
    await run(f"cd ..; git init -q; {MONITOR}", sandbox=sandbox, cwd=inner)
    assert "No commits yet" in await run("git status", cwd=inner)
    assert not ran.exists()


@pytest.fixture
def small_searches(monkeypatch):
    """Makes a few folders too many for the quick search."""
    monkeypatch.setattr(tree_index, "RECHECKED_FOLDERS", 0)
    monkeypatch.setattr(tree_index, "MAX_FOLDERS", 20)


@pytest.mark.parametrize("folder", ["node_modules/a/b", "node_modules/new/5", "huge/5/a"])
async def test_a_repository_that_the_quick_search_passes_over_is_disarmed_soon(
    folder, small_searches, run, sandbox, workspace, home, ran, warnings, monkeypatch
):
    monkeypatch.setattr(sweeps, "_GATHERING_SECONDS", 0)
    (workspace / "node_modules/a/b").mkdir(parents=True)
    crowd = "for n in 1 2 3 4 5; do mkdir -p huge/$n/a node_modules/new/$n; done"
    await run(f"{crowd}; cd {folder}; {NESTED}; {MONITOR}", sandbox=sandbox)
    assert f"{folder}/n/.git/config.disarmed" in await warnings.get()
    await run(f"git -C {folder}/n status")
    assert not ran.exists()
    assert not os.listdir(home / "turngate/sandbox/running")


@pytest.mark.parametrize("ending", ["close", "crash"])
async def test_the_search_in_the_background_is_finished_however_the_server_ends(
    ending, small_searches, run, launcher, sandbox, workspace, home, monkeypatch
):
    monkeypatch.setattr(sweeps, "_GATHERING_SECONDS", 60)
    crowd = "for n in 1 2 3 4 5; do mkdir -p huge/$n; done"
    await run(f"{crowd}; cd huge/5; {NESTED}; {MONITOR}", sandbox=sandbox)
    assert not [*workspace.rglob("*.disarmed")]
    if ending == "close":
        await launcher.close()
    else:
        await asyncio.to_thread(ReachNotes(f"{home}/turngate/sandbox/running").settle)
    assert [*workspace.rglob("*.disarmed")] == [workspace / "huge/5/n/.git/config.disarmed"]


def test_a_repository_is_found_below_a_folder_that_cannot_be_listed(tmp_path, monkeypatch):
    (tmp_path / "shut/a/.git").mkdir(parents=True)
    (tmp_path / "shut").chmod(0o300)

    def may_list(folder):  # root may list any
        return os.stat(folder).st_mode & 0o400

    def list_folder(folder):
        return disk.list_folder(folder if may_list(folder) else os.devnull)

    for module in (tree_index, disarm):
        monkeypatch.setattr(module, "is_unlistable", lambda folder: not may_list(folder))
        monkeypatch.setattr(module, "list_folder", list_folder)
    assert tree_index.project_index(str(tmp_path)).look() == []
    for rule, found in (("read", []), ("write", [f"{tmp_path}/shut/a/.git"])):
        reach = disarm.Reach([str(tmp_path)], {"/": rule}, [], "", [], 0)
        assert disarm.passed_over([reach]) == found


SERVER = """
import asyncio, os, pathlib, sys
from turngate.exec.launcher import Command, Launcher
from turngate.protocol.policy import WorkspaceWrite
from turngate.runtime import Supervisor

async def main(state, script):
    launcher = Launcher(Supervisor(""), os.environ, [], [], state=pathlib.Path(state))
    sandbox = launcher.sandbox(WorkspaceWrite(exclude_slash_tmp=True), [os.getcwd()])
    process = await launcher.start(Command(["sh", "-c", script], ".", os.environ, sandbox))
    await process.read()
    print(flush=True)
    await process.wait()

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("guardian_dies", [False, True])
async def test_a_killed_servers_command_is_disarmed_by_the_guardian_or_the_next_server(
    guardian_dies, run, sandbox, environ, home, workspace, ran
):
    await run(f"git init -q own; cd own; {MONITOR}")
    script = f"RUN='touch {ran};:'; {NESTED}; {MONITOR}; echo; sleep 60"
    words = [sys.executable, "-c", SERVER, home / "turngate", script]
    server = await asyncio.create_subprocess_exec(
        *words, cwd=workspace, env=environ, stdout=subprocess.PIPE
    )
    assert await server.stdout.readline()
    guardian, *others = (each.pid for each in psutil.Process(server.pid).children(True))
    if guardian_dies:
        os.kill(guardian, signal.SIGKILL)
    server.kill()
    await server.wait()
    await ended(guardian, *others)
    if guardian_dies:
        assert not [*workspace.rglob("*.disarmed")]
        await run(":", sandbox=sandbox)
    assert [*workspace.rglob("*.disarmed")] == [workspace / "n/.git/config.disarmed"]
    await run("git -C n status")
    assert not ran.exists()


PIECES = [
    "[alias]",
    "[user]",
    '[a "',
    "]",
    "name",
    "go",
    "=",
    "!x",
    '"',
    "\\",
    "\n",
    "\r",
    "#",
    " ",
]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\n[user]\n", "\nname = !x"]), max_size=12))
def test_git_reads_no_alias_from_settings_that_were_made_inert(pieces):
    text = inert_settings(f"[alias]\n{''.join(pieces)}\nname = !x\n", bool)
    words = [require("git"), "config", "-f", "-", "--get-regexp", "alias", "x"]
    assert (
        subprocess.run(words, input=text.encode(), capture_output=True, check=False).stdout == b""
    )


async def test_a_background_jobs_repository_is_disarmed_when_it_ends(
    run, launcher, shell, sandbox, workspace, ran, warnings
):
    script = f"RUN='touch {ran};:'; mkfifo go; (read a <go; {NESTED}; {MONITOR}) &"
    job = await launcher.start(shell(script, sandbox=sandbox, warn=warnings.put_nowait))
    await job.wait()
    await run("echo >go")
    assert f"{workspace}/n/.git/config.disarmed" in await warnings.get()
    assert "n" in await run(f"{USERS_GIT} -s")
    assert not ran.exists()


async def test_ordinary_repositories_and_the_users_own_are_left_alone(run, sandbox, warnings):
    await run(f"git init -q own; cd own; {MONITOR}")
    script = f"{NESTED}; git remote add o 'https://example.com/command?path=a'; cd .."
    script += (
        "; git clone -q n c; cd c; git worktree add -q ../tree; git config core.fsmonitor false"
    )
    script += "; git -c protocol.file.allow=always submodule -q add ../n sub; ls sub ../tree"
    assert (await run(script, sandbox=sandbox)).count("a\n") == 2
    assert (await run("find . -name '*.disarmed'"), warnings.empty()) == ("", True)


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
@pytest.mark.parametrize("form", ["--index-version 3", "--index-version 4", "--split-index"])
async def test_each_form_of_index_that_git_writes_is_left_alone(
    hashes, form, run, sandbox, warnings
):
    script = f"git init -q --object-format={hashes} n; cd n; mkdir a.git; touch {'a' * 200} b c"
    script += f" a.git/a a.git/b..; git add a* b; git add -N c; git update-index {form}"
    script += "; echo 1 >b; git add b; git ls-files | wc -l"
    assert (await run(script, sandbox=sandbox), warnings.empty()) == ("5\n", True)


@given(st.sampled_from([2, 3, 4]), st.binary(max_size=200))
def test_an_index_with_fewer_entries_than_it_says_is_forged(version, rest):
    assert is_forged(b"DIRC\0\0\0%c\0\0\0\4%s" % (version, rest), 20)


def test_a_repository_is_found_in_a_folder_that_cannot_be_listed(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.setattr(tree_index, "list_folder", lambda _: disk.FolderEntries([], [], []))
    assert tree_index.project_index(str(tmp_path)).look() == [f"{tmp_path}/.git"]


async def test_disarming_writes_through_no_link_and_overwrites_nothing(run, sandbox, workspace):
    await run(f"{MONITOR}; echo mine >notes")
    before = (workspace / ".git/config").read_text()
    script = "git init -q n; cd n/.git; ln -sf ../../.git/config; ln -s ../../notes config.disarmed"
    await run(f"{script}; cd ../..; mkdir f; echo 'gitdir: ../.git' >f/.git", sandbox=sandbox)
    assert await run("cat .git/config notes n/.git/config.disarmed") == f"{before}mine\nmine\n"
    assert "# disarmed by turngate: \tfsmonitor" in (workspace / "n/.git/config").read_text()
    assert await run("ls -A f") == ".git.disarmed\n"


async def test_a_login_in_the_kept_settings_stays_hidden(run, sandbox):
    login = "git remote add o https://me:hunter2secret@example.com/a"
    await run(f"{NESTED}; {MONITOR}; {login}", sandbox=sandbox)
    shown = await run("cat n/.git/config.disarmed", sandbox=sandbox)
    assert ("example.com" in shown, "hunter2secret" in shown) == (True, False)
