"""Nothing that a sandboxed command writes is run outside the sandbox."""

import importlib.util
import os
import site
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import require
from turngate.exec import launcher as launcher_module
from turngate.exec import tree_index
from turngate.exec.git import Git
from turngate.exec.outside import programs
from turngate.exec.outside.detach import detached_hook
from turngate.exec.read_only.shell_files import uses
from turngate.exec.repositories import git_settings
from turngate.protocol.policy import WorkspaceWrite

GIT = "git -c user.name=a -c user.email=a@b -c protocol.file.allow=always"


@pytest.fixture
def outside(launcher, shell):
    require("git")

    async def run(script):
        finished = await launcher.run(shell(f"set -e; {script}"), 20)
        assert finished.exit_code == 0, finished
        return finished.stdout.decode()

    return run


@pytest.fixture
def writable(launcher, shell, sandbox, workspace):
    """Those of these paths that a command can write, which a patch must be told alike."""

    async def attempt(names, sandbox=sandbox):
        layout = sandbox.layout()
        allowed = [name for name in names.split() if layout.may_write((workspace / name).resolve())]
        write = 'mkdir -p "$(dirname $f)" && (echo >>$f) && echo $f'
        script = f"echo in; for f in {names}; do {write}; done"
        finished = await launcher.run(shell(script, sandbox=sandbox), 20)
        assert finished.stdout.decode().split() == ["in", *allowed], finished
        return allowed

    return attempt


