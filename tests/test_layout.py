"""What keeps the code easy to find one's way in. import-linter checks the layers."""

import ast
import collections
import functools
import graphlib
import importlib
import inspect
import re
from pathlib import Path

import grimp
import pytest

import turngate
from turngate import testing

SOURCE = Path(turngate.__file__).parent


@functools.cache
def trees():
    paths = SOURCE.rglob("*.py")
    return {str(path.relative_to(SOURCE)): ast.parse(path.read_text()) for path in paths}


@pytest.fixture(scope="module", autouse=True)
def forget_trees():
    """Kept, the trees would hold their memory for the rest of the run."""
    yield
    trees.cache_clear()


def nodes(kind):
    for path, tree in trees().items():
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def words(text):
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+", text)} - {"a", "an", "the"}


def test_no_file_imports_another_in_a_circle():
    """Imports inside functions and under `TYPE_CHECKING` count."""
    graph = grimp.build_graph("turngate", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300


def test_a_class_name_means_one_thing():
    names = collections.Counter(node.name for _, node in nodes(ast.ClassDef) if node.name[0] != "_")
    # The library's docs show both of each: an entry of the history, and what a host works with.
    assert {name for name, count in names.items() if count > 1} == {"Reasoning", "ToolCall"}


def test_every_class_has_a_docstring_that_tells_more_than_its_name():
    """Ruff passes over private classes, and over those that an `__all__` leaves out."""
    lacking = {
        f"{path}: {node.name}"
        for path, node in nodes(ast.ClassDef)
        if path == "protocol/items.py" or not path.startswith("protocol/")
        if len(words(ast.get_docstring(node) or "") - words(node.name)) < 2
    }
    # The model would read the docstrings of these two in its tools' schemas.
    assert lacking == {"tools/client_facing.py: _Question", "tools/client_facing.py: _Step"}


@pytest.mark.parametrize(
    "name", ["", ".runtime", ".testing", ".providers.history", ".providers.model"]
)
def test_all_that_the_library_offers_has_a_docstring(name):
    module = importlib.import_module(f"turngate{name}")
    defined = (key for key, each in vars(module).items() if inspect.getmodule(each) is module)
    offered = {key: getattr(module, key) for key in getattr(module, "__all__", defined)}
    for owner, each in list(offered.items()):
        if inspect.isclass(each):
            offered |= {f"{owner}.{key}": member for key, member in vars(each).items()}
    documentable = {
        key: each
        for key, each in offered.items()
        if not key.rpartition(".")[2].startswith("_")
        if inspect.isclass(each) or inspect.isfunction(each) or isinstance(each, property)
    }
    assert documentable
    assert [key for key, each in documentable.items() if not each.__doc__] == []


def test_each_assignment_has_a_line_of_its_own():
    """Neither `a, b = x, y`, unless it is a swap, nor `a = b = 0`."""

    def is_packed(node):
        if len(node.targets) > 1:
            return isinstance(node.value, ast.Constant)
        sides = node.targets[0], node.value
        if not all(isinstance(side, ast.Tuple) for side in sides):
            return False
        left, right = ({ast.unparse(each) for each in side.elts} for side in sides)
        return left != right

    assert [f"{path}:{node.lineno}" for path, node in nodes(ast.Assign) if is_packed(node)] == []


def test_no_line_of_the_pages_is_longer_than_120_characters():
    files = [path for kind in ("js", "css") for path in SOURCE.glob(f"status/page/**/*.{kind}")]
    widths = {
        path: max(map(len, path.read_text().splitlines()))
        for path in files
        if "vendor" not in path.parts
    }
    assert widths
    assert [path.name for path, width in widths.items() if width > 120] == []


async def test_what_a_host_can_reach_is_what_the_librarys_page_names(start_app, model):
    reached = []

    class Backend:
        async def run_turn(self, turn):
            reached.append(turn)

    with_backend, with_tool = (
        await start_app(backend=Backend()),
        await start_app(config=model.config()),
    )

    @with_tool.tool()
    async def look(call: turngate.ToolCall) -> None:
        reached.append(call)

    @with_tool.method("test/look")
    async def handle(call: turngate.Call, params: turngate.Params) -> None:
        reached.append(call)

    model.reply(testing.call("look"))
    for app in (with_backend, with_tool):
        async with app.connect() as client:
            _ = [event async for event in client.turn(await client.start_thread(), "go")]
    async with with_tool.connect() as client:
        await client.call("test/look")
    page = (Path(__file__).parents[1] / "docs" / "library.md").read_text()
    names = {name for each in (*reached, client, with_tool) for name in dir(each) if name[0] != "_"}
    assert len(reached) == 3
    assert {name for name in names if not re.search(rf"[`. ]{name}[`(]", page)} == set()
