import base64
import contextlib
import os
import resource
import stat
import subprocess

import pytest

from turngate.files import operations


def encoded(data):
    return base64.b64encode(data).decode()


@contextlib.contextmanager
def disk_full_past(size):
    old = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old)


async def test_bytes_come_back_as_written(client, workspace):
    path, data = str(workspace / "a" / "b" / "é.bin"), encoded(bytes(range(256)))
    await client.call("fs/createDirectory", path=str(workspace / "a" / "b"))
    await client.call("fs/writeFile", path=path, dataBase64=data)
    assert await client.call("fs/readFile", path=path) == {"dataBase64": data}
    described = await client.call("fs/getMetadata", path=path)
    assert (described["isFile"], described["isSymlink"], described["sizeBytes"]) == (
        True,
        False,
        256,
    )
    assert described["modifiedAtMs"] == os.stat(path).st_mtime_ns // 10**6
    born = subprocess.check_output(["stat", "-L", "--format=%W", path])
    assert described["createdAtMs"] // 1000 == int(born)


async def test_bad_requests_name_their_cause(client, workspace):
    missing = str(workspace / "no" / "file")
    assert (await client.error("fs/readFile", path="relative"))["code"] == -32602
    assert (await client.error("fs/writeFile", path=missing, dataBase64="!"))["code"] == -32602
    for error in (
        await client.error("fs/readFile", path=missing),
        await client.error("fs/writeFile", path=missing, dataBase64=""),
        await client.error("fs/createDirectory", path=missing, recursive=False),
        await client.error("fs/remove", path=missing, force=False),
    ):
        assert (error["code"], error["data"]["errno"]) == (-32603, "ENOENT")
        assert missing in error["message"]
    assert await client.call("fs/remove", path=missing) == {}


async def test_a_pipe_or_a_huge_file_is_refused_at_once(client, workspace):
    os.mkfifo(pipe := str(workspace / "pipe"))
    for error in (
        await client.error("fs/readFile", path=pipe),
        await client.error("fs/writeFile", path=pipe, dataBase64=""),
        await client.error("fs/copy", sourcePath=pipe, destinationPath=f"{pipe}2"),
    ):
        assert error["data"]["reason"] == "notARegularFile"
    with open(huge := str(workspace / "huge"), "wb") as file:
        file.truncate((32 << 20) + 1)
    assert (await client.error("fs/readFile", path=huge))["data"]["reason"] == "fileTooLarge"


@pytest.mark.parametrize("content", [b"x", b"longer than before"])
@pytest.mark.parametrize("link", [os.symlink, os.link])
async def test_a_write_keeps_links_and_mode(client, workspace, link, content):
    (real := workspace / "real").write_text("before")
    real.chmod(0o750)
    link(real, alias := workspace / "alias")
    await client.call("fs/writeFile", path=str(alias), dataBase64=encoded(content))
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (content, 0o750)
    assert alias.samefile(real)


@pytest.mark.parametrize("link", [os.symlink, os.link])
async def test_a_full_disk_leaves_the_old_content(client, workspace, link):
    (path := workspace / "notes").write_text("precious")
    link(path, workspace / "alias")
    with disk_full_past(1 << 20):
        error = await client.error("fs/writeFile", path=str(path), dataBase64="A" * (2 << 20))
    assert error["data"]["errno"] == "EFBIG"
    assert path.read_text() == "precious"
    assert sorted(os.listdir(workspace)) == ["alias", "notes"]


async def test_odd_entries_do_not_spoil_a_listing(client, workspace, monkeypatch):
    (workspace / "folder").mkdir()
    (workspace / "loop").symlink_to("loop")
    (workspace / os.fsdecode(b"caf\xe9")).touch()
    entries = (await client.call("fs/readDirectory", path=str(workspace)))["entries"]
    assert [tuple(each.values()) for each in entries] == [
        ("caf\ufffd", False, True),
        ("folder", True, False),
        ("loop", False, False),
    ]
    monkeypatch.setattr(operations, "MAX_DIRECTORY_ENTRIES", 2)
    error = await client.error("fs/readDirectory", path=str(workspace))
    assert error["data"]["reason"] == "directoryTooLarge"


async def test_removing_a_link_leaves_its_target(client, workspace):
    (kept := workspace / "kept" / "inner").mkdir(parents=True)
    (workspace / "link").symlink_to("kept")
    await client.call("fs/remove", path=f"{workspace}/link/")
    error = await client.error("fs/remove", path=str(kept.parent), recursive=False)
    assert (error["data"]["errno"], os.listdir(workspace)) == ("ENOTEMPTY", ["kept"])
    await client.call("fs/remove", path=str(kept.parent))
    assert os.listdir(workspace) == []


async def test_a_tree_is_copied_with_its_links_and_modes(client, workspace):
    (source := workspace / "source").mkdir()
    (source / "run").write_text("script")
    (source / "run").chmod(0o755)
    (source / "link").symlink_to("run")
    os.mkfifo(source / "pipe")
    paths = {"sourcePath": str(source), "destinationPath": str(copy := workspace / "copy")}
    assert (await client.error("fs/copy", **paths))["data"]["reason"] == "recursiveRequired"
    await client.call("fs/copy", **paths, recursive=True)
    await client.call("fs/copy", **paths, recursive=True)
    assert sorted(os.listdir(copy)) == ["link", "run"]
    assert (os.readlink(copy / "link"), (copy / "run").stat().st_mode & 0o777) == ("run", 0o755)


async def test_a_copy_onto_itself_destroys_nothing(client, workspace):
    (file := workspace / "file").write_text("content")
    await client.call("fs/copy", sourcePath=str(file), destinationPath=str(file))
    assert file.read_text() == "content"
    inside = {"sourcePath": str(workspace), "destinationPath": str(workspace / "inside")}
    error = await client.error("fs/copy", **inside, recursive=True)
    assert error["data"]["reason"] == "copyIntoItself"
