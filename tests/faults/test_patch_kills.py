"""SIGKILL during patches. TURNGATE_KILLS sets how often the loop kills the server."""

import asyncio
import os
import random
import shutil
import signal
from collections import Counter

import pytest

from turngate.testing import call

KILLS = int(os.environ.get("TURNGATE_KILLS", 3))
GROUPS = 75


def tree(root):
    """Each file's text, and False for each folder."""
    return {
        str(path.relative_to(root)): path.is_file() and path.read_text() for path in root.rglob("*")
    }


def prepare(root):
    """Makes the old tree. Returns a patch of 300 files, and the tree that it leads to."""
    shutil.rmtree(root, ignore_errors=True)
    (root / "old").mkdir(parents=True)
    sections, new = [], {"old": False, "new": False}
    for n in range(GROUPS):
        for name in ("changed", "moved", "deleted"):
            (root / "old" / f"{name}{n}").write_text(f"{name} {n}\n")
        sections += [
            f"*** Update File: old/changed{n}\n-changed {n}\n+now {n}",
            f"*** Update File: old/moved{n}\n*** Move to: new/{n}/moved",
            f"*** Delete File: old/deleted{n}",
            f"*** Add File: new/{n}/added\n+added {n}",
        ]
        new[f"old/changed{n}"] = f"now {n}\n"
        new |= {f"new/{n}": False, f"new/{n}/moved": f"moved {n}\n"}
        new[f"new/{n}/added"] = f"added {n}\n"
    return "\n".join(["*** Begin Patch", *sections, "*** End Patch"]), new


async def kill_when(server, is_time):
    while not is_time():  # noqa: ASYNC110
        await asyncio.sleep(0.0005)
    await server.stop(signal.SIGKILL)
    await server.aclose()


def moment(root, chance):
    """A test for a random point in one stage of the patch. It stays true once it has been."""
    n = chance.randrange(GROUPS)
    folder = root / "new" / str(n)
    return chance.choice(
        [
            folder.exists,
            lambda: folder.exists() and os.listdir(folder),
            (folder / "added").exists,
            lambda: not (root / "old" / f"deleted{n}").exists(),
            lambda: (
                not (root / "old" / f"deleted{GROUPS - 1}").exists()
                and len(os.listdir(root / "old")) <= GROUPS + 3 * n
            ),
        ]
    )


@pytest.mark.timeout(60 + 5 * KILLS)
async def test_a_kill_during_a_patch_leaves_the_tree_wholly_old_or_wholly_new(
    start_server, model, workspace, home
):
    chance, counts, root = random.Random(13), Counter(), workspace / "project"
    client = await (server := await start_server()).connect()
    for _ in range(KILLS):
        patch, new = prepare(root)
        old = tree(root)
        model.reply(call("apply_patch", input=patch))
        await client.start_turn(await client.start_thread(cwd=str(root)), "go")
        await kill_when(server, moment(root, chance))
        left = tree(root)
        files = {name: text for name, text in left.items() if text and ".turngate" not in name}
        counts["in mid-patch"] += left not in (old, new)
        counts["with old and new files mixed"] += all(
            files != {name: text for name, text in whole.items() if text} for whole in (old, new)
        )
        unfinished = os.listdir(home / "turngate" / "patches")
        client = await (server := await start_server()).connect()
        if unfinished:
            await server.logged("The patch was undone.\n")
        assert tree(root) == (old if unfinished else new)
        assert os.listdir(home / "turngate" / "patches") == []
        counts["undone" if unfinished else "complete"] += 1
        model.requests.clear()
    assert counts["in mid-patch"]
    print(f"{KILLS} kills: {dict(counts)}")
