"""Refuses NaN and infinity in weights.

They can't be left to show in a model's output, since int8 kernels round a NaN to some integer.
"""

from dataclasses import replace

import numpy as np

from .errors import ExportError
from .tensors import Array, Tensor
from .variant import DTYPES


def all_finite(values: Array) -> bool:
    """Whether all values are finite in fp32. Integers are."""
    if values.dtype == np.float64:
        return bool(np.abs(values).max(initial=0) <= np.finfo(np.float32).max)
    if values.dtype not in DTYPES.values():
        return True
    # Read as integers, NaNs lie just above the infinity of their sign. Two maxima of the bits
    # need no copy, and are many times faster than NumPy's 16-bit arithmetic.
    signed, unsigned = f"i{values.itemsize}", f"u{values.itemsize}"
    positive, negative = np.array([np.inf, -np.inf], values.dtype).view(unsigned)
    return bool(
        values.view(signed).max(initial=0) < positive
        and values.view(unsigned).max(initial=0) < negative
    )


def refusal(name: str, file: str) -> ExportError:
    return ExportError(
        f"tensor {name} in {file} holds NaN or infinity, so the checkpoint's weights may be "
        "damaged; download or copy it again, or use another checkpoint"
    )


def checked(tensor: Tensor, file: str) -> Tensor:
    """The tensor of a checkpoint's `file`, which is refused when it is read unless it is finite."""

    def read() -> Array:
        values = tensor.read()
        if not all_finite(values):
            raise refusal(tensor.name, file)
        return values

    return replace(tensor, read=read)
