"""Lays a matrix `[out, in]` out for voxlet's own matmul kernels.

`src/runtime/kernels/cuda/matmul.cuh` draws the layout. The codes are those of `quantize.in_blocks`,
so both kinds of kernel compute with the same weights.
"""

from __future__ import annotations

import numpy as np

from .graph import Layout
from .tensors import Array

#: Outputs in a panel, and inputs in a step.
PANEL, STEP = 64, 32
#: The inputs that share a scale.
GROUP = {8: 128, 4: 32}


def layout(outputs: int, inputs: int, bits: int) -> Layout:
    panels, steps, byte = -(-outputs // PANEL), inputs // STEP, np.dtype(np.uint8)
    arrays: Layout = {f".panels{bits}": ((panels, steps, PANEL * STEP * bits // 8), byte)}
    if bits < 16:
        groups = -(-inputs // GROUP[bits])
        arrays[".panel_scales"] = ((panels, groups, PANEL), np.dtype(np.float16))
    if bits == 4:
        arrays[".panel_zeros"] = ((panels, steps, PANEL // 2), byte)
    return arrays


def fp16(weight: Array) -> list[Array]:
    # A row's axes are the step, the lane, which of two loads brings a pair, and the pair.
    pairs = _panels(weight.view(np.uint32), -1, 4, 2, 2)
    return [np.ascontiguousarray(pairs.transpose(0, 4, 1, 6, 2, 5, 7, 3)).view(np.uint8)]


def int8(codes: Array, scales: Array) -> list[Array]:
    # A row's axes are the step, and the pairs of a quad's four lanes.
    pairs = _panels(codes.reshape(len(codes), -1).view(np.uint16), -1, 16)
    packed = np.ascontiguousarray(pairs.transpose(0, 4, 1, 2, 5, 3)).view(np.uint8)
    return [packed, _scales(scales)]


def int4(codes: Array, scales: Array, zero_points: Array) -> list[Array]:
    # A row's axes are the step, the 32-bit words of a quad's four lanes, and the pair.
    pairs = _crossed(_panels(codes, -1, 8, 2))
    zeros = _crossed(_panels(zero_points, -1)).reshape(len(pairs), 4, 8, -1)
    return [
        pairs.transpose(0, 3, 1, 2, 4, 6, 5),
        _scales(scales),
        zeros[..., : scales.shape[1]].transpose(0, 3, 2, 1),
    ]


def _panels(matrix: Array, *row: int) -> Array:
    """`[panel, tile, quad, top or bottom, *row]`, with rows of zeros to fill the last panel."""
    if missing := -len(matrix) % PANEL:
        matrix = np.concatenate([matrix, np.zeros((missing, *matrix.shape[1:]), matrix.dtype)])
    return matrix.reshape(len(matrix) // PANEL, 4, 8, 2, *row)


def _scales(scales: Array) -> Array:
    return _panels(scales, -1).transpose(0, 4, 2, 1, 3)


def _crossed(panels: Array) -> Array:
    """From bytes that hold two inputs of an output to bytes that hold two outputs of an input.

    The axis of top and bottom goes, and a last axis counts the two inputs.
    """
    top, bottom = panels[:, :, :, 0], panels[:, :, :, 1]
    return np.stack([top & 0x0F | bottom << 4, top >> 4 | bottom & 0xF0], axis=-1)
