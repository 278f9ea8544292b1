"""The CRC-32s that catch a damaged copy of a bundle, as `src/store/bundle.rs` checks them."""

import json
import zlib
from pathlib import Path
from typing import Any

#: How every manifest starts.
_SEAL = b'{"crc32": "'

_BLOCK = 1 << 20


def sealed(manifest: dict[str, Any]) -> bytes:
    """The manifest as JSON, whose first field is the checksum of all the bytes after that field."""
    fields = {key: value for key, value in manifest.items() if key != "crc32"}
    rest = b"," + json.dumps(fields, indent=1).encode().removeprefix(b"{")
    return _seal_of(rest) + rest


def is_sealed(content: bytes) -> bool:
    return content.startswith(_seal_of(content[len(_seal_of(b"")) :]))


def damaged_files(folder: Path, files: dict[str, dict[str, int]]) -> set[str]:
    """Those of a manifest's `files` that are missing or have changed."""
    return {name for name, listed in files.items() if _measure(folder / name) != listed}


def _seal_of(rest: bytes) -> bytes:
    return _SEAL + b'%08x"' % zlib.crc32(rest)


def _measure(path: Path) -> dict[str, int] | None:
    if not path.is_file():
        return None
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
        return {"bytes": file.tell(), "crc32": checksum}
