"""Whisper, from a checkpoint in Transformers' layout (https://arxiv.org/abs/2212.04356)."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import attention, convolution, decoder, ops, own_ops, tokenizer, transformer
from ..attention import Heads
from ..family import Family
from ..footprint import CacheShape, Role, Task
from ..graph import Graph, Value
from ..ops import Linear, Norm
from ..source import Source
from ..tensors import Tensor, Weights
from ..transformer import Block, Layer, Transformer
from ..variant import DTYPES, Variant

_TASKS: tuple[Task, ...] = ("transcribe",)
_SMALLEST_MULTILINGUAL_VOCABULARY = 51865
#: The last logits, which hold those of the end token, the controls and the timestamps.
_TAIL = 1792
#: CUDA's `TopK` has a quicker kernel for rows up to this long.
_BLOCK = 256

# Width, encoder layers, decoder layers, mel bands, ordinary tokens.
_RANDOM_SIZES = {
    "tiny": (128, 2, 2, 80, 300),
    "tiny-v3": (128, 2, 2, 128, 300),  # with large-v3's mel bands
    "tiny-turbo": (128, 2, 4, 128, 300),  # and with large-v3-turbo's decoder layers
    "small": (768, 12, 12, 80, 50353),
    "full": (1280, 32, 4, 128, 50354),  # large-v3-turbo
}


def load_layer(weights: Weights, width: int, mlp_width: int, *, cross: bool = False) -> Layer:
    """A layer of Whisper's encoder, or with `cross` of its decoder."""

    def attention_block(name: str, *projections: str) -> Block:
        in_proj = Linear.join(*(_projection(weights[name], which, width) for which in projections))
        norm = Norm.layer(weights[f"{name}_layer_norm"], width)
        return Block(norm, in_proj, _projection(weights[name], "out", width))

    return Layer(
        attention=attention_block("self_attn", "q", "k", "v"),
        cross_attention=attention_block("encoder_attn", "q") if cross else None,
        mlp=Block(
            Norm.layer(weights["final_layer_norm"], width),
            Linear.load(weights["fc1"], mlp_width, width),
            Linear.load(weights["fc2"], width, mlp_width),
        ),
    )


def conv_stem(g: Graph, weights: Weights, mel: Value, bands: int, width: int) -> Value:
    """`[1, frames, bands]` to `[1, frames / 2, width]`."""
    x = mel
    for name, channels, stride in (("conv1", bands, 1), ("conv2", width, 2)):
        kernel = weights[name].get("weight", width, channels, 3)
        blank = g.constant(np.zeros((1, 1, channels)))
        x = g.op("Concat", blank, x, blank, axis=1)
        x = convolution.conv(g, x, kernel, weights[name].get("bias", width), stride=stride)
        x = ops.gelu(g, x)
    return x


def _projection(weights: Weights, which: str, width: int) -> Linear:
    return Linear.load(weights[f"{which}_proj"], width, width, bias=which != "k")


def _transposed(g: Graph, context: str) -> bool:
    """The CPU multiplies a query by keys twice as fast when their frames lie along rows."""
    return context == "key" and g.variant.device == "cpu"


def _at_positions(g: Graph, x: Value, indices: Value, width: int) -> Value:
    """The rows of `x [any, any, width]` at `indices`, which count across its first two axes."""
    return g.op("Gather", g.reshape(x, -1, width), indices)


def _with_best_text_token(g: Graph, tokens: int) -> Graph:
    """Add the outputs that spare greedy decoding the `logits`; `whisper/scores.rs` reads them.

    In the names that bundles fix, `word` means a text token. `word_bias` masks every other token,
    and `word_mass` is the text tokens' total probability as a multiple of the best one's.
    """
    (logits,), blocks, tail = g.nodes.outputs, tokens // _BLOCK, min(tokens, _TAIL)
    bias = g.input("word_bias", [1, blocks * _BLOCK], np.float32)
    text_logits = g.op("Add", g.slice(logits, 0, blocks * _BLOCK, axis=1), bias)
    peaks, places = g.op_n(2, "TopK", g.reshape(text_logits, 0, blocks, _BLOCK), g.ints(1), axis=2)
    best, block = g.op_n(2, "TopK", g.reshape(peaks, 0, blocks), g.ints(1), axis=1)
    ids = g.op("Add", g.reshape(places, 0, blocks), g.ints(*range(0, blocks * _BLOCK, _BLOCK)))
    mass = g.op("ReduceSum", g.op("Exp", g.op("Sub", text_logits, best)), g.ints(1))
    g.output("best_word", g.op("GatherElements", ids, block, axis=1), ["batch", 1], np.int64)
    # The host's memory is slow to read, so no node reads an output that is always fetched.
    g.output("best_logit", g.op("Identity", best), ["batch", 1], np.float32)
    g.output("word_mass", mass, ["batch", 1], np.float32)
    g.output("tail", g.slice(logits, tokens - tail, tokens, axis=1), ["batch", tail], np.float32)
    return g


