"""The op layer: families ask for a linear or a norm, and this picks the nodes for the variant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import integer_conv, own_ops, quantize
from .footprint import Tolerance
from .graph import Graph, Layout, Value
from .own_ops import Activation
from .tensors import Array, Tensor, Weights, derive, stack, zeros

# Tensor cores and the quantized matrix-vector kernels need a multiple of this many outputs.
_OUTPUT_ALIGNMENT = 8
# `MatMulNBits` may round activations to int8, in blocks within a row. Rows stay independent.
_INT8_ACTIVATIONS = 4
# Keeps a row of zeros from being divided by zero.
_SMALLEST_PEAK = 1e-20


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [out, in]
    bias: Tensor | None = None
    tolerance: Tolerance = "matrix"
    #: How many of the last outputs are `sensitive` although the rest are `matrix`.
    sensitive_outputs: int = 0
    #: `[in]`: an estimate of each input's mean square, which guides rounding.
    input_power: Tensor | None = None

    @classmethod
    def load(
        cls,
        weights: Weights,
        outputs: int,
        inputs: int,
        *,
        bias: bool = True,
        tolerance: Tolerance = "matrix",
    ) -> Linear:
        weight = weights.get("weight", outputs, inputs)
        return cls(weight, weights.get("bias", outputs) if bias else None, tolerance)

    @classmethod
    def join(cls, *parts: Linear) -> Linear:
        """One matmul that gives the parts' outputs side by side."""
        name = f"{parts[0].weight.name}.joined"
        biases = [part.bias or zeros(part.weight.shape[0]) for part in parts]
        bias = stack(f"{name}.bias", *biases) if any(part.bias for part in parts) else None
        return cls(stack(name, *(part.weight for part in parts)), bias, parts[0].tolerance)

    def scaled(self, factor: float) -> Linear:
        """The layer whose outputs are these times `factor`."""
        if factor == 1:
            return self

        def scale(tensor: Tensor) -> Tensor:
            return derive(
                f"{tensor.name}.times{factor}", tensor.shape, lambda t: t * factor, tensor
            )

        return replace(self, weight=scale(self.weight), bias=self.bias and scale(self.bias))

    def part(self, outputs: Sequence[int], label: str, tolerance: Tolerance) -> Linear:
        """The matmul that gives these outputs alone."""
        weight, bias = (
            self.weight.rows(outputs, label),
            self.bias and self.bias.rows(outputs, label),
        )
        return Linear(weight, bias, tolerance, input_power=self.input_power)


@dataclass(frozen=True)
class Norm:
    """A layer norm, or without a bias an RMS norm."""

    weight: Tensor
    bias: Tensor | None
    epsilon: float

    @classmethod
    def layer(cls, weights: Weights, width: int, epsilon: float = 1e-5) -> Norm:
        return cls(weights.get("weight", width), weights.get("bias", width), epsilon)

    @classmethod
    def rms(cls, weights: Weights, width: int, epsilon: float) -> Norm:
        return cls(weights.get("weight", width), None, epsilon)


