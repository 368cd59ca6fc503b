"""A layout is kept while the disk is the same, and is always what a fresh one would be."""

import contextlib
import itertools
import os
import random
import shutil
import subprocess
import time
import weakref
from dataclasses import replace

import pytest

from turngate.exec import disk, looks, tree_index, watched_files
from turngate.exec.sandbox.policy import Sandbox
from turngate.protocol.permissions import PathRule

STEPS = int(os.environ.get("TURNGATE_LAYOUT_STEPS", "25"))
IN_HOME = """
    .bashrc .gitconfig .npmrc .ssh/config .ssh/id_rsa .config/tool/config .claude/a .cargo/bin/a
    .agents/skills/a/.env bin/run notes/token.txt code/.env code/.git/config code/app.yaml
"""
IN_WORKSPACE = """
    .env app.yaml deploy id_rsa init.sh .gitmodules .codex/config.toml .vscode/tasks.json
    .git/config .git/hooks/pre-commit .git/logs/refs/heads/a/b sub/.env sub/.git/HEAD sub/a.secret
"""
TEXTS = [
    "",
    "plain\n",
    "API_KEY=abcd1234efgh5678\n",
    "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "A" * 300,
    "#!/bin/sh\n. {path}\nPATH={folder}:$PATH\nT=$(cat {path})\n. {folder}/*.sh\n",
    "[core]\nhooksPath = {folder}\n[include]\npath = {path}\n[submodule]\npath = sub\n",
    "IdentityFile {path}\n",
    "pull https://me:abcd1234efgh5678@host.example/a\n",
]


