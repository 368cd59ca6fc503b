import asyncio
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turngate.files import index
from turngate.files.scoring import fold, score
from turngate.methods import file_search


@pytest.fixture(autouse=True)
def nothing_ignored(tmp_path):
    """Outweighs the ignore files above the temporary folder."""
    (tmp_path / ".ignore").write_text("!*\n")


def create(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


async def found(client, root, query):
    files = (await client.call("fuzzyFileSearch", query=query, roots=[str(root)]))["files"]
    return [each["path"] for each in files]


async def test_a_result_says_where_the_letters_are(client, workspace):
    create(workspace, "sub/Über.txt")
    files = (await client.call("fuzzyFileSearch", query="üb SU", roots=["."]))["files"]
    assert [(each["root"], each["file_name"], each["indices"]) for each in files] == [
        (".", "Über.txt", [0, 1, 4, 5])
    ]
    files = (await client.call("fuzzyFileSearch", query="sub", roots=["."]))["files"]
    assert [each["match_type"] for each in files] == ["directory", "file"]
    assert await found(client, workspace, " ") == await found(client, workspace / "no", "a") == []


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("main", "src/deep/down/main.py"),
        ("uc", "src/user_controller.py"),
        ("fsw", "lib/FileSystemWatcher.ts"),
        ("usrctl", "src/user_controller.py"),
        ("down/ma", "src/deep/down/main.py"),
        ("[id]", "pages/[id].tsx"),
    ],
)
async def test_the_file_that_was_meant_comes_first(client, workspace, query, best):
    create(workspace, best, "domain.py", "mainframe.py", "such.py", "offswitch.c")
    create(workspace, *(f"{number}domain_such_offswitch" for number in range(200)))
    assert (await found(client, workspace, query))[0] == best


async def test_ignore_files_hold_and_links_are_not_followed(client, workspace, tmp_path):
    (tmp_path / ".ignore").write_text("!x*\n!.hidden\n")
    create(workspace, ".git/x1", "build/x2", "x3.log", ".hidden/x4", os.fsdecode(b"x5\xff"))
    (workspace / ".gitignore").write_bytes(b"\xef\xbb\xbfbuild/\r\n")
    (workspace / ".ignore").write_text("*.log\n")
    (workspace / "x6").symlink_to(".")
    assert sorted(await found(client, workspace, "x")) == [".hidden/x4", "x6"]


async def test_a_search_cancels_the_one_before_with_its_token(client, workspace):
    create(workspace, "a")
    params = {"query": "a", "roots": [str(workspace)], "cancellationToken": "t"}
    replies = await asyncio.gather(*(client.request("fuzzyFileSearch", **params) for _ in "12"))
    assert [len(each["result"]["files"]) for each in replies] == [0, 1]


async def test_a_session_answers_its_newest_query_then_completes(client, workspace):
    create(workspace, "apple", "pear")
    client.request("fuzzyFileSearch/sessionStart", sessionId="s", roots=[str(workspace)])
    for query in ("app", "pear"):
        client.request("fuzzyFileSearch/sessionUpdate", sessionId="s", query=query)
    update = await client.message("fuzzyFileSearch/sessionUpdated", query="pear")
    await client.notified("fuzzyFileSearch/sessionCompleted", client.messages.index(update))
    last = client.seen("fuzzyFileSearch/sessionUpdated")[-1]
    assert [each["path"] for each in last["files"]] == ["pear"]
    await client.call("fuzzyFileSearch/sessionStop", sessionId="s")
    error = await client.error("fuzzyFileSearch/sessionUpdate", sessionId="s", query="a")
    assert error["message"] == "fuzzy file search session not found: s"


async def test_a_session_belongs_to_its_connection(app, connect, workspace):
    owner, other = await connect(app), await connect(app)
    await owner.call("fuzzyFileSearch/sessionStart", sessionId="s", roots=[str(workspace)])
    error = await other.error("fuzzyFileSearch/sessionUpdate", sessionId="s", query="a")
    assert error["data"]["reason"] == "searchSessionNotFound"
    owner.close()
    assert owner.connection.resources.count(file_search._Session) == 0
    assert await owner.connection.tasks.join(5) == []


async def test_limits_are_reported(client, workspace, monkeypatch):
    monkeypatch.setattr(index, "MAX_PATHS", 2)
    monkeypatch.setattr(file_search, "MAX_SEARCHES", 1)
    create(workspace, "a1", "a2", "a3")
    assert len(await found(client, workspace, "a")) == 2
    assert "covers only" in (await client.notified("warning"))["message"]
    await client.call("fuzzyFileSearch/sessionStart", sessionId="1", roots=[])
    error = await client.error("fuzzyFileSearch/sessionStart", sessionId="2", roots=[])
    assert error["data"]["reason"] == "tooManySearches"


@given(st.text("aAbİΣß/_. ", min_size=1, max_size=60) | st.text(min_size=1), st.data())
def test_any_letters_taken_in_order_are_found_again(path, data):
    places = sorted(data.draw(st.sets(st.integers(0, len(path) - 1), min_size=1)))
    word = fold("".join(path[place] for place in places))
    assert index._in_order(word)(fold(path))
    assert "".join(fold(path[place]) for place in score([word], path)[1]) == word