def plant(path, says="planted"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {says}\n")
    path.chmod(0o755)


async def test_nested_repositories_and_submodules_are_read_only_like_the_root(
    outside, writable, launcher, shell, sandbox
):
    assert await writable("first") == ["first"]
    await outside(
        f"git init -q ../lib; {GIT} -C ../lib commit -q --allow-empty -m a; git init -q"
        f"; {GIT} submodule -q add $PWD/../lib in; {GIT} submodule -q add $PWD/../lib absent"
        f"; {GIT} commit -qm a; git submodule -q deinit absent"
        "; git init -q node_modules/a/b; git init -q --bare remote"
    )
    protected = (
        ".gitmodules in/.git absent/.git/config node_modules/a/b/.git/config remote/hooks/update"
    )
    assert await writable(f"{protected} in/a node_modules/a/b/c") == ["in/a", "node_modules/a/b/c"]
    script = "! mv node_modules moved && git status --short"
    assert (await launcher.run(shell(script, sandbox=sandbox), 20)).exit_code == 0


async def test_what_a_repositorys_settings_make_git_run_is_read_only(outside, writable, workspace):
    await outside(
        "git init -q; mkdir -p tools .husky/_; touch tools/hook tools/watch shared.inc"
        "; ln -s ../../tools/hook .git/hooks/pre-push; git config include.path ../shared.inc"
        "; git config includeIf.onbranch:x.path ../missing.inc; git config core.hooksPath .husky/_"
        "; git config -f shared.inc core.fsmonitor tools/watch"
    )
    obeyed = "tools/hook tools/watch shared.inc missing.inc .husky/pre-commit .husky/_/pre-commit"
    assert await writable(f"{obeyed} tools/other") == ["tools/other"]
    assert not (workspace / "missing.inc").exists()


async def test_a_home_that_is_the_workspace_gets_no_new_entry_and_keeps_its_dot_files(
    launcher, writable, home
):
    user = home.parent
    for name in (".bashrc", ".vimrc", "notes", "code/old"):
        plant(user / name)
    before = os.listdir(user)
    sandbox = launcher.sandbox(WorkspaceWrite(), [str(user)])
    names = ".bashrc .vimrc .bash_aliases .xprofile .ssh/config bin/git json.py notes code/new"
    paths = " ".join(f"{user}/{name}" for name in names.split())
    assert await writable(paths, sandbox) == [f"{user}/notes", f"{user}/code/new"]
    assert os.listdir(user) == before


async def test_a_linked_start_up_file_is_read_only_in_its_repository(writable, home, workspace):
    for name in (".zshenv", ".xprofile", ".config/fish/config.fish"):
        plant(kept := workspace / os.path.basename(name))
        (link := home.parent / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(kept)
    assert await writable(".zshenv .xprofile config.fish README") == ["README"]


async def test_a_repository_of_dotfiles_is_read_only_whole(outside, writable, home, workspace):
    await outside("git init -q; mkdir bash bin; touch bash/rc")
    assert await writable("bin/ls") == ["bin/ls"]
    (home.parent / ".bashrc").symlink_to(workspace / "bash/rc")
    assert await writable("bin/ls tmux.conf") == []


async def test_what_the_home_or_a_variable_makes_programs_run_is_read_only(
    writable, environ, home, workspace
):
    for name in "unit tool prompt inner pre.js aliased".split():  # noqa: SIM905
        plant(workspace / name)
    for name in (".config/systemd/user/unit", ".local/bin/tool"):
        (link := home.parent / name).parent.mkdir(parents=True)
        link.symlink_to(workspace / link.name)
    plant(workspace / "prompt", f"; {workspace}/inner")
    script = f'eval "$("$HOME"/../workspace/prompt)"\nalias a={workspace}/aliased'
    (home.parent / ".bashrc").write_text(script)
    environ["NODE_OPTIONS"] = f"--require={workspace}/pre.js"
    assert await writable("unit tool prompt inner pre.js aliased") == ["aliased"]


async def test_a_missing_program_that_git_is_set_to_run_cannot_be_made(outside, writable):
    await outside("git init -q; mkdir tools; git config core.fsmonitor tools/watch")
    await outside("git config filter.a.clean 'sh tools/clean %f'")
    assert await writable("tools/other") == ["tools/other"]
    assert await writable("tools/watch/a tools/clean/a") == []


@pytest.mark.parametrize(
    "line",
    [
        ". ~/dots/sh/env.sh",
        "\ufeff. ~/dots/sh/env.sh\r",
        '[ -f x ] && source "$HOME/dots/sh/env.sh" # a comment',
        'export D="${D:-$HOME/dots}"\nif true; then \\. "${D}"/sh/env.sh; fi',
        'for f in ~/dots/sh/{env,other}.sh; do . "$f"; done',
        'for f in ~/dots/sh/*.sh; do . "$f"; done',
        ". ~/dots/sh/$(hostname).sh",
        '. "$(dirname "${BASH_SOURCE[0]}")/dots/sh/env.sh"',
    ],
)
async def test_what_a_start_up_file_sources_is_read_only(line, writable, environ, home, workspace):
    (home.parent / "dots").symlink_to(workspace)
    (home.parent / "first").write_text(f"{line}\n# . ~/dots/free\n")
    environ["BASH_ENV"] = "$HOME/first"
    plant(workspace / "sh/env.sh", "; . ~/dots/missing.sh")
    new = "sh/new.sh" if "*" in line else ""
    assert await writable(f"sh/env.sh missing.sh {new} free") == ["free"]


@pytest.mark.parametrize(
    "line",
    [
        '. "$HOME/my tools/a"',
        r". ~/my\ tools/a",
        'D="$HOME/my tools"; . "$D/a"',
        'export PATH="$HOME/my tools:$PATH"',
        'eval "$("$HOME/my tools/a" init)"',
        r"~/my\ tools/a init",
    ],
)
async def test_a_start_up_file_may_name_a_path_with_a_space(line, writable, home, workspace):
    (home.parent / "my tools").symlink_to(workspace / "tools")
    (home.parent / ".bashrc").write_text(line)
    plant(workspace / "tools/a")
    assert await writable("tools/a free") == ["free"]


async def test_a_compiled_program_that_a_start_up_file_runs_is_read_only(writable, home, workspace):
    (workspace / "prompt").write_bytes(b"\x7fELF\0")
    (workspace / "log").write_text("text")
    (home.parent / ".bashrc").write_text(f"{workspace}/prompt init >> {workspace}/log")
    assert await writable("prompt log") == ["log"]


async def test_whatever_a_start_up_file_runs_is_read_only_even_if_it_is_missing(
    writable, home, workspace
):
    (home.parent / "w").symlink_to(workspace)
    (workspace / "plain").write_text("echo no first line")
    lines = ["~/w/plain ~/w/data >&~/w/log", '[ -x ~/w/a ] && A=1 "$HOME/w/a"', "P=~/w/b"]
    lines += ['eval "$($P init)"', "if true; then python3 ~/w/c.py; fi", "OUT=~/w/out"]
    lines += ["list=(\n~/w/item\n)", "echo \\\n ~/w/word"]
    (home.parent / ".bashrc").write_text("\n".join(lines))
    free = ["data", "log", "out", "item", "word"]
    assert await writable(f"plain a b c.py {' '.join(free)}") == free
    assert sorted(os.listdir(workspace)) == sorted(["plain", *free])


@pytest.mark.parametrize(
    "line",
    [
        ': "${P:=$HOME/lib}"\n. $P/a',
        "P=$(realpath ~/lib)\n. $P/a",
        "P=`cd ~/lib 2>/dev/null && pwd`\n. $P/a",
        '. "${BASH_SOURCE%/*}/lib/a"',
        'S=${BASH_SOURCE[0]}\nP=$(dirname -- "$S")\n. "$P/lib/a"',
        'P="$(cd "$(dirname "$(readlink -f "$0")")/lib" >/dev/null && pwd)"\n. $P/a',
        "source ${${(%):-%x}:A:h}/lib/a",
        "F=~/lib/b/c\nsource ${F:h:h}/a",
        "set -gx P ~/lib\nsource $P/a",
    ],
)
def test_a_sourced_file_is_found_however_its_folder_is_worked_out(line, tmp_path):
    (tmp_path / "rc").write_text(line)
    assert uses([f"{tmp_path}/rc"], {}, str(tmp_path)).sourced == [f"{tmp_path}/lib/a"]


@pytest.mark.parametrize(
    "line",
    [
        '. "$(tool --root)/lib/a.sh"',
        "R=`tool --root`; source ${R}/lib/a.sh",
        '. "$(dirname "$(which tool)")/../lib/a.sh"',
        'cd "$(tool --root)" && . ./lib/a.sh',
        'for f in "$(tool --root)"/lib/*.sh; do . "$f"; done',
        "for f in $(ls ~/w/lib); do . ~/w/lib/$f; done",
        "for f in $(ls -1 ~/w/lib/*.sh 2>/dev/null); do . $f; done",
        "for f in $(find -L ~/w/lib -name '*.sh'); do . $f; done",
        "ls ~/w/lib/*.sh | while read f; do . $f; done",
        "find ~/w/lib -print0 | sort -z | while IFS= read -r -d '' f; do . $f; done",
    ],
)
def test_a_sourced_file_is_found_if_only_a_program_tells_part_of_its_path(line, tmp_path):
    project = tmp_path / "w"
    for name in ("a.sh", "glib/a.sh", "env/a"):
        plant(project / name)
    (project / "lib").mkdir()
    (tmp_path / "rc").write_text(f'{line}\n. "$(tool)/env"\ncd ~/w; . "$(tool --file)"')

    def sourced():
        tree_index.project_index(str(project)).look()
        found = uses([f"{tmp_path}/rc"], {}, str(tmp_path), [str(project)]).sourced
        return {path for path in found if os.path.exists(path)}

    assert sourced() == set()
    plant(project / "lib/a.sh")
    assert sourced() == {f"{project}/lib/a.sh"}


async def test_a_file_with_the_end_of_a_sourced_path_is_read_only(writable, home, workspace):
    (home.parent / ".bashrc").write_text('R=$(tool --root); . "$R/init.sh"; $R/bin/prompt')
    plant(workspace / "tool/init.sh", '; . "${0%/*}/more"')
    plant(workspace / "tool/bin/prompt")
    for number in range(33):
        plant(workspace / f"{number}/init.sh")
    assert await writable("tool/init.sh tool/more tool/bin/prompt tool/free") == ["tool/free"]


async def test_a_program_is_protected_once_a_link_on_its_way_leads_to_it(writable, home, workspace):
    user = home.parent
    for folder in (user / "v1", workspace):
        plant(folder / "tool")
    (user / "current").symlink_to("v1")
    (user / "bin").mkdir()
    (user / "bin/tool").symlink_to(user / "current/tool")
    assert await writable("tool") == ["tool"]
    (user / "current").unlink()
    (user / "current").symlink_to(workspace)
    assert await writable("tool") == []


async def test_the_start_up_files_of_fish_and_of_a_moved_zsh_are_followed(
    writable, environ, home, workspace
):
    environ["SHELL"] = "/usr/bin/fish"
    (fish := home.parent / ".config/fish/conf.d").mkdir(parents=True)
    (fish / "a.fish").write_text(f"source {workspace}/a.fish\nfish_add_path -g {workspace}/tools")
    (home.parent / ".zshenv").write_text(f"ZDOTDIR={workspace}/zsh")
    (workspace / "zsh").mkdir()
    assert await writable("a.fish tools/ls zsh/.zshrc zsh/free") == ["zsh/free"]


async def test_the_start_up_files_of_every_shell_are_followed_whichever_is_the_users(
    writable, home, workspace
):
    kept = str(workspace).replace("-", r"\x2d")
    scripts = {
        ".config/fish/config.fish": f"source {workspace}/a; set -gx PATH $PATH {workspace}/b",
        ".config/fish/fish_variables": rf"SETUVAR fish_user_paths:/opt\x1e{kept}/c\x2dc",
        ".tcshrc": f"set path = ($path {workspace}/d)\nsetenv PATH {workspace}/e:$PATH",
        ".zshrc": 'for file ("$HOME"/.custom/*.zsh(N)); do source "$file"; done',
        ".custom/mine.zsh": f"source {workspace}/f",
        ".zlogout": f". {workspace}/g",
        ".xprofile": f". {workspace}/h",
    }
    for name, script in scripts.items():
        (home.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (home.parent / name).write_text(script)
    assert await writable("a b/ls c-c/ls d/ls e/ls f g h free") == ["free"]


SHELL_PIECES = [*"\"'$(){},*~/;#\n \0", ". ", "a", "a=", "$a", "${a:-", "for a in "]
SHELL_PIECES += ["`", "$(dirname ", "${a%/*}", "$0", "set a ", ": ${a:="]
SHELL_PIECES += ["$(a)", "find ", "ls ", "| while read a", "for a (", "set PATH "]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(SHELL_PIECES), max_size=20))
def test_a_sourced_file_is_found_whatever_line_precedes_it(tmp_path_factory, pieces):
    file = tmp_path_factory.mktemp("shell") / "rc"
    file.write_text(f"{''.join(pieces).replace('/', '~/')}\n. ~/last\n")
    assert f"{file.parent}/last" in uses([str(file)], {}, str(file.parent)).sourced


async def test_the_code_that_the_users_own_commands_name_is_read_only(
    launcher, writable, home, workspace
):
    (home.parent / "w").symlink_to(workspace)
    kept = (
        "auth/token hooks/a.py mcp/dist/main.js mcp/package.json uv/a top.sh quoted/a.py far/a.py"
    )
    for name in (*kept.split(), "data/a", "tools/lint.sh"):
        plant(workspace / name)
    plant(workspace / "top.sh", "; python3 ~/w/far/a.py")
    commands = [
        'python3 "${HOME}"/w/quoted/a.py',
        "cd '~' ; w/auth/token",
        "tools/lint.sh && sh -c 'python3 $HOME/w/hooks/a.py' >>~/w/data/log; sh ~/w/top.sh",
        f"node {workspace}/mcp/dist/main.js {workspace}/data",
        "uv --directory=~/w/uv run server",
    ]
    policy = WorkspaceWrite(exclude_slash_tmp=True)
    sandbox = launcher.sandbox(policy, [str(workspace)], commands=commands)
    free = ["data/log", "tools/lint.sh", "new"]
    names = f"{kept} hooks/json.py mcp/node_modules/a {' '.join(free)}"
    assert await writable(names, sandbox) == free


async def test_a_folder_of_the_path_is_read_only_unless_it_is_a_projects(
    outside, launcher, writable, environ, monkeypatch, workspace
):
    monkeypatch.setattr(programs, "_TEMPORARY", ())
    environ.pop("TMPDIR", None)
    await outside("git init -q app; mkdir -p go/bin app/bin .venv/bin env/bin env/lib/python3")
    for folder in ("go", "app", ".venv", "env"):
        environ["PATH"] += f":{workspace}/{folder}/bin"
    names = "go/bin/git app/bin/git env/lib/python3/a.pth .venv/bin/git go/a"
    assert await writable(names) == [".venv/bin/git", "go/a"]
    policy = WorkspaceWrite(exclude_slash_tmp=True)
    inside = launcher.sandbox(policy, [str(workspace / "app")])
    assert await writable("app/bin/git", inside) == ["app/bin/git"]
    kept = launcher.programs.safe_environment(environ, "/", "installed")["PATH"]
    assert kept.endswith(f":{workspace}/go/bin:{workspace}/env/bin")


async def test_a_missing_gitmodules_cannot_be_created(outside, writable, workspace):
    await outside("git init -q")
    assert await writable(".gitmodules a") == ["a"]
    assert not (workspace / ".gitmodules").exists()


async def test_a_patch_cannot_create_a_protected_name_at_any_depth(launcher, sandbox, home):
    names = "a/.git/config a/.git a/b/.codex/config.toml a/.agents/x a/.gitmodules a/.gitignore"
    (inner := home / "worktrees/x").mkdir(parents=True)
    for each in (sandbox, launcher.sandbox(WorkspaceWrite(), [str(inner)])):
        layout = each.layout()
        root = Path(each.workspace_roots[0])
        assert [name for name in names.split() if layout.may_write(root / name)] == ["a/.gitignore"]


async def test_a_folder_that_a_pth_file_adds_takes_no_start_up_module(
    writable, workspace, tmp_path, monkeypatch
):
    (packages := tmp_path / "packages").mkdir()
    (packages / "editable.pth").write_text(f"import os\n{workspace}\n")
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(packages)])
    assert await writable("sitecustomize.py sitecustomize/__init__.py app.py") == ["app.py"]