class Whisper(Family):
    name = "whisper"
    model_types = ("whisper",)
    random_sizes = tuple(_RANDOM_SIZES)
    trained_dtype = "fp16"
    steps_per_second = {"transcribe": 5.0}

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._config = source.settings("config.json")
        self._generation = source.settings("generation_config.json", optional=True)
        self._width = self._config.size("d_model")
        self._frames = self._config.size("max_source_positions")
        self._root = source.weights()
        nested = self._root.has("model.encoder.conv1.weight", assume=True)
        self._weights = self._root["model"] if nested else self._root
        self._encoder, self._decoder = self._transformer("encoder"), self._transformer("decoder")

    def _transformer(self, side: str) -> Transformer:
        weights, width = self._weights[side], self._width
        heads = self._config.size(f"{side}_attention_heads")
        mlp_width = self._config.size(f"{side}_ffn_dim")
        layers = [
            load_layer(weights["layers"][index], width, mlp_width, cross=side == "decoder")
            for index in range(self._config.size(f"{side}_layers"))
        ]
        final_norm = Norm.layer(weights["layer_norm"], width)
        return Transformer(layers, final_norm, Heads(heads, heads, width // heads), "gelu")

    def graphs(self, variant: Variant) -> Iterator[Graph]:
        yield self._encoder_graph(variant)
        yield self._decoder_graph(variant)
        rows = self.tables()["tokens"]
        if self._root.has("proj_out.weight", assume=False):
            rows = self._root.get("proj_out.weight", *rows.shape)
        head = decoder.head_graph("head", Linear(rows, None, "sensitive"), variant, "transcribe")
        yield _with_best_text_token(head, rows.shape[0])

    def _context_dims(self, g: Graph, name: str, batch: int | str) -> list[int | str]:
        heads = self._decoder.heads
        last = (heads.size, self._frames) if _transposed(g, name) else (self._frames, heads.size)
        return [batch, heads.count, *last]

    def _encoder_graph(self, variant: Variant) -> Graph:
        """A window's mel to the keys and values that each decoder layer attends to."""
        model, weights, width = self._encoder, self._weights["encoder"], self._width
        working = self._frames * (4 * self._config.size("encoder_ffn_dim") + 24 * width)
        scores = 2 * model.heads.count * self._frames**2
        role = Role(
            "encoder",
            _TASKS,
            "half",
            working,
            score_values=scores,
            feeds_decoder=True,
            many_rows=True,
        )
        g = Graph(role, variant)
        g.vary("mel_frames", *[2 * self._frames] * 3)

        bands = self._config.size("num_mel_bins")
        mel = g.transpose(g.from_host("mel", [1, bands, "mel_frames"]), 0, 2, 1)
        x = conv_stem(g, weights, mel, bands, width)
        x = g.op("Add", x, g.weight(weights.get("embed_positions.weight", self._frames, width)))
        x = transformer.encode(g, model, x)

        decoder_dtype = DTYPES[variant.dtype]
        for index in range(len(self._decoder.layers)):
            cross = self._weights["decoder.layers"][index]["encoder_attn"]
            for name, which in (("key", "k"), ("value", "v")):
                y = ops.linear(g, x, _projection(cross, which, width))
                y = attention.by_head(g, y, self._decoder.heads.size)
                y = g.transpose(y, 0, 1, 3, 2) if _transposed(g, name) else y
                y = y if g.dtype == decoder_dtype else g.cast(y, decoder_dtype)
                g.output(
                    f"context.{name}.{index}", y, self._context_dims(g, name, 1), decoder_dtype
                )
        return g

    def _decoder_graph(self, variant: Variant) -> Graph:
        model = self._decoder
        g = decoder.new_decoder(model, variant, _TASKS)
        aligning = {layer for layer, _ in self._alignment_heads()}
        # A context takes as long to read as all the weights do. So on the CPU the queries of a
        # window's beams are gathered and read it together; see `src/runtime/contexts.rs`.
        # The unquantized math form doesn't, since the standard form is made from it.
        may_be_lowered = (variant.attention, variant.quantize) == ("math", "none")
        shares = variant.device == "cpu" and not may_be_lowered
        rows, length = ("contexts", "readers") if shares else ("batch", "length")
        if shares:
            readers = g.input("readers", [rows, length], np.int64)
            places = g.input("places", ["batch", "length"], np.int64)

        # Never in ONNX Runtime's fused kernels: for one query the math form is faster, and word
        # timestamps are made from its weights.
        def cross_attend(index: int, queries: Value) -> Value:
            keys, values = (
                g.input(f"context.{name}.{index}", self._context_dims(g, name, rows), g.dtype)
                for name in ("key", "value")
            )
            if own_ops.takes_heads(g, model.heads.size):
                outputs = 1 + (index in aligning)
                mixed, *weights = g.op_n(outputs, "voxlet.CrossAttention", queries, keys, values)
            else:
                used = _at_positions(g, queries, readers, model.width) if shares else queries
                mixed, *weights = attention.attend(
                    g, model.heads, used, keys, values, transposed_keys=_transposed(g, "key")
                )
            if index in aligning:
                dims = (rows, model.heads.count, length, self._frames)
                g.output(f"alignment.{index}", weights[0], dims, g.dtype)
            return _at_positions(g, mixed, places, model.width) if shares else mixed

        return decoder.add_decoder(g, model, None, cross_attend)

    def _alignment_heads(self) -> list[tuple[int, int]]:
        """The heads that follow the audio in time: those listed, or else the upper layers'."""
        layers, heads = len(self._decoder.layers), self._decoder.heads.count
        # A distilled model may still list its teacher's layers.
        listed = self._generation.get("alignment_heads") or []
        listed = [(layer, head) for layer, head in listed if layer < layers and head < heads]
        return listed or [(i, head) for i in range(layers // 2, layers) for head in range(heads)]

    def cache(self) -> CacheShape:
        positions = self._config.size("max_target_positions")
        context = 2 * len(self._decoder.layers) * self._frames * self._width
        return decoder.cache_shape(
            self._decoder,
            needed_len=positions,
            min_len=8,
            max_len=positions,
            context_values=context,
        )

    def tables(self) -> dict[str, Tensor]:
        weights, size = self._weights["decoder"], self._config.size
        return {
            "tokens": weights.get("embed_tokens.weight", size("vocab_size"), self._width),
            "positions": weights.get(
                "embed_positions.weight", size("max_target_positions"), self._width
            ),
        }

    def files(self) -> dict[str, bytes]:
        return {"tokenizer.json": tokenizer.encode(tokenizer.load(self.source))}

    def model_config(self) -> dict[str, Any]:
        ids = tokenizer.TokenIds(tokenizer.load(self.source))
        start, translate = ids["<|startoftranscript|>"], ids["<|translate|>"]
        large = self._config.size("vocab_size") >= _SMALLEST_MULTILINGUAL_VOCABULARY
        languages = {token[2:-2]: id_ for token, id_ in ids.items() if start < id_ < translate}

        def listed(key: str) -> list[int]:
            return self._generation.get(key) or self._config.get(key) or []

        return {
            "mel_bands": self._config.size("num_mel_bins"),
            "frames": self._frames,
            "languages": languages if self._generation.get("is_multilingual", large) else {},
            "language": self._language(languages),
            "task": self._generation.get("task"),
            "tokens": {
                "end": ids["<|endoftext|>"],
                "start": start,
                "translate": translate,
                "transcribe": ids["<|transcribe|>"],
                "previous": ids["<|startofprev|>"],
                "no_speech": ids.get("<|nocaptions|>") or ids["<|nospeech|>"],
                "no_timestamps": ids["<|notimestamps|>"],
            },
            "suppress": listed("suppress_tokens"),
            "tail": min(self._config.size("vocab_size"), _TAIL),
            "alignment_heads": self._alignment_heads(),
        }

    def _language(self, languages: dict[str, int]) -> str | None:
        """The language that a fine-tune is set to, by name, code or forced token."""
        if isinstance(named := self._generation.get("language"), str):
            return named
        # Not those of `config.json`, which force English even in OpenAI's multilingual models.
        forced = [token for _, token in self._generation.get("forced_decoder_ids") or []]
        return next((code for code, token in languages.items() if token in forced), None)

    @classmethod
    def write_random_configs(cls, folder: Path, size: str) -> None:
        width, encoder_layers, decoder_layers, bands, ordinary_tokens = _RANDOM_SIZES[size]
        controls = "endoftext startoftranscript en de es translate transcribe startoflm startofprev"
        names = [*controls.split(), "nospeech", "notimestamps"]
        names += [f"{index / 50:.2f}" for index in range(1501)]
        config = {
            "model_type": "whisper",
            "d_model": width,
            "num_mel_bins": bands,
            "vocab_size": ordinary_tokens + len(names),
            "max_source_positions": 1500,
            "max_target_positions": 448,
        }
        for side, layers in (("encoder", encoder_layers), ("decoder", decoder_layers)):
            config[f"{side}_layers"] = layers
            config[f"{side}_attention_heads"] = width // 64
            config[f"{side}_ffn_dim"] = 4 * width
        vocabulary = tokenizer.synthetic(ordinary_tokens, (f"<|{name}|>" for name in names))
        (folder / "config.json").write_text(json.dumps(config, indent=1))
        (folder / "generation_config.json").write_text(json.dumps({"is_multilingual": True}))
        (folder / "tokenizer.json").write_bytes(tokenizer.encode(vocabulary))
