"""pyannote's segmentation 3.0: learned band-pass filters, two convolutions and four LSTM layers."""

from __future__ import annotations

import numpy as np

from ... import ops
from ...graph import Graph, Value
from ...ops import Linear
from ...tensors import Array, Tensor, Weights, derive
from ...variant import Variant
from .batches import role

#: A window is 10 s at 16 kHz.
SAMPLES, FRAMES = 160_000, 589
#: The samples between two frames, and the one that the first frame is centred on.
FRAME_STEP, FIRST_CENTRE = 270, 495
#: The LSTM takes a step for each frame, so a GPU needs this many windows at once to have work.
MAX_WINDOWS = 32
#: Nobody, each of three voices alone, and then the pairs AB, AC and BC.
_CLASSES = 7
_FILTERS, _TAPS, _STRIDE = 80, 251, 10
_CHANNELS, _HIDDEN, _LSTM_LAYERS = 60, 128, 4
#: The least lower edge and width of a filter's band, and its highest upper edge, in Hz.
_LEAST_HZ, _HIGHEST_HZ = 50, 8000


def graph(weights: Weights, variant: Variant) -> Graph:
    """Windows of samples in ±1, to each frame's probability of each class."""
    # The filters' outputs and their magnitudes, which are in fp32, and smaller signals.
    working = 6 * _FILTERS * SAMPLES // _STRIDE
    g = Graph(role("segmenter", working, MAX_WINDOWS), variant)
    g.vary("windows", 1, MAX_WINDOWS, MAX_WINDOWS)

    x = _features(g, g.input("samples", ["windows", SAMPLES], np.float32), weights["sincnet"])
    x = g.transpose(g.narrow(x), 2, 0, 1)
    for layer in range(_LSTM_LAYERS):
        x = _lstm(g, x, weights["lstm"], layer, 2 * _HIDDEN if layer else _CHANNELS)
    x = g.transpose(x, 1, 0, 2)
    for layer, inputs in enumerate((2 * _HIDDEN, _HIDDEN)):
        linear = Linear.load(weights["linear"][layer], _HIDDEN, inputs, tolerance="dense")
        x = g.op("LeakyRelu", ops.linear(g, x, linear))
    x = ops.linear(g, x, Linear.load(weights["classifier"], _CLASSES, _HIDDEN, tolerance="dense"))
    classes = g.op("Softmax", g.widen(x), axis=-1)
    g.output("classes", classes, ["windows", FRAMES, _CLASSES], np.float32)
    return g


def _features(g: Graph, samples: Value, weights: Weights) -> Value:
    """`[windows, channels, frames]`, in fp32: its norms see variances from 2e-9 to 19,000."""

    def parameters(weights: Weights, *shape: int) -> list[Value]:
        tensors = weights.get("weight", *shape), weights.get("bias", shape[0])
        return [g.weight(tensor, np.float32) for tensor in tensors]

    def pool(x: Value, stage: int, channels: int) -> Value:
        x = g.op("MaxPool", x, kernel_shape=[3], strides=[3])
        norm = parameters(weights["norm1d"][stage], channels)
        return g.op("LeakyRelu", g.op("InstanceNormalization", x, *norm))

    x = g.reshape(samples, 0, 1, SAMPLES)
    x = g.op("InstanceNormalization", x, *parameters(weights["wav_norm1d"], 1))
    # With each phase of the stride as a channel, a kernel meets dense rows, which is much faster.
    phases = g.transpose(g.reshape(x, 0, -1, _STRIDE), 0, 2, 1)
    filters = g.weight(_filters(weights["conv1d.0.filterbank"]), np.float32)
    x = pool(g.op("Abs", g.op("Conv", phases, filters)), 0, _FILTERS)
    for stage, inputs in ((1, _FILTERS), (2, _CHANNELS)):
        x = g.op("Conv", x, *parameters(weights["conv1d"][stage], _CHANNELS, inputs, 5))
        x = pool(x, stage, _CHANNELS)
    return x


def _filters(weights: Weights) -> Tensor:
    """An even and an odd filter for each learned band, as `[filters, phases, taps of a phase]`."""
    taps = -(-_TAPS // _STRIDE)

    def build(low: Array, width: Array, radians: Array, window: Array) -> Array:
        low = _LEAST_HZ + np.abs(low)
        high = np.minimum(low + _LEAST_HZ + np.abs(width), _HIGHEST_HZ)
        scale = window / (radians * (high - low))
        even = scale * (np.sin(high * radians) - np.sin(low * radians))
        odd = scale * (np.cos(low * radians) - np.cos(high * radians))
        one = np.ones_like(low)
        whole = np.block([[even, one, even[:, ::-1]], [odd, 0 * one, -odd[:, ::-1]]])
        padded = np.pad(whole, [(0, 0), (0, taps * _STRIDE - _TAPS)])
        return padded.reshape(_FILTERS, taps, _STRIDE).transpose(0, 2, 1)

    bands = (weights.get(name, _FILTERS // 2, 1) for name in ("low_hz_", "band_hz_"))
    halves = weights.get("n_", 1, _TAPS // 2), weights.get("window_", _TAPS // 2)
    return derive(f"{weights.prefix}filters", (_FILTERS, _STRIDE, taps), build, *bands, *halves)


def _lstm(g: Graph, x: Value, weights: Weights, layer: int, inputs: int) -> Value:
    """`[frames, windows, inputs]` to both directions' outputs, side by side."""

    def reorder(*parts: Array) -> Array:
        # PyTorch's gates are input, forget, cell and output. ONNX has the output second.
        return np.stack([part.reshape(4, -1)[[0, 3, 1, 2]] for part in parts])

    def both_ways(names: list[str], *row: int) -> Value:
        parts = [
            weights.get(f"{name}_l{layer}{way}", 4 * _HIDDEN, *row)
            for way in ("", "_reverse")
            for name in names
        ]
        shape = (2, len(names) * 4 * _HIDDEN, *row)
        return g.weight(derive(f"{parts[0].name}.both", shape, reorder, *parts))

    matrices = both_ways(["weight_ih"], inputs), both_ways(["weight_hh"], _HIDDEN)
    biases = both_ways(["bias_ih", "bias_hh"])
    y = g.op("LSTM", x, *matrices, biases, hidden_size=_HIDDEN, direction="bidirectional")
    return g.reshape(g.transpose(y, 0, 2, 1, 3), 0, 0, 2 * _HIDDEN)