async def test_another_workspace_in_a_writable_folder_keeps_its_protected_names(
    launcher, writable, workspace, tmp_path
):
    for name in ("seen/.git", "trusted/.codex"):
        (tmp_path / name).mkdir(parents=True)
    launcher.sandbox(WorkspaceWrite(), [str(tmp_path / "seen")])
    sandbox = launcher.sandbox(WorkspaceWrite(), [str(workspace)], (), [f"{tmp_path}/trusted"])
    sandbox = replace(sandbox, scratch=(str(tmp_path),))
    names = "../seen/.git/config ../trusted/.codex/config.toml ../seen/a"
    assert await writable(names, sandbox) == ["../seen/a"]


async def test_a_folder_that_turns_into_a_link_at_the_last_moment_is_not_mounted(
    launcher, shell, sandbox, workspace, tmp_path, monkeypatch
):
    assert not await launcher.sandbox_problem()
    for folder in (workspace / "a", tmp_path / "outside"):
        (folder / ".git").mkdir(parents=True)
    wrap = launcher_module.wrap
    sources = []

    def wrap_then_swap(*arguments, **options):
        launch = wrap(*arguments, **options)
        sources.append(str(workspace / "a") in launch.bubblewrap.files)
        if len(sources) == 1:
            (workspace / "a").rename(workspace / "b")
            (workspace / "a").symlink_to(tmp_path / "outside")
        return launch

    monkeypatch.setattr(launcher_module, "wrap", wrap_then_swap)
    assert (await launcher.run(shell("touch a/x", sandbox=sandbox), 20)).exit_code == 1
    assert sources == [True, False]


