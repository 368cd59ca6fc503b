"""An item made small enough for a reply. It is still a valid item, and says what is left out."""

from typing import Any

from turngate.protocol.encoding import encode
from turngate.protocol.wire import Json
from turngate.threads.clipped_json import ClippedJson, left_out

_LONG_MEMBERS = 4
"""No kind of item has more members that can be long."""
_IMAGE_MEMBERS = ("url", "imageUrl", "image_url")


class ShortenedItem:
    """Takes an item's JSON a piece at a time, and gives it back in about `size` bytes at most."""

    def __init__(self, size: int) -> None:
        self._json = ClippedJson(size // _LONG_MEMBERS)

    def add(self, piece: bytes) -> None:
        self._json.add(piece)

    def body(self) -> bytes:
        item, losses = self._json.result()
        for name, value in item.items():
            if name in losses:
                item[name] = _with_note(item, name, left_out(losses[name]))
            if name in ("content", "contentItems", "output") and isinstance(value, list):
                item[name] = [_unless_an_image(item, name, part) for part in item[name]]
        return encode(item)


def shortened(body: bytes, size: int) -> bytes:
    """The item's JSON as it is if it fits in `size` bytes, and otherwise shortened."""
    if len(body) <= size:
        return body
    item = ShortenedItem(size)
    item.add(body)
    return item.body()


def _with_note(item: Json, name: str, note: str) -> Any:
    """A member that has lost the end of a list or an object, with a note where it ends now."""
    value = item[name]
    if name == "commandActions":  # a part of a summary would hide the rest of the command
        return [{"type": "unknown", "command": item["command"]}]
    if name == "result":
        return value | {"content": [*value["content"], {"type": "text", "text": note}]}
    if isinstance(value, dict):
        return value | {"...": note}
    return [*value, _note_in(item, name, note)]


def _unless_an_image(item: Json, name: str, part: Any) -> Any:
    """The part, or if it is an image that was left out, the note that is all that remains."""
    for member in _IMAGE_MEMBERS:
        if isinstance(part, dict) and str(part.get(member)).startswith("["):
            return _note_in(item, name, f"[an image of {part[member][1:]}")
    return part


def _note_in(item: Json, name: str, note: str) -> Any:
    """A note in the form of an element of this list."""
    match name:
        case "content" if item["type"] == "userMessage":
            return {"type": "text", "text": note, "text_elements": []}
        case "changes":
            return {"path": note, "kind": {"type": "update", "move_path": None}, "diff": ""}
        case "contentItems":
            return {"type": "inputText", "text": note}
        case "output":
            return {"type": "input_text", "text": note}
    return note
