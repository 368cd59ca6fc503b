"""Git shows commands no secret that was never committed. Every secret here is a fake."""

import hashlib
import os
import subprocess
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import require
from turngate.exec.hidden import git_copies
from turngate.exec.hidden.git_objects import GitObject, ObjectStore, Pack

FAKE = "hunter2hunter2"
EVERYTHING = (
    "git cat-file --batch-all-objects --batch-check='%(objectname)' | xargs -n1 git cat-file -p"
)


def run_in(folder, script):
    require("git")
    who = {
        f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
    }
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), **who}
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=env)


@pytest.fixture
def seen_after(launcher, shell, sandbox, workspace):
    """What a command prints after the user has done something in a repository with a `.env`."""

    async def run(users_script, script):
        start = "git init -q; echo 'token: commit1ted' >a.yml; git add .; git commit -qm first"
        run_in(workspace, f"{start}; echo A_KEY={FAKE} >.env; {users_script}")
        finished = await launcher.run(shell(script, sandbox=sandbox), 20)
        return finished.stdout.decode(errors="replace")

    return run


@pytest.mark.parametrize(
    "history",
    [
        "git stash -uq; git gc -q",
        "git stash -uq; git gc -q; git stash drop -q",
        "git stash -uq; git stash pop -q; echo B=1 >>.env",
        "git add .env; git reset -q; rm .env",
        "git add .env; git reset -q; git gc -q --cruft",
        "git add .env; git gc -q; git reset -q",
        "mkdir b; mv .env b; git add b; git write-tree; git gc -q; git reset -q",
        "mv .env b; echo A_KEY= >.env; git add .env; git commit -qm b; mv b .env; git stash -q",
        f"echo 'password: {FAKE}' >>a.yml; git stash -q; git gc -q",
    ],
)
async def test_an_uncommitted_secret_is_covered_and_history_stays_readable(seen_after, history):
    seen = await seen_after(history, f"{EVERYTHING}; git log -p && git status -s && echo works")
    assert FAKE not in seen
    assert "+token: commit1ted" in seen
    assert seen.endswith("works\n")


async def test_a_repository_outside_the_workspace_shows_no_left_over_secret(
    launcher, shell, sandbox, home
):
    histories = {
        "dropped": "git stash -uq; git stash drop -q",
        "packed": "git stash -uq; git gc -q; git stash drop -q",
        "unstaged": "git add .env; git rm -q --cached .env",
        "removed": "git add .env; git rm -qf .env",
    }
    for name, history in histories.items():
        start = f"git init -q {name}; cd {name}; echo kept >a; git add a; git commit -qm a"
        run_in(home.parent, f"{start}; echo A_KEY={FAKE} >.env; {history}")
    script = f"for each in {' '.join(histories)}; do cd ~/$each; {EVERYTHING}; done"
    seen = (await launcher.run(shell(script, sandbox=sandbox), 20)).stdout
    assert (FAKE.encode() in seen, seen.count(b"kept\n")) == (False, len(histories))


def put(folder, kind, content, name=None):
    """Write a loose object, and give its name."""
    whole = b"%s %d\0%s" % (kind, len(content), content)
    name = name or hashlib.sha1(whole).hexdigest()
    (folder / ".git/objects" / name[:2]).mkdir(parents=True, exist_ok=True)
    (folder / ".git/objects" / name[:2] / name[2:]).write_bytes(zlib.compress(whole))
    return name


def test_every_left_over_object_is_read_and_only_once(tmp_path, monkeypatch):
    names = [f"{number:040x}" for number in range(20_001)]
    secret = put(tmp_path, b"blob", f"A_KEY={FAKE}".encode())
    monkeypatch.setattr(git_copies, "_not_yet_history", lambda _: [*names, secret])
    read = []

    def read_object(_store, name, limit=0):
        read.append(name)
        return GitObject("blob", f"A_KEY={FAKE}".encode() * (name == secret))

    monkeypatch.setattr(ObjectStore, "read", read_object)
    covers = git_copies.git_covers(str(tmp_path), [], is_worked_on=True)
    assert [*covers] == [f"{tmp_path}/.git/objects/{secret[:2]}/{secret[2:]}"]
    read.clear()
    names.append(put(tmp_path, b"blob", b"new"))
    assert git_copies.git_covers(str(tmp_path), [], is_worked_on=True) == covers
    assert {*read} == {names[-1]}


def test_all_of_a_stash_is_read_even_if_its_tree_holds_itself(tmp_path):
    key = put(tmp_path, b"blob", b"words")
    entries = [b"100644 %d\0%s" % (number, bytes(20)) for number in range(6000)]
    inner = put(tmp_path, b"tree", b"".join(entries) + b"100644 a.key\0" + bytes.fromhex(key))
    entries = b"40000 in\0" + bytes.fromhex(inner) + b"40000 again\0" + b"\x11" * 20
    tree = put(tmp_path, b"tree", entries, name="11" * 20)
    stash = put(tmp_path, b"commit", f"tree {tree}\nparent {'2' * 40}\n".encode())
    assert git_copies._stashed(f"{tmp_path}/.git", stash) == [key]


@pytest.mark.parametrize("steps", ["$commit; git gc -q", "git gc -q; $commit"])
def test_a_packed_secret_that_a_commit_holds_is_history_and_is_sought_once(
    tmp_path, steps, monkeypatch
):
    start = f"git init -q; mkdir b; echo A_KEY={FAKE} >b/c; git add b; commit='git commit -qm a'"
    run_in(tmp_path, f"{start}; {steps}; cp b/c .env; git rm -qr b; $commit")
    monkeypatch.setattr("turngate.exec.disk._CLOCK_TICK_NS", 0)  # so that new stamps count
    for _ in range(2):
        assert not git_copies.git_covers(str(tmp_path), [f"{tmp_path}/.env"], is_worked_on=True)
        monkeypatch.setattr(Pack, "likely_holders", None)


