"""Lazy tensors: shapes now, values only when a weight file is written."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .errors import ExportError

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """A named array that is read on demand. Equal names mean equal values."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[], Array]

    @classmethod
    def of(cls, name: str, values: Array) -> Tensor:
        return cls(name, values.shape, values.dtype, lambda: values)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def rows(self, indices: Sequence[int], label: str) -> Tensor:
        """The given rows, in the given order."""
        shape = (len(indices), *self.shape[1:])
        return Tensor(f"{self.name}.{label}", shape, self.dtype, lambda: self.read()[list(indices)])


def derive(name: str, shape: Shape, compute: Callable[..., Array], *sources: Tensor) -> Tensor:
    """A tensor computed from others, which `compute` receives in fp32."""

    def read() -> Array:
        values = compute(*(source.read().astype(np.float32) for source in sources))
        return values.astype(np.float32, copy=False).reshape(shape)

    return Tensor(name, shape, np.dtype(np.float32), read)


def stack(name: str, *parts: Tensor) -> Tensor:
    """The parts' rows one after another, so that several matmuls become one."""
    same = all(part.dtype == parts[0].dtype for part in parts)
    dtype = parts[0].dtype if same else np.dtype(np.float32)
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])

    def read() -> Array:
        return np.concatenate([part.read().astype(dtype, copy=False) for part in parts])

    return Tensor(name, shape, dtype, read)


def padded(tensor: Tensor, axis: int, size: int) -> Tensor:
    """With zeros after its own values, along one axis."""
    if size == tensor.shape[axis]:
        return tensor
    shape = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    margins = [(0, new - old) for new, old in zip(shape, tensor.shape, strict=True)]
    name = f"{tensor.name}.padded{list(shape)}"
    return derive(name, shape, lambda values: np.pad(values, margins), tensor)


def zeros(*shape: int, dtype: np.dtype[Any] | None = None) -> Tensor:
    return Tensor.of(f"zeros{list(shape)}", np.zeros(shape, dtype or np.float32))


@dataclass(frozen=True)
class Weights:
    """The tensors of one checkpoint file, under a prefix: `weights["encoder.conv1"]`.

    Without `stored` it stands in for a file that isn't there: any tensor exists, with the shape
    asked for and no values. Building a model on that gives its size from config files alone, and
    `asked` is then the layout of a checkpoint for it.
    """

    file: str
    stored: Mapping[str, Tensor] | None
    prefix: str = ""
    asked: dict[str, Shape] = field(default_factory=dict)

    def __getitem__(self, scope: str | int) -> Weights:
        return Weights(self.file, self.stored, f"{self.prefix}{scope}.", self.asked)

    def has(self, name: str, *, assume: bool) -> bool:
        """Whether the tensor exists; `assume` is the answer when the file is absent."""
        return assume if self.stored is None else self.prefix + name in self.stored

    def shape(self, name: str, *, assume: Shape) -> Shape:
        """The tensor's shape, for a size that no config states; `assume` if the file is absent."""
        if self.stored is None:
            return assume
        found = self._find(name)
        if len(found.shape) != len(assume):
            self._misshapen(found, f"{len(assume)} dimensions")
        return found.shape

    def get(self, name: str, *shape: int) -> Tensor:
        """The tensor, which must have this shape."""
        full_name = self.prefix + name
        self.asked[full_name] = shape
        if self.stored is None:
            return Tensor(full_name, shape, np.dtype(np.float32), self._absent)
        found = self._find(name)
        if found.shape != shape:
            self._misshapen(found, str(list(shape)))
        return found

    def _find(self, name: str) -> Tensor:
        found = (self.stored or {}).get(self.prefix + name)
        if found is None:
            raise ExportError(f"{self.file} has no tensor {self.prefix}{name}")
        return found

    def _misshapen(self, found: Tensor, expected: str) -> NoReturn:
        raise ExportError(
            f"tensor {found.name} in {self.file} has shape {list(found.shape)}, expected {expected}"
        )

    def _absent(self) -> NoReturn:
        raise ExportError(f"the checkpoint has no {self.file}")
