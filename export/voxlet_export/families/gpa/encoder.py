"""The audio encoder and its adapter: a clip's mel to rows of the decoder's prompt."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ops, transformer
from ...attention import Heads, Rotary
from ...footprint import Role
from ...graph import Graph
from ...ops import Linear, Norm
from ...source import Source
from ...transformer import Transformer
from ...variant import Variant
from ..whisper import conv_stem, load_layer
from .backbone import require

# The frames in 30 s, which is the longest clip that the model takes.
_FRAMES = 1500
_ROPE_BASE = 10000.0
_FP16_LIMIT = 64504.0
_MEL = {"sampling_rate": 16000, "n_fft": 400, "hop_length": 160}


class Encoder:
    def __init__(self, source: Source, decoder_width: int) -> None:
        config = source.settings("config.json")
        require(config, "use_rope", True)
        require(config, "adapter_type", "mlp")
        require(config, "mlp_adapter_act", "gelu")
        whisper = config.section("whisper_config")
        require(whisper, "activation_function", "gelu")
        features = source.settings("preprocessor_config.json", optional=True)
        for key, value in _MEL.items():
            require(features, key, value)

        weights = source.weights()["audio_encoder"]
        self._stem, self._bands = weights["whisper"], whisper.size("num_mel_bins")
        width, count = whisper.size("d_model"), whisper.size("encoder_attention_heads")
        layers = [
            load_layer(weights["whisper.layers"][index], width, whisper.size("encoder_ffn_dim"))
            for index in range(whisper.size("encoder_layers"))
        ]
        heads = Heads(count, count, width // count, wide_scores=True)
        final_norm = Norm.layer(weights["layer_norm"], width)
        self._model = Transformer(layers, final_norm, heads, "gelu", _FP16_LIMIT)

        self._merge = config.get("merge_factor") or 4
        merged = self._merge * width
        inner, _ = weights.shape("adapting.0.weight", assume=(2 * decoder_width, merged))
        self._adapter_entry = Linear.load(
            weights["adapting.0"], inner, merged, tolerance="sensitive"
        )
        self._adapter_exit = Linear.load(
            weights["adapting.2"], decoder_width, inner, tolerance="sensitive"
        )

    def model_config(self) -> dict[str, Any]:
        return {"mel_bands": self._bands, "max_frames": _FRAMES, "merge": self._merge}

    def graph(self, variant: Variant) -> Graph:
        """`merged` lists the frames that make up each row; one past the last is a blank frame."""
        model, heads = self._model, self._model.heads
        working = _FRAMES * (3 * model.layers[0].mlp.in_proj.weight.shape[0] + 10 * model.width)
        # Scores and their softmax in fp32, each the size of two 16-bit values.
        scores = 4 * heads.count * _FRAMES**2
        role = Role(
            "encoder", ("transcribe",), "half", working, score_values=scores, many_rows=True
        )
        g = Graph(role, variant)
        mel = g.from_host("mel", [1, "mel_frames", self._bands])
        positions = g.input("positions", [1, "frames"], np.int64)
        merged = g.input("merged", ["rows", self._merge], np.int64)
        g.vary("mel_frames", 1, _FRAMES, 2 * _FRAMES)
        g.vary("frames", 1, _FRAMES // 2, _FRAMES)
        g.vary("rows", 1, _FRAMES // 2 // self._merge, _FRAMES // self._merge)
        rotary = Rotary.build(_FRAMES, heads.size // 2, _ROPE_BASE, adjacent=True)

        x = conv_stem(g, self._stem, mel, self._bands, model.width)
        x = transformer.encode(g, model, x, lambda y: rotary.rotate(g, y, positions, heads.count))
        g.output("frames", x, [1, "frames", model.width], g.dtype)

        x = g.op("Concat", x, g.constant(np.zeros((1, 1, model.width))), axis=1)
        x = g.reshape(g.op("Gather", x, merged, axis=1), 1, -1, self._merge * model.width)
        x = ops.linear(g, ops.gelu(g, ops.linear(g, x, self._adapter_entry)), self._adapter_exit)
        g.to_host("rows", x, [1, "rows", self._adapter_exit.weight.shape[0]])
        return g