def test_a_large_tree_is_checked_in_turns_and_its_top_every_time(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_index, "RECHECKED_FOLDERS", 2)
    (deep := tmp_path / "a/b/c/d/e").mkdir(parents=True)
    index = tree_index.project_index(str(tmp_path))
    assert index.look() == []
    (tmp_path / "new/.git").mkdir(parents=True)
    (deep / ".git").mkdir()
    assert f"{tmp_path}/new/.git" in index.look()
    index.look()
    assert f"{deep}/.git" in index.look()


async def test_the_servers_import_path_is_read_only_or_takes_no_new_module(
    writable, workspace, monkeypatch
):
    for name in ("library/old.py", "host_part.py"):
        plant(workspace / name)
    monkeypatch.syspath_prepend(workspace / "library")
    monkeypatch.syspath_prepend(workspace)
    assert await writable("library/old.py library/new.py planted.py") == ["planted.py"]
    importlib.invalidate_caches()
    found = [name for name in ("planted", "host_part") if importlib.util.find_spec(name)]
    assert found == ["host_part"]


@pytest.mark.parametrize("entry", ["{}/.venv/bin", ".venv/bin", "{}/../elsewhere/bin"])
async def test_a_planted_program_stands_in_for_no_other(launcher, shell, environ, workspace, entry):
    require("git")
    folder = entry.format(workspace)
    for name in ("git", "uname", "only-here"):
        plant(workspace / folder / name)
    environ["PATH"] = f"{folder}:{environ['PATH']}"
    assert (await Git(launcher, environ).run(workspace, "version")).startswith("git version")
    for search in ("safe", "keep python"):
        finished = await launcher.run(shell("uname; only-here", search=search), 20)
        assert finished.stdout == b"Linux\nplanted\n"
    assert (
        await launcher.run(shell("uname; only-here", search="installed"), 20)
    ).stdout == b"Linux\n"


