"""A hash of all of a plugin's files, as Codex takes it. A changed script loses its trust."""

import hashlib
import os
from pathlib import Path


def fingerprint(root: Path) -> str:
    """Hash a folder and all below it. This blocks, and raises `OSError` for an unreadable file."""
    digest = hashlib.sha256(b"codex-plugin-bundle-v1")
    pending = [(root, b"")]
    while pending:
        path, name = pending.pop()
        digest.update(_length(len(name)) + name)
        if path.is_symlink():
            target = os.fsencode(path.readlink())
            digest.update(b"symlink" + _length(len(target)) + target)
        elif path.is_dir():
            digest.update(b"directory")
            inner = sorted(os.listdir(bytes(path)), reverse=True)
            pending += [(path / os.fsdecode(each), os.path.join(name, each)) for each in inner]
        elif path.is_file():
            digest.update(b"file" + _length(path.stat().st_size))
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        else:
            raise OSError(f"{path} is a special file")
    return f"sha256:{digest.hexdigest()}"


def _length(count: int) -> bytes:
    return count.to_bytes(8, "little")
