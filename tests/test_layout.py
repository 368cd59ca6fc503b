"""What keeps the code easy to find one's way in. import-linter checks the layers."""

import ast
import collections
import graphlib
from pathlib import Path

import grimp

import turngate

SOURCE = Path(turngate.__file__).parent


def classes():
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                yield path.relative_to(SOURCE), node


def test_no_file_imports_another_in_a_circle():
    """Imports inside functions and under `TYPE_CHECKING` count."""
    graph = grimp.build_graph("turngate", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300


def test_a_class_name_means_one_thing():
    names = collections.Counter(node.name for _, node in classes() if node.name[0] != "_")
    # The library's docs show both of each: an entry of the history, and what a host works with.
    assert {name for name, count in names.items() if count > 1} == {"Reasoning", "ToolCall"}
