"""The layer that vocoders are made of: a norm, an activation, a convolution and residuals.

Signals are `[signals, time, channels]`, in the graph's precision. Those of one batch may differ in
length: a `mask [signals, time, 1]` is then 1 for a signal's own rows and 0 for the filler after
them. Filler must be finite. It never reaches the signal's own rows, and comes out as other filler.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import convolution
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
    mask: Value | None = None,
    residuals: Sequence[Value] = (),
    scale: float = 1.0,
) -> Value:
    """`(conv(activation(norm(x)) * mask) + residuals) * scale`.

    There are at most two residuals, each with the result's shape.
    """
    x = layer_input(g, x, norm=norm, activation=activation, mask=mask)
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
    mask: Value | None = None,
) -> Value:
    """`activation(norm(x)) * mask` alone, for a block that has another step before its `Conv`."""
    if norm:
        x = _adain(g, x, norm, mask)
    if isinstance(activation, LeakyRelu):
        x = g.op("LeakyRelu", x, alpha=activation.slope)
    alpha = activation.alpha if isinstance(activation, Snake) else None
    return convolution.conv_input(g, x, alpha, mask=mask)


def _adain(g: Graph, x: Value, norm: AdaIn, mask: Value | None) -> Value:
    """In fp32, since the sums pass fp16."""

    def mean(y: Value) -> Value:
        return g.op("ReduceMean", y, g.ints(1))

    share = None if mask is None else g.op("Div", wide := g.widen(mask), mean(wide))

    def own_mean(y: Value) -> Value:
        return mean(y if share is None else g.op("Mul", y, share))

    x = g.widen(x)
    centred = g.op("Sub", x, own_mean(x))
    variance = own_mean(g.op("Mul", centred, centred))
    deviation = g.op("Sqrt", g.op("Add", variance, g.constant(norm.epsilon, np.float32)))
    gain, shift = (g.reshape(g.widen(value), 0, 1, -1) for value in (norm.gain, norm.shift))
    y = g.op("Add", g.op("Mul", centred, g.op("Div", gain, deviation)), shift)
    # Filler may lie many deviations from the mean.
    return g.narrow(y if mask is None else g.op("Mul", y, wide))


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
