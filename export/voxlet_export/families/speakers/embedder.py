"""CAM++: a small ResNet over mels and time, then densely connected layers over time alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ... import ops
from ...graph import Graph, Value
from ...ops import Linear
from ...tensors import Array, Tensor, Weights, derive, zeros
from ...variant import Variant
from .batches import role

#: A piece has 1.5 s of features. One length lets pieces share a batch, and cuDNN plan only once.
FRAMES, BANDS = 150, 80
MAX_PIECES = 32
#: Pooling each third of a piece too costs next to nothing, and shows where in it a voice changes.
PARTS = 3
WIDTH = 192
#: The dense layers see every second frame.
_STEPS = FRAMES // 2
_MAPS = 32
#: A dense layer's inner channels, those of its gate, and those that it appends.
_INNER, _GATE, _GROWTH = 128, 64, 32
#: Each block's layers and dilation.
_BLOCKS = ((12, 1), (24, 2), (16, 2))
_EPSILON = 1e-5
_NO_LIMIT = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class _BatchNorm:
    """As it is at inference: a scale and a shift for each channel."""

    scale: Tensor
    shift: Tensor

    @classmethod
    def load(cls, weights: Weights, channels: int, *, affine: bool = True) -> _BatchNorm:
        names = ("running_mean", "running_var", *(("weight", "bias") if affine else ()))
        tensors = [weights.get(name, channels) for name in names]

        def fold(mean: Array, variance: Array, *learned: Array) -> Array:
            gain, bias = learned or (1, 0)
            scale = gain / np.sqrt(variance + _EPSILON)
            return np.stack([scale, bias - mean * scale])

        shape = (channels,)
        return cls(
            derive(f"{weights.prefix}scale", shape, lambda *t: fold(*t)[0], *tensors),
            derive(f"{weights.prefix}shift", shape, lambda *t: fold(*t)[1], *tensors),
        )

    def after(self, kernel: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel and the bias of a layer that includes this norm."""
        name, shape = f"{kernel.name}.normed", kernel.shape
        return derive(name, shape, lambda k, s: (k.T * s).T, kernel, self.scale), self.shift

    def before(self, matrix: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The same, for a matrix whose inputs this norms."""
        scaled = derive(f"{matrix.name}.scaled", matrix.shape, np.multiply, matrix, self.scale)
        parts = (matrix, self.shift, bias)
        return scaled, derive(f"{matrix.name}.bias", bias.shape, lambda m, t, b: m @ t + b, *parts)

    def clamp(self, g: Graph, x: Value) -> Value:
        """Limits `x` to where this norm gives no less than zero.

        That does the work of a ReLU after the norm, which can then be folded into the next matrix.
        """
        rises = self.scale.read() > 0

        def limit(name: str, applies: Array, none: float) -> Value:
            def zero_at(scale: Array, shift: Array) -> Array:
                return np.where(applies, -shift / scale, none)

            name, shape = f"{self.shift.name}.{name}", self.shift.shape
            return g.weight(derive(name, shape, zero_at, self.scale, self.shift))

        x = g.op("Max", x, limit("least", rises, -_NO_LIMIT))
        return x if rises.all() else g.op("Min", x, limit("most", ~rises, _NO_LIMIT))


def graph(weights: Weights, variant: Variant) -> Graph:
    """Log-mel features, less each band's mean, to embeddings of each piece and of its parts."""
    # The first maps are the largest, and a convolution may copy them into another layout.
    working = 5 * _MAPS * BANDS * FRAMES
    g = Graph(role("embedder", working, MAX_PIECES), variant)
    g.vary("pieces", 1, MAX_PIECES, MAX_PIECES)

    features = g.from_host("features", ["pieces", BANDS, FRAMES])
    x = _head(g, g.reshape(features, 0, 1, BANDS, FRAMES), weights["head"])
    x = g.transpose(g.reshape(x, 0, -1, FRAMES), 0, 2, 1)

    # From here on x is [pieces, steps, channels], and convolutions are matmuls. cuDNN would plan
    # each of these 200 at the first run.
    weights, channels = weights["xvector"], _INNER
    first = _matrix(weights["tdnn.linear"], channels, _MAPS * BANDS // 8, 5)
    norm = _BatchNorm.load(weights["tdnn.nonlinear.batchnorm"], channels)
    x = g.op("Relu", _dense(g, _windows(g, x, taps=5, stride=2), *norm.after(first)))
    for block, (layers, dilation) in enumerate(_BLOCKS, 1):
        for layer in range(1, layers + 1):
            new = _dense_layer(g, x, weights[f"block{block}.tdnnd{layer}"], channels, dilation)
            x, channels = g.op("Concat", x, new, axis=-1), channels + _GROWTH
        transit = weights[f"transit{block}"]
        norm = _BatchNorm.load(transit["nonlinear.batchnorm"], channels)
        matrix, channels = _matrix(transit["linear"], channels // 2, channels), channels // 2
        x = _dense(g, norm.clamp(g, x), *norm.before(matrix, zeros(channels)))
    norm = _BatchNorm.load(weights["out_nonlinear.batchnorm"], channels)
    x = g.op("Add", g.op("Mul", norm.clamp(g, x), g.weight(norm.scale)), g.weight(norm.shift))
    pooled = [_statistics(g, x, parts, channels) for parts in (1, PARTS)]
    x = g.op("Concat", *pooled, axis=1)

    norm = _BatchNorm.load(weights["dense.nonlinear.batchnorm"], WIDTH, affine=False)
    last = _matrix(weights["dense.linear"], WIDTH, 2 * channels)
    g.to_host("embeddings", _dense(g, x, *norm.after(last)), ["pieces", 1 + PARTS, WIDTH])
    return g


def _head(g: Graph, x: Value, weights: Weights) -> Value:
    """`[pieces, 1, bands, frames]` to `[pieces, maps, bands / 8, frames]`."""

    def conv(
        x: Value, weights: Weights, norm: Weights, stride: int, size: int = 3, inputs: int = _MAPS
    ) -> Value:
        kernel = weights.get("weight", _MAPS, inputs, size, size)
        parameters = map(g.weight, _BatchNorm.load(norm, _MAPS).after(kernel))
        return g.op("Conv", x, *parameters, strides=[stride, 1], pads=[size // 2] * 4)

    x = g.op("Relu", conv(x, weights["conv1"], weights["bn1"], 1, inputs=1))
    for layer in ("layer1", "layer2"):
        for index, stride in enumerate((2, 1)):
            block = weights[layer][index]
            y = g.op("Relu", conv(x, block["conv1"], block["bn1"], stride))
            if stride > 1:
                x = conv(x, block["shortcut.0"], block["shortcut.1"], stride, size=1)
            x = g.op("Relu", g.op("Add", conv(y, block["conv2"], block["bn2"], 1), x))
    return g.op("Relu", conv(x, weights["conv2"], weights["bn2"], 2))


def _dense_layer(g: Graph, x: Value, weights: Weights, channels: int, dilation: int) -> Value:
    """The channels that it appends."""
    first = _BatchNorm.load(weights["nonlinear1.batchnorm"], channels)
    second = _BatchNorm.load(weights["nonlinear2.batchnorm"], _INNER)
    folded = first.before(*second.after(_matrix(weights["linear1"], _INNER, channels)))
    x = g.op("Relu", _dense(g, first.clamp(g, x), *folded))

    weights = weights["cam_layer"]
    y = _narrowing_conv(g, x, weights["linear_local"], dilation)
    # The gate reads the piece's mean plus that of the current 2 s, and here those are the same.
    gate = g.op("MatMul", g.constant(np.full((1, _STEPS), 2 / _STEPS)), x)
    stages = (("linear1", _GATE, _INNER, "Relu"), ("linear2", _GROWTH, _GATE, "Sigmoid"))
    for name, outputs, inputs, activation in stages:
        layer = _matrix(weights[name], outputs, inputs), weights[name].get("bias", outputs)
        gate = g.op(activation, _dense(g, gate, *layer))
    return g.op("Mul", y, gate)


def _narrowing_conv(g: Graph, x: Value, weights: Weights, dilation: int) -> Value:
    """Three taps, from `_INNER` channels to `_GROWTH`.

    Every step meets each tap's matrix, and a matrix of ones then sums the products of neighbours.
    Gathering the neighbours first would move four times the bytes.
    """
    kernel = weights.get("weight", _GROWTH, _INNER, 3)
    shape = (3 * _GROWTH, _INNER)
    taps = derive(f"{kernel.name}.taps", shape, lambda k: k.transpose(2, 0, 1), kernel)
    sums = np.stack([np.eye(_STEPS, k=tap * dilation) for tap in (-1, 0, 1)], axis=-1)
    products = g.reshape(_dense(g, x, taps), 0, 3 * _STEPS, _GROWTH)
    return g.op("MatMul", g.constant(sums.reshape(_STEPS, -1)), products)


def _matrix(weights: Weights, outputs: int, inputs: int, taps: int = 1) -> Tensor:
    """A convolution's kernel, as the matrix for rows of `_windows`."""
    kernel, shape = weights.get("weight", outputs, inputs, taps), (outputs, taps * inputs)
    return derive(f"{kernel.name}.matrix", shape, lambda k: k.transpose(0, 2, 1), kernel)


def _windows(g: Graph, x: Value, taps: int, stride: int) -> Value:
    """A row for each step, with the channels of all its taps. Past the ends those are zeros."""
    reach = taps // 2
    padded = g.op("Pad", x, g.ints(0, reach, 0, 0, reach, 0))
    rows = np.add.outer(np.arange(0, FRAMES, stride), np.arange(taps))
    return g.reshape(g.op("Gather", padded, g.constant(rows, np.int64), axis=1), 0, 0, -1)


def _dense(g: Graph, x: Value, matrix: Tensor, bias: Tensor | None = None) -> Value:
    return ops.linear(g, x, Linear(matrix, bias, "dense"))


def _statistics(g: Graph, x: Value, parts: int, channels: int) -> Value:
    """For each of a piece's equal parts, the channels' means and then their standard deviations."""
    steps = _STEPS // parts
    # Squares can pass fp16.
    x = g.widen(g.reshape(x, -1, steps, channels))
    mean = g.op("ReduceMean", x, g.ints(1))
    centred = g.op("Sub", x, mean)
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), g.ints(1))
    unbiased = g.op("Mul", variance, g.constant(steps / (steps - 1), np.float32))
    both = g.op("Concat", mean, g.op("Sqrt", unbiased), axis=-1)
    return g.narrow(g.reshape(both, -1, parts, 2 * channels))
