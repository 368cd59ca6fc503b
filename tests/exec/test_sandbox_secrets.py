"""Every secret here is a fake, in a throwaway home."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.processes import read_all, read_until
from tests.support.programs import require
from turngate.exec import tree_index
from turngate.exec.disk import read_resolved
from turngate.exec.environment import without_secrets
from turngate.exec.hidden import hiding, home_files
from turngate.exec.hidden.late_secrets import late_secrets
from turngate.exec.launcher import Command
from turngate.protocol.policy import ReadOnly, WorkspaceWrite
from turngate.secrets import looks_secret, scrub

FAKE = "hunter2hunter2"
STORES = [
    ".ssh/id_ed25519",
    ".gnupg/private-keys-v1.d/a",
    ".aws/credentials",
    ".config/gcloud/a.db",
    ".azure/a",
    ".kube/config",
    ".docker/config.json",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh/hosts.yml",
    ".netrc",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".claude/.credentials.json",
    ".claude.json",
    ".codex-work/auth.json",
    ".gemini/oauth_creds.json",
    ".mozilla/firefox/a/logins.json",
    ".config/google-chrome/Default/Cookies",
    ".local/share/keyrings/login.keyring",
    ".password-store/a.gpg",
    ".bash_history",
    ".zsh_history",
    ".local/share/fish/fish_history",
    ".cache/huggingface/token",
    ".env",
    ".terraform.d/credentials.tfrc.json",
    ".config/unheard-of/api_token",
    ".secrets/a",
    "deploy.key",
    ".bashrc",
    ".netrc.bak",
    ".unheard-of",
    ".config/Code/User/settings.json",
    ".config/fish/fish_variables",
    ".gradle/init.d/repo.gradle",
    ".local/state/unheard-of/deep/dump",
    ".pub-cache/credentials.json",
    "keys/github.txt",
    "snap/unheard-of/current/state",
    "Library/Keychains/a",
]
SETTINGS = {
    ".npmrc": "fund=kept\n//r.example/:_authToken=FAKE",
    ".gitconfig": "[user]\nname = kept\n[include]\npath = work.inc\n[github]\ntoken = FAKE",
    "work.inc": '[url "https://me:FAKE@git.example/"]\ninsteadOf = kept',
    ".config/pip/pip.conf": "[global]\nindex-url = https://me:FAKE@kept.example/simple",
    ".nvm/versions/node/v1/etc/npmrc": "fund=kept\n//r.example/:_authToken=FAKE",
    ".m2/settings.xml": "<id>kept</id><password>FAKE</password>",
    ".cargo/config.toml": 'kept = 1\ntoken = "FAKE"',
    ".condarc": "channels:\n - https://kept.example/t/FAKEFAKE/main",
}


def write(folder, files):
    for name, text in files.items():
        (path := Path(os.path.normpath(folder / name))).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("FAKE", FAKE) + "\n")
    return [Path(os.path.normpath(folder / name)) for name in files]


@pytest.fixture
def user(home):
    return home.parent


@pytest.fixture
def output(launcher, shell, sandbox):
    async def run(script, sandbox=sandbox):
        command = shell(f"echo in; {script}", sandbox=sandbox, merge_stderr=True)
        text = (await launcher.run(command, 20)).stdout.decode()
        assert text.startswith("in\n"), text
        return text[3:]

    return run


@pytest.fixture
def readable(output, sandbox):
    """The paths whose secret a command can read. The server must say the same of each."""

    async def attempt(paths, sandbox=sandbox):
        names = " ".join(map(str, paths))
        found = (await output(f"grep -ls {FAKE} {names}", sandbox)).split()
        assert found == [str(path) for path in paths if sandbox.may_read(path.resolve())]
        return [Path(path) for path in found]

    return attempt


@pytest.mark.parametrize("place", ["beside", "home", "scratch"])
async def test_stores_are_hidden_and_settings_lose_only_their_tokens(
    launcher, readable, output, user, workspace, place
):
    stores, settings = write(user, dict.fromkeys(STORES, "FAKE")), write(user, SETTINGS)
    notes = write(user, {"notes.txt": "FAKE"})
    others = {"other/.env": "A_TOKEN=FAKE", "other/.git/config": "url = https://me:FAKE@a.example"}
    others |= {"Downloads/a.pem": "-----BEGIN PRIVATE KEY-----\nFAKE", "sh/a.sh": "A_TOKEN=FAKE"}
    stores += write(user, others | {".profile": 'for f in ~/sh/*.sh; do . "$f"; done # FAKE'})
    policy = WorkspaceWrite(exclude_slash_tmp=place != "scratch")
    sandbox = launcher.sandbox(policy, [str(user if place == "home" else workspace)])
    assert await readable([*stores, *settings, *notes], sandbox) == notes
    script = f"grep -L kept {' '.join(map(str, settings))}; {require('git')} config user.name"
    assert await output(script, sandbox) == "kept\n"
    assert all(FAKE in path.read_text() for path in settings)


async def test_a_store_is_hidden_where_a_variable_has_moved_it(readable, environ, tmp_path):
    folders = {
        "XDG_CONFIG_HOME": "gh/hosts.yml",
        "XDG_DATA_HOME": "keyrings/a",
        "GNUPGHOME": "a",
        "DOCKER_CONFIG": "config.json",
        "CLAUDE_CONFIG_DIR": ".credentials.json",
        "CARGO_HOME": "credentials.toml",
    }
    files = [
        "AWS_SHARED_CREDENTIALS_FILE",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "HISTFILE",
        "KUBECONFIG",
    ]
    environ |= {name: str(tmp_path / name) for name in (*folders, *files)}
    environ |= {"KUBECONFIG": f"/nowhere:{tmp_path}/KUBECONFIG", "CODEX_HOME": str(tmp_path / "b")}
    environ |= {"NPM_CONFIG_USERCONFIG": str(tmp_path / "npm"), "GH_CONFIG_DIR": environ["HOME"]}
    names = [*map("/".join, folders.items()), *files, "user/.config/gh/a", "user/.codex/auth.json"]
    paths = write(tmp_path, dict.fromkeys([*names, "npm", "user/notes"], "_authToken=FAKE"))
    assert await readable(paths) == paths[-1:]


async def test_a_store_is_hidden_where_only_a_start_up_file_has_moved_it(readable, user):
    lines = ["HISTFILE=~/a/typed", "export KUBECONFIG=$KUBECONFIG:$HOME/a/cluster", "A=~/a"]
    lines += ['export XDG_CONFIG_HOME="$A"', "export A_CREDENTIALS=$A/robot", "NOTES=~/a/notes"]
    write(user, {".bashrc": "\n".join(lines), ".zshrc": "HISTFILE=~/a/typed-too"})
    names = ["typed", "typed-too", "cluster", "gh/hosts", "robot", "notes"]
    paths = write(user / "a", dict.fromkeys(names, "FAKE"))
    assert await readable(paths) == paths[-1:]


async def test_a_store_is_hidden_where_a_link_or_a_setting_leads(readable, output, user, workspace):
    names = ["aws/credentials", "id", "npmrc", "elsewhere", "logins.txt"]
    paths = write(workspace, dict.fromkeys(names, "_authToken=FAKE"))
    write(user, {".ssh/config": f"Host a\n  IdentityFile {workspace}/elsewhere"})
    write(user, {".gitconfig": f"[credential]\nhelper = store --file {workspace}/logins.txt"})
    for link, target in {".aws": "aws", ".ssh/id": "id", ".npmrc": "npmrc"}.items():
        (user / link).symlink_to(workspace / target)
    assert await readable(paths) == []
    assert FAKE not in await output("ln id copy; mv aws npmrc /dev/shm; grep -r . . /dev/shm")


async def test_a_repositorys_token_is_hidden_and_git_still_works(
    launcher, shell, readable, output, workspace
):
    git = require("git")
    setup = f"{git} init -q $0 && {git} -C $0 remote add origin https://me:{FAKE}@git.example/a"
    for folder in (".", "vendor/lib"):
        await launcher.run(shell(setup.replace("$0", folder)), 20)
    paths = [workspace / ".git/config", workspace / "vendor/lib/.git/config"]
    assert await readable([*paths, *write(workspace, {"web/.npmrc": "_auth=FAKE"})]) == []
    script = f"{git} remote get-url origin && {git} status --short"
    assert await output(script) == "https://git.example/a\n?? vendor/\n?? web/\n"


@pytest.mark.parametrize("place", ["beside", "home"])
async def test_a_secret_stays_hidden_if_it_is_saved_while_a_command_runs(
    launcher, shell, sandbox, environ, user, tmp_path, place
):
    environ["XDG_STATE_HOME"] = str(tmp_path / "state")
    write(user, dict.fromkeys([".gitconfig", ".cargo/bin/a", "../state/a/b"], ""))
    if place == "home":
        sandbox = launcher.sandbox(WorkspaceWrite(exclude_slash_tmp=True), [str(user)])
    script = "echo in; read a; grep -r . ~ $XDG_STATE_HOME"
    process = await launcher.start(shell(script, sandbox=sandbox, stdin=True))
    await read_until(process, b"in")
    names = ["draft", ".netrc", ".aws/credentials", ".cargo/credentials.toml", "../state/a/auth"]
    write(user, dict.fromkeys(names, "FAKE"))
    (user / "draft").replace(user / ".gitconfig")
    await process.write(b"\n")
    assert FAKE.encode() not in await read_all(process)


async def test_a_named_pipe_in_the_home_is_out_of_reach(output, user):
    os.mkfifo(user / "pipe")
    assert await output("test -e ~/pipe || echo missing") == "missing\n"


async def test_a_projects_env_files_keep_their_settings_and_hinder_neither_git_nor_rm(
    launcher, shell, readable, output, workspace
):
    git = f"{require('git')} -c user.name=a -c user.email=a@b"
    write(workspace, dict.fromkeys([".env.test", ".env.local"], "A_KEY=dummy"))
    await launcher.run(shell(f"{git} init -q && {git} add . && {git} commit -qm a"), 20)
    names = [".env", ".env.local", "api/prod.env", ".cursor/mcp.json"]
    paths = write(workspace, dict.fromkeys(names, 'PORT=1\nA_KEY="a\nFAKE"'))
    write(workspace, dict.fromkeys([".env.example", "node_modules/a/.npmrc"], "_authToken=dummy"))
    assert await readable(paths) == []
    script = f"rm -r node_modules && echo >>.env.example && cat .env; {git} status -suno"
    assert await output(script) == 'PORT=1\nA_KEY=""\n M .env.local\n'


async def test_toolchains_and_their_caches_stay_visible(output, environ, user):
    programs = [".pyenv/versions/3/bin/a", "tools/jdk/bin/b", "apps/c/bin/c", "dotfiles/bin/d"]
    for path in write(user, dict.fromkeys(programs, "#!/bin/sh\necho ran")):
        path.chmod(0o755)
    data = [".m2/repository/a", ".cargo/registry/a", "tools/jdk/lib/a", "apps/c/lib/a", "gems/a"]
    write(user, dict.fromkeys([*data, "my/ignores", "dotfiles/lib/a"], "found"))
    write(user, {".gitconfig": "[core]\nexcludesFile = ~/my/ignores"})
    secrets = ["dotfiles/.env", "dotfiles/.git/config", "tools/jdk/token", "tools/jdk/etc/npmrc"]
    write(user, dict.fromkeys(secrets, "_authToken=FAKE"))
    (user / ".local/bin").mkdir(parents=True)
    (user / ".local/bin/c").symlink_to(user / "apps/c/bin/c")
    (user / "jdk").symlink_to("tools/jdk")
    environ["PATH"] += f":{user}/jdk/bin:{user}/.local/bin:{user}/dotfiles/bin:{user}"
    environ["GEM_HOME"] = f"{user}/gems"
    script = f"cd; {programs[0]}; b; c; d; cat {' '.join(data)} my/ignores; grep -rs {FAKE} ."
    assert await output(script) == "ran\n" * 4 + "found\n" * 6


async def test_the_homes_ordinary_files_are_readable_but_not_the_credentials_among_them(
    readable, output, user
):
    ordinary = ["notes", "data/x.csv", "data/history.json", "code/b/README", "code/b/keys/a.py"]
    ordinary += ["code/b/.env.example", "code/b/node_modules/c/a.key", "go/pkg/mod/a/id_rsa"]
    ordinary += ["code/b/cert.pem"]
    keys = ["old/id_rsa", "old/.ssh/work", "Documents/a/b/Vault.KDBX", "code/b/credentials.json"]
    keys += ["code/b/keys/a.txt", "code/b/secrets/prod/db"]
    settings = [".env", ".npmrc", ".git/config", ".git/modules/c/config", ".cursor/mcp.json"]
    settings += ["config"]
    names = [*ordinary, *keys, *(f"code/b/{name}" for name in settings)]
    paths = write(user, dict.fromkeys(names, "PORT=1\nA_TOKEN=FAKE"))
    paths += write(user, {"Downloads/a/b.pem": "-----BEGIN EC PRIVATE KEY-----\nFAKE"})
    assert await readable(paths) == paths[: len(ordinary)]
    assert await output("cd ~/code; ls; cat b/.env") == "b\nPORT=1\nA_TOKEN=\n"
    assert await readable(write(user, {"new/a/.env": "A_TOKEN=FAKE"})) == []


async def test_what_start_up_files_source_or_take_a_value_from_gives_no_secret(readable, user):
    script = 'D=~/my\n. $D/a\nexport B="$(cat "$D/b")" C=$(< ~/my/c) E=`cat $HOME/my/e | head`'
    write(user, {".bashrc": script})
    paths = write(user / "my", {"a": "A_TOKEN=FAKE"} | dict.fromkeys("bcef", "FAKE"))
    assert await readable(paths) == paths[-1:]


async def test_another_projects_committed_test_keys_stay_readable(launcher, shell, readable, user):
    git = require("git")
    paths = write(user / "other", {"tests/a.key": "FAKE"})
    await launcher.run(shell(f"cd ~/other; {git} init -q; {git} add ."), 20)
    assert await readable([*paths, *write(user / "other", {"b.key": "FAKE too"})]) == paths


@pytest.mark.parametrize("place", ["user", "workspace"])
async def test_what_lies_beyond_the_search_is_hidden(readable, tmp_path, monkeypatch, place):
    monkeypatch.setattr(home_files, "MOST_FOLDERS", 5)
    monkeypatch.setattr(tree_index, "MAX_FOLDERS", 5)
    names = ["a/notes", "a/b/c/d/e/f/id_rsa", "a/b/c/d/e/f/notes"]
    paths = write(tmp_path / place, dict.fromkeys(names, "FAKE"))
    assert await readable(paths) == paths[:1]


async def test_a_new_secret_is_hidden_from_the_next_command_however_many_folders_there_are(
    readable, user
):
    for number in range(900):
        (user / f"a/{number}/b").mkdir(parents=True)
    assert await readable(notes := write(user, {"a/notes": "FAKE"})) == notes
    assert await readable(write(user, {"a/899/b/id_rsa": "FAKE"})) == []


async def test_settings_that_come_from_a_named_pipe_are_hidden(output, workspace):
    os.mkfifo(workspace / ".env")
    assert await output("test -p .env || echo hidden") == "hidden\n"


async def test_a_key_that_the_user_saves_while_a_command_runs_is_not_that_commands_own(
    launcher, shell, sandbox, readable, workspace
):
    process = await launcher.start(shell("read a; cat server.key", sandbox=sandbox, stdin=True))
    assert late_secrets(process.layout, sandbox) == {}
    await readable(write(workspace, {"notes": "FAKE"}))
    paths = write(workspace, {"server.key": "FAKE"})
    assert [*late_secrets(process.layout, sandbox)] == [str(paths[0])]
    await process.write(b"\n")
    await process.wait()
    assert await readable(paths) == []


@pytest.mark.parametrize("place", ["user", "workspace"])
async def test_past_the_bound_on_mounts_the_fullest_folder_is_hidden_whole(
    readable, tmp_path, monkeypatch, place
):
    monkeypatch.setattr(home_files, "MOST_MOUNTS", 3)
    names = ["a/notes", "a/few/notes", "a/few/1.key", "a/few/2.key", "a/many/notes"]
    paths = write(
        tmp_path / place, dict.fromkeys([*names, *(f"a/many/{n}.key" for n in range(9))], "FAKE")
    )
    assert await readable(paths) == paths[:2]


async def test_a_project_that_is_moved_and_linked_back_stays_covered(readable, user, tmp_path):
    paths = write(user, dict.fromkeys(["code/a/.env", "code/a/id_rsa"], "A_TOKEN=FAKE"))
    assert await readable(paths) == []
    (user / "code/a").rename(user / "code/b")
    (user / "code/a").symlink_to("b")
    assert await readable(paths) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root looks into another user's folder")
async def test_another_users_private_folder_in_the_home_stops_no_command(output, user):
    write(user, dict.fromkeys(["app/db/server.key", "app/db/a/.env"], "A_TOKEN=FAKE"))
    (user / "app/db").chmod(0o700)
    os.chown(user / "app/db", 999, 999)
    assert await output(f"grep -rs {FAKE} ~") == ""


async def test_a_crowded_home_shows_its_folders_and_newest_files(readable, user, monkeypatch):
    monkeypatch.setattr(hiding, "_MOST_MOUNTED_ENTRIES", 2)
    paths = write(user, dict.fromkeys(["folder/a", "new", "old"], "FAKE"))
    for path in (user / "folder", user / "old"):
        os.utime(path, (0, 0))
    assert await readable(paths) == paths[:2]


async def test_a_skill_that_is_linked_from_a_hidden_folder_is_readable(readable, user):
    paths = write(user / ".tool", dict.fromkeys(["a/SKILL.md", "a/run", "b/login"], "FAKE"))
    (user / ".agents/skills").mkdir(parents=True)
    for name in "ab":
        (user / ".agents/skills" / name).symlink_to(user / ".tool" / name)
    assert await readable(paths) == paths[:2]


async def test_a_link_that_a_command_puts_on_the_path_reveals_nothing(
    readable, environ, user, workspace
):
    paths = write(user, {".private/bin/a": "FAKE", ".private/b": "FAKE"})
    (workspace / "tools").mkdir()
    (workspace / "tools/b").symlink_to(paths[1])
    (workspace / "bin").symlink_to(paths[0].parent)
    environ["PATH"] += f":{workspace}/bin:{workspace}/tools"
    assert await readable(paths) == []


async def test_git_works_in_a_folder_of_a_worktree_whose_repository_is_hidden(
    launcher, shell, environ, sandbox, user
):
    git = f"{require('git')} -c user.name=a -c user.email=a@b"
    write(user, {".main/src/a": "", ".main/.gitignore": ".env"})
    setup = f"cd ~/.main; {git} init -q; {git} add .; {git} commit -qm one"
    await launcher.run(shell(f"{setup}; {git} worktree add ~/.codex/worktrees/a"), 20)
    write(user, {".main/notes": "FAKE", ".codex/worktrees/a/.env": "A_TOKEN=FAKE"})
    inside = launcher.sandbox(ReadOnly(), [f"{user}/.codex/worktrees/a/src"])
    script = f"{git} status -s; {git} log --format=%s; grep -rs {FAKE} ~"
    command = Command(["/bin/sh", "-c", script], inside.workspace_roots[0], environ, inside)
    assert (await launcher.run(command, 20)).stdout == b"one\n"


async def test_a_tools_folder_that_is_made_writable_keeps_its_logins(
    launcher, readable, output, user, workspace
):
    names = [".cargo/credentials.toml", ".cargo/config.toml", ".config/a/token", ".config/gh/a"]
    paths = write(user, dict.fromkeys(names, 'token = "FAKE"'))
    policy = WorkspaceWrite([f"{user}/.cargo", f"{user}/.config"])
    sandbox = launcher.sandbox(policy, [str(workspace)])
    assert await readable(paths, sandbox) == []
    assert await output("mkdir ~/.cargo/registry ~/.config/b", sandbox) == ""


async def test_a_command_that_is_to_start_in_a_hidden_folder_is_told_so(
    launcher, sandbox, environ, user
):
    (user / ".other").mkdir()
    with pytest.raises(OSError, match="the sandbox hides this folder"):
        await launcher.start(Command(["/bin/true"], user / ".other", environ, sandbox))


async def test_the_user_can_reveal_a_store_or_a_part_of_one_but_not_the_servers_own(
    launcher, readable, user, workspace
):
    names = [".npmrc", ".ssh/known_hosts", ".aws/config", "data/a.key", "../workspace/.env"]
    names += [".ssh/id_rsa", ".codex/auth.json"]
    paths = write(user, dict.fromkeys(names, "_authToken=FAKE"))
    revealed = ["~/.npmrc", "~/.ssh/known_hosts", f"{user}/.aws/", "~/.codex/auth.json", "A_TOKEN"]
    revealed += ["~/data", f"{workspace}/.env"]
    sandbox = launcher.sandbox(ReadOnly(), [str(workspace)], revealed)
    assert await readable(paths, sandbox) == paths[:5]


async def test_a_revealed_name_that_becomes_a_link_reveals_nothing_else(
    launcher, readable, user, workspace
):
    (workspace / ".npmrc").symlink_to(*(paths := write(user, {".ssh/id_rsa": "FAKE"})))
    sandbox = launcher.sandbox(WorkspaceWrite(), [str(workspace)], [f"{workspace}/.npmrc"])
    assert await readable([*paths, workspace / ".npmrc"], sandbox) == []


async def test_python_and_node_run_beside_hidden_stores(
    launcher, sandbox, environ, user, workspace
):
    write(user, dict.fromkeys(STORES, "FAKE") | SETTINGS)
    python = sys.executable
    for argv in ([python, "-c", "print(42)"], [require("node"), "-p", "42"]):
        finished = await launcher.run(Command(argv, workspace, environ, sandbox), 20)
        assert (finished.stdout, finished.stderr) == (b"42\n", b"")


def test_a_sandboxed_command_gets_no_variable_that_looks_secret_unless_it_is_revealed():
    environ = {
        "PATH": "/bin",
        "GH_TOKEN": "a",
        "NPM_TOKEN": "b",
        "KNOWN": FAKE,
        "COPY": f"x {FAKE}",
    }
    environ |= {"GIT_CONFIG_KEY_0": "http.extraheader", "GIT_CONFIG_VALUE_0": "Authorization: a"}
    environ["DATABASE_URL"] = "postgres://me:pw@db"
    assert without_secrets(environ, [FAKE], ["NPM_TOKEN"]) == {
        "PATH": "/bin",
        "NPM_TOKEN": "b",
        "GIT_CONFIG_KEY_0": "hidden.setting",
        "GIT_CONFIG_VALUE_0": "",
    }


async def test_programs_on_the_path_stay_visible_inside_a_store(output, environ, user, tmp_path):
    write(tmp_path, {"versions/1/bin/tool": "#!/bin/sh\necho ran"})[0].chmod(0o755)
    write(tmp_path, {"run/keyring": "FAKE"})
    (tmp_path / "run/current").symlink_to(tmp_path / "versions/1")
    environ |= {"XDG_RUNTIME_DIR": f"{tmp_path}/run", "PATH": f"{tmp_path}/run/current/bin:/bin"}
    assert await output("tool; ls $XDG_RUNTIME_DIR") == "ran\ncurrent\n"


@pytest.mark.parametrize("form", ["utf-8-sig", "utf-16", "latin-1", "huge"])
async def test_no_form_of_a_settings_file_keeps_its_token(output, user, form):
    text = f"_authToken={FAKE}\r\nname=\xe9\r\n"
    content = text.encode() * 20_000 if form == "huge" else text.encode(form)
    (user / ".npmrc").write_bytes(content)
    kept = b"" if form == "huge" else text.replace(FAKE, "").encode(form)
    assert bytes.fromhex(await output("od -An -v -tx1 ~/.npmrc")) == kept


async def test_a_command_inherits_no_handle_on_the_hosts_files(output, user, workspace):
    write(user, SETTINGS)
    write(workspace, {".npmrc": "_auth=FAKE", "a/.git/config": ""})
    targets = (await output("readlink /proc/[0-9]*/fd/*")).split()
    assert {target for target in targets if target.startswith("/")} == {"/dev/null"}


def test_a_checked_path_that_has_become_a_link_is_not_read(user, workspace):
    (workspace / "a").symlink_to(*write(user, {".ssh/id_rsa": "FAKE"}))
    with pytest.raises(OSError, match="changed while it was read"):
        read_resolved(str(workspace / "a"), 100)


@pytest.mark.parametrize("gone", ["file", "folder", "other/.env", "other/id_rsa", "other"])
async def test_a_command_runs_once_though_files_vanish_while_its_sandbox_is_built(
    launcher, output, user, workspace, monkeypatch, gone
):
    write(user, dict.fromkeys(["file", "folder/a", "other/.env", "other/id_rsa"], "A_TOKEN=FAKE"))
    assert await launcher.sandbox_problem() is None
    prepare = launcher._prepare

    def prepare_and_remove(*arguments):
        launch = prepare(*arguments)
        if (user / gone).exists():
            (user / gone).rename(user / ".trash")
        return launch

    monkeypatch.setattr(launcher, "_prepare", prepare_and_remove)
    assert await output("echo ran | tee -a log") == "ran\n"
    assert (workspace / "log").read_text() == "ran\n"


async def test_a_hidden_file_that_vanishes_as_bubblewrap_starts_is_not_made_anew(
    launcher, output, workspace, tmp_path, monkeypatch
):
    assert await launcher.sandbox_problem() is None
    (key,) = write(workspace, {"id_rsa": "FAKE"})
    (late,) = write(tmp_path, {"late": f'#!/bin/sh\nrm -f {key}; exec {require("bwrap")} "$@"'})
    late.chmod(0o755)
    monkeypatch.setattr(launcher.programs, "find", lambda _: str(late))
    assert await output("echo ran") == "ran\n"
    assert not key.exists()


async def test_a_command_that_fails_like_bubblewrap_is_not_run_again(
    launcher, shell, sandbox, workspace
):
    script = "echo ran >> log; echo 'bwrap: No such file or directory' >&2; exit 1"
    assert (await launcher.run(shell(script, sandbox=sandbox), 20)).exit_code == 1
    assert (workspace / "log").read_text() == "ran\n"


PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\nFAKE"


@pytest.mark.parametrize("place", ["workspace", "home", "skill"])
async def test_key_files_are_hidden_wherever_they_lie_but_not_source_or_templates(
    readable, user, workspace, place
):
    top = {"workspace": workspace, "home": user / "a", "skill": user / ".codex/skills/s"}[place]
    source = ["secrets/__init__.py", "secrets/py.typed", "keys/Makefile", "secrets/db.example"]
    source += ["cert.pem", "id_rsa.pub", "keyboard", "a.asc", "terraform.tfvars.example"]
    source += [".env-sample", "node_modules/a/a.key", ".venv/a.key"]
    named = ["id_rsa", "server.key", "credentials.json", "secrets/db.txt", "config/master.key"]
    named += [".streamlit/secrets.toml", "me_accessKeys.csv", "client_secret_1.apps.json"]
    named += ["k8s-kubeconfig.yaml", "terraform.tfstate", "terraform.tfstate.backup"]
    named += [".env", ".env-prod", ".env~", "terraform.tfvars", "bash/.bash_profile"]
    keys = ["aws.pem", "proj-123456-ab12cd34ef56.json", "AuthKey_A.p8", "deploy_key", "priv.asc"]
    keys += ["sa.json", "a.pem.txt", "both.crt"]
    paths = write(top, dict.fromkeys([*source, *named], "A_TOKEN=FAKE"))
    paths += write(top, dict.fromkeys([*keys, "github"], PRIVATE_KEY))
    write(top, {"github.pub": ""})
    assert await readable(paths) == paths[: len(source)]


async def test_a_workspace_keeps_the_keys_that_git_holds_or_a_command_has_made(
    launcher, readable, output, shell, workspace
):
    kept = write(workspace, {"fixture.pem": PRIVATE_KEY})
    await launcher.run(shell(f"{require('git')} init -q; {require('git')} add ."), 20)
    kept += write(workspace, {"en/login.json": '{"password": "FAKE"}'})
    hidden = write(workspace, {"user.pem": f"{PRIVATE_KEY}2", "auth.json": "FAKEFAKE"})
    await output("sleep 0.02; cp fixture.pem made.pem; echo >> made.pem; touch user.pem")
    kept.append(workspace / "made.pem")
    assert await readable([*kept, *hidden]) == kept
    assert await output("rm made.pem") == ""
    write(workspace, {"fixture.pem": f"{PRIVATE_KEY}3"})
    os.utime(workspace / "fixture.pem", (0, 0))  # not within the last command's tick of the clock
    assert "+The sandbox hides this file" in await output(f"{require('git')} diff")


async def test_settings_that_are_linked_from_the_config_folder_are_scrubbed(readable, user):
    paths = write(user / "dotfiles", dict.fromkeys(["foo/c.toml", "b.yml"], 'token = "FAKE"'))
    (user / ".config/bar").mkdir(parents=True)
    (user / ".config/foo").symlink_to("../dotfiles/foo")
    (user / ".config/bar/b.yml").symlink_to(paths[1])
    assert await readable(paths) == []


def test_an_oracle_login_is_a_secret_but_a_repository_with_its_tag_is_not():
    assert looks_secret("ORACLE", "scott/tiger@db")
    assert scrub("APP_DB=scott/tiger@db") == "APP_DB=scott/@db"
    assert not looks_secret("STORAGE_ACTION", "actions/cache@v4")


LOCAL_SETTINGS = """
    config/database.yml docker-compose.override.yml gradle.properties mise.local.toml wg0.conf
    appsettings.Development.json local.settings.json .vscode/sftp.json .docker/config.json env.sh
    .Renviron .sentryclirc .envs/.production/.django env.local gh/hosts.yml.bak
    .ENV #.env# .envrc.local .dev.vars.staging env.list NuGet.Config
