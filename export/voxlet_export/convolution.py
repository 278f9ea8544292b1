"""Convolutions as matmuls over windows of rows (im2col). x is `[signals, time, channels]`.

voxlet's own kernel reads the windows from the signal. The other forms gather them first.

ONNX Runtime's convolutions go through cuDNN, which plans anew for each length, holds its kernels in
device memory, and fails on some of the codecs' shapes. Nothing here pads, so the result is shorter
than the input by the kernel's reach. The graph must leave `time` symbolic: ONNX refuses a `Range`
whose limit has been folded into a constant vector.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import integer_conv, ops, own_ops
from .footprint import Role
from .graph import Graph, Value
from .ops import Linear
from .own_ops import ConvWindow
from .tensors import Array, Tensor, derive

#: A codec graph's memory in copies of its widest signal: one convolution's windows with the smaller
#: ones that the arena keeps from other stages, and a few signals.
_WINDOW_COPIES, _SIGNAL_COPIES = 15, 5


@dataclass(frozen=True)
class Input:
    """`snake(x) * mask`, as in `conv_input`, for a convolution that may take those steps itself."""

    x: Value
    alpha: Tensor | None = None
    mask: Value | None = None
    mask_margin: int = 0


def codec_role(name: str, widest_signal: int) -> Role:
    """For a graph of convolutions, given the values in its largest signal."""
    windows = _WINDOW_COPIES * widest_signal
    working = windows + _SIGNAL_COPIES * widest_signal
    return Role(name, ("speak",), "half", working, window_values=windows)


def conv(
    g: Graph,
    x: Value | Input,
    weight: Tensor,
    bias: Tensor,
    *,
    dilation: int = 1,
    stride: int = 1,
    snake_after: Tensor | None = None,
    residual: Value | None = None,
    residual_margin: int = 0,
    lengths: Value | None = None,
) -> Value:
    """The weight is `[out, in, kernel]`.

    The result goes through a snake with the alphas `snake_after`, or is added to a `residual` that
    has `residual_margin` more rows at each end. `lengths` counts the rows of it that are needed.
    """
    if integer_conv.runs(g) and stride == 1 and not snake_after:
        residuals = [] if residual is None else [crop(g, residual, residual_margin)]
        x_fused = _fused(g, x)
        return integer_conv.conv(g, x_fused, weight, bias, dilation=dilation, residuals=residuals)
    x, (outputs, channels, kernel) = _computed(g, x), weight.shape
    shape = (outputs, kernel * channels)
    matrix = derive(f"{weight.name}.matrix", shape, lambda w: w.transpose(0, 2, 1), weight)
    window = ConvWindow(kernel, stride, dilation)
    if own_ops.takes_window(g, window, channels):
        return own_ops.matmul(
            g,
            x,
            own_ops.pack(g, matrix, "dense", 16, None),
            bias,
            window=window,
            activation="snake" if snake_after else "none",
            alpha=snake_after and _per_channel(snake_after),
            residual=residual,
            residual_margin=residual_margin,
            lengths=lengths,
        )
    rows = _windows(g, x, kernel, dilation=dilation, stride=stride)
    y = ops.linear(g, g.reshape(rows, 0, -1, shape[1]), Linear(matrix, bias, "dense"))
    if residual is not None:
        return g.op("Add", crop(g, residual, residual_margin), y)
    return conv_input(g, y, snake_after)


def conv_input(
    g: Graph,
    x: Value,
    alpha: Tensor | None,
    *,
    past: Value | None = None,
    mask: Value | None = None,
    mask_margin: int = 0,
) -> Value:
    """`snake(x) * mask`, appended to the rows of `past`. Each of those three steps is optional.

    The mask is `[signals, time, 1]`, with `mask_margin` more rows than `x` at each end.
    """
    if alpha and own_ops.takes_channels(g, alpha.size):
        return own_ops.snake(g, x, _per_channel(alpha), past, mask, mask_margin)
    if alpha:
        x = _snake(g, x, _per_channel(alpha))
    if mask is not None:
        x = g.op("Mul", x, crop(g, mask, mask_margin))
    return x if past is None else g.op("Concat", past, x, axis=1)


def snake_between(g: Graph, alpha: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """A snake between two convolutions, as the first one's last step and the second one's first."""
    return (None, alpha) if integer_conv.runs(g) else (alpha, None)


def _computed(g: Graph, x: Value | Input) -> Value:
    if not isinstance(x, Input):
        return x
    return conv_input(g, x.x, x.alpha, mask=x.mask, mask_margin=x.mask_margin)


def _fused(g: Graph, x: Value | Input) -> integer_conv.Input:
    x = x if isinstance(x, Input) else Input(x)
    mask = None if x.mask is None else g.cast(crop(g, x.mask, x.mask_margin), np.bool_)
    return integer_conv.Input(x.x, alpha=x.alpha and _per_channel(x.alpha), mask=mask)


def crop(g: Graph, x: Value, rows: int) -> Value:
    """Remove this many rows from each end."""
    if rows < 0:
        raise ValueError("a signal's margin is narrower than its layers' reach")
    return g.slice(x, rows, -rows, axis=1) if rows else x


def depthwise_taps(weight: Tensor) -> Tensor:
    """`[channels, 1, ...]` to `[taps, channels]`."""
    channels = weight.shape[0]
    shape = (weight.size // channels, channels)
    return derive(f"{weight.name}.taps", shape, lambda w: w.reshape(channels, -1).T, weight)


def depthwise(g: Graph, x: Value | Input, weight: Tensor, bias: Tensor) -> Value:
    """The weight is `[channels, 1, kernel]`. Only voxlet's own kernel takes several signals."""
    x, (channels, _, kernel) = _computed(g, x), weight.shape
    taps = depthwise_taps(weight)
    if own_ops.takes_channels(g, channels):
        return own_ops.depthwise(g, x, taps, bias)
    terms = g.op("Mul", g.reshape(_windows(g, x, kernel), -1, kernel, channels), g.weight(taps))
    total = g.op("MatMul", g.transpose(terms, 0, 2, 1), g.constant(np.ones((kernel, 1))))
    return g.op("Add", g.reshape(total, 1, -1, channels), g.weight(bias))


