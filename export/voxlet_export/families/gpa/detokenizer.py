"""BiCodec's detokenizer: ConvNeXt stacks at the token rate, then an upsampling generator."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ... import convolution, ops, own_ops
from ...errors import ExportError
from ...graph import Graph, Value
from ...ops import Linear, Norm
from ...tensors import Tensor, Weights, derive
from ...variant import Variant
from .codec import CONFIG, BiCodec
from .window import Signal

#: The most tokens that the runtime renders at once, which bounds the working memory.
_WINDOW = 96
#: On voxlet's own kernels, a run takes up to this many such windows, or more that are shorter.
_MAX_BATCH = 4
_KERNEL = 7
_DILATIONS = (1, 3, 9)
_RESAMPLER_BLOCKS = 2
# A resampler with a ratio of 1 has no weights, and adds three copies of its input.
_RESAMPLER_GAIN = 3.0
_EPSILON = 1e-6

Normalize = Callable[[Value], Value]


class Detokenizer:
    def __init__(self, codec: BiCodec) -> None:
        self._codec, self._weights = codec, codec.weights
        self._prenet, generator = codec.part("prenet"), codec.part("decoder")
        self._width = self._prenet.size("vocos_dim")
        self._voice_width = self._prenet.size("out_channels")
        self._blocks = self._prenet.size("vocos_num_layers")
        self._channels = generator.size("channels")

        ratios = self._prenet.get("sample_ratios", [1, 1])
        if any(ratio != 1 for ratio in ratios):
            raise ExportError(f"the prenet's sample_ratios in {CONFIG} are {ratios}, not all 1")
        self._resamplers = len(ratios)
        strides, kernels = generator["rates"], generator["kernel_sizes"]
        self._stages: list[tuple[int, int]] = list(zip(strides, kernels, strict=False))
        if any(kernel < stride or (kernel - stride) % 2 for stride, kernel in self._stages):
            raise ExportError(f"kernel_sizes in {CONFIG} must pass the rates by even numbers")

    def model_config(self) -> dict[str, Any]:
        return {
            "sample_rate": self._codec.config.size("sample_rate"),
            "token_samples": math.prod(stride for stride, _ in self._stages),
            "reach": self._reach(),
            "window": _WINDOW,
        }

    def _reach(self) -> int:
        """The tokens on each side that a token's audio depends on."""
        half = _KERNEL // 2
        reach = half
        for stride, kernel in reversed(self._stages):
            reach = math.ceil((reach + half * sum(_DILATIONS) + (kernel - stride) // 2) / stride)
        # The generator and each stack open with a convolution, and each block has one.
        return reach + half * (2 + self._blocks + self._resamplers * (1 + _RESAMPLER_BLOCKS))

    def _widest_signal(self) -> int:
        length, channels = _WINDOW + self._reach() // 4, self._channels
        widest = (_WINDOW + 2 * self._reach()) * self._prenet.size("vocos_intermediate_dim")
        for stride, _ in self._stages:
            length, channels = length * stride, channels // 2
            widest = max(widest, length * channels)
        return widest

    def graph(self, variant: Variant) -> Graph:
        """A window of `tokens`, with `reach` more on each side, to the audio of those between.

        `inside` is 1 for a token of the clip and 0 for filler beyond its ends. `voice` is the
        global tokens' digits, scaled to between -1 and 1.
        """
        role = convolution.codec_role("detokenizer", self._widest_signal())
        g = Graph(replace(role, max_batch=_MAX_BATCH, takes_int16=True), variant)
        streams = "streams" if self._takes_batches(g) else 1
        tokens = g.input("tokens", [streams, "window"], np.int64)
        mask = g.from_host("inside", [streams, "window", 1])
        g.vary("window", *(count + 2 * self._reach() for count in (1, _WINDOW, _WINDOW)))
        projection = self._voice_projection()
        digits = g.from_host("voice", [streams, projection.weight.shape[1]])
        voice = ops.linear(g, digits, projection)
        g.output("speaker_vector", voice, [streams, self._voice_width], g.dtype)

        embedded = g.op("Gather", g.weight(self._embeddings()), tokens)
        signal = self._run_prenet(Signal(g, embedded, self._reach(), mask, self._reach()), voice)
        g.output("features", signal.x, [streams, "features", self._voice_width], g.dtype)
        signal = self._generate(signal.holding(g.op("Add", signal.x, g.reshape(voice, 0, 1, -1))))
        g.to_host("audio", g.op("Tanh", signal.cropped(0)), [streams, "samples", 1])
        return g

    def _takes_batches(self, g: Graph) -> bool:
        return own_ops.takes_channels(g, self._width)

    def _embeddings(self) -> Tensor:
        """The codebook after the two projections that follow it."""
        config, weights = self._codec.part("quantizer"), self._weights
        narrow, wide = config.size("codebook_dim"), config.size("input_dim")
        codebook = weights.get("quantizer.codebook.weight", self._codec.semantic_count, narrow)
        return derive(
            f"{codebook.name}.projected",
            (codebook.shape[0], self._width),
            lambda codes, w1, b1, w2, b2: codes @ (w2 @ w1[..., 0]).T + (w2 @ b1 + b2),
            codebook,
            *_normed_conv(weights["quantizer.out_project"], wide, narrow, 1),
            *_affine(weights["prenet.linear_pre"], self._width, wide),
        )

    def _voice_projection(self) -> Linear:
        """Two projections as one: of each token's digits, then of all tokens, by channel."""
        weights, outputs = self._weights["speaker_encoder"], self._voice_width
        length, digits = self._codec.voice_length, len(self._codec.levels)
        latent = self._codec.part("speaker_encoder").size("latent_dim")
        first, first_bias = _affine(weights["quantizer.project_out"], latent, digits)
        second, second_bias = _affine(weights["project"], outputs, latent * length)
        weight = derive(
            f"{second.name}.folded",
            (outputs, length * digits),
            lambda w1, w2: w2.reshape(outputs, latent, length).transpose(0, 2, 1) @ w1,
            first,
            second,
        )
        bias = derive(
            f"{second_bias.name}.folded",
            (outputs,),
            lambda b1, w2, b2: w2 @ b1.repeat(length) + b2,
            first_bias,
            second,
            second_bias,
        )
        return Linear(weight, bias, "dense")

    def _run_prenet(self, signal: Signal, voice: Value) -> Signal:
        g, weights = signal.g, self._weights["prenet"]
        for index in range(self._resamplers):
            stack = weights["downsample"][index][1]
            norms = [self._plain_norm(g, norm) for norm in _norms(stack, _RESAMPLER_BLOCKS)]
            signal = signal.holding(g.op("Mul", signal.x, g.constant(_RESAMPLER_GAIN)))
            signal = self._stack(signal, stack, norms)
        stack = weights["vocos_backbone"]
        signal = self._stack(
            signal, stack, self._adaptive_norms(g, _norms(stack, self._blocks), voice)
        )
        projection = Linear(*_affine(weights["linear"], self._voice_width, self._width), "dense")
        signal = signal.per_position(lambda x: ops.linear(g, x, projection))
        bounded = self._prenet.get("use_tanh_at_final")
        return signal.holding(g.op("Tanh", signal.x)) if bounded else signal

    def _plain_norm(self, g: Graph, weights: Weights) -> Normalize:
        return partial(ops.norm, g, layer=Norm.layer(weights, self._width, _EPSILON))

    def _adaptive_norms(self, g: Graph, norms: list[Weights], voice: Value) -> list[Normalize]:
        """Layer norms whose scales and shifts come from the voice, all in one matmul."""
        width = self._width
        projections = [
            Linear(*_affine(norm[name], width, self._voice_width), "dense")
            for norm in norms
            for name in ("scale", "shift")
        ]
        shape = (0, 1, -1) if self._takes_batches(g) else (-1,)
        joined = g.reshape(ops.linear(g, voice, Linear.join(*projections)), *shape)
        starts = range(0, len(projections) * width, width)
        parts = [g.slice(joined, start, start + width, axis=-1) for start in starts]

        def normalize(scale: Value, shift: Value, x: Value) -> Value:
            return g.op("LayerNormalization", x, scale, shift, epsilon=_EPSILON)

        return [partial(normalize, *parts[at : at + 2]) for at in range(0, len(parts), 2)]

    def _stack(self, signal: Signal, weights: Weights, norms: list[Normalize]) -> Signal:
        width = self._width
        signal = signal.conv(*_affine(weights["embed"], width, width, _KERNEL))
        signal = signal.per_position(norms[0])
        for index, norm in enumerate(norms[1:]):
            signal = signal.plus(self._convnext(signal, weights["convnext"][index], norm))
        return signal.per_position(self._plain_norm(signal.g, weights["final_layer_norm"]))

    def _convnext(self, signal: Signal, weights: Weights, norm: Normalize) -> Signal:
        g, width, inner = signal.g, self._width, self._prenet.size("vocos_intermediate_dim")
        in_proj = Linear(*_affine(weights["pwconv1"], inner, width), "dense")
        weight, bias = (
            derive(
                f"{t.name}.gained",
                t.shape,
                lambda x, s: (x.T * s).T,
                t,
                weights.get("gamma", width),
            )
            for t in _affine(weights["pwconv2"], width, inner)
        )

        def mlp(x: Value) -> Value:
            x = ops.linear_gelu(g, norm(x), in_proj)
            return ops.linear(g, x, Linear(weight, bias, "dense"))

        mixed = signal.depthwise(*_affine(weights["dwconv"], width, 1, _KERNEL))
        return mixed.per_position(mlp)

    def _generate(self, signal: Signal) -> Signal:
        weights, channels = self._weights["decoder.model"], self._channels
        signal = signal.conv(*_normed_conv(weights[0], channels, self._voice_width, _KERNEL))
        for index, (stride, kernel) in enumerate(self._stages, start=1):
            stage = weights[index]["block"]
            alpha = _alpha(stage[0], channels)
            weight = _normed_weight(stage[1], channels, channels // 2, kernel)
            channels //= 2
            signal = signal.upsample(weight, stage[1].get("bias", channels), stride, alpha)
            for unit, dilation in enumerate(_DILATIONS, start=2):
                signal = _residual_unit(signal, stage[unit]["block"], channels, dilation)
        alpha = _alpha(weights[len(self._stages) + 1], channels)
        last = _normed_conv(weights[len(self._stages) + 2], 1, channels, _KERNEL)
        return signal.conv(*last, snake_before=alpha)


def _residual_unit(signal: Signal, weights: Weights, channels: int, dilation: int) -> Signal:
    before = _alpha(weights[0], channels)
    dilated = _normed_conv(weights[1], channels, channels, _KERNEL)
    early, late = convolution.snake_between(signal.g, _alpha(weights[2], channels))
    branch = signal.conv(*dilated, dilation=dilation, snake_before=before, snake_after=early)
    return signal.plus_pointwise(branch, *_normed_conv(weights[3], channels, channels, 1), late)


def _alpha(weights: Weights, channels: int) -> Tensor:
    return weights.get("alpha", 1, channels, 1)


def _norms(stack: Weights, blocks: int) -> list[Weights]:
    """A stack's opening norm, then each block's."""
    return [stack["norm"], *(stack["convnext"][index]["norm"] for index in range(blocks))]


def _affine(weights: Weights, *shape: int) -> tuple[Tensor, Tensor]:
    return weights.get("weight", *shape), weights.get("bias", shape[0])


def _normed_weight(weights: Weights, *shape: int) -> Tensor:
    return ops.weight_norm(weights.get("weight_g", shape[0], 1, 1), weights.get("weight_v", *shape))


def _normed_conv(weights: Weights, *shape: int) -> tuple[Tensor, Tensor]:
    return _normed_weight(weights, *shape), weights.get("bias", shape[0])
