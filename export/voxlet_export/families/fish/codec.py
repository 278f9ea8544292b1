"""The codec, 44.1 kHz audio to codes and back, as streaming graphs."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from ... import convolution, integer_conv, ops
from ...attention import Heads
from ...footprint import Role
from ...graph import Graph, Value
from ...ops import Linear, Norm
from ...tensors import Tensor, Weights, derive, stack
from ...transformer import Layer, Transformer
from ...variant import Variant
from .layers import load_layer, scaled
from .stream import StreamingGraph

# The checkpoint has no config for its codec, and no tensor's shape states these.
SAMPLE_RATE = 44_100
_ENCODER_STRIDES = (2, 4, 8, 8)
_DECODER_STRIDES = (8, 8, 4, 2)
_HALVINGS = 2
_DILATIONS = (1, 3, 9)
_KERNEL = 7
_HEAD_SIZE = 64
_ENCODER_WINDOW, _QUANTIZER_WINDOW = 512, 128
FRAME_SAMPLES = math.prod(_ENCODER_STRIDES) * 2**_HALVINGS

#: The most frames that the runtime gives each graph at once, which bounds its working memory.
_FEATURES_HOP, _QUANTIZER_HOP, _DECODER_HOP = 32, 64, 16
#: The quantizer's memory beside its transformer's, in copies of its widest signal.
_SIGNAL_COPIES = 20
#: The copies of the features' widest signal that the arena keeps but can't reuse, since each
#: dilation's input is a few rows longer than the last.
_OUTGROWN = 6


@dataclass(frozen=True)
class Sizes:
    """What is assumed while the file is absent. The defaults are S2-Pro's."""

    encoder_width: int = 64
    latent_width: int = 1024
    decoder_width: int = 1536
    mlp_width: int = 3072
    encoder_layers: int = 4
    quantizer_layers: int = 8
    semantic_codes: int = 4096
    residual_codes: int = 1024
    code_width: int = 8


@dataclass(frozen=True)
class _Codebook:
    rows: Tensor  # [codes, code width]
    in_proj: tuple[Tensor, Tensor]
    out_proj: tuple[Tensor, Tensor]


