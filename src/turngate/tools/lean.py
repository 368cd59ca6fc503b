"""What a model with a small window is told of our own tools: few, with few parameters.

Small models pick the wrong tool from a long list, and fill in every parameter that they are shown.
So more is listed only once the history shows a need for it. What is not listed can still be called.
"""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from turngate.providers.history import Entry, ToolOutput, text_of
from turngate.providers.model import ToolSpec
from turngate.tools.sandbox_notes import BLOCKED
from turngate.tools.terminals import STILL_RUNNING

_DESCRIPTIONS = {
    "exec_command": "Run a shell command and get its output.",
    "read_file": "Read a file, or list a folder.",
    "edit_file": "Replace a string in a file.",
}
_ALWAYS = {"exec_command", "read_file", "edit_file", "write_file"}
_NEEDS = {
    STILL_RUNNING: {"write_stdin", "chars", "tty", "yield_time_ms"},
    BLOCKED: {"sandbox_permissions", "justification"},
    re.compile(r"Read on with offset=\d+\.]\Z"): {"offset"},
    re.compile(r"Use view_image for it\.\Z"): {"view_image"},
}
"""The outputs that call for more, with the names of the tools and parameters that they call for."""


def lean_specs(specs: Mapping[str, ToolSpec], history: Iterable[Entry]) -> dict[str, ToolSpec]:
    """The specs to list, by name. Optional parameters are left out until they are needed."""
    outputs = [text_of(entry.content) for entry in history if isinstance(entry, ToolOutput)]
    shown = _ALWAYS | (set() if "edit_file" in specs else {"apply_patch"})
    for sign, names in _NEEDS.items():
        if any(map(sign.search, outputs)):
            shown |= names
    return {name: _lean(spec, shown) for name, spec in specs.items() if name in shown}


def _lean(spec: ToolSpec, shown: set[str]) -> ToolSpec:
    schema = spec.parameters
    kept = {
        name: parameter
        for name, parameter in schema["properties"].items()
        if name in shown or name in schema["required"]
    }
    description = _DESCRIPTIONS.get(spec.name, spec.description)
    return replace(spec, description=description, parameters=schema | {"properties": kept})