"""


@pytest.mark.parametrize("place", ["workspace", "user"])
async def test_a_login_is_scrubbed_from_any_file_of_settings(readable, output, tmp_path, place):
    top = tmp_path / place / "a"
    kept = write(top, dict.fromkeys(["data.json", "a.py", "a.example.yml"], "A_TOKEN=FAKE"))
    kept += write(top, {"plain.yml": "password: postgres\nimage: FAKE"})
    paths = write(top, dict.fromkeys(LOCAL_SETTINGS.split(), "PORT=1\nA_TOKEN=FAKE"))
    paths += write(top, {".netrc": "machine a login b password FAKE", ".vault_pass": "FAKE"})
    paths += write(top, {".pgpass": "db:5432:app:me:FAKE"})
    paths += write(top, dict.fromkeys(["aws-prod", "a.pem.bak"], PRIVATE_KEY + "a" * 300))
    assert await readable([*kept, *paths]) == kept
    assert await output(f"cat {paths[0]}") == "PORT=1\nA_TOKEN=\n"
    assert await readable(write(top, {"plain.yml": "password: FAKE"})) == []


@pytest.mark.parametrize("place", ["workspace", "user"])
async def test_a_copy_is_covered_like_its_original(readable, tmp_path, place):
    top = tmp_path / place / "a"
    kept = write(top, dict.fromkeys(["token_1.json", ".env.example.bak", "auth_old.py"], "FAKE"))
    logins = ".env~ .npmrc.bak2 .npmrc-2024-01-02 .npmrc.~1~ .netrc_old mcp-old.json a.tfvars.1"
    logins += " .git/config .git/config.bak .git/config~ .git/old-config .git/modules/a/b/config.1"
    paths = write(top, dict.fromkeys(logins.split(), "url = https://me:FAKE@a.example"))
    keys = ["a.key.bak.1", "credentials_backup.json", "a.tfstate.17.backup", "a.p12.20240102T1200Z"]
    paths += write(top, dict.fromkeys(keys, "FAKE"))
    write(top, {".git/HEAD": "", ".git/modules/a/b/HEAD": ""})
    assert await readable([*kept, *paths]) == kept


async def test_tracked_settings_stay_editable_unless_git_is_told_to_overlook_them(
    launcher, shell, readable, workspace
):
    git = require("git")
    write(workspace, dict.fromkeys(["a/b.yml", "mine.yml"], "password: x"))
    script = f"{git} init -q; {git} add .; {git} update-index --assume-unchanged mine.yml"
    await launcher.run(shell(script), 20)
    paths = write(workspace, dict.fromkeys(["a/b.yml", "b.yml", "mine.yml"], "password: FAKE"))
    assert await readable(paths) == paths[:1]


async def test_settings_stay_the_models_own_until_the_user_adds_a_secret(
    launcher, shell, sandbox, readable, output, workspace
):
    await output("sleep 0.02; echo A_TOKEN=changeme > .env")
    await output("echo PORT=1 >> .env")
    assert await output("cat .env; rm .env") == "A_TOKEN=changeme\nPORT=1\n"
    script = "sleep 0.02; echo A_TOKEN=changeme > .env; echo in; read a"
    await read_until(await launcher.start(shell(script, sandbox=sandbox, stdin=True)), b"in")
    assert await readable(write(workspace, {".env": "A_TOKEN=changeme\nB_TOKEN=FAKE"})) == []


async def test_a_workspace_may_be_reached_by_a_link_in_a_hidden_folder(
    launcher, sandbox, environ, user, workspace
):
    (link := user / ".config/editor").parent.mkdir()
    link.symlink_to(workspace)
    linked = launcher.sandbox(WorkspaceWrite(exclude_slash_tmp=True), [str(link)])
    finished = await launcher.run(
        Command(["/bin/sh", "-c", "echo >a; ls"], link, environ, linked), 20
    )
    assert "a" in finished.stdout.decode().split()


async def test_a_test_can_make_read_and_remove_its_keys_in_every_run(output, workspace):
    script = "mkdir out; echo a >out/a.key; echo A_KEY=b >out/.env; cat out/a.key out/.env"
    write(workspace, {"run": f"{script}; rm -r out"})
    assert [await output("sh run"), await output("sh run")] == ["a\nA_KEY=b\n"] * 2


async def test_a_key_that_the_user_saves_among_tests_is_no_commands_own(
    launcher, shell, sandbox, readable, workspace
):
    process = await launcher.start(
        shell("sleep 0.02; echo in; read a", sandbox=sandbox, stdin=True)
    )
    await read_until(process, b"in")
    keys = write(workspace, dict.fromkeys(["tests/new/prod.pem", "tmp/id_rsa"], PRIVATE_KEY))
    keys += write(workspace, dict.fromkeys(["out/.env", "out/credentials.json"], "A_KEY=FAKE"))
    assert await readable(keys) == []
    await process.write(b"\n")
    await process.wait()
    assert await readable(keys) == []


async def test_a_secret_is_found_on_the_line_below_its_name(readable, workspace):
    files = {"a.yml": "password: >-\n  FAKE", "b.yml": "- name: A_TOKEN\n  value: FAKE"}
    assert await readable(write(workspace, files)) == []


async def test_a_file_that_a_start_up_file_reads_a_line_of_is_hidden(readable, user):
    write(user, {".bashrc": 'IFS= read -r A < "$HOME/a.txt"'})
    assert await readable(write(user, {"a.txt": "FAKE"})) == []


async def test_translations_and_slides_are_no_keys(output, readable, workspace):
    write(workspace, {"keys/en.json": '{"password": "Password"}', "talk.key": "PK\3\4"})
    assert await output("cat keys/en.json talk.key") == '{"password": "Password"}\nPK\3\4\n'
    assert await readable(write(workspace, {"keys/live.json": '{"stripe": "FAKE"}'})) == []


async def test_git_keeps_no_readable_copy_of_a_stashed_secret(launcher, shell, output, workspace):
    git = f"{require('git')} -c user.name=a -c user.email=a@b"
    write(workspace, {".env": "A_KEY=FAKE", "a/b.key": "FAKE", "notes": "plain"})
    for step in (f"init -q; {git} commit --allow-empty -m a; {git} stash -u", "stash pop"):
        assert (await launcher.run(shell(f"{git} {step}"), 20)).exit_code == 0
        everything = await output(f"{git} cat-file --batch-all-objects --batch | tr -cd a-z0-9")
        assert "plain" in everything
        assert FAKE not in everything


@pytest.mark.parametrize("place", ["user", "workspace"])
async def test_another_repositorys_stash_shows_no_secret(launcher, shell, output, tmp_path, place):
    git = f"{require('git')} -c user.name=a -c user.email=a@b -C {tmp_path / place}/a"
    write(tmp_path / place, {"a/.env": "A_KEY=FAKE", "a/notes": "plain"})
    await launcher.run(shell(f"{git} init; {git} commit --allow-empty -m a; {git} stash -u"), 20)
    shown = await output(f"{git} log --all -p")
    assert "+plain" in shown
    assert FAKE not in shown


async def test_a_hard_link_to_a_credential_is_covered_like_it(readable, user, workspace):
    secrets = write(workspace, {".env": "A_KEY=FAKE"}) + write(user, {".aws/credentials": "FAKE"})
    links = [workspace / "a.txt", workspace / "b.txt"]
    for secret, link in zip(secrets, links, strict=True):
        link.hardlink_to(secret)
    assert await readable(links) == []


async def test_caches_are_writable_but_the_hosts_do_not_change(output, user):
    (cached,) = write(user, {".npm/_cacache/a": "old"})
    script = f"mkdir ~/.cache/a ~/.npm/_logs; (echo new >>{cached}) 2>/dev/null; cat {cached}"
    assert await output(script) == "old\nnew\n"
    assert cached.read_text() == "old\n"
    assert not (user / ".cache").exists()