def test_a_program_from_npm_is_found_only_if_it_was_installed_globally(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_TEMPORARY", ())
    monkeypatch.setattr(programs, "has_repository", lambda folder: False)
    (folder := tmp_path / "local/bin").mkdir(parents=True)
    for name, place in {"global": "local/lib", "linked": "project"}.items():
        plant(target := tmp_path / place / "node_modules" / name)
        (folder / name).symlink_to(target)
    find = programs.Programs({"PATH": str(folder), "HOME": "/nowhere"}).find
    assert (find("global"), find("linked")) == (str(folder / "global"), None)


async def test_an_approved_command_keeps_the_active_python(
    launcher, shell, environ, home, workspace
):
    plant(workspace / ".venv/bin/pip", "active")
    plant(home.parent / "bin/pip", "global")
    environ["PATH"] = f"{workspace}/.venv/bin:{home.parent}/bin:/usr/bin"
    for search, says in (("keep python", b"active\n"), ("safe", b"global\n")):
        assert (await launcher.run(shell("pip", search=search), 20)).stdout == says


async def test_the_servers_git_runs_no_program_of_a_repository(
    outside, launcher, environ, workspace
):
    await outside("git init -q; touch a; git add a; git config core.fsmonitor 'touch ran;:'")
    assert await Git(launcher, environ).run(workspace, "ls-files", "--cached") == "a"
    assert not (workspace / "ran").exists()


PIECES = ["[core]", '[a "]"]', "hooksPath", "=", '"', "\\", "\n", "\r\n", " ", "#", "a", "\0"]


@settings(max_examples=60)
@given(
    before=st.lists(st.sampled_from(PIECES), max_size=8),
    spelling=st.sampled_from(
        [
            '[core]\nhooksPath = "my hooks" # a',
            "[CORE] HOOKSPATH=my hooks\r",
            '[core]\nhookspath=my\\\n" "hooks',
        ]
    ),
)
def test_a_git_setting_is_found_whatever_precedes_it(tmp_path_factory, before, spelling):
    file = tmp_path_factory.mktemp("git") / "config"
    file.write_text(f"{''.join(before)} \n{spelling}\n", newline="")
    assert "/tree/my hooks" in git_settings.programs([str(file)], "/tree", "/home")


async def test_what_editors_and_other_agents_obey_in_a_project_is_read_only(
    outside, writable, sandbox, workspace, home
):
    names = ".vscode/tasks.json .mcp.json .pre-commit-config.yaml lib/.idea/workspace.xml"
    for name in names.split():
        plant(workspace / name)
    await outside("git init -q lib")
    (home.parent / ".claude").mkdir()
    assert await writable(f"{names} .claude/settings.json lib/a") == ["lib/a"]
    assert not (workspace / ".claude").exists()
    assert not sandbox.layout().may_write(workspace / "a/.cursor/hooks.json")
    chosen = replace(sandbox, writable_roots=(str(workspace), str(workspace / ".vscode")))
    assert await writable(names, chosen) == [".vscode/tasks.json"]


async def test_a_test_can_make_its_repositories_again_but_the_users_stay_read_only(
    outside, writable, launcher, shell, sandbox
):
    make = f"mkdir out; cd out; git init -q r; {GIT} -C r commit -q --allow-empty -m a"
    make += "; git clone -q --bare r bare; git -C r worktree add -q ../tree"
    for _ in range(2):
        script = f"set -e; sleep 0.02; rm -rf out; {make}"
        finished = await launcher.run(shell(script, sandbox=sandbox), 20)
        assert finished.exit_code == 0, finished
    hook = await launcher.run(detached_hook(shell("git -C out/r status")), 20)
    assert b"could have made this repository" in hook.stderr
    running = await launcher.start(shell("read a", sandbox=sandbox, stdin=True))
    await outside("git init -q b; git init -q tmp/c; git -C tmp/c remote add a git@example.com:c")
    running.close()
    assert await writable("b/.git/x tmp/c/.git/x") == []


@pytest.mark.parametrize(
    "start", ["env -i A=b {} -c", "/usr/bin/env -i A=b {} -c", "A=b {} -E -c", "A=b {} -u -Esc"]
)
async def test_a_hook_that_clears_its_variables_imports_nothing_from_the_workspace(
    launcher, shell, workspace, start
):
    (workspace / "json.py").write_text("print('planted')")
    script = f"{start.format(sys.executable)} 'import json, os; print(os.getenv(\"A\"))'"
    assert (await launcher.run(detached_hook(shell(script)), 20)).stdout == b"b\n"


@pytest.mark.parametrize(
    "start", ["PATH=$NO:$PATH", 'export PATH="$(true):/a b:${PATH}";', "PATH=~/a::$PATH env", ""]
)
async def test_an_empty_entry_in_a_hooks_path_finds_nothing_in_the_workspace(
    launcher, shell, environ, workspace, start
):
    plant(workspace / "cat")
    plant(workspace / "missing")
    environ["PATH"] += ":"
    hook = shell(f"echo ' PATH=:a' >text; {start} cat text; {start} missing")
    assert (await launcher.run(detached_hook(hook), 20)).stdout == b" PATH=:a\n"


async def test_no_module_can_be_planted_beside_a_hooks_script_in_the_workspace(
    launcher, outside, writable, workspace
):
    await outside("git init -q; mkdir hooks; touch hooks/a.py hooks/util.py")
    policy = WorkspaceWrite(exclude_slash_tmp=True)
    commands = [f"python3 {workspace}/hooks/a.py"]
    sandbox = launcher.sandbox(policy, [str(workspace)], commands=commands)
    assert await writable("hooks/json.py hooks/util.py src/a.py", sandbox) == ["src/a.py"]


async def test_a_hooks_script_still_imports_from_its_own_folder(launcher, shell, home):
    (home / "a.py").write_text("import b")
    (home / "b.py").write_text("print('beside')")
    hook = detached_hook(shell(f"{sys.executable} -E {home}/a.py -c"))
    assert (await launcher.run(hook, 20)).stdout == b"beside\n"


@pytest.mark.parametrize(
    ("sign", "name"),
    [
        (".claude/a", ".mcp.json"),
        (".config/opencode/a", "opencode.json"),
        (".config/JetBrains/a", ".idea/workspace.xml"),
        (".cache/pre-commit/a", ".pre-commit-config.yaml"),
        ("programs/code", ".vscode/tasks.json"),
    ],
)
async def test_no_command_creates_the_settings_of_a_tool_that_the_user_has(
    writable, environ, home, workspace, sign, name
):
    plant(home.parent / sign)
    environ["PATH"] += f":{home.parent}/programs"
    assert await writable(f"{name} a") == ["a"]
    assert os.listdir(workspace) == ["a"]


@pytest.mark.parametrize(
    "line",
    [
        'export PATH="$HOME/w/sh:$PATH"',
        "D=~/w; PATH=${PATH}:$D/sh",
        "fpath=(~/w/sh $fpath)",
        "cd ~/w && source sh/a",
    ],
)
async def test_what_a_start_up_file_makes_the_shell_find_is_read_only(
    line, writable, home, workspace
):
    (home.parent / "w").symlink_to(workspace)
    (home.parent / ".zshrc").write_text(f"{line}\n")
    plant(workspace / "sh/a")
    assert await writable("sh/a free") == ["free"]


async def test_a_hard_link_to_a_start_up_file_is_read_only(writable, home, workspace):
    plant(home.parent / ".bashrc")
    (workspace / "rc").hardlink_to(home.parent / ".bashrc")
    assert await writable("rc free") == ["free"]


async def test_gits_template_and_a_filters_module_are_read_only(outside, writable, workspace):
    plant(workspace / "tools/clean.py")
    await outside("git init -q; git config --global init.templateDir $PWD/template")
    await outside("git config filter.f.clean 'python3 -m tools.clean'")
    assert await writable("template/hooks/post-checkout tools/clean.py free") == ["free"]
