"""The layer that vocoders are made of: a norm, an activation, a convolution and residuals.

Signals are `[signals, time, channels]`, in the graph's precision. Those of one batch may differ in
length: `lengths`, int32 `[signals]`, then counts the rows that each has before its filler. Filler
may hold anything, even NaN. A layer takes it for zeros, and its result has other filler.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from . import convolution, integer_conv, own_ops, packing
from .graph import Graph, Value
from .tensors import Tensor, padded, zeros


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

    @property
    def inputs(self) -> int:
        return self.weight.shape[not self.transposed]

    @property
    def zero_rows(self) -> int:
        """The rows of zeros that its windows reach at each end of the input."""
        return -(-self.partial_rows // self.stride) if self.transposed else self.padding

    @property
    def partial_rows(self) -> int:
        """If it is transposed, the rows at each end of the result that lack some of their terms."""
        return self.weight.shape[2] - self.stride - self.padding

    def widened(self, inputs: int, outputs: int) -> Conv:
        """With further channels, whose weights are zeros."""
        weight = padded(padded(self.weight, not self.transposed, inputs), self.transposed, outputs)
        return replace(self, weight=weight, bias=self.bias and padded(self.bias, 0, outputs))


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
    if own_ops.has_kernels(g):
        y, residuals = _own_layer(g, x, conv, norm, activation, lengths, residuals)
    else:
        x = layer_input(g, x, norm=norm, activation=activation, lengths=lengths)
        y = (_stock_conv if g.variant.device == "cpu" else _padded_conv)(g, x, conv)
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
    channels: int | None = None,
) -> Value:
    """`activation(norm(x))` with zeros for filler, where more steps precede a `Conv`.

    With its `channels`, a GPU can do that in one pass.
    """
    if channels and own_ops.takes_channels(g, channels):
        return _own_input(g, x, norm, activation, lengths, 0, channels)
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


def _padded_conv(g: Graph, x: Value, conv: Conv) -> Value:
    rows = conv.zero_rows
    return _matmul_conv(g, g.op("Pad", x, g.ints(0, rows, 0, 0, rows, 0)) if rows else x, conv)


def _matmul_conv(
    g: Graph, x: Value, conv: Conv, residual: Value | None = None, lengths: Value | None = None
) -> Value:
    """x has its `zero_rows`. A transposed convolution takes no residual or lengths."""
    weight, bias, stride = conv.weight, conv.bias or zeros(conv.outputs), conv.stride
    if conv.transposed:
        y = convolution.transposed(g, x, weight, bias, stride)
        return convolution.crop(g, y, conv.zero_rows * stride - conv.partial_rows)
    return convolution.conv(
        g,
        x,
        weight,
        bias,
        dilation=conv.dilation,
        stride=stride,
        residual=residual,
        lengths=lengths,
    )


def _own_layer(
    g: Graph,
    x: Value,
    conv: Conv,
    norm: AdaIn | None,
    activation: Activation | None,
    lengths: Value | None,
    residuals: Sequence[Value],
) -> tuple[Value, Sequence[Value]]:
    """The layer on a GPU's own kernels, and the residuals that are still to be added."""
    # `gemm` takes whole steps of inputs, and gives pairs of outputs.
    wide = conv.widened(conv.inputs + -conv.inputs % packing.STEP, conv.outputs + conv.outputs % 2)
    if norm or activation or conv.weight.shape[2] > 1 or conv.padding or wide.inputs > conv.inputs:
        x = _own_input(g, x, norm, activation, lengths, conv.zero_rows, wide.inputs)
    if wide.outputs > conv.outputs:
        return g.slice(_matmul_conv(g, x, wide), 0, conv.outputs, axis=2), residuals
    if conv.transposed:
        return _matmul_conv(g, x, wide), residuals
    keeps_length = (
        conv.stride == 1 and 2 * conv.padding == (conv.weight.shape[2] - 1) * conv.dilation
    )
    first = residuals[0] if residuals else None
    return _matmul_conv(g, x, wide, first, lengths if keeps_length else None), residuals[1:]


def _own_input(
    g: Graph,
    x: Value,
    norm: AdaIn | None,
    activation: Activation | None,
    lengths: Value | None,
    padding: int,
    width: int,
) -> Value:
    return own_ops.conv_input(
        g,
        x,
        lengths,
        norm=(norm.gain, norm.shift, norm.epsilon) if norm else None,
        alpha=activation.alpha if isinstance(activation, Snake) else None,
        slope=activation.slope if isinstance(activation, LeakyRelu) else 1,
        padding=padding,
        width=width,
    )
