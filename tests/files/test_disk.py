import io
import os
import stat

import pytest

from turngate.auth.files import write_login
from turngate.config.home import Home
from turngate.disk import locked, replacing


def test_a_new_credentials_file_and_its_folder_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    write_login(home := Home(tmp_path, {}), "key")
    file = (home.state / "credentials.json").stat()
    assert synced == [file.st_ino, home.state.stat().st_ino]
    assert stat.S_IMODE(file.st_mode) == 0o600


def test_a_block_that_fails_leaves_the_file_and_no_draft(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (path := folder / "file").write_text("old")
    with pytest.raises(KeyError), replacing(path, io.BytesIO(b"new")):
        raise KeyError
    assert [each.read_text() for each in folder.iterdir()] == ["old"]


def test_a_lock_has_one_holder_until_its_block_ends(tmp_path):
    path = tmp_path / "lock"
    with (
        locked(path, seconds=0),
        pytest.raises(TimeoutError, match="has locked"),
        locked(path, seconds=0.01, shared=True),
    ):
        pass
    with locked(path, seconds=0, shared=True), locked(path, seconds=0, shared=True) as descriptor:
        assert os.path.samestat(os.fstat(descriptor), path.stat())
