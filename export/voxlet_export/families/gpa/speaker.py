"""BiCodec's speaker encoder: an ECAPA-TDNN, a perceiver, and a finite scalar quantizer."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import attention, ops
from ...attention import Heads
from ...footprint import Role
from ...graph import Graph, Value
from ...ops import Linear, Norm
from ...tensors import Weights, derive
from ...variant import Variant
from .codec import BiCodec

_DILATIONS = (2, 3, 4)
_HEAD_SIZE = 64
# No config states these. They size a model whose weights are absent.
_CHANNELS, _GROUPS, _SQUEEZED, _HEADS, _PERCEIVER_LAYERS = 512, 8, 128, 8, 2


class SpeakerEncoder:
    def __init__(self, codec: BiCodec) -> None:
        self._codec, self._weights = codec, codec.weights["speaker_encoder"]
        self._mel = codec.part("mel_params")
        self._bands = self._mel.size("num_mels")
        self._width = codec.part("speaker_encoder").size("latent_dim")
        hop = codec.config.size("latent_hop_length")
        samples = int(codec.config.size("sample_rate") * codec.config["ref_segment_duration"])
        self._samples = samples // hop * hop
        first = "speaker_encoder.layer1.conv.weight"
        self._channels = self._weights.shape(first, assume=(_CHANNELS, self._bands, 5))[0]

    def model_config(self) -> dict[str, Any]:
        mel = self._mel
        return {
            "samples": self._samples,
            "normalize": bool(self._codec.config["volume_normalize"]),
            "voice_length": self._codec.voice_length,
            "levels": self._codec.levels,
            "mel": {
                "rate": mel.size("sample_rate"),
                "n_fft": mel.size("n_fft"),
                "window": mel.size("win_length"),
                "hop": mel.size("hop_length"),
                "bands": self._bands,
                "low_hz": mel["mel_fmin"],
                "high_hz": mel.get("mel_fmax") or mel.size("sample_rate") // 2,
            },
        }

    def graph(self, variant: Variant) -> Graph:
        """A mel to each global token's digits, which are centred on 0 and not yet rounded."""
        frames, codec = 1 + self._samples // self._mel.size("hop_length"), self._codec
        role = Role("speaker", ("speak",), "full", 12 * frames * self._channels, on_host=True)
        g = Graph(role, variant)
        context = self._ecapa_tdnn(g, g.from_host("mel", [1, self._bands, frames]))
        latents = self._perceive(g, *context)
        g.to_host("latents", latents, [1, codec.voice_length, self._width])

        levels = np.array(codec.levels)
        projection = _dense(self._weights["quantizer.project_in"], len(levels), self._width)
        half_range, offset = (levels - 1) * 1.001 / 2, np.where(levels % 2, 0, 0.5)
        shift = g.constant(np.arctanh(offset / half_range))
        x = g.op("Tanh", g.op("Add", ops.linear(g, latents, projection), shift))
        x = g.op("Sub", g.op("Mul", x, g.constant(half_range)), g.constant(offset))
        g.to_host("digits", x, [1, codec.voice_length, len(levels)])
        return g

    def _ecapa_tdnn(self, g: Graph, mel: Value) -> tuple[Value, int]:
        """The ECAPA-TDNN's features `[1, frames, width]`, and their width."""
        weights, channels = self._weights["speaker_encoder"], self._channels
        x = _unit(g, mel, weights["layer1.conv"], weights["layer1.bn"], channels, self._bands, 5)
        layers = []
        for index, dilation in enumerate(_DILATIONS, start=2):
            block = weights[f"layer{index}.se_res2block"]
            x = g.op("Add", x, _res2_block(g, x, block, channels, dilation))
            layers.append(x)
        stacked = len(layers) * channels
        width = weights.shape("conv.weight", assume=(stacked, stacked, 1))[0]
        x = _conv(g, g.op("Concat", *layers, axis=1), weights["conv"], width, stacked, 1)
        return g.transpose(g.op("Relu", x), 0, 2, 1), width

    def _perceive(self, g: Graph, features: Value, features_width: int) -> Value:
        weights, width = self._weights["perceiver_sampler"], self._width
        context = ops.linear(g, features, _dense(weights["proj_context"], width, features_width))
        x = g.weight(weights.get("latents", self._codec.voice_length, width))
        x = g.reshape(x, 1, -1, width)
        index = 0
        while index < _PERCEIVER_LAYERS or weights.has(
            f"layers.{index}.0.to_q.weight", assume=False
        ):
            x = g.op("Add", x, _cross_attend(g, x, context, weights["layers"][index][0], width))
            x = g.op("Add", x, _geglu(g, x, weights["layers"][index][1], width))
            index += 1
        return ops.norm(g, x, Norm(weights.get("norm.gamma", width), None, 1e-24))


