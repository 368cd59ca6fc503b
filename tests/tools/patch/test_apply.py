import errno
import itertools
import os

import pytest

from turngate.tools.patch import PatchError

EVERY_KIND = (
    "*** Update File: a\n-a\n+x\n*** Add File: new/deep/n\n+n\n*** Delete File: b\n"
    "*** Update File: c\n*** Move to: new/c"
)


def test_modes_survive_and_no_litter_remains(folder):
    folder.write(a=b"a\n", b=b"b\n", c=b"c\n", usual=b"n\n")
    (folder / "a").chmod(0o751)
    (folder / "c").chmod(0o600)
    folder.patch(EVERY_KIND)
    state = folder.state()
    assert state.keys() == {"a", "new", "new/c", "new/deep", "new/deep/n", "usual"}
    assert (state["a"], state["new/c"]) == ((b"x\n", 0o100751), (b"c\n", 0o100600))
    assert state["new/deep/n"] == state["usual"]


def test_adding_over_a_file_keeps_its_form(folder):
    folder.write(a=b"\xef\xbb\xbfa\r\n")
    (folder / "a").chmod(0o700)
    folder.patch("*** Add File: a\n+x\n+y")
    assert folder.state() == {"a": (b"\xef\xbb\xbfx\r\ny\r\n", 0o100700)}


def test_an_update_goes_through_a_link_and_a_delete_removes_only_the_link(folder):
    folder.write(real=b"a\n")
    (folder / "link").symlink_to("real")
    assert folder.patch("*** Update File: link\n-a\n+b").targets == [folder / "real"]
    assert (folder / "link").is_symlink()
    assert folder.patch("*** Delete File: link\n*** Add File: link\n+c").targets == [
        folder / "link"
    ]
    assert [(folder / name).read_bytes() for name in ("real", "link")] == [b"b\n", b"c\n"]


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_failure_at_any_step_leaves_everything_as_it_was(folder, monkeypatch, hard_links):
    folder.write(a=b"a\n", b=b"b\n", c=b"c\n")
    before, plan = folder.state(), folder.plan(EVERY_KIND)

    def full(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    def failing_once(real):
        return lambda *args, **options: (full if next(steps) == bad else real)(*args, **options)

    for name in ("open", "mkdir", "fsync", "rename", "unlink"):
        monkeypatch.setattr(os, name, failing_once(getattr(os, name)))
    if not hard_links:
        monkeypatch.setattr(os, "link", full)
    messages = []
    for bad in itertools.count():  # noqa: B007
        steps = itertools.count()
        try:
            folder.apply(plan)
            break
        except PatchError as error:
            messages.append(str(error))
        assert folder.state() == before
        assert list(folder.journals.glob("*")) == []
    assert len(messages) > 15
    assert all(each.endswith("left on device. No file was changed.") for each in messages)
    assert folder.state().keys() == {"a", "new", "new/c", "new/deep", "new/deep/n"}


@pytest.mark.parametrize("name", ["a", "b", "new/c"])
def test_a_file_that_changed_since_the_plan_is_not_overwritten(folder, name):
    folder.write(a=b"a\n", b=b"b\n", c=b"c\n")
    plan = folder.plan(EVERY_KIND)
    (folder / "new").mkdir()
    (folder / name).write_bytes(b"z\n")
    before = folder.state()
    with pytest.raises(PatchError, match=f"{name} changed meanwhile"):
        folder.apply(plan)
    assert folder.state() == before


@pytest.mark.parametrize("existed", [True, False])
def test_a_folder_swapped_for_a_link_before_applying_redirects_nothing(folder, new_folder, existed):
    outside = new_folder()
    if existed:
        (folder / "sub").mkdir()
    plan = folder.plan("*** Add File: sub/f\n+x")
    if existed:
        (folder / "sub").rmdir()
    (folder / "sub").symlink_to(outside.root)
    with pytest.raises(PatchError, match="No file was changed"):
        folder.apply(plan)
    assert outside.state() == {}


def test_a_folder_swapped_for_a_link_while_applying_redirects_nothing(
    folder, new_folder, monkeypatch
):
    outside = new_folder()

    def swap_then_rename(*names, **folders):
        os.replace(folder / "sub", folder / "aside")
        (folder / "sub").symlink_to(outside.root)
        os.replace(*names, **folders)

    monkeypatch.setattr(os, "rename", swap_then_rename)
    folder.patch("*** Add File: sub/f\n+x")
    assert (outside.state(), os.listdir(folder / "aside")) == ({}, ["f"])


@pytest.mark.parametrize(("move", "name"), [("", "a"), ("*** Move to: b\n", "b")])
def test_another_hard_link_keeps_the_old_content_and_the_model_is_told(
    folder, new_folder, move, name
):
    cache = new_folder()
    cache.write(module=b"a\n")
    os.link(cache / "module", folder / "a")
    assert "other hard links" in folder.patch(f"*** Update File: a\n{move}-a\n+x").summary
    assert [(cache / "module").read_bytes(), (folder / name).read_bytes()] == [b"a\n", b"x\n"]


@pytest.mark.parametrize(("move", "name"), [("", "a"), ("*** Move to: b\n", "b")])
def test_the_owner_and_attributes_of_a_file_survive(folder, move, name):
    folder.write(a=b"a\n")
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    try:
        os.chown(folder / "a", *owner)
        os.setxattr(folder / "a", "user.origin", b"mine")
    except OSError:
        pytest.skip("this file system has no owners or attributes")
    folder.patch(f"*** Update File: a\n{move}-a\n+x")
    assert ((folder / name).stat().st_uid, (folder / name).stat().st_gid) == owner
    assert os.getxattr(folder / name, "user.origin") == b"mine"


def test_a_folder_that_was_renamed_is_not_made_again(folder, new_folder):
    folder.root.rename(new_folder() / "renamed")
    with pytest.raises(PatchError, match="does not exist"):
        folder.patch("*** Add File: f\n+x")
    assert not folder.root.exists()