@pytest.fixture
def paths(tmp_path, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    in_home = [tmp_path / "me" / name for name in IN_HOME.split()]
    return in_home + [workspace / name for name in IN_WORKSPACE.split()]


@pytest.fixture
def sandbox(tmp_path, workspace):
    home = tmp_path / "me"
    home.mkdir()
    roots = (str(workspace),)
    return Sandbox(
        workspace_roots=roots,
        writable_roots=roots,
        trusted_projects=roots,
        commands=(f"run {workspace}/init.sh",),
        environ={"HOME": str(home), "PATH": f"{home}/bin:/usr/bin"},
    )


def described(layout):
    secrecy = layout.secrecy
    facts = vars(secrecy) | {"is_credential": None, "names": set(secrecy.names)}
    return layout.roots, layout.rules, layout.placeholders, facts


def change(chance, paths):
    """Write, link, move or remove one of these paths, or its folder."""
    path, other = chance.sample(paths, 2)
    text = chance.choice(TEXTS).format(path=other, folder=other.parent)
    actions = [
        *[lambda: path.write_text(text)] * 6,
        lambda: path.symlink_to(chance.choice([other, other.parent])),
        lambda: path.hardlink_to(other),
        lambda: path.rename(other),
        lambda: path.chmod(chance.choice([0o600, 0o755, 0o1644])),
        lambda: shutil.rmtree(path.parent) if path.parent.name in ("sub", "code") else None,
        path.mkdir,
        path.unlink,
    ]
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        chance.choice(actions)()


@pytest.mark.parametrize("seed", [1, 2])
def test_a_kept_layout_equals_a_fresh_one_after_any_change(
    sandbox, paths, workspace, monkeypatch, seed
):
    if seed == 2:  # as on a disk that has long been quiet, where no stamp is in doubt
        monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
        sandbox = replace(sandbox, rules=(PathRule("deny", str(workspace / "sub")),))
    chance = random.Random(seed)
    seen = []
    for _ in range(STEPS):
        change(chance, paths)
        seen.append(described(sandbox.layout()))
        assert seen[-1] == described(sandbox.fresh_layout())
    assert sum(a != b for a, b in itertools.pairwise(seen)) > STEPS / 20


def test_an_earlier_layout_returns_only_if_all_is_as_it_was(sandbox, paths, tmp_path):
    chance = random.Random(4)
    aside = tmp_path / "aside"
    for _ in range(STEPS):
        change(chance, paths)
    for _ in range(STEPS // 5):
        path = chance.choice([*filter(os.path.lexists, paths)])
        sandbox.layout()
        path.rename(aside)
        sandbox.layout()
        if chance.random() < 0.5:
            change(chance, [each for each in paths if each != path])
        path.parent.mkdir(parents=True, exist_ok=True)
        aside.rename(path)
        assert described(sandbox.layout()) == described(sandbox.fresh_layout())


def test_a_layout_learns_of_the_disk_only_through_looks(sandbox, paths, workspace, monkeypatch):
    chance = random.Random(3)
    for _ in range(100):
        change(chance, paths)
    subprocess.run(["git", "-C", workspace, "add", "."], capture_output=True, check=False)
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    sandbox.fresh_layout()  # what is cached by a stamp is read now
    unrecorded = []

    def noting(call):
        def noted(*arguments, **options):
            if looks._current.recording:
                unrecorded.append((call.__name__, arguments))
            return call(*arguments, **options)

        return noted

    for name in ("stat", "lstat", "access", "readlink", "scandir", "listdir", "open", "getcwd"):
        monkeypatch.setattr(os, name, noting(getattr(os, name)))
    sandbox.layout()
    assert unrecorded == []


def test_a_layout_is_not_worked_out_again_for_an_ordinary_file(sandbox, workspace, monkeypatch):
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    (workspace / "sub").mkdir()
    first = sandbox.layout()
    first.secrecy.hidden.add("/added")
    (workspace / "sub/a.py").touch()
    before = time.time_ns()
    second = sandbox.layout()
    assert second.rules is first.rules
    assert "/added" not in second.secrecy.hidden
    assert second.made_ns >= before


def test_a_layout_is_not_worked_out_again_as_stand_ins_come_and_go(sandbox, workspace):
    time.sleep(disk._CLOCK_TICK_NS / 1e9)  # until then, no folder counts as settled
    stand_in = workspace / ".agents"
    layouts = []
    with contextlib.ExitStack() as held:
        for _ in range(3):
            layouts.append(sandbox.layout().original)
            stand_in.mkdir(mode=0o1775)
            held.callback(os.close, os.open(stand_in, os.O_PATH))  # the next gets another inode
            layouts.append(sandbox.layout().original)
            stand_in.rmdir()
    assert layouts[0] is not layouts[1]
    assert layouts == layouts[:2] * 3


def test_another_commands_stand_in_is_not_taken_for_the_users_folder(sandbox, paths, workspace):
    (workspace / ".git/config").write_text("[core]\nhooksPath = tools/hooks\n")
    before = sandbox.layout().placeholders
    (workspace / "tools").mkdir(mode=0o1755)
    assert f"{workspace}/tools" in before
    assert sandbox.layout().placeholders == before


@pytest.mark.parametrize(
    "text",
    [
        f"-----BEGIN PRIVATE KEY-----\n{'A' * 64}\n-----END PRIVATE KEY-----\n",
        f"\ufeff-----BEGIN RSA PRIVATE KEY-----\r\n{'A' * 6400}",
        f"-----BEGIN EC PARAMETERS-----\n...\n-----BEGIN EC PRIVATE KEY-----\n{'A' * 160}",
    ],
    ids=["short", "long", "after a curve"],
)
def test_a_key_that_is_written_over_other_text_is_covered(
    sandbox, workspace, tmp_path, monkeypatch, text
):
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    files = [workspace / "prod", tmp_path / "me/prod", workspace / ".prod"]
    for file in files:
        file.write_text("to do\n")
    assert not sandbox.layout().secrecy.scrubbed
    for file in files:
        file.write_text(text)
    secrecy = sandbox.layout().secrecy
    assert secrecy.scrubbed.keys() == {str(files[0]), str(files[2])}
    assert str(files[1]) in secrecy.hidden


def test_a_key_is_found_at_once_whichever_file_it_is_written_over(workspace, monkeypatch):
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    files = [workspace / f"note-{number}" for number in range(9)]
    for file in (*files, workspace / "123", workspace / f"{'5e' * 20}-d"):
        file.write_text("to do\n")
    index = tree_index.project_index(str(workspace))
    assert index.look() == []
    for file in files:
        file.write_text(TEXTS[3])
    checked = []
    monkeypatch.setattr(watched_files, "is_unchanged", lambda path, _: checked.append(path))
    assert index.look() == sorted(checked) == [*map(str, files)]  # and no cache's file


def test_a_login_that_is_written_over_a_tools_script_is_hidden(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    file = tmp_path / "me/.pyenv/token"
    file.parent.mkdir()
    file.write_text("#!/bin/sh\n")
    assert not sandbox.layout().secrecy.hides(str(file))
    file.write_text("FAKE\n")
    assert sandbox.layout().secrecy.hides(str(file))


def test_a_hard_link_to_a_secret_is_covered_wherever_its_folder_goes(
    sandbox, workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    (workspace / ".env").write_text("A_KEY=FAKE\n")
    for folder in (workspace / "a", tmp_path / "outside"):
        folder.mkdir()
        (folder / "notes.txt").hardlink_to(workspace / ".env")
    assert f"{workspace}/a/notes.txt" in sandbox.layout().secrecy.scrubbed
    (workspace / "a").rename(workspace / "b")
    (tmp_path / "outside").rename(workspace / "a")
    covered = {f"{workspace}/{name}" for name in (".env", "a/notes.txt", "b/notes.txt")}
    assert sandbox.layout().secrecy.scrubbed.keys() == covered


def test_a_new_file_deep_in_a_store_keeps_the_layout_and_a_new_link_does_not(sandbox, tmp_path):
    locks = tmp_path / "me/.codex/turngate/locks"
    locks.mkdir(parents=True)
    (tmp_path / "key").touch()
    time.sleep(disk._CLOCK_TICK_NS / 1e9)  # until then, no folder counts as settled
    first = sandbox.layout()
    (locks / "thread").touch()
    assert sandbox.layout().original is first.original
    (locks / "link").symlink_to(tmp_path / "key")
    assert sandbox.layout().secrecy.hides(str(tmp_path / "key"))


def test_only_the_latest_listing_of_a_folder_is_kept(tmp_path):
    class Names(list):
        """A list to which a weak reference can be made."""

    listing = disk.until_changed(lambda folder: Names(os.listdir(folder)))
    results = []
    for number in range(10):
        (tmp_path / str(number)).touch()
        results.append(weakref.ref(listing(str(tmp_path))))
    assert [len(each()) for each in results if each()] == [10]


def test_links_are_followed_to_where_the_system_leads_them(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "way").symlink_to("far/away")
    targets = {"a": "../way/../x", "b": "a", "c": f"{tmp_path}/way/", "d": "..", "loop": "loop"}
    for name, target in targets.items():
        (tmp_path / "bin" / name).symlink_to(target)
    links = [f"{tmp_path}/bin/{name}" for name in "abcd"]
    assert disk.outward_links(f"{tmp_path}/bin") == {each: os.path.realpath(each) for each in links}
