"""The layers that Kokoro's three graphs share. Signals are `[sentences, time, channels]`.

A batch's sentences are padded to one length, and `lengths [sentences]` (int32) counts each one's
own rows. Only `lstm`, `attention` and the layers of `vocoder` look across time, and they skip the
filler, which may hold anything. Only voxlet's own GPU kernels take batches. The other forms take
one sentence at a time, and ignore `lengths`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import ops, own_ops, vocoder
from ...attention import Heads, attend, by_head
from ...footprint import Role
from ...graph import Graph, Value
from ...ops import Linear
from ...tensors import Array, Tensor, Weights, derive, padded
from ...variant import Variant
from ...vocoder import AdaIn, Conv, LeakyRelu
from .sizes import STYLE_WIDTH

_LEAKY = LeakyRelu(0.2)


def begin_graph(role: Role, variant: Variant) -> tuple[Graph, Value | None, Value]:
    """A graph with the inputs that all three have: `lengths`, and `style [sentences, 128]`."""
    # The last bit of a logit can change a duration, and that of the pitch the source's angles.
    g = Graph(role, variant, batch_invariant=True)
    # Only TensorRT reads this range.
    g.vary("sentences", 1, 1, 1)
    lengths = g.input("lengths", ["sentences"], np.int32)
    style = g.from_host("style", ["sentences", STYLE_WIDTH])
    return g, lengths if own_ops.has_kernels(g) else None, style


def positions(g: Graph, x: Value) -> Value:
    """`[time]`, counting from 0. `Range` reads the length on the host, so no node runs there."""
    zero, one = g.constant(0, np.int64), g.constant(1, np.int64)
    return g.op("Range", zero, g.op("Shape", x, start=1, end=2), one)


def scaled(g: Graph, lengths: Value | None, factor: int, extra: int = 0) -> Value | None:
    """The lengths of a signal at another rate."""
    if lengths is None:
        return None
    rows = g.op("Mul", lengths, g.constant(factor, np.int32))
    return g.op("Add", rows, g.constant(extra, np.int32)) if extra else rows


def attention(g: Graph, heads: Heads, joined: Value, lengths: Value | None) -> Value:
    """Self-attention over queries, keys and values side by side."""
    if own_ops.takes_heads(g, heads.size):
        return own_ops.self_attention(g, joined, heads.count, lengths)
    queries, keys, values = g.split(vocoder.layer_input(g, joined, lengths=lengths), *heads.widths)
    mask = None
    if lengths is not None:
        is_own = vocoder.own_rows(g, joined, lengths)
        mask = g.reshape(g.op("Where", is_own, g.constant(0), g.constant(-np.inf)), 0, 1, 1, -1)
    keys, values = by_head(g, keys, heads.size), by_head(g, values, heads.size)
    return attend(g, heads, queries, keys, values, mask)[0]


@dataclass(frozen=True)
class Lstm:
    """A bidirectional LSTM in ONNX's layout: forward first, with gates in the order i, o, f, c."""

    input_weight: Tensor  # [2, 4 * hidden, in]
    state_weight: Tensor  # [2, 4 * hidden, hidden]
    bias: Tensor  # [2, 8 * hidden]: the input's, and then the state's

    @classmethod
    def load(cls, weights: Weights, outputs: int, inputs: int) -> Lstm:
        hidden = outputs // 2
        return cls(
            weights.get("input_weight", 2, 4 * hidden, inputs),
            weights.get("state_weight", 2, 4 * hidden, hidden),
            weights.get("bias", 2, 8 * hidden),
        )


def lstm(g: Graph, x: Value, layer: Lstm, lengths: Value | None) -> Value:
    """Both directions' outputs, side by side."""
    _, _, inputs = layer.input_weight.shape
    units = layer.state_weight.shape[2]
    if own_ops.takes_lstm(g, units):
        name, width = layer.bias.name, 8 * units
        bias = derive(f"{name}.sum", (width,), lambda b: b.reshape(2, 2, -1).sum(1), layer.bias)
        weight = derive(f"{name}.input", (width, inputs), np.ravel, layer.input_weight)
        state = derive(f"{name}.state", (width, units), np.ravel, layer.state_weight)
        order = own_ops.lstm_order(units)
        gates = ops.linear(g, x, Linear(weight, bias).part(order, "by_unit", "dense"))
        return own_ops.lstm(g, gates, state.rows(order, "by_unit"), lengths)
    y = g.op(
        "LSTM",
        g.transpose(x, 1, 0, 2),
        *map(g.weight, (layer.input_weight, layer.state_weight, layer.bias)),
        lengths,
        direction="bidirectional",
        hidden_size=units,
    )
    return g.reshape(g.transpose(y, 2, 0, 1, 3), 0, 0, -1)


