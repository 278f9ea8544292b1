"""The CRC-32s that catch a damaged copy of a bundle, as `src/store/bundles` checks them."""

import json
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

#: How every manifest starts.
_SEAL = b'{"crc32": "'

_BLOCK = 1 << 20

# A CRC-32 is a polynomial over GF(2), modulo this one. Its highest bit is the constant term.
_POLYNOMIAL = 0xEDB88320
_ONE = 1 << 31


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


def joined(parts: Iterable[tuple[int, int]]) -> int:
    """The CRC-32 of parts laid end to end, from each one's CRC-32 and size in bytes.

    This is zlib's `crc32_combine`, which the `zlib` module doesn't offer.
    """
    whole = 0
    for checksum, size in parts:
        whole = _multiply(whole, _power_of_x(8 * size)) ^ checksum
    return whole


@cache
def _power_of_x(exponent: int) -> int:
    if exponent < 32:
        return _ONE >> exponent
    return _multiply(_power_of_x(exponent // 2), _power_of_x(exponent - exponent // 2))


def _multiply(a: int, b: int) -> int:
    result = 0
    for degree in range(32):
        if a & (_ONE >> degree):
            result ^= b
        b = (b >> 1) ^ (_POLYNOMIAL if b & 1 else 0)
    return result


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
