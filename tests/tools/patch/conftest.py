import os

import pytest

from turngate.tools.patch import apply_plan, plan_patch


class Folder:
    def __init__(self, root):
        self.root = root
        self.journals = root.with_name(f"{root.name}-state") / "patches"

    def __truediv__(self, name):
        return self.root / name

    def write(self, **files):
        for name, data in files.items():
            (self.root / name).write_bytes(data)

    def plan(self, body, may_read=lambda path: True):
        return plan_patch(f"*** Begin Patch\n{body}\n*** End Patch", self.root, may_read)

    def patch(self, body):
        self.apply(plan := self.plan(body))
        return plan

    def apply(self, plan):
        apply_plan(plan, self.journals)

    def state(self):
        """Everything below the root, hidden files included."""
        return {
            str(path.relative_to(self.root)): (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
                path.lstat().st_mode,
            )
            for path in self.root.rglob("*")
        }


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    return lambda: Folder(tmp_path_factory.mktemp("patch").resolve())


@pytest.fixture
def folder(new_folder):
    return new_folder()
