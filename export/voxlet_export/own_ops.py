"""The nodes of voxlet's own operators, whose CUDA kernels are in `src/runtime/kernels`.

Only the form `own` has them, and only in fp16. Where a kernel doesn't take a layer's sizes, that
layer keeps the nodes of the form `fused`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal, get_args

import numpy as np

from . import packing, quantize
from .footprint import Tolerance
from .graph import Graph, Layout, Value, narrow
from .tensors import Array, Tensor, derive

Activation = Literal["none", "gelu", "swiglu", "snake"]

#: The kernels load eight values at a time.
_VECTOR = 8
_LARGEST_HEAD, _LARGEST_GROUP = 128, 8
_LARGEST_LSTM, _LARGEST_NORM = 256, 2048


@dataclass(frozen=True)
class Packed:
    """A weight matrix in the kernels' layout."""

    #: Its codes, and then its scales and zero points if it has them.
    arrays: Sequence[Value]
    bits: int
    outputs: int


@dataclass(frozen=True)
class ConvWindow:
    """The rows of a signal `[time, channels]` that a convolution takes as one row."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1


def has_kernels(g: Graph) -> bool:
    return g.variant.attention == "own" and g.dtype == np.float16


def takes_channels(g: Graph, channels: int) -> bool:
    return has_kernels(g) and channels % _VECTOR == 0


def takes_norm(g: Graph, channels: int) -> bool:
    return takes_channels(g, channels) and channels <= _LARGEST_NORM


def takes_heads(g: Graph, size: int, group: int = 1) -> bool:
    return takes_channels(g, size) and size <= _LARGEST_HEAD and group <= _LARGEST_GROUP


def takes_matrix(g: Graph, inputs: int, bits: int) -> bool:
    if not has_kernels(g) or g.role.many_rows or inputs % packing.STEP:
        return False
    return bits == 16 or quantize.block_size(inputs, bits) == min(inputs, packing.GROUP[bits])


def takes_window(g: Graph, window: ConvWindow, channels: int) -> bool:
    whole_steps = window.dilation == 1 or channels % packing.STEP == 0
    matrix = takes_matrix(g, window.kernel * channels, 16)
    return takes_channels(g, channels) and whole_steps and matrix


def takes_lstm(g: Graph, units: int) -> bool:
    return takes_matrix(g, units, 16) and units <= _LARGEST_LSTM


def pack(g: Graph, weight: Tensor, tolerance: Tolerance, bits: int, power: Tensor | None) -> Packed:
    """`power` guides the rounding to 4 bits, as in `quantize.in_blocks`."""
    outputs, inputs = weight.shape

    def encode(values: Array) -> list[Array]:
        if bits == 16:
            return packing.fp16(narrow(values, np.dtype(np.float16), weight.name))
        guide = power.read() if power and bits == 4 else None
        rounded = quantize.in_blocks(values, bits, min(inputs, packing.GROUP[bits]), guide)
        return packing.int8(*rounded) if bits == 8 else packing.int4(*rounded)

    arrays = g.store(weight, tolerance, packing.layout(outputs, inputs, bits), encode)
    return Packed(arrays, bits, outputs)


def matmul(
    g: Graph,
    x: Value,
    matrix: Packed,
    bias: Tensor | None,
    *,
    tail: Packed | None = None,
    window: ConvWindow | None = None,
    rms_norm: tuple[Tensor, float] | None = None,
    activation: Activation = "none",
    alpha: Tensor | None = None,
    residual: Value | None = None,
    residual_margin: int = 0,
    lengths: Value | None = None,
) -> Value:
    """`activation(matrix(rms_norm(x)) + bias)`, or `matrix(x) + bias + residual`.

    `tail` is an int8 matrix whose outputs follow those of the first. `rms_norm` is gains and an
    epsilon. Under `swiglu` the outputs alternate between a gate and its other factor. The residual
    has `residual_margin` more rows than the result at each end. With `lengths`, each signal's later
    rows are filler, and may be skipped.
    """
    gains, epsilon = rms_norm or (None, 0.0)
    # A second output is where the kernels keep the normed rows.
    return g.op_n(
        2 if gains else 1,
        "voxlet.MatMul",
        x,
        *[*matrix.arrays, None, None][:3],
        g.weight(bias) if bias else None,
        *(_relative_gains(g, gains) if gains else (None, None)),
        g.weight(alpha, np.float32) if alpha else None,
        residual,
        *(tail.arrays if tail else ()),
        *(() if lengths is None else (None, None, lengths)),
        bits=matrix.bits,
        outputs=matrix.outputs,
        tail_outputs=tail.outputs if tail else 0,
        activation=get_args(Activation).index(activation),
        epsilon=float(epsilon),
        residual_margin=residual_margin,
        **asdict(window or ConvWindow()),
        **({"batch_invariant": 1} if g.batch_invariant else {}),
    )[0]


def _relative_gains(g: Graph, gains: Tensor) -> list[Value]:
    """The gains divided by a power of two that brings them to 1 at most, and that power.

    The kernel multiplies by the gains before it divides by the norm, which must not overflow.
    """

    def encode(values: Array) -> list[Array]:
        values = values.astype(np.float32)
        scale = np.ldexp(np.ones(1, np.float32), np.frexp(np.abs(values).max())[1])
        return [values / scale, scale]

    layout: Layout = {".relative": (gains.shape, g.dtype), ".scale": ((1,), np.dtype(np.float32))}
    return g.store(gains, "dense", layout, encode)


def snake(
    g: Graph, x: Value, alpha: Tensor, past: Value | None, mask: Value | None, mask_margin: int
) -> Value:
    """`snake(x) * mask`, appended to `past`.

    The mask has `mask_margin` more rows than x at each end.
    """
    return g.op("voxlet.Snake", x, g.weight(alpha, np.float32), past, mask, mask_margin=mask_margin)


def conv_input(
    g: Graph,
    x: Value,
    lengths: Value | None,
    *,
    norm: tuple[Value, Value, float] | None,
    alpha: Tensor | None,
    slope: float,
    padding: int,
    width: int,
) -> Value:
    """A norm over time, and then a snake or a leaky ReLU. `norm` is gains, shifts and an epsilon.

    Zeros replace the filler, make `padding` rows at each end, and bring the channels to `width`.
    """
    gain, shift, epsilon = norm or (None, None, 0.0)
    # A second output is where the kernels keep the norm's sums.
    return g.op_n(
        2 if norm else 1,
        "voxlet.ConvInput",
        x,
        lengths,
        gain,
        shift,
        g.weight(alpha, np.float32) if alpha else None,
        padding=padding,
        width=width,
        slope=float(slope),
        epsilon=float(epsilon),
    )[0]


def lstm_order(units: int) -> list[int]:
    """The order of gates that `lstm` takes, from ONNX's `[direction, gate, unit]`."""
    by_tile = np.arange(8 * units).reshape(2, 4, -1, packing.PANEL // 4)
    return [int(row) for row in by_tile.transpose(0, 2, 1, 3).flat]


def lstm(g: Graph, gates: Value, state_weight: Tensor, lengths: Value | None) -> Value:
    """Both directions' outputs. `gates` is what the inputs and the biases add to them."""
    return g.op("voxlet.Lstm", gates, *pack(g, state_weight, "dense", 16, None).arrays, lengths)


def self_attention(g: Graph, joined: Value, heads: int, lengths: Value | None) -> Value:
    """Attention over queries, keys and values side by side, which sees no filler."""
    return g.op("voxlet.Attention", joined, *[None] * 5, lengths, heads=heads)


def depthwise(g: Graph, x: Value, taps: Tensor, bias: Tensor) -> Value:
    """`taps` is `[kernel, channels]`."""
    return g.op("voxlet.Depthwise", x, g.weight(taps), g.weight(bias))


def silu(g: Graph, x: Value) -> Value:
    return g.op("voxlet.Silu", x)


def gated_conv(g: Graph, x: Value, taps: Tensor, bias: Tensor, mask: Value) -> Value:
    """`silu(depthwise(content * sigmoid(gate) * mask))`, with zeros around each window.

    x is `[windows, rows, 2 * channels]`, with the gates last, and `taps` is `[kernel, channels]`.
    """
    return g.op("voxlet.GatedConv", x, g.weight(taps), g.weight(bias), mask)


def subsample(g: Graph, x: Value, taps: Tensor, mask: Value, bias: Tensor | None = None) -> Value:
    """A 3x3 convolution of `x * mask` with stride 2, and with a bias also a ReLU.

    x is `[windows, time, bands, channels or 1]`, `taps` is `[9, channels]`, and the mask has a 0 or
    a 1 for each window and time.
    """
    return g.op("voxlet.Subsample", x, g.weight(taps), mask, g.weight(bias) if bias else None)


def relative_attention(
    g: Graph, joined: Value, heads: int, query_bias: Tensor, by_distance: Value, by_key: Value
) -> Value:
    """Attention over queries, keys and values side by side, with two terms added to its scores.

    `by_distance` is `[batch, heads, length, 2 * length]`, for distances from `length - 1` down.
    `by_key` has a value for each row of the batch and each key.
    """
    size = query_bias.size
    bias = derive(
        f"{query_bias.name}.joined", (3 * size,), lambda b: np.pad(b, (0, 2 * size)), query_bias
    )
    inputs = (joined, None, None, g.weight(bias), by_distance, by_key)
    return g.op("voxlet.Attention", *inputs, heads=heads)
