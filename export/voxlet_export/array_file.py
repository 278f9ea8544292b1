"""Writes a file of arrays on several cores.

Every array's place in the file is known before its values are. So each worker computes a part,
writes it there and returns only its checksum, and no finished array waits in memory for its turn.
"""

import itertools
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from . import checksums, parallel
from .progress import Progress
from .tensors import Array

#: A smaller file is written by this process alone: starting workers would take longer.
_PARALLEL_FROM_BYTES = 16 << 20
#: A durable file is flushed whenever it has grown by this, so the disk works while the cores do.
_FLUSH_BYTES = 256 << 20


@dataclass(frozen=True)
class Part:
    """Arrays that are computed together and lie one after another."""

    #: Their size in the file, with padding.
    bytes: int
    compute: Callable[[], Sequence[Array]]


def write(
    path: Path, parts: Sequence[Part], label: str, *, alignment: int = 1, durable: bool = False
) -> int:
    """Write the parts end to end, showing progress under `label`, and return the file's CRC-32.

    Each array is padded with zeros to a multiple of `alignment`. A `durable` file is on the disk
    when this returns.
    """
    *offsets, size = itertools.accumulate((part.bytes for part in parts), initial=0)
    # The largest go first, so that the workers finish together.
    order = sorted(range(len(parts)), key=lambda index: -parts[index].bytes)
    jobs = [partial(_write_part, path, offsets[i], parts[i], alignment) for i in order]
    alone = size < _PARALLEL_FROM_BYTES or min(len(parts), parallel.worker_count()) < 2

    part_checksums, unflushed = [0] * len(parts), 0
    with (
        path.open("wb") as file,
        nullcontext(job() for job in jobs) if alone else parallel.in_processes(jobs) as results,
        Progress(label, size) as progress,
    ):
        for index, checksum in zip(order, results, strict=True):
            part_checksums[index] = checksum
            progress.advance(parts[index].bytes)
            unflushed += parts[index].bytes
            if durable and unflushed >= _FLUSH_BYTES:
                os.fsync(file.fileno())
                unflushed = 0
        if durable:
            os.fsync(file.fileno())
    return checksums.joined(zip(part_checksums, (part.bytes for part in parts), strict=True))


def _write_part(path: Path, offset: int, part: Part, alignment: int) -> int:
    checksum = 0
    with path.open("r+b") as file:
        file.seek(offset)
        for values in part.compute():
            raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
            for chunk in (raw, bytes(-values.nbytes % alignment)):
                file.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
        if file.tell() != offset + part.bytes:
            raise ValueError(f"a part of {path.name} is not the {part.bytes} bytes that it stated")
    return checksum
