"""Images for a model, in the formats that every provider takes."""

import base64
import re
from pathlib import Path

from turngate.limits import MIB

MAX_IMAGE_BYTES = 20 * MIB
IMAGE_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)


def image_url(path: Path) -> str:
    """A file as a `data:` URL. It blocks, and raises OSError or ValueError with the cause."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    with path.open("rb") as file:
        data = file.read(MAX_IMAGE_BYTES + 1)
    if len(data) > MAX_IMAGE_BYTES:
        raise ValueError(f"{path} is larger than {MAX_IMAGE_BYTES // MIB} MiB")
    if (kind := IMAGE_SIGNATURES.match(data)) is None:
        raise ValueError(f"{path} is not a PNG, JPEG, GIF or WebP image")
    return f"data:image/{kind.lastgroup};base64,{base64.b64encode(data).decode()}"