def test_a_dropped_stash_is_found_wherever_it_lies_in_a_pack_and_in_a_local_clone(tmp_path):
    start = "git init -q first; cd first; echo a >a; git add a; git commit -qm a"
    stash = f"echo A_KEY={FAKE} >.env; git stash -uq"
    # Git packs what is tagged before the older commits.
    later = "GIT_COMMITTER_DATE=2090-01-01T00:00:00 git commit -q --allow-empty -m b"
    tags = "git tag b; git tag file HEAD:a; git gc -q; git stash drop -q"
    clone = "touch -d 2020-01-01 .git/objects/pack/*; git clone -q . ../second"
    run_in(tmp_path, f"{start}; {stash}; {later}; {tags}; {clone}")
    for name in ("first", "second"):
        covers = git_copies.git_covers(f"{tmp_path}/{name}", [], is_worked_on=name == "second")
        assert [path.rpartition(".")[2] for path in covers] == ["pack"]


def test_a_large_stashed_key_is_blanked_to_its_end(tmp_path):
    run_in(tmp_path, "git init -q; git commit -q --allow-empty -m a")
    (tmp_path / "a.tfstate").write_bytes(bytes(1 << 21) + FAKE.encode())
    run_in(tmp_path, "git stash -uq; git -c pack.compression=0 repack -adFq")
    (content,) = git_copies.git_covers(str(tmp_path), [], is_worked_on=True).values()
    assert (FAKE.encode() in content, b"a.tfstate" in content) == (False, True)


async def test_stashed_work_and_staged_files_stay_readable(seen_after):
    history = "echo 'size: 2' >>a.yml; git stash -q; git gc -q; echo 'key: stag3dstaged' >b"
    seen = await seen_after(f"{history}; git add b", "git stash show -p; git show :b")
    assert seen.endswith("+size: 2\nkey: stag3dstaged\n")


async def test_a_pack_that_is_too_large_to_copy_looks_empty(seen_after, monkeypatch):
    monkeypatch.setattr(git_copies, "MOST_COPIED_BYTES", 100)
    assert (
        await seen_after("git stash -uq; git gc -q", "cat .git/objects/*/*.pack | wc -c") == "0\n"
    )


async def test_the_log_of_a_pull_loses_its_password(seen_after):
    url = f"https://me:{FAKE}@git.example/a"
    history = (
        "git switch -qc my/work; git clone -q . ../far; git -C ../far commit -q --allow-empty -m b"
    )
    history += f"; git -c url.../far.insteadOf={url} pull -q {url}; grep -q {FAKE} .git/logs/HEAD"
    seen = await seen_after(history, "git reflog --all")
    assert "https://git.example/a" in seen
    assert FAKE not in seen


@pytest.fixture(scope="module", params=["sha1 true", "sha256 false"])
def packed(request, tmp_path_factory):
    """A repository whose pack has chains of deltas, by offset or by name."""
    kind, by_offset = request.param.split()
    folder = tmp_path_factory.mktemp("packed")
    script = f"git init -q --object-format={kind}; for n in 1 2 3 4 5; do seq $n 2 30000 >'a 1'"
    script += "; seq ${n}000 >b; git add .; git commit -qm $n; done"
    run_in(folder, f"{script}; git -c repack.useDeltaBaseOffset={by_offset} repack -adq")
    return folder


def test_each_packed_object_is_read_as_git_reads_it(packed):
    store = ObjectStore(f"{packed}/.git")
    (pack,) = store.packs
    objects = {name: store.read(name) for name in pack.names()}
    assert run_in(packed, "git cat-file --batch-all-objects --batch") == b"".join(
        f"{name} {kind} {len(content)}\n".encode() + content + b"\n"
        for name, (kind, content) in objects.items()
    )
    commits = {name: content for name, (kind, content) in objects.items() if kind == "commit"}
    assert dict(pack.commits()) == commits


@settings(max_examples=30, derandomize=True, deadline=None)
@given(suffix=st.sampled_from(["idx", "pack"]), at=st.integers(0, 2000), junk=st.binary())
def test_a_damaged_pack_gives_objects_or_none_but_no_error(packed, suffix, at, junk):
    store = ObjectStore(f"{packed}/.git")
    names = list(store.packs[0].names())
    (file,) = packed.glob(f".git/objects/pack/*.{suffix}")
    whole = file.read_bytes()
    file.chmod(0o600)
    file.write_bytes(whole[:at] + junk + whole[at + len(junk) :])
    try:
        assert {store.read(name).kind for name in names} <= {"", "commit", "tree", "blob", "tag"}
        assert len([*store.packs[0].commits()]) <= len(names)
    finally:
        file.write_bytes(whole)


@settings(max_examples=30, derandomize=True)
@given(st.dictionaries(st.text("a1 \n", min_size=1), st.binary(min_size=20, max_size=20)))
def test_each_entry_of_a_tree_is_read_whatever_its_name_and_hash(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("git")
    (folder / "objects/00").mkdir(parents=True)
    tree = b"".join(b"100644 %s\0%s" % (name.encode(), blob) for name, blob in files.items())
    (folder / "objects/00" / ("0" * 38)).write_bytes(zlib.compress(b"tree 0\0" + tree))
    entries = ObjectStore(str(folder)).entries("0" * 40)
    assert entries == {name: blob.hex() for name, blob in files.items()}
