"""A server that dies in mid-patch. Here `Died` stands for the kill, at each step in turn."""

import asyncio
import itertools
import os
from pathlib import Path

import pytest

from turngate.testing import say
from turngate.tools.patch.recovery import PatchRecovery, recover_patches

EVERY_KIND = (
    "*** Update File: sub/a\n-a\n+x\n*** Add File: new/deep/n\n+n\n*** Delete File: b\n"
    "*** Update File: c\n*** Move to: new/c\n*** Delete File: link\n*** Update File: z\n-z\n+y"
)


class Died(BaseException):
    pass


def dies(work, when):
    """Whether the work got to a call for which `when(name, *arguments)` holds, and so stopped."""

    def watched(name, real):
        def call(*arguments, **options):
            if when(name, *arguments):
                raise Died
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mkdir", "fsync", "link", "rename", "unlink", "rmdir", "symlink"):
            patch.setattr(os, name, watched(name, getattr(os, name)))
        try:
            work()
        except Died:
            return True
    return False


def at_step(number):
    steps = itertools.count()
    return lambda *_: next(steps) == number


def at_the_first_cleanup(name, *arguments):
    return name == "unlink" and str(arguments[0]).endswith("-old")


@pytest.fixture
def new_tree(new_folder):
    def make():
        tree = new_folder()
        (tree / "sub").mkdir()
        tree.write(**{"sub/a": b"a\n"}, b=b"b\xff\n", c=b"c\n", z=b"z\n")
        (tree / "b").chmod(0o750)
        (tree / "link").symlink_to("z")
        tree.journals.mkdir(parents=True)
        tree.old = tree.state()
        tree.die = lambda when: dies(lambda: tree.patch(EVERY_KIND), when)
        return tree

    return make


@pytest.mark.parametrize("cleaned", [False, True])
def test_a_death_at_any_step_leaves_the_tree_wholly_old_or_new(new_tree, cleaned):
    outcomes = []
    for step in itertools.count():
        tree = new_tree()
        died = tree.die(at_step(step))
        if cleaned:  # as by `git clean`
            for stray in list(tree.root.rglob(".turngate-*")):
                stray.unlink()
        notices = recover_patches(tree.journals)
        assert os.listdir(tree.journals) == []
        if not died:
            break
        outcomes.append((tree.state(), [each.endswith("was undone.") for each in notices]))
    assert outcomes.pop() == (tree.state(), [])
    assert len(outcomes) > 25
    assert all(outcome == (tree.old, [True]) for outcome in outcomes)


def test_a_death_during_recovery_is_recovered_from(new_tree):
    for step in itertools.count():
        tree = new_tree()
        assert tree.die(lambda name, *paths: name == "unlink" and str(paths[0]).endswith("journal"))
        died = dies(lambda: recover_patches(tree.journals), at_step(step))  # noqa: B023
        assert all(each.endswith("was undone.") for each in recover_patches(tree.journals))
        assert tree.state() == tree.old
        if not died:
            break
    assert step > 10


@pytest.mark.parametrize("name", ["sub/a", "b", "c", "new/deep/n"])
def test_what_the_user_changed_meanwhile_stays_and_is_named(new_tree, name):
    tree = new_tree()
    assert tree.die(at_the_first_cleanup)
    (tree / name).write_bytes(b"mine\n")
    mine = {key: value for key, value in tree.state().items() if f"{name}/".startswith(f"{key}/")}
    [notice] = recover_patches(tree.journals)
    assert tree.state() == tree.old | mine
    assert f"stays as it is: {tree / name}." in notice
    if name in tree.old:
        kept = Path(notice.rpartition(" is in ")[2].removesuffix("."))
        assert (kept / str(tree / name).lstrip("/")).read_bytes() == tree.old[name][0]


def test_a_change_that_the_user_made_by_hand_is_not_taken_for_the_patch(new_tree):
    tree = new_tree()
    assert tree.die(lambda name, *_: name == "rename")
    tree.write(z=b"y\n")
    os.utime(tree / "z", (1, 1))  # later than the draft by more than a clock's tick
    (tree / "b").unlink()
    recover_patches(tree.journals)
    assert ((tree / "z").read_bytes(), (tree / "b").exists()) == (b"y\n", False)


@pytest.mark.parametrize("planted", ["sub", "sub/a", "b", "new", "backups"])
def test_a_link_planted_meanwhile_leads_recovery_nowhere(new_tree, new_folder, planted):
    tree = new_tree()
    assert tree.die(at_the_first_cleanup)
    outside = new_folder()
    places = list(tree.root.rglob("*-old")) if planted == "backups" else [tree / planted]
    for place in places:
        if os.path.lexists(place):
            place.rename(outside / place.name)
        place.symlink_to(outside / place.name)
    before = outside.state()
    assert len(recover_patches(tree.journals)) == 1
    assert outside.state() == before
    assert tree.state() == tree.old if planted == "backups" else places[0].is_symlink()


def test_a_backup_that_was_tampered_with_is_not_put_in_place(new_tree):
    tree = new_tree()
    assert tree.die(at_the_first_cleanup)
    for backup in list(tree.root.rglob("*-old")):
        backup.unlink()
        backup.write_text("planted")
    recover_patches(tree.journals)
    assert tree.state() == tree.old


def test_a_live_patch_is_left_alone(new_tree):
    tree, alone, notices = new_tree(), new_tree(), []
    alone.patch(EVERY_KIND)
    assert not tree.die(lambda *_: notices.extend(recover_patches(tree.journals)))
    assert (tree.state(), notices) == (alone.state(), [])


def test_a_journal_cut_at_any_byte_harms_nothing(new_tree):
    tree = new_tree()
    assert tree.die(lambda name, *_: name == "fsync")
    [journal] = tree.journals.iterdir()
    whole = journal.read_bytes()
    for length in range(0, len(whole), 17):
        journal.write_bytes(whole[:length])
        recover_patches(tree.journals)
        assert (tree.state(), journal.exists()) == (tree.old, False)


def test_an_undo_that_fails_says_so_and_is_tried_again(new_tree, monkeypatch):
    def read_only(*names, **folders):
        raise OSError(30, "Read-only file system")

    tree = new_tree()
    assert tree.die(at_the_first_cleanup)
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", read_only)
        assert "Read-only file system. It is tried again" in recover_patches(tree.journals)[0]
    assert recover_patches(tree.journals)[0].endswith("was undone.")
    assert tree.state() == tree.old


async def test_a_turn_with_nothing_to_undo_waits_for_no_thread(folder, monkeypatch):
    folder.patch("*** Add File: a\n+a")
    monkeypatch.delattr(asyncio, "to_thread")
    warnings = []
    await PatchRecovery(folder.journals).before_work(warnings.append)
    assert warnings == []


async def test_a_running_server_undoes_a_dead_ones_patch_before_its_next_turn(
    user, model, home, new_tree
):
    tree, seen = new_tree(), []
    thread = await user.start_thread(cwd=str(tree.root))
    await user.turn(thread, "first")
    tree.journals = home / "turngate" / "patches"
    assert tree.die(at_the_first_cleanup)
    tree.write(z=b"mine\n")
    model.respond = lambda _: seen.append(tree.state()) or say("ok")
    await user.turn(thread, "second")
    assert seen == [tree.old | {"z": (b"mine\n", tree.old["z"][1])}]
    [warning] = [each for each in user.seen("warning") if "patch" in each["message"]]
    assert f"stays as it is: {tree / 'z'}." in warning["message"]
