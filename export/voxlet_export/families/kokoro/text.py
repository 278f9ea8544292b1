"""The graph `text`: from phonemes to their durations, and to the features that frames repeat."""

from __future__ import annotations

import numpy as np

from ... import ops, vocoder
from ...attention import Heads
from ...footprint import Role
from ...graph import Graph, Value
from ...ops import Linear, Norm
from ...tensors import Tensor, Weights, derive, zeros
from ...variant import Variant
from .layers import Lstm, StyleNorms, attention, begin_graph, load_conv, lstm, positions
from .sizes import MAX_SENTENCES, MAX_TOKENS, STYLE_WIDTH, SYMBOLS, Sizes

#: A phoneme's duration in frames is the sum of this many sigmoids.
_DURATION_LOGITS = 50
_DEPTH = 3
_ALBERT_EPSILON = 1e-12


def _linear(weights: Weights, outputs: int, inputs: int) -> Linear:
    """Never quantized: a duration is rounded, so a small error can add a whole frame."""
    return Linear.load(weights, outputs, inputs, tolerance="dense")


class _Albert:
    """PL-BERT: one transformer layer, which is run many times."""

    def __init__(self, sizes: Sizes, weights: Weights) -> None:
        narrow, width, heads = sizes.albert_embedding, sizes.albert_width, sizes.albert_heads
        self._heads, self._runs = Heads(heads, heads, width // heads), sizes.albert_layers
        tables = weights["embeddings"]
        self._symbols = tables.get("word_embeddings.weight", SYMBOLS, narrow)
        by_position = tables.get("position_embeddings.weight", MAX_TOKENS, narrow)
        by_type = tables.get("token_type_embeddings.weight", 2, narrow)
        self._positions = derive(
            by_position.name, by_position.shape, lambda p, t: p + t[0], by_position, by_type
        )
        self._embedding_norm = Norm.layer(tables["LayerNorm"], narrow, _ALBERT_EPSILON)
        self._widening = _linear(weights["encoder.embedding_hidden_mapping_in"], width, narrow)

        layer = weights["encoder.albert_layer_groups.0.albert_layers.0"]
        *parts, self._mixer = (
            _linear(layer["attention"][name], width, width)
            for name in ("query", "key", "value", "dense")
        )
        self._joined = Linear.join(*parts)
        self._attention_norm = Norm.layer(layer["attention.LayerNorm"], width, _ALBERT_EPSILON)
        self._up = _linear(layer["ffn"], sizes.albert_inner, width)
        self._down = _linear(layer["ffn_output"], width, sizes.albert_inner)
        self._last_norm = Norm.layer(layer["full_layer_layer_norm"], width, _ALBERT_EPSILON)

    def apply(self, g: Graph, tokens: Value, lengths: Value | None) -> Value:
        places = g.op("Gather", g.weight(self._positions), positions(g, tokens))
        x = g.op("Add", g.op("Gather", g.weight(self._symbols), tokens), places)
        x = ops.linear(g, ops.norm(g, x, self._embedding_norm), self._widening)
        for _ in range(self._runs):
            mixed = attention(g, self._heads, ops.linear(g, x, self._joined), lengths)
            _, x = ops.add_and_norm(g, x, mixed, self._mixer, self._attention_norm)
            inner = ops.tanh_gelu(g, ops.linear(g, x, self._up))
            _, x = ops.add_and_norm(g, x, inner, self._down, self._last_norm)
        return x


class _PhonemeEncoder:
    """The makers' `TextEncoder`, whose result the vocoder speaks."""

    def __init__(self, width: int, weights: Weights) -> None:
        self._symbols = weights.get("embedding.weight", SYMBOLS, width)
        self._layers = [
            (
                load_conv(layer[0], width, width, 5),
                Norm(layer.get("1.gamma", width), layer.get("1.beta", width), 1e-5),
            )
            for layer in (weights["cnn"][index] for index in range(_DEPTH))
        ]
        self._lstm = Lstm.load(weights["lstm"], width, width)

    def apply(self, g: Graph, tokens: Value, lengths: Value | None) -> Value:
        x = g.op("Gather", g.weight(self._symbols), tokens)
        for conv, norm in self._layers:
            x = g.op(
                "LeakyRelu",
                ops.norm(g, vocoder.layer(g, x, conv, lengths=lengths), norm),
                alpha=0.2,
            )
        return lstm(g, x, self._lstm, lengths)


class Text:
    def __init__(self, sizes: Sizes, weights: Weights) -> None:
        self._sizes, width = sizes, sizes.width
        self._albert = _Albert(sizes, weights["bert"])
        self._projection = _linear(weights["bert_encoder"], width, sizes.albert_width)
        self._phonemes = _PhonemeEncoder(width, weights["text_encoder"])

        layers, styled = weights["predictor.text_encoder.lstms"], width + STYLE_WIDTH
        self._lstms = [Lstm.load(layers[2 * index], width, styled) for index in range(_DEPTH)]
        self._norms = StyleNorms()
        for index in range(_DEPTH):
            self._norms.add(layers[2 * index + 1], width)
        self._plain_norm = Norm(Tensor.of("ones", np.ones(width, np.float32)), zeros(width), 1e-5)
        self._duration_lstm = Lstm.load(weights["predictor.lstm"], width, styled)
        head = weights["predictor.duration_proj.linear_layer"]
        self._durations = _linear(head, _DURATION_LOGITS, width)

    def graph(self, variant: Variant) -> Graph:
        """`prosody` is for the graph of that name, and `phonemes` for the vocoder."""
        sizes = self._sizes
        scores = 3 * sizes.albert_heads * MAX_TOKENS**2
        inner = MAX_TOKENS * sizes.albert_inner
        working, spared = scores + 6 * inner, scores + 3 * inner
        role = Role(
            "text", ("speak",), "half", working, window_values=spared, max_batch=MAX_SENTENCES
        )
        g, lengths, style = begin_graph(role, variant)
        g.vary("tokens", 3, MAX_TOKENS // 4, MAX_TOKENS)
        dims = ["sentences", "tokens"]
        tokens = g.input("tokens", dims, np.int32)

        first_row = g.op("Mul", positions(g, tokens), g.constant(0, np.int64))
        style_rows = g.op("Gather", g.reshape(style, 0, 1, -1), first_row, axis=1)
        x = ops.linear(g, self._albert.apply(g, tokens, lengths), self._projection)
        for layer, norm in zip(self._lstms, self._norms.project(g, style), strict=True):
            x = lstm(g, g.op("Concat", x, style_rows, axis=-1), layer, lengths)
            gain, shift = (g.reshape(value, 0, 1, -1) for value in (norm.gain, norm.shift))
            x = g.op("Add", g.op("Mul", ops.norm(g, x, self._plain_norm), gain), shift)
        x = g.op("Concat", x, style_rows, axis=-1)
        logits = ops.linear(g, lstm(g, x, self._duration_lstm, lengths), self._durations)

        g.to_host("duration_logits", logits, [*dims, _DURATION_LOGITS])
        g.to_host("prosody", x, [*dims, sizes.width + STYLE_WIDTH])
        g.to_host("phonemes", self._phonemes.apply(g, tokens, lengths), [*dims, sizes.width])
        return g