class FishCodec:
    def __init__(self, weights: Weights, codebooks: int, assumed: Sizes) -> None:
        self._weights, self._assumed = weights, assumed

        def width(name: str, assume: int) -> int:
            return weights.shape(f"{name}.conv.bias", assume=(assume,))[0]

        self._encoder_width = width("encoder.block.0", assumed.encoder_width)
        self._latent = width("quantizer.downsample.0.0", assumed.latent_width)
        self._decoder_width = width("decoder.model.0", assumed.decoder_width)
        semantic = weights["quantizer.semantic_quantizer.quantizers.0"]
        residual = weights["quantizer.quantizer.quantizers"]
        self._books = [
            self._codebook(semantic, assumed.semantic_codes),
            *(self._codebook(residual[i], assumed.residual_codes) for i in range(codebooks - 1)),
        ]

    @property
    def codebook_sizes(self) -> list[int]:
        return [book.rows.shape[0] for book in self._books]

    def features(self, variant: Variant) -> StreamingGraph:
        """The encoder's first half: `audio [1, samples, 1]`, in whole frames, to `features`.

        It has four fifths of the encoder's arithmetic and a tenth of its weights.
        """
        weights, width = self._weights["encoder.block"], self._encoder_width
        widest = _FEATURES_HOP * FRAME_SAMPLES * width
        role = convolution.codec_role("codec_features", widest)
        g = Graph(replace(role, working_values=role.working_values + _OUTGROWN * widest), variant)
        s = StreamingGraph(g, _FEATURES_HOP, rate=FRAME_SAMPLES)

        x = g.from_host("audio", [1, s.vary("samples"), 1])
        x = s.conv(x, *_normed(weights[0], width, 1, _KERNEL))
        for index, stride in enumerate(_ENCODER_STRIDES, 1):
            block = weights[index]["block"]
            for unit, dilation in enumerate(_DILATIONS):
                x = _residual_unit(s, block[unit], x, width, dilation)
            alpha = _alpha(block[3], width)
            x = s.down(x, *_normed(block[4], 2 * width, width, 2 * stride), stride, alpha)
            width *= 2
        g.to_host("features", x, [1, "rows", width])
        return s

    def quantizer(self, variant: Variant) -> StreamingGraph:
        """The encoder's second half: `features` to `codes [1, frames, codebooks]`.

        Only a new voice needs it, so it gives way to the CPU where the GPU lacks room for its
        weights (350 MiB at 16 bits). That is why it has none of voxlet's own operators.
        """
        weights, rate = self._weights["encoder.block"], 2**_HALVINGS
        width = self._encoder_width << len(_ENCODER_STRIDES)
        layers = self._assumed.encoder_layers
        working = (_SIGNAL_COPIES + 4 * layers) * (_QUANTIZER_HOP * rate + _ENCODER_WINDOW) * width
        role = Role("codec_quantizer", ("speak",), "half", working, on_host=True, gpu_if_room=True)
        g = Graph(
            replace(role, many_rows=True), replace(variant, quantize="none", attention="fused")
        )
        s = StreamingGraph(g, _QUANTIZER_HOP, rate=rate)

        x = g.from_host("features", [1, s.vary("rows"), width])
        model = self._transformer(weights["4.block.5"], width, layers)
        x, alpha = s.transformer(x, model, _ENCODER_WINDOW), _alpha(weights[5], width)
        x = s.conv(x, *_normed(weights[6], self._latent, width, 3), snake_before=alpha)

        width = self._latent
        for index in range(_HALVINGS):
            stage = self._weights["quantizer.downsample"][index]
            x = _conv_next(s, stage[1], s.down(x, *_plain(stage[0], width, width, 2), 2), width)
        latent = self._quantizer_transformer(s, "pre_module", x)
        g.to_host("latent", latent, [1, "frames", width])
        codes = self._quantize(g, g.widen(latent))
        g.output("codes", codes, [1, "frames", len(self._books)], np.int64)
        return s

    def decoder(self, variant: Variant) -> StreamingGraph:
        """`codes [1, frames, codebooks]`, each inside its codebook, to `audio [1, samples, 1]`."""
        last_width = self._decoder_width >> len(_DECODER_STRIDES)
        widest = _DECODER_HOP * FRAME_SAMPLES * last_width
        role = convolution.codec_role("codec_decoder", widest)
        g = Graph(replace(role, takes_int16=True), variant)
        s = StreamingGraph(g, _DECODER_HOP, rate=1)

        width = self._latent
        codes = g.input("codes", [1, s.vary("frames"), len(self._books)], np.int32)
        x = self._dequantize(g, codes)
        x = self._quantizer_transformer(s, "post_module", x)
        g.to_host("latent", x, [1, "frames", width])
        for index in range(_HALVINGS):
            stage = self._weights["quantizer.upsample"][index]
            x = _conv_next(s, stage[1], s.up(x, *_plain(stage[0], width, width, 2), 2), width)

        weights, width = self._weights["decoder.model"], self._decoder_width
        x = s.conv(x, *_normed(weights[0], width, self._latent, _KERNEL))
        for index, stride in enumerate(_DECODER_STRIDES, 1):
            block = weights[index]["block"]
            alpha = _alpha(block[0], width)
            upsample = _normed(block[1], width, width // 2, 2 * stride, transposed=True)
            x = s.up(x, *upsample, stride, alpha)
            width //= 2
            for unit, dilation in enumerate(_DILATIONS, 2):
                x = _residual_unit(s, block[unit], x, width, dilation)
        alpha = _alpha(weights[5], width)
        x = s.conv(x, *_normed(weights[6], 1, width, _KERNEL), snake_before=alpha)
        g.output("audio", g.op("Tanh", g.widen(x)), [1, "samples", 1], np.float32)
        return s

    def _codebook(self, weights: Weights, assumed_codes: int) -> _Codebook:
        shape = weights.shape("codebook.weight", assume=(assumed_codes, self._assumed.code_width))

        def projection(weights: Weights, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
            gain = weights.get("weight_g", outputs, 1, 1)
            weight = ops.weight_norm(gain, weights.get("weight_v", outputs, inputs, 1))
            matrix = derive(f"{weight.name}.matrix", (inputs, outputs), np.transpose, weight)
            return matrix, weights.get("bias", outputs)

        return _Codebook(
            weights.get("codebook.weight", *shape),
            projection(weights["in_proj"], shape[1], self._latent),
            projection(weights["out_proj"], self._latent, shape[1]),
        )

    def _quantize(self, g: Graph, residual: Value) -> Value:
        """Residual vector quantization, in fp32, since one near miss changes all the later codes.

        Each codebook picks the row nearest in angle to the residual that the earlier ones left.
        """

        def weight(tensor: Tensor) -> Value:
            return g.weight(tensor, np.float32)

        def project(x: Value, projection: tuple[Tensor, Tensor]) -> Value:
            matrix, bias = map(weight, projection)
            return g.op("Add", g.op("MatMul", x, matrix), bias)

        codes = []
        for book in self._books:
            rows = book.rows
            directions = derive(
                f"{rows.name}.directions",
                rows.shape[::-1],
                lambda raw: raw.T / np.maximum(np.linalg.norm(raw, axis=1), 1e-12),
                rows,
            )
            query = project(residual, book.in_proj)
            nearness = g.op("MatMul", query, weight(directions))
            codes.append(g.op_n(2, "TopK", nearness, g.ints(1), axis=2)[1])
            if book is not self._books[-1]:
                row = g.op("Gather", weight(rows), g.reshape(codes[-1], 1, -1))
                residual = g.op("Sub", residual, project(row, book.out_proj))
        return g.op("Concat", *codes, axis=2)

    def _dequantize(self, g: Graph, codes: Value) -> Value:
        """The sum over the codebooks, as one look-up and one matmul."""
        books = stack("codebooks", *(book.rows for book in self._books))
        matrices, biases = zip(*(book.out_proj for book in self._books), strict=True)
        matrix = stack("codebooks.exit", *matrices)
        bias = derive("codebooks.bias", (self._latent,), lambda *each: np.sum(each, 0), *biases)
        starts = g.constant([0, *itertools.accumulate(self.codebook_sizes[:-1])], np.int32)
        rows = g.reshape(g.op("Gather", g.weight(books), g.op("Add", codes, starts)), 0, 0, -1)
        if integer_conv.runs(g):
            # The stock matmul sums a single row in another order, which a join would show.
            weight = derive(matrix.name, matrix.shape[::-1], np.transpose, matrix)
            return ops.linear(g, rows, Linear(weight, bias, "dense"))
        return g.op("Add", g.op("MatMul", rows, g.weight(matrix)), g.weight(bias))

    def _quantizer_transformer(self, s: StreamingGraph, name: str, x: Value) -> Value:
        weights = self._weights["quantizer"][name]
        model = self._transformer(weights, self._latent, self._assumed.quantizer_layers)
        return s.transformer(x, model, _QUANTIZER_WINDOW)

    def _transformer(self, weights: Weights, width: int, assumed_layers: int) -> Transformer:
        heads = Heads(width // _HEAD_SIZE, width // _HEAD_SIZE, _HEAD_SIZE, wide_scores=True)
        epsilon = 1e-5

        def layer(weights: Weights) -> Layer:
            assumed = (self._assumed.mlp_width, width)
            mlp_width = weights.shape("feed_forward.w1.weight", assume=assumed)[0]
            plain = load_layer(weights, width, mlp_width, heads, epsilon, "dense")
            attention, mlp = (
                replace(block, out_proj=scaled(block.out_proj, weights.get(f"{name}.gamma", width)))
                for block, name in (
                    (plain.attention, "attention_layer_scale"),
                    (plain.mlp, "ffn_layer_scale"),
                )
            )
            return Layer(attention, mlp)

        def exists(index: int) -> bool:
            return weights.has(f"layers.{index}.ffn_norm.weight", assume=index < assumed_layers)

        indices = [0, *itertools.takewhile(exists, itertools.count(1))]
        layers = [layer(weights["layers"][index]) for index in indices]
        return Transformer(layers, Norm.rms(weights["norm"], width, epsilon), heads, "swiglu")


def _plain(weights: Weights, *shape: int) -> tuple[Tensor, Tensor]:
    return weights.get("conv.weight", *shape), weights.get("conv.bias", shape[0])


def _normed(weights: Weights, *shape: int, transposed: bool = False) -> tuple[Tensor, Tensor]:
    parts = weights["conv.parametrizations.weight"]
    weight = ops.weight_norm(parts.get("original0", shape[0], 1, 1), parts.get("original1", *shape))
    return weight, weights.get("conv.bias", shape[1] if transposed else shape[0])


def _alpha(weights: Weights, width: int) -> Tensor:
    return weights.get("alpha", 1, width, 1)


def _residual_unit(
    s: StreamingGraph, weights: Weights, x: Value, width: int, dilation: int
) -> Value:
    block = weights["block"]
    before, dilated = _alpha(block[0], width), _normed(block[1], width, width, _KERNEL)
    early, late = convolution.snake_between(s.g, _alpha(block[2], width))
    y = s.conv(x, *dilated, dilation=dilation, snake_before=before, snake_after=early)
    pointwise = _normed(block[3], width, width, 1)
    return convolution.conv(s.g, convolution.Input(y, late), *pointwise, residual=x)


def _conv_next(s: StreamingGraph, weights: Weights, x: Value, width: int) -> Value:
    g = s.g
    inner = weights.shape("pwconv1.bias", assume=(4 * width,))[0]
    widen = Linear.load(weights["pwconv1"], inner, width, tolerance="dense")
    narrow = Linear.load(weights["pwconv2"], width, inner, tolerance="dense")
    y = s.depthwise(x, *_plain(weights["dwconv"], width, 1, _KERNEL))
    y = ops.linear_gelu(g, ops.norm(g, y, Norm.layer(weights["norm"], width, 1e-6)), widen)
    return g.op("Add", x, ops.linear(g, y, scaled(narrow, weights.get("gamma", width))))