def load_conv(weights: Weights, outputs: int, inputs: int, kernel: int, dilation: int = 1) -> Conv:
    weight = weights.get("weight", outputs, inputs, kernel)
    return Conv.same(weight, weights.get("bias", outputs), dilation)


class StyleNorms:
    """All of a graph's norms whose gains and shifts come from the style, through one matmul."""

    def __init__(self) -> None:
        self._projections: list[Linear] = []

    def add(self, weights: Weights, channels: int, width: int | None = None) -> int:
        """The norm's index in `project`'s result. Channels from `channels` to `width` are zeros."""
        width = width or channels
        loaded = Linear.load(weights["fc"], 2 * channels, STYLE_WIDTH)

        def halves(values: Array, first_plus: float = 0) -> Array:
            result = np.zeros((2, width, values[0].size), np.float32)
            result[:, :channels] = values.reshape(2, channels, -1)
            result[0] += first_plus
            return result

        name, bias = loaded.weight.name, weights.get("fc.bias", 2 * channels)
        weight = derive(f"{name}.halves", (2 * width, STYLE_WIDTH), halves, loaded.weight)
        bias = derive(f"{name}.bias", (2 * width,), lambda values: halves(values, 1), bias)
        self._projections.append(Linear(weight, bias, "dense"))
        return len(self._projections) - 1

    def project(self, g: Graph, style: Value) -> list[AdaIn]:
        widths = [it.weight.shape[0] // 2 for it in self._projections for _ in range(2)]
        parts = g.split(ops.linear(g, style, Linear.join(*self._projections)), *widths)
        return [AdaIn(gain, shift) for gain, shift in zip(parts[::2], parts[1::2], strict=True)]


class StyledBlock:
    """The makers' `AdainResBlk1d`: two convolutions of kernel 3 beside a shortcut.

    Its input has `width` channels, of which those past `inputs` are zeros.
    """

    def __init__(
        self,
        weights: Weights,
        norms: StyleNorms,
        outputs: int,
        inputs: int,
        *,
        width: int | None = None,
        doubles: bool = False,
    ) -> None:
        width = width or inputs

        def widened(name: str, kernel: int) -> Tensor:
            return padded(weights.get(f"{name}.weight", outputs, inputs, kernel), 1, width)

        self._first_norm = norms.add(weights["norm1"], inputs, width)
        self._second_norm = norms.add(weights["norm2"], outputs)
        self._first = Conv.same(widened("conv1", 3), weights.get("conv1.bias", outputs))
        self._second = load_conv(weights["conv2"], outputs, outputs, 3)
        self._shortcut = Conv(widened("conv1x1", 1)) if inputs != outputs else None
        self._doubler = _Doubler(weights["pool"], inputs, width) if doubles else None

    def apply(self, g: Graph, x: Value, norms: Sequence[AdaIn], lengths: Value | None) -> Value:
        shortcut = vocoder.layer(g, x, self._shortcut, lengths=lengths) if self._shortcut else x
        norm = norms[self._first_norm]
        if self._doubler:
            x = vocoder.layer_input(
                g, x, norm=norm, activation=_LEAKY, lengths=lengths, channels=self._first.inputs
            )
            lengths = scaled(g, lengths, 2)
            x = vocoder.layer(g, self._doubler.apply(g, x), self._first, lengths=lengths)
            shortcut = _interleave(g, shortcut, shortcut, self._second.outputs)
        else:
            x = vocoder.layer(g, x, self._first, norm=norm, activation=_LEAKY, lengths=lengths)
        return vocoder.layer(
            g,
            x,
            self._second,
            norm=norms[self._second_norm],
            activation=_LEAKY,
            lengths=lengths,
            residuals=[shortcut],
            scale=2**-0.5,
        )


class _Doubler:
    """A depthwise transposed convolution of kernel 3 and stride 2."""

    def __init__(self, weights: Weights, channels: int, width: int) -> None:
        weight = padded(weights.get("weight", channels, 1, 3), 0, width)

        def tap(index: int) -> Tensor:
            return derive(f"{weight.name}.tap{index}", (width,), lambda w: w[:, 0, index], weight)

        self._taps = [tap(index) for index in range(3)]
        self._bias = padded(weights.get("bias", channels), 0, width)

    def apply(self, g: Graph, x: Value) -> Value:
        """Filler must be zeros, since each row meets the next."""
        following = g.op("Pad", g.slice(x, 1, None, axis=1), g.ints(0, 0, 0, 0, 1, 0))
        early, middle, late = map(g.weight, self._taps)
        odd = g.op("Add", g.op("Mul", x, late), g.op("Mul", following, early))
        doubled = _interleave(g, g.op("Mul", x, middle), odd, self._bias.size)
        return g.op("Add", doubled, g.weight(self._bias))


def _interleave(g: Graph, even: Value, odd: Value, channels: int) -> Value:
    return g.reshape(g.op("Concat", even, odd, axis=-1), 0, -1, channels)
