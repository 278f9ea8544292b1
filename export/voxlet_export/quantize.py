"""Rounds a weight matrix `[out, in]` to the integer layouts of ONNX Runtime's kernels."""

import numpy as np

from .tensors import Array

# Values converted at once: small enough to stay in the processor's cache.
_CHUNK_VALUES = 1 << 17
_LARGEST_BLOCK = {8: 128, 4: 32}
_SMALLEST_BLOCK = 16
# The ranges that a 4-bit block tries, as shares of its own. A narrower one clips its extremes.
_SPANS = (0.8, 0.84, 0.88, 0.92, 0.96, 1.0, 1.04, 1.08)


def block_size(columns: int, bits: int) -> int | None:
    """The block that divides a row evenly, which the fast kernels need; None if there is none."""
    block = _LARGEST_BLOCK[bits]
    while block >= _SMALLEST_BLOCK and columns % block:
        block //= 2
    return block if block >= _SMALLEST_BLOCK else None


def in_blocks(weight: Array, bits: int, block: int, power: Array | None = None) -> list[Array]:
    """`MatMulNBits` inputs: codes `[out, blocks, bytes]`, scales, and for 4 bits zero points.

    `power [in]` is the mean square of each input, in any unit. At 4 bits, the weights of strong
    inputs are rounded with more care.
    """
    rows, columns = weight.shape
    step = max(1, _CHUNK_VALUES // columns)
    chunks = (weight[row : row + step].astype(np.float32) for row in range(0, rows, step))
    blocks = (chunk.reshape(len(chunk), -1, block) for chunk in chunks)
    if bits == 8:
        rounded = [_round_8(chunk) for chunk in blocks]
    else:
        importance = _importance(power, columns).reshape(-1, block)
        # One copy for each row of a chunk, in the layout that the search works in.
        importance = np.tile(importance.T, (1, min(step, rows)))
        rounded = [_round_4(chunk, importance) for chunk in blocks]
    return [np.concatenate(parts) for parts in zip(*rounded, strict=True)]


def row_power(weight: Array, power: Array) -> Array:
    """The mean square of each output, if the inputs were independent and had this `power`."""
    step = max(1, _CHUNK_VALUES // weight.shape[1])
    chunks = (weight[row : row + step].astype(np.float32) for row in range(0, len(weight), step))
    return np.concatenate([np.einsum("oi,oi,i->o", chunk, chunk, power) for chunk in chunks])


def gains(weight: Array, power: Array) -> Array:
    """Gains `[in]` that make each input as large as the weights it meets, once those are divided by
    them. As in SmoothQuant, activations and weights then lose equally to rounding
    (https://arxiv.org/abs/2211.10438).
    """
    columns = len(power)
    weight_power = np.square(weight, dtype=np.float32).mean(axis=0)
    result: Array = (_importance(weight_power, columns) / _importance(power, columns)) ** 0.25
    return result


def per_row(weight: Array) -> list[Array]:
    """`DynamicQuantizeMatMul` inputs: codes `[in, out]` and a scale for each output.

    Codes keep to 7 bits, because without VNNI the CPU adds pairs of products in 16 bits and
    8-bit weights would saturate them.
    """
    values = weight.astype(np.float32)
    scales = _nonzero(np.abs(values).max(axis=1) / 64)
    return [np.rint(values / scales[:, None]).astype(np.int8).T, scales]


def _round_8(blocks: Array) -> list[Array]:
    scales = _nonzero(np.abs(blocks).max(axis=2) / 127)
    return [(np.rint(blocks / scales[..., None]) + 128).astype(np.uint8), scales]


def _importance(power: Array | None, columns: int) -> Array:
    """The weight of each input's rounding error. It is never zero, since `power` is only an
    estimate.
    """
    if power is None or not power.any():
        return np.ones(columns, np.float32)
    importance: Array = np.maximum(power / power.mean(), 1e-3).astype(np.float32)
    return importance


def _round_4(blocks: Array, importance: Array) -> list[Array]:
    rows, count, size = blocks.shape
    # With a block in each column, NumPy works along long rows, which is several times faster.
    values = np.ascontiguousarray(blocks.reshape(-1, size).T)
    scales, zero_points = _best_grid(values, importance[:, : rows * count])
    codes = _steps(values, scales, zero_points) + zero_points
    return [
        _pack_nibbles(codes.T.reshape(blocks.shape)),
        scales.reshape(rows, count),
        _pack_nibbles(zero_points.reshape(rows, count)),
    ]


def _best_grid(values: Array, importance: Array) -> tuple[Array, Array]:
    """For each column, the scale and zero point with the least weighted squared error.

    Each span fixes the codes, and then the best scale for those codes has a closed form.
    """
    low, high = np.minimum(values.min(axis=0), 0), np.maximum(values.max(axis=0), 0)
    full, middle = _nonzero((high - low) / 15), (high + low) / 2
    weighted = importance * values
    best_fit, best_scales, best_zeros = np.zeros_like(full), full, np.zeros_like(full)
    for span in _SPANS:
        scales = full * span
        zero_points = np.clip(np.rint(7.5 - middle / scales), 0, 15)
        steps = _steps(values, scales, zero_points)
        overlap = np.einsum("ij,ij->j", steps, weighted)
        fitted = overlap / _nonzero(np.einsum("ij,ij->j", np.square(steps, out=steps), importance))
        # The squared error is a constant minus `fit`, so the largest `fit` is the best.
        fit = fitted * overlap
        better = fit > best_fit
        best_fit = np.where(better, fit, best_fit)
        best_scales = np.where(better, fitted, best_scales)
        best_zeros = np.where(better, zero_points, best_zeros)
    return best_scales, best_zeros


def _steps(values: Array, scales: Array, zero_points: Array) -> Array:
    """Each value's nearest code, less the zero point."""
    steps: Array = values / scales
    np.rint(steps, out=steps)
    np.maximum(steps, -zero_points, out=steps)
    np.minimum(steps, 15 - zero_points, out=steps)
    return steps


def _pack_nibbles(codes: Array) -> Array:
    """Two codes a byte along the last axis, the first in the low half."""
    codes = codes.astype(np.uint8)
    if codes.shape[-1] % 2:
        codes = np.concatenate([codes, np.zeros_like(codes[..., :1])], axis=-1)
    packed: Array = codes[..., 0::2] | (codes[..., 1::2] << 4)
    return packed


def _nonzero(scales: Array) -> Array:
    return np.where(scales == 0, np.float32(1), scales)
