"""A Conformer block with relative positions (https://arxiv.org/abs/2005.08100)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ... import attention, convolution, ops, own_ops, transformer
from ...attention import Heads
from ...graph import Graph, Value
from ...ops import Linear, Norm
from ...source import Settings
from ...tensors import Array, Tensor, Weights, derive, zeros
from ...transformer import Block

#: Of the layer norms and the batch norm.
_EPSILON = 1e-5


@dataclass(frozen=True)
class Padding:
    """What every block needs to know about a batch of windows that have `frames` rows each."""

    #: `[windows, frames, 1]`: 1 for a frame that holds audio, and 0 for padding.
    mask: Value
    #: `[windows, 1, 1, frames]`: added to the attention scores, to hide the padding.
    key_bias: Value
    #: `[2 * frames]`: the rows of the position table for distances `frames - 1` down to `-frames`.
    distances: Value
    #: `[frames, frames]`: where a query finds its score for a key among `[frames, distances]`.
    shift: Value


class ConformerBlock:
    def __init__(self, config: Settings, weights: Weights, max_frames: int, scale: float) -> None:
        """Its input has been multiplied by `scale`. Only norms read the residual stream, so with
        the branches and the norms' epsilon scaled to match, its output is unchanged.
        """
        self._scale = scale
        self._width = width = config.size("hidden_size")
        self._inner = config.size("intermediate_size")
        count = config.size("num_attention_heads")
        self._heads = Heads(count, count, width // count)
        self._weights, self._config = weights, config
        self._branches = [
            (self._load_feed_forward(1), self._feed_forward),
            (self._load_attention(max_frames), self._attend),
            (self._load_convolution(), self._convolve),
            (self._load_feed_forward(2), self._feed_forward),
        ]
        self._final_norm = self._norm("out")

    def apply(self, g: Graph, x: Value, padding: Padding) -> Value:
        """`[windows, frames, width]` to the same."""
        norms = [block.norm for block, _ in self._branches] + [self._final_norm]
        normed = ops.norm(g, x, norms[0])
        for (block, mix), next_norm in zip(self._branches, norms[1:], strict=True):
            in_proj = replace(block.in_proj, input_power=transformer.norm_power(block.norm))
            inner = mix(g, ops.linear(g, normed, in_proj), padding)
            out_proj = block.out_proj.scaled(self._scale)
            x, normed = ops.add_and_norm(g, x, inner, out_proj, next_norm)
        return normed

    def _norm(self, name: str) -> Norm:
        return Norm.layer(self._weights[f"norm_{name}"], self._width, _EPSILON * self._scale**2)

    def _load_feed_forward(self, number: int) -> Block:
        """Half of its output is added, so its second layer is halved."""
        weights, inner = self._weights[f"feed_forward{number}"], self._inner
        has_bias = self._config.get("attention_bias", True)
        up = Linear.load(weights["linear1"], inner, self._width, bias=has_bias)
        down = Linear.load(weights["linear2"], self._width, inner, bias=has_bias)
        return Block(self._norm(f"feed_forward{number}"), up, down.scaled(0.5))

    def _feed_forward(self, g: Graph, x: Value, _: Padding) -> Value:
        return (own_ops.silu if own_ops.takes_channels(g, self._inner) else ops.silu)(g, x)

    def _load_attention(self, max_frames: int) -> Block:
        weights, width, heads = self._weights["self_attn"], self._width, self._heads
        has_bias = self._config.get("attention_bias", True)
        *joined, out = (
            Linear.load(weights[f"{name}_proj"], width, width, bias=has_bias) for name in "qkvo"
        )
        self._query_biases = [
            derive(f"{bias.name}.row", (width,), np.ravel, bias)
            for bias in (weights.get(f"bias_{name}", heads.count, heads.size) for name in "uv")
        ]
        projection = weights.get("relative_k_proj.weight", width, width)
        self._positions = _position_table(projection, heads, max_frames)
        return Block(self._norm("self_att"), Linear.join(*joined), out)

    def _attend(self, g: Graph, joined: Value, padding: Padding) -> Value:
        """A score is `(query + u) . key + (query + v) . position(query's frame - key's frame)`."""
        heads, (u, v) = self._heads, self._query_biases

        def by_distance(queries: Value) -> Value:
            positions = g.op("Gather", g.weight(self._positions), padding.distances, axis=2)
            rows = attention.by_head(g, g.op("Add", queries, g.weight(v)), heads.size)
            return g.op("ms.FusedMatMul", rows, positions, transB=1)

        if own_ops.takes_heads(g, heads.size):
            terms = by_distance(g.slice(joined, 0, self._width, axis=-1)), padding.key_bias
            return own_ops.relative_attention(g, joined, heads.count, u, *terms)
        queries, keys, values = g.split(joined, *heads.widths)
        bias = g.op("Add", _by_key(g, by_distance(queries), padding.shift), padding.key_bias)
        for_keys = g.op("Add", queries, g.weight(u))
        return attention.attend_to_all(g, heads, for_keys, keys, values, bias)

    def _load_convolution(self) -> Block:
        weights, width = self._weights["conv"], self._width
        has_bias = self._config.get("convolution_bias", True)

        def pointwise(name: str, outputs: int) -> Linear:
            weight = weights[name].get("weight", outputs, width, 1)
            matrix = derive(f"{weight.name}.matrix", (outputs, width), np.ravel, weight)
            return Linear(matrix, weights[name].get("bias", outputs) if has_bias else None)

        depthwise, kernel = weights["depthwise_conv"], self._config.size("conv_kernel_size")
        bias = depthwise.get("bias", width) if has_bias else zeros(width)
        self._depthwise = _with_batch_norm(
            depthwise.get("weight", width, 1, kernel), bias, weights["norm"]
        )
        gated, out = pointwise("pointwise_conv1", 2 * width), pointwise("pointwise_conv2", width)
        return Block(self._norm("conv"), gated, out)

    def _convolve(self, g: Graph, joined: Value, padding: Padding) -> Value:
        width, (weight, bias) = self._width, self._depthwise
        if own_ops.takes_channels(g, width):
            taps = convolution.depthwise_taps(weight)
            return own_ops.gated_conv(g, joined, taps, bias, padding.mask)
        reach = weight.shape[2] // 2
        content, gate = g.split(joined, width, width)
        x = g.op("Mul", g.op("Mul", content, g.op("Sigmoid", gate)), padding.mask)
        if g.variant.device == "cpu":
            parameters = (g.weight(weight), g.weight(bias))
            y = g.op("Conv", g.transpose(x, 0, 2, 1), *parameters, group=width, pads=[reach] * 2)
            return ops.silu(g, g.transpose(y, 0, 2, 1))
        # The windows run as one signal. The runtime ends each with at least `reach` frames of
        # padding, so that none reads its neighbour.
        signal = g.op("Pad", g.reshape(x, 1, -1, width), g.ints(0, reach, 0, 0, reach, 0))
        y = convolution.depthwise(g, signal, weight, bias)
        return ops.silu(g, g.op("Reshape", y, g.op("Shape", x)))


def _by_key(g: Graph, by_distance: Value, shift: Value) -> Value:
    """Scores `[windows, heads, frames, distances]` to `[windows, heads, frames, frames]`."""
    flat = g.reshape(by_distance, 0, 0, -1)
    if g.variant.device == "gpu":
        return g.op("Gather", flat, shift, axis=2)
    # The CPU gathers one value at a time, but slices whole rows. Each query's keys start one place
    # earlier than the last one's, so rows that are one shorter line them up.
    frames = g.op("Shape", shift, end=1)
    flat = g.op("Slice", flat, g.op("Sub", frames, g.ints(1)), g.ints(-1), g.ints(2))
    rows = g.op("Reshape", flat, g.op("Concat", g.ints(0, 0), frames, g.ints(-1), axis=0))
    return g.op("Slice", rows, g.ints(0), frames, g.ints(3))


def _position_table(projection: Tensor, heads: Heads, max_frames: int) -> Tensor:
    """`[1, heads, 2 * max_frames, size]`: the key of each distance from `max_frames - 1` down to
    `-max_frames`, with attention's scale applied. It depends on no input, so it is computed here.
    """
    width = projection.shape[1]

    def compute(weight: Array) -> Array:
        distances = np.arange(max_frames - 1, -max_frames - 1, -1)
        angles = np.outer(distances, 10_000.0 ** (-np.arange(0, width, 2) / width))
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, width)
        keys: Array = waves.astype(np.float32) @ weight.T * heads.size**-0.5
        return keys.reshape(-1, heads.count, heads.size).transpose(1, 0, 2)

    shape = (1, heads.count, 2 * max_frames, heads.size)
    return derive(f"{projection.name}.positions", shape, compute, projection)


def _with_batch_norm(weight: Tensor, bias: Tensor, norm: Weights) -> tuple[Tensor, Tensor]:
    """The depthwise filter and the bias that give the result of the batch norm after them."""
    gain, shift, mean, variance = (
        norm.get(name, bias.size) for name in ("weight", "bias", "running_mean", "running_var")
    )
    name = f"{weight.name}.normed"
    scale = derive(
        f"{name}.scale",
        bias.shape,
        lambda g, v: g / np.sqrt(v + _EPSILON),
        gain,
        variance,
    )
    sources = (bias, mean, scale, shift)
    return (
        derive(name, weight.shape, lambda w, s: w * s[:, None, None], weight, scale),
        derive(f"{name}.bias", bias.shape, lambda b, m, s, t: (b - m) * s + t, *sources),
    )
