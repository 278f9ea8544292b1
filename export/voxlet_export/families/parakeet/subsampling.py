"""Three convolutions of stride 2 over time and mel bands, which make one frame of eight.

A window's rows past its end must be zero before each convolution, as they are when it runs alone.
The mask of the features, `[windows, time, 1]`, is 1 for a row that holds audio and 0 for padding.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from ... import ops, own_ops
from ...convolution import depthwise_taps
from ...graph import Graph, Value
from ...ops import Linear
from ...tensors import Array, Tensor, Weights, derive

_TAPS = 9
#: The first convolution's taps and its bias, padded to a size that tensor cores take.
_PATCH = 16
#: Far below anything that the first convolution gives, and still inside fp16.
_SILENCING = -30_000


@dataclass(frozen=True)
class Filter:
    weight: Tensor  # [channels, inputs, height, width]
    bias: Tensor


class Subsampling:
    def __init__(self, weights: Weights, bands: int, channels: int, width: int) -> None:
        def load(index: int, inputs: int, size: int) -> Filter:
            layer = weights["layers"][index]
            weight = layer.get("weight", channels, inputs, size, size)
            return Filter(weight, layer.get("bias", channels))

        self._bands, self._channels = bands, channels
        self._first = load(0, 1, 3)
        #: A depthwise and a pointwise filter for each later stage.
        self._stages = [(load(index, 1, 3), load(index + 1, channels, 1)) for index in (2, 5)]
        self._linear = Linear.load(
            weights["linear"], width, channels * bands // 8, tolerance="sensitive"
        )

    def largest_image(self, frames: int) -> int:
        """The values that the first convolution gives for this many encoder frames."""
        return 4 * frames * self._bands // 2 * self._channels

    def apply(self, g: Graph, features: Value, mask: Value, gain: float) -> Value:
        """`[windows, 8 * frames, bands]` to `[windows, frames, width]`, times `gain`."""
        if g.variant.device == "cpu":
            x, linear = self._by_convolutions(g, features, mask), self._linear
        elif own_ops.takes_channels(g, self._channels):
            x, linear = self._by_own_kernel(g, features, mask), self._band_major()
        else:
            x, linear = self._by_slices(g, features, mask), self._band_major()
        return ops.linear(g, g.reshape(x, 0, 0, -1), linear.scaled(gain))

    def _by_convolutions(self, g: Graph, features: Value, mask: Value) -> Value:
        """Gives `[windows, frames, channels, bands / 8]`."""

        halving = {"strides": [2, 2], "pads": [1] * 4}

        def conv(x: Value, layer: Filter, **attributes: object) -> Value:
            return g.op("Conv", x, g.weight(layer.weight), g.weight(layer.bias), **attributes)

        def separable(x: Value, depthwise: Filter, pointwise: Filter) -> Value:
            x = conv(x, depthwise, group=self._channels, **halving)
            return g.op("Relu", conv(x, pointwise))

        # The first image is by far the largest, and masking it would take it out of the CPU's
        # blocked layout and back. So padding is a second channel, which drives the ReLU to zero.
        image, mask = g.reshape(features, 0, 1, -1, self._bands), g.reshape(mask, 0, 1, -1, 1)
        padding = g.op("Sub", g.constant(np.ones(self._bands)), mask)
        weight, shape = self._first.weight, (self._channels, 2, 3, 3)
        first = Filter(derive(f"{weight.name}.masking", shape, _masking, weight), self._first.bias)
        x = g.op("Relu", conv(g.op("Concat", image, padding, axis=1), first, **halving))

        x = separable(x, *self._stages[0])
        x = separable(g.op("Mul", x, g.slice(mask, 0, None, axis=2, step=4)), *self._stages[1])
        return g.transpose(x, 0, 2, 1, 3)

    def _by_own_kernel(self, g: Graph, features: Value, mask: Value) -> Value:
        """Gives `[windows, frames, bands / 8, channels]`."""
        image, taps = g.reshape(features, 0, 0, -1, 1), depthwise_taps(self._first.weight)
        x = own_ops.subsample(g, image, taps, mask, self._first.bias)
        for depthwise, pointwise in self._stages:
            mask = g.slice(mask, 0, None, axis=1, step=2)
            x = own_ops.subsample(g, x, depthwise_taps(depthwise.weight), mask)
            x = self._pointwise(g, x, depthwise.bias, pointwise)
        return x

    def _by_slices(self, g: Graph, features: Value, mask: Value) -> Value:
        """The same in stock nodes, without cuDNN (see `convolution.py`)."""
        channels, first = self._channels, self._first
        mask = g.slice(g.reshape(mask, 0, 0, 1, 1), 0, None, axis=1, step=2)
        # The first image is by far the largest. Its bias, its mask and its padding are all applied
        # to the small patches that it is made from, so only the ReLU passes over it.
        patches = g.op("Concat", *_taps(g, _pad(g, g.reshape(features, 0, 0, -1, 1))), axis=3)
        patches = g.op("Pad", patches, g.ints(*[0] * 7, _PATCH - _TAPS), g.constant(1))
        patches = _pad(g, g.op("Mul", patches, mask))
        shape = (channels, _PATCH)
        matrix = derive(f"{first.weight.name}.patch", shape, _with_bias, first.weight, first.bias)
        x = g.op("Relu", ops.linear(g, patches, Linear(matrix, None, "dense")))

        x = self._separable(g, x, *self._stages[0])
        x = g.op("Mul", x, g.slice(mask, 0, None, axis=1, step=2))
        return self._separable(g, _pad(g, x), *self._stages[1])

    def _separable(self, g: Graph, padded: Value, depthwise: Filter, pointwise: Filter) -> Value:
        by_tap = depthwise_taps(depthwise.weight)
        total: Value | None = None
        for index, tap in enumerate(_taps(g, padded)):
            term = g.op("Mul", tap, g.weight(by_tap.rows([index], str(index))))
            total = term if total is None else g.op("Add", total, term)
        assert total is not None
        return self._pointwise(g, total, depthwise.bias, pointwise)

    def _pointwise(self, g: Graph, x: Value, depthwise_bias: Tensor, pointwise: Filter) -> Value:
        channels, name = self._channels, pointwise.weight.name
        matrix = derive(f"{name}.matrix", (channels, channels), np.ravel, pointwise.weight)
        # The depthwise bias passes through the pointwise matrix, and joins its bias.
        sources = (matrix, depthwise_bias, pointwise.bias)
        bias = derive(f"{name}.bias", (channels,), lambda w, inner, b: w @ inner + b, *sources)
        return g.op("Relu", ops.linear(g, x, Linear(matrix, bias, "dense")))

    def _band_major(self) -> Linear:
        """The last layer, for inputs in which the channel changes fastest."""
        weight, channels = self._linear.weight, self._channels

        def reorder(values: Array) -> Array:
            return values.reshape(len(values), channels, -1).transpose(0, 2, 1)

        reordered = derive(f"{weight.name}.by_band", weight.shape, reorder, weight)
        return Linear(reordered, self._linear.bias, self._linear.tolerance)


def _pad(g: Graph, image: Value) -> Value:
    """Zeros before the first row and band. With even sizes, no tap reads past the last."""
    return g.op("Pad", image, g.ints(0, 1, 1, 0, 0, 0, 0, 0))


def _taps(g: Graph, padded: Value) -> list[Value]:
    """What each tap of a 3x3 filter with stride 2 reads of `[windows, time, bands, channels]`."""
    ends = (-2, -1, np.iinfo(np.int64).max)
    axes, steps = g.ints(1, 2), g.ints(2, 2)
    return [
        g.op("Slice", padded, g.ints(row, band), g.ints(ends[row], ends[band]), axes, steps)
        for row, band in product(range(3), repeat=2)
    ]


def _masking(weight: Array) -> Array:
    centre = np.zeros_like(weight)
    centre[:, :, 1, 1] = _SILENCING
    return np.concatenate([weight, centre], axis=1)


def _with_bias(weight: Array, bias: Array) -> Array:
    columns = np.column_stack([weight.reshape(len(weight), _TAPS), bias])
    return np.pad(columns, [(0, 0), (0, _PATCH - _TAPS - 1)])
