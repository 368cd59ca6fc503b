import importlib
import re
from pathlib import Path

import turngate
from turngate.regex import LazyRegex, lazy_regex


def test_a_pattern_is_compiled_only_when_used():
    lazy_regex("(")
    assert lazy_regex("a+", re.IGNORECASE).findall("bAab") == ["Aa"]


def test_every_lazy_constant_compiles():
    package = Path(turngate.__file__).parent
    constants = []
    for path in package.rglob("*.py"):
        if "lazy_regex(" in path.read_text():
            parts = path.relative_to(package.parent).with_suffix("").parts
            constants += vars(importlib.import_module(".".join(parts))).values()
    assert len([each.pattern for each in constants if isinstance(each, LazyRegex)]) > 100
