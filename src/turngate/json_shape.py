"""Measures JSON without parsing it. A parser would hold up every thread until it is done."""

import itertools

_SLICE_BYTES = 64 << 10
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class JsonShape:
    """How many values a JSON text holds and how deep they nest, as far as it has been added."""

    def __init__(self, text: bytes = b"") -> None:
        self.commas = 0
        self.containers = 0
        """How many arrays and objects have begun."""
        self.depth = 0
        self._level = 0
        self._in_string = False
        self._half_an_escape = b""
        self.add(text)

    @property
    def values(self) -> int:
        """About how many values it holds."""
        return self.commas + self.containers

    def add(self, piece: bytes) -> None:
        for start in range(0, len(piece), _SLICE_BYTES):  # other threads run between slices
            structure = self._outside_strings(piece[start : start + _SLICE_BYTES])
            brackets = structure.translate(None, _NOT_BRACKETS)
            levels = [*itertools.accumulate(map(_STEP.__getitem__, brackets), initial=self._level)]
            self.commas += structure.count(b",")
            self.containers += brackets.count(b"[") + brackets.count(b"{")
            self.depth = max(self.depth, max(levels))
            self._level = levels[-1]

    def _outside_strings(self, text: bytes) -> bytes:
        text = self._half_an_escape + text
        is_cut_in_escape = (len(text) - len(text.rstrip(b"\\"))) % 2
        self._half_an_escape = b"\\" if is_cut_in_escape else b""
        if b'"' not in text:
            return b"" if self._in_string else text
        pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        structure = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        return structure
