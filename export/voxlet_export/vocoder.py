"""The layer that vocoders are made of: a norm, an activation, a convolution and residuals.

Signals are `[signals, time, channels]`, in the graph's precision. Those of one batch may differ in
length: `lengths`, int32 `[signals]`, then counts the rows that each has before its filler. Filler
may hold anything, even NaN. A layer takes it for zeros, and its result has other filler.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from . import convolution, integer_conv
from .graph import Graph, Value
from .tensors import Tensor, zeros


@dataclass(frozen=True)
class Conv:
    """PyTorch's `Conv1d`, or with `transposed` its `ConvTranspose1d`, which upsamples."""

    #: `[out, in, kernel]`, or `[in, out, kernel]` if it is transposed.
    weight: Tensor
    bias: Tensor | None = None
    #: The zeros around each end of the input, or if it is transposed the rows cut from the result.
    padding: int = 0
    dilation: int = 1
    stride: int = 1
    transposed: bool = False

    @classmethod
    def same(cls, weight: Tensor, bias: Tensor | None = None, dilation: int = 1) -> Conv:
        """One that keeps a signal's length. The kernel is odd."""
        return cls(weight, bias, weight.shape[2] // 2 * dilation, dilation)

    @classmethod
    def upsampler(cls, weight: Tensor, bias: Tensor | None, stride: int) -> Conv:
        """One that multiplies a signal's length by `stride`."""
        return cls(weight, bias, (weight.shape[2] - stride) // 2, stride=stride, transposed=True)

    @property
    def outputs(self) -> int:
        return self.weight.shape[self.transposed]


@dataclass(frozen=True)
class AdaIn:
    """Normalises each channel over time, then applies `gain` and `shift [signals, channels]`."""

    gain: Value
    shift: Value
    epsilon: float = 1e-5


@dataclass(frozen=True)
class Snake:
    """`x + sin²(alpha x) / alpha`, with a value of alpha for each channel."""

    alpha: Tensor


@dataclass(frozen=True)
class LeakyRelu:
    slope: float


Activation = Snake | LeakyRelu


def layer(
    g: Graph,
    x: Value,
    conv: Conv,
    *,
    norm: AdaIn | None = None,
    activation: Activation | None = None,
    lengths: Value | None = None,
    residuals: Sequence[Value] = (),
    scale: float = 1.0,
) -> Value:
    """`(conv(activation(norm(x))) + residuals) * scale`.

    `lengths` is that of `x`. There are at most two residuals, each with the result's shape.
    """
    if integer_conv.runs(g) and (conv.transposed or conv.stride == 1):
        return _integer_layer(g, x, conv, norm, activation, lengths, residuals, scale)
    x = layer_input(g, x, norm=norm, activation=activation, lengths=lengths)
    y = (_stock_conv if g.variant.device == "cpu" else _matmul_conv)(g, x, conv)
    for residual in residuals:
        y = g.op("Add", y, residual)
    return y if scale == 1 else g.op("Mul", y, g.constant(scale))


def layer_input(
    g: Graph,
    x: Value,
    *,
    norm: AdaIn | None = None,
    activation: Activation | None = None,
    lengths: Value | None = None,
) -> Value:
    """`activation(norm(x))` with zeros for filler, where more steps precede a `Conv`."""
    inside = None if lengths is None else own_rows(g, x, lengths)
    x = _adain(g, x, norm, inside) if norm else _without_filler(g, x, inside, g.dtype)
    if isinstance(activation, LeakyRelu):
        return g.op("LeakyRelu", x, alpha=activation.slope)
    return convolution.conv_input(g, x, activation.alpha) if activation else x


def own_rows(g: Graph, x: Value, lengths: Value) -> Value:
    """Booleans `[signals, time, 1]`, which are false for filler."""
    time = g.op("Shape", x, start=1, end=2)
    rows = g.op("Range", g.constant(0, np.int64), g.reshape(time), g.constant(1, np.int64))
    return g.op("Less", g.reshape(rows, 1, -1, 1), g.reshape(g.cast(lengths, np.int64), -1, 1, 1))


def _without_filler(g: Graph, x: Value, inside: Value | None, dtype: DTypeLike) -> Value:
    return x if inside is None else g.op("Where", inside, x, g.constant(0, dtype))


def _adain(g: Graph, x: Value, norm: AdaIn, inside: Value | None) -> Value:
    """In fp32, since the sums pass fp16."""

    def mean(y: Value) -> Value:
        return g.op("ReduceMean", y, g.ints(1))

    share = None if inside is None else mean(g.cast(inside, np.float32))

    def own_mean(y: Value) -> Value:
        total = mean(_without_filler(g, y, inside, np.float32))
        return total if share is None else g.op("Div", total, share)

    x = g.widen(x)
    centred = g.op("Sub", x, own_mean(x))
    variance = own_mean(g.op("Mul", centred, centred))
    deviation = g.op("Sqrt", g.op("Add", variance, g.constant(norm.epsilon, np.float32)))
    gain, shift = (g.reshape(g.widen(value), 0, 1, -1) for value in (norm.gain, norm.shift))
    y = g.op("Add", g.op("Mul", centred, g.op("Div", gain, deviation)), shift)
    return g.narrow(_without_filler(g, y, inside, np.float32))


def _integer_layer(
    g: Graph,
    x: Value,
    conv: Conv,
    norm: AdaIn | None,
    activation: Activation | None,
    lengths: Value | None,
    residuals: Sequence[Value],
    scale: float,
) -> Value:
    signal = integer_conv.Input(
        x,
        norm=(norm.gain, norm.shift, norm.epsilon) if norm else None,
        slope=activation.slope if isinstance(activation, LeakyRelu) else 1.0,
        alpha=activation.alpha if isinstance(activation, Snake) else None,
        mask=None if lengths is None else own_rows(g, x, lengths),
    )
    if conv.transposed:
        node = partial(integer_conv.transposed, stride=conv.stride, crop=conv.padding)
    else:
        node = partial(
            integer_conv.conv, dilation=conv.dilation, padding=conv.padding, is_whole=True
        )
    return node(g, signal, conv.weight, conv.bias, residuals=residuals, scale=scale)


def _stock_conv(g: Graph, x: Value, conv: Conv) -> Value:
    """ONNX's own node. ONNX Runtime removes the transpositions between one and the next."""
    y = g.op(
        "ConvTranspose" if conv.transposed else "Conv",
        g.transpose(x, 0, 2, 1),
        *(g.weight(tensor) for tensor in (conv.weight, conv.bias) if tensor),
        pads=[conv.padding] * 2,
        dilations=[conv.dilation],
        strides=[conv.stride],
    )
    return g.transpose(y, 0, 2, 1)


def _matmul_conv(g: Graph, x: Value, conv: Conv) -> Value:
    def padded(rows: int) -> Value:
        return g.op("Pad", x, g.ints(0, rows, 0, 0, rows, 0)) if rows else x

    weight, bias, stride = conv.weight, conv.bias or zeros(conv.outputs), conv.stride
    if not conv.transposed:
        x = padded(conv.padding)
        return convolution.conv(g, x, weight, bias, dilation=conv.dilation, stride=stride)
    # The outputs at each end that lack some of their terms, and are to be kept.
    partial = weight.shape[2] - stride - conv.padding
    rows = -(-partial // stride)
    y = convolution.transposed(g, padded(rows), weight, bias, stride)
    return convolution.crop(g, y, rows * stride - partial)