def _dense(weights: Weights, outputs: int, inputs: int, *, bias: bool = True) -> Linear:
    return Linear.load(weights, outputs, inputs, bias=bias, tolerance="dense")


def _conv(
    g: Graph, x: Value, weights: Weights, outputs: int, inputs: int, kernel: int, dilation: int = 1
) -> Value:
    weight, bias = weights.get("weight", outputs, inputs, kernel), weights.get("bias", outputs)
    pads = [dilation * (kernel // 2)] * 2
    return g.op("Conv", x, g.weight(weight), g.weight(bias), pads=pads, dilations=[dilation])


def _unit(
    g: Graph,
    x: Value,
    conv: Weights,
    norm: Weights,
    outputs: int,
    inputs: int,
    kernel: int,
    dilation: int = 1,
) -> Value:
    """A convolution, a ReLU and a batch norm."""
    x = g.op("Relu", _conv(g, x, conv, outputs, inputs, kernel, dilation))
    gain, bias, mean, variance = (
        norm.get(name, outputs) for name in ("weight", "bias", "running_mean", "running_var")
    )
    shape = (outputs, 1)
    scale = derive(
        f"{gain.name}.scale", (outputs,), lambda w, v: w / np.sqrt(v + 1e-5), gain, variance
    )
    shift = derive(f"{bias.name}.shift", shape, lambda b, m, s: b - m * s, bias, mean, scale)
    return g.op("Add", g.op("Mul", x, g.reshape(g.weight(scale), *shape)), g.weight(shift))


def _res2_block(g: Graph, x: Value, weights: Weights, channels: int, dilation: int) -> Value:
    x = _unit(g, x, weights["0.conv"], weights["0.bn"], channels, channels, 1)
    width = weights.shape("1.convs.0.bias", assume=(channels // _GROUPS,))[0]
    *groups, untouched = g.split(x, *[width] * (channels // width), axis=1)
    results: list[Value] = []
    for index, group in enumerate(groups):
        conv, norm = weights["1.convs"][index], weights["1.bns"][index]
        y = g.op("Add", results[-1], group) if results else group
        results.append(_unit(g, y, conv, norm, width, width, 3, dilation))
    x = g.op("Concat", *results, untouched, axis=1)
    x = _unit(g, x, weights["2.conv"], weights["2.bn"], channels, channels, 1)

    squeezed = weights.shape("3.linear1.weight", assume=(_SQUEEZED, channels))[0]
    gate = g.op("ReduceMean", x, g.ints(2), keepdims=0)
    gate = g.op("Relu", ops.linear(g, gate, _dense(weights["3.linear1"], squeezed, channels)))
    gate = g.op("Sigmoid", ops.linear(g, gate, _dense(weights["3.linear2"], channels, squeezed)))
    return g.op("Mul", x, g.reshape(gate, 1, channels, 1))


def _cross_attend(g: Graph, x: Value, context: Value, weights: Weights, width: int) -> Value:
    """The latents attend to themselves and to the context."""
    inner = weights.shape("to_q.weight", assume=(_HEADS * _HEAD_SIZE, width))[0]
    heads = Heads(inner // _HEAD_SIZE, inner // _HEAD_SIZE, _HEAD_SIZE)
    queries = ops.linear(g, x, _dense(weights["to_q"], inner, width, bias=False))
    seen = g.op("Concat", x, context, axis=1)
    joined = ops.linear(g, seen, _dense(weights["to_kv"], 2 * inner, width, bias=False))
    keys, values = (attention.by_head(g, y, heads.size) for y in g.split(joined, inner, inner))
    mixed, _ = attention.attend(g, heads, queries, keys, values)
    return ops.linear(g, mixed, _dense(weights["to_out"], width, inner, bias=False))


def _geglu(g: Graph, x: Value, weights: Weights, width: int) -> Value:
    inner = weights.shape("2.weight", assume=(width, 8 * width // 3))[1]
    factor, gate = g.split(ops.linear(g, x, _dense(weights[0], 2 * inner, width)), inner, inner)
    return ops.linear(g, g.op("Mul", factor, ops.gelu(g, gate)), _dense(weights[2], width, inner))