def transposed(g: Graph, x: Value | Input, weight: Tensor, bias: Tensor, stride: int) -> Value:
    """Upsample, without the `kernel - stride` outputs at each end that lack some of their terms.

    The weight is `[in, out, kernel]`.
    """
    channels, outputs, kernel = weight.shape
    if integer_conv.runs(g):
        overlap = kernel - stride
        return integer_conv.transposed(g, _fused(g, x), weight, bias, stride=stride, crop=overlap)
    x = _computed(g, x)
    taps, spare = -(-kernel // stride), -kernel % stride

    def rearrange(w: Array) -> Array:
        w = np.pad(w, [(0, 0), (0, 0), (0, spare)]).reshape(channels, outputs, taps, stride)
        # The oldest row of a window meets the kernel's last stride.
        return w[:, :, ::-1].transpose(3, 1, 2, 0)

    matrix = derive(f"{weight.name}.matrix", (stride * outputs, taps * channels), rearrange, weight)
    # The first `spare` outputs lie in a window that begins at row -1, which meets only zeros there.
    first = -1 if spare else 0
    if own_ops.takes_window(g, ConvWindow(taps), channels):
        if spare:
            x = g.reshape(_windows(g, x, 1, first=first), 0, -1, channels)
        biases = derive(
            f"{bias.name}.tiled", (stride * outputs,), lambda b: np.tile(b, stride), bias
        )
        packed = own_ops.pack(g, matrix, "dense", 16, None)
        y = g.reshape(own_ops.matmul(g, x, packed, biases, window=ConvWindow(taps)), 0, -1, outputs)
        return g.slice(y, stride - spare, None, axis=1) if spare else y
    rows = g.reshape(_windows(g, x, taps, first=first), 0, -1, taps * channels)
    y = g.reshape(ops.linear(g, rows, Linear(matrix, None, "dense")), 0, -1, outputs)
    return g.op("Add", g.slice(y, stride - spare, None, axis=1) if spare else y, g.weight(bias))


def _per_channel(alpha: Tensor) -> Tensor:
    return derive(f"{alpha.name}.row", (alpha.size,), np.ravel, alpha)


def _snake(g: Graph, x: Value, alpha: Tensor) -> Value:
    """`x + sin²(alpha x) / alpha`, with a value of alpha for each channel.

    It is `x + (sin(alpha x) / √alpha)²` with the sign put back: `1 / alpha` alone can pass fp16.
    """
    root = derive(f"{alpha.name}.root", alpha.shape, lambda a: np.abs(a + 1e-9) ** -0.5, alpha)
    signed = derive(f"{alpha.name}.signed", alpha.shape, np.copysign, root, alpha)
    sine = g.op("Sin", g.op("Mul", x, g.weight(alpha)))
    factors = (g.op("Mul", sine, g.weight(scale)) for scale in (root, signed))
    return g.op("Add", x, g.op("Mul", *factors))


def _windows(
    g: Graph, x: Value, kernel: int, *, dilation: int = 1, stride: int = 1, first: int = 0
) -> Value:
    """`[signals, windows, kernel, channels]`."""
    if (kernel, stride, first) == (1, 1, 0):
        return x
    # `Range` reads the length on the host as it is, so no node has to run on the CPU.
    length = g.op("Shape", x, start=1, end=2)
    starts = g.op("Range", g.constant(first, np.int64), length, g.constant(1, np.int64))
    starts = g.slice(starts, 0, -(kernel - 1) * dilation or None, axis=0, step=stride)
    offsets = g.constant(np.arange(kernel) * dilation, np.int64)
    return g.op("Gather", x, g.op("Add", g.reshape(starts, -1, 1), offsets), axis=1)
