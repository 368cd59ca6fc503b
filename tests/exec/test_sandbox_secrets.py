"""Every secret here is a fake, in a throwaway home."""

import sys
from pathlib import Path

import pytest

from tests.support.processes import read_all, read_until
from tests.support.programs import require
from turngate.exec.disk import read_resolved
from turngate.exec.environment import without_secrets
from turngate.exec.launcher import Command
from turngate.protocol.policy import ReadOnly, WorkspaceWrite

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
]
SETTINGS = {
    ".npmrc": "fund=kept\n//r.example/:_authToken=FAKE",
    ".gitconfig": "[user]\nname = kept\n[include]\npath = work.inc\n[github]\ntoken = FAKE",
    "work.inc": '[url "https://me:FAKE@git.example/"]\ninsteadOf = kept',
    ".config/pip/pip.conf": "[global]\nindex-url = https://me:FAKE@kept.example/simple",
    ".m2/settings.xml": "<id>kept</id><password>FAKE</password>",
    ".bashrc": "EDITOR=kept\nexport GH_TOKEN=FAKE\n. ~/shell/work.sh",
    "shell/work.sh": "A=kept\nexport NPM_TOKEN=FAKE",
    ".config/unheard-of/config.yaml": "theme: kept\napi_key: FAKE",
}


def write(folder, files):
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("FAKE", FAKE) + "\n")
    return [folder / name for name in files]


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


async def test_a_secret_stays_hidden_if_it_is_saved_while_a_command_runs(
    launcher, shell, sandbox, user
):
    write(user, {".netrc": "old", ".config/other/a": ""})
    script = "echo in; read a; cat ~/.netrc ~/.aws/credentials ~/.config/gh/hosts.yml"
    process = await launcher.start(shell(script, sandbox=sandbox, stdin=True))
    await read_until(process, b"in")
    write(user, dict.fromkeys(["draft", ".aws/credentials", ".config/gh/hosts.yml"], "FAKE"))
    (user / "draft").replace(user / ".netrc")
    await process.write(b"\n")
    assert FAKE.encode() not in await read_all(process)


async def test_the_user_can_reveal_a_store_or_a_part_of_one_but_not_the_servers_own(
    launcher, readable, user, workspace
):
    names = [".npmrc", ".ssh/known_hosts", ".aws/config", ".ssh/id_rsa", ".codex/auth.json"]
    paths = write(user, dict.fromkeys(names, "_authToken=FAKE"))
    revealed = ["~/.npmrc", "~/.ssh/known_hosts", f"{user}/.aws/", "~/.codex/auth.json", "A_TOKEN"]
    sandbox = launcher.sandbox(ReadOnly(), [str(workspace)], revealed)
    assert await readable(paths, sandbox) == paths[:3]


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