def linear(g: Graph, x: Value, layer: Linear) -> Value:
    """`[..., in]` to `[..., out]`."""
    outputs, inputs = layer.weight.shape
    if can_fuse(g, layer):
        return fused_linear(g, x, layer)
    if integer_conv.runs(g) and layer.tolerance == "dense":
        return integer_conv.conv(g, integer_conv.Input(x), layer.weight, layer.bias)
    coarse, fine = _by_bits(g, layer)
    if fine:
        first = coarse.weight.shape[0]
        # CUDA's `Concat` of unequal parts reads their sizes from host memory that a replayed graph
        # no longer owns.
        sizes = [layer.sensitive_outputs] * (first // layer.sensitive_outputs)
        parts = g.split(linear(g, x, coarse), *(sizes if g.variant.device == "gpu" else [first]))
        return g.op("Concat", *parts, linear(g, x, fine), axis=-1)
    if g.variant.device == "cpu" and _bits(g, layer) == 8 and not g.role.reads_per_step:
        return (_row_int8 if g.role.max_batch > 1 else _dynamic_int8)(g, x, layer)
    if padding := -outputs % _OUTPUT_ALIGNMENT:
        blank = zeros(padding, inputs, dtype=layer.weight.dtype)
        padded = stack(f"{layer.weight.name}.padded", layer.weight, blank)
        y = g.slice(_matmul(g, x, replace(layer, weight=padded)), 0, outputs, axis=-1)
    else:
        y = _matmul(g, x, layer)
    return g.op("Add", y, g.weight(layer.bias)) if layer.bias else y


def can_fuse(g: Graph, layer: Linear) -> bool:
    """Whether one of voxlet's own kernels takes the layer."""
    parts = (part for part in _by_bits(g, layer) if part)
    return all(own_ops.takes_matrix(g, layer.weight.shape[1], _bits(g, it) or 16) for it in parts)


def fused_linear(
    g: Graph,
    x: Value,
    layer: Linear,
    *,
    after: Norm | None = None,
    activation: Activation = "none",
    residual: Value | None = None,
) -> Value:
    """`activation(layer(after(x)))` or `residual + layer(x)`, for a layer that `can_fuse`."""
    if after and after.bias:
        # A layer norm's mean and bias don't commute with the matmul, so it stays a node.
        x, after = norm(g, x, after), None
    if activation == "swiglu":
        half = layer.weight.shape[0] // 2
        order = [row for gate in range(half) for row in (gate, half + gate)]
        layer = layer.part(order, "alternating", layer.tolerance)

    def pack(part: Linear) -> own_ops.Packed:
        return own_ops.pack(g, part.weight, part.tolerance, _bits(g, part) or 16, part.input_power)

    coarse, fine = _by_bits(g, layer)
    return own_ops.matmul(
        g,
        x,
        pack(coarse),
        layer.bias,
        tail=pack(fine) if fine else None,
        rms_norm=(after.weight, after.epsilon) if after else None,
        activation=activation,
        residual=residual,
    )


def linear_gelu(g: Graph, x: Value, layer: Linear) -> Value:
    if can_fuse(g, layer):
        return fused_linear(g, x, layer, activation="gelu")
    if layer.bias and own_ops.takes_channels(g, layer.bias.size):
        unbiased = linear(g, x, replace(layer, bias=None))
        return g.op("voxlet.BiasGelu", unbiased, g.weight(layer.bias))
    return gelu(g, linear(g, x, layer))


def _by_bits(g: Graph, layer: Linear) -> tuple[Linear, Linear | None]:
    """The layer, or its outputs that take 4 bits and then those that keep 8."""
    if not layer.sensitive_outputs or _bits(g, layer) != 4:
        return layer, None
    outputs = layer.weight.shape[0]
    first = outputs - layer.sensitive_outputs
    coarse = layer.part(range(first), "coarse", "matrix")
    return coarse, layer.part(range(first, outputs), "fine", "sensitive")


def _bits(g: Graph, layer: Linear) -> int | None:
    if g.variant.quantize == "none" or layer.tolerance == "dense":
        return None
    return 4 if g.variant.quantize == "int4" and layer.tolerance == "matrix" else 8


def _matmul(g: Graph, x: Value, layer: Linear) -> Value:
    outputs, inputs = layer.weight.shape
    bits = _bits(g, layer)
    block = bits and quantize.block_size(inputs, bits)
    if not bits or not block:
        as_stored = {"": (layer.weight.shape, g.dtype)}
        (weight,) = g.store(layer.weight, layer.tolerance, as_stored, lambda values: [values])
        return g.op("ms.FusedMatMul", x, weight, transB=1)

    blocks, byte = inputs // block, np.dtype(np.uint8)
    layout = {
        f".int{bits}": ((outputs, blocks, block * bits // 8), byte),
        ".scales": ((outputs, blocks), g.dtype),
    }
    if bits == 4:
        layout[".zero_points"] = ((outputs, (blocks + 1) // 2), byte)

    def encode(weight: Array) -> list[Array]:
        power = layer.input_power.read() if layer.input_power and bits == 4 else None
        return quantize.in_blocks(weight, bits, block, power)

    arrays = g.store(layer.weight, layer.tolerance, layout, encode)
    return g.op(
        "ms.MatMulNBits",
        x,
        *arrays,
        K=inputs,
        N=outputs,
        bits=bits,
        block_size=block,
        accuracy_level=_INT8_ACTIVATIONS if g.variant.device == "cpu" else 0,
    )


def _dynamic_int8(g: Graph, x: Value, layer: Linear) -> Value:
    """The CPU's fastest matmul for many rows, for graphs that see one request at a time.

    Its kernel quantizes all of `x` with one scale, so a few outliers would round the rest to zero.
    A norm's output has outlier channels, so it is scaled by channel. Any other input has outlier
    rows, so it is scaled by row.
    """
    bias = g.weight(layer.bias, np.float32) if layer.bias else None

    def matmul(x: Value, layer: Linear, bias: Value | None = None) -> Value:
        return g.op("ms.DynamicQuantizeMatMul", x, *_int7_weight(g, layer), None, bias)

    if balanced := _balanced(g, x, layer):
        return g.narrow(matmul(*balanced, bias))
    x = g.widen(x)
    peaks = _row_peaks(g, x)
    y = g.op("Mul", matmul(g.op("Div", x, peaks), layer), peaks)
    return g.narrow(g.op("Add", y, bias) if bias else y)


def _row_int8(g: Graph, x: Value, layer: Linear) -> Value:
    """The same kernel for a graph whose rows come from several requests.

    Each row is rounded with a scale of its own, so its result doesn't depend on the others.
    """
    x, layer = _balanced(g, x, layer) or (g.widen(x), layer)
    peaks = _row_peaks(g, x)
    step, zero = g.constant(1 / 127, np.float32), g.constant(128, np.uint8)
    rounded = g.op("QuantizeLinear", g.op("Div", x, peaks), step, zero)
    codes, scales = _int7_weight(g, layer)
    y = g.op("Mul", g.op("ms.MatMulIntegerToFloat", rounded, codes, step, scales, zero), peaks)
    return g.narrow(g.op("Add", y, g.weight(layer.bias, np.float32)) if layer.bias else y)


def _int7_weight(g: Graph, layer: Linear) -> list[Value]:
    """Its codes `[in, out]`, and a scale for each output."""
    outputs, inputs = layer.weight.shape
    layout: Layout = {
        ".int7": ((inputs, outputs), np.dtype(np.int8)),
        ".scales": ((outputs,), np.dtype(np.float32)),
    }
    return g.store(layer.weight, layer.tolerance, layout, quantize.per_row)


def _balanced(g: Graph, x: Value, layer: Linear) -> tuple[Value, Linear] | None:
    """If `x` is a norm's output: `x` in fp32 with its channels evened out, and the layer for it."""
    source, weight = x.producer(), layer.weight
    if not (source and source.op_type.endswith("Normalization") and layer.input_power):
        return None
    shape = weight.shape[1:]
    gains = derive(f"{weight.name}.gains", shape, quantize.gains, weight, layer.input_power)
    weight = derive(f"{weight.name}.balanced", weight.shape, np.divide, weight, gains)
    return g.op("Mul", g.widen(x), g.weight(gains, np.float32)), replace(layer, weight=weight)


def _row_peaks(g: Graph, x: Value) -> Value:
    peaks = g.op("ReduceMax", g.op("Abs", x), g.ints(-1))
    return g.op("Max", peaks, g.constant(_SMALLEST_PEAK, np.float32))


def norm(g: Graph, x: Value, layer: Norm) -> Value:
    """Normalise the last axis, with statistics in fp32."""
    weight = g.weight(layer.weight)
    if layer.bias is None:
        return g.op("SimplifiedLayerNormalization", x, weight, axis=-1, epsilon=layer.epsilon)
    if own_ops.takes_norm(g, layer.bias.size):
        return g.op("voxlet.LayerNorm", x, weight, g.weight(layer.bias), epsilon=layer.epsilon)
    return g.op("LayerNormalization", x, weight, g.weight(layer.bias), epsilon=layer.epsilon)


def add_and_norm(
    g: Graph, residual: Value, x: Value, projection: Linear, layer: Norm
) -> tuple[Value, Value]:
    """`residual + projection(x)` and its norm, both `[batch, length, width]`."""
    if g.variant.device == "cpu":
        # The CPU's plain norm is vectorised and its fused one is not.
        total = g.op("Add", residual, linear(g, x, projection))
        return total, norm(g, total, layer)
    if g.batch_invariant and can_fuse(g, projection):
        total = fused_linear(g, x, projection, residual=residual)
        return total, norm(g, total, layer)
    branch = linear(g, x, replace(projection, bias=None))
    parameters = [g.weight(t) for t in (layer.weight, layer.bias, projection.bias) if t]
    if layer.bias and own_ops.takes_norm(g, layer.bias.size):
        inputs = branch, *parameters[:2], residual, *parameters[2:]
        normed, total = g.op_n(2, "voxlet.LayerNorm", *inputs, epsilon=layer.epsilon)
        return total, normed
    kind = "SkipLayerNormalization" if layer.bias else "SkipSimplifiedLayerNormalization"
    normed, mean, deviation, total = g.op_n(
        4, f"ms.{kind}", branch, residual, *parameters, epsilon=layer.epsilon
    )
    mean.name = deviation.name = ""
    return total, normed


def gelu(g: Graph, x: Value) -> Value:
    """The erf form."""
    return g.op("ms.Gelu", x)


def tanh_gelu(g: Graph, x: Value) -> Value:
    return g.op("ms.FastGelu", x)


def silu(g: Graph, x: Value) -> Value:
    return g.op("ms.QuickGelu", x, alpha=1.0)


def swiglu(g: Graph, gate_and_up: Value, width: int) -> Value:
    gate, up = g.split(gate_and_up, width, width)
    return g.op("Mul", silu(g, gate), up)


def weight_norm(gain: Tensor, direction: Tensor) -> Tensor:
    """The weight `gain * direction / |direction|`, with a norm for each index of axis 0."""
    return derive(
        f"{direction.name}.scaled",
        direction.shape,
        lambda g, v: g * v / np.sqrt(np.square(v).sum(axis=(1, 2), keepdims=True)),
        gain,
        direction,
    )
