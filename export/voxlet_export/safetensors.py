"""Reads and writes safetensors files, one tensor at a time.

The `safetensors` package maps the whole file, so that every page it has touched counts as the
process's memory. Plain reads keep a 9 GB export within a few tensors' worth.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import array_file
from .array_file import Part
from .errors import ExportError
from .tensors import Array, Shape, Tensor
from .variant import DTYPES

_FLOATS = {
    "F64": np.dtype(np.float64),
    "F32": DTYPES["fp32"],
    "F16": DTYPES["fp16"],
    "BF16": DTYPES["bf16"],
}
_LENGTH_BYTES = 8


def read(path: Path) -> dict[str, Tensor]:
    """The file's floating-point tensors. Others are counters and masks, which no graph needs."""
    size = path.stat().st_size
    with path.open("rb") as file:
        data_start = _LENGTH_BYTES + int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if data_start > size:
            raise ExportError(f"{path} is not a safetensors file (is it a Git LFS pointer?)")
        header = file.read(data_start - _LENGTH_BYTES)

    tensors = {}
    try:
        for name, entry in json.loads(header).items():
            if name == "__metadata__" or entry["dtype"] not in _FLOATS:
                continue
            dtype, shape = _FLOATS[entry["dtype"]], tuple(entry["shape"])
            start, end = (data_start + offset for offset in entry["data_offsets"])
            if end > size or end - start != math.prod(shape) * dtype.itemsize:
                raise ExportError(f"{path} is cut short or damaged at tensor {name}")
            tensors[name] = Tensor(name, shape, dtype, partial(_load, path, start, shape, dtype))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ExportError(f"{path} has a damaged header: {error}") from error
    return tensors


def _load(path: Path, offset: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    raw = np.fromfile(path, np.uint8, math.prod(shape) * dtype.itemsize, offset=offset)
    return raw.view(dtype).reshape(shape)


def write(path: Path, tensors: Sequence[Tensor]) -> None:
    names = {dtype: name for name, dtype in _FLOATS.items()}
    entries, offset = {}, 0
    for tensor in tensors:
        end = offset + tensor.size * tensor.dtype.itemsize
        entries[tensor.name] = {
            "dtype": names[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [offset, end],
        }
        offset = end
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    start = np.frombuffer(len(header).to_bytes(_LENGTH_BYTES, "little") + header, np.uint8)
    parts = [_part(tensor) for tensor in (Tensor.of("header", start), *tensors)]
    array_file.write(path, parts, f"Writing {path.name}")


def _part(tensor: Tensor) -> Part:
    return Part(tensor.size * tensor.dtype.itemsize, lambda: [tensor.read()])
