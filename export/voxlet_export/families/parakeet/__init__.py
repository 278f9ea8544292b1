"""Parakeet TDT, from a checkpoint in Transformers' layout.

It is a FastConformer encoder (https://arxiv.org/abs/2305.05084) under a token-and-duration
transducer (https://arxiv.org/abs/2304.06795).
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ... import tokenizer
from ...errors import ExportError
from ...family import Family
from ...graph import Graph
from ...source import Settings, Source
from ...tensors import Tensor
from ...variant import Variant
from . import random_configs
from .encoder import MAX_FRAMES, WINDOW_FRAMES, Encoder
from .transducer import Transducer

#: No file of a checkpoint lists its languages. These are from the model card of v3.
_LANGUAGES = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
#: Only the multilingual vocabulary has this token.
_MULTILINGUAL_TOKEN = "<|predict_lang|>"
#: The settings that the graphs and `src/families/parakeet/features.rs` take for granted.
_FIXED_ENCODER = {
    "hidden_act": "silu",
    "subsampling_factor": 8,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}
_FIXED_FEATURES = {
    "sampling_rate": 16_000,
    "n_fft": 512,
    "win_length": 400,
    "hop_length": 160,
    "preemphasis": 0.97,
}


def _require(settings: Settings, fixed: dict[str, Any]) -> None:
    for key, value in fixed.items():
        if (found := settings.get(key, value)) != value:
            raise ExportError(f"{key!r} of {settings.file} is {found!r}; only {value!r} is built")


class Parakeet(Family):
    name = "parakeet"
    model_types = ("parakeet_tdt",)
    random_sizes = tuple(random_configs.SIZES)
    trained_dtype = "fp32"
    steps_per_second = {"transcribe": 6.0}

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._config = source.settings("config.json")
        encoder = self._config.section("encoder_config")
        _require(self._config, {"hidden_act": "relu"})
        _require(encoder, _FIXED_ENCODER)
        processor = source.settings("processor_config.json", optional=True)
        if "feature_extractor" in processor:
            _require(processor.section("feature_extractor"), _FIXED_FEATURES)
        self._transducer = Transducer(self._config, source.weights())
        self._encoder = Encoder(encoder, source.weights(), self._transducer.width)

    def graphs(self, variant: Variant) -> Iterator[Graph]:
        yield self._encoder.graph(variant)
        yield self._transducer.graph(variant)

    def tables(self) -> dict[str, Tensor]:
        return {"tokens": self._transducer.embedding}

    def files(self) -> dict[str, bytes]:
        return {"tokenizer.json": tokenizer.encode(tokenizer.load(self.source))}

    def model_config(self) -> dict[str, Any]:
        ids = tokenizer.TokenIds(tokenizer.load(self.source))
        return {
            "mel_bands": self._encoder.bands,
            "window_frames": WINDOW_FRAMES,
            "max_frames": MAX_FRAMES,
            "reach": self._encoder.reach,
            "blank": self._transducer.blank,
            "durations": self._transducer.durations,
            "max_tokens_per_frame": self._config.size("max_symbols_per_step"),
            "languages": _LANGUAGES.split() if _MULTILINGUAL_TOKEN in ids else [],
        }

    @classmethod
    def write_random_configs(cls, folder: Path, size: str) -> None:
        config, vocabulary = random_configs.build(size, _MULTILINGUAL_TOKEN)
        (folder / "config.json").write_text(json.dumps(config, indent=1))
        (folder / "tokenizer.json").write_bytes(tokenizer.encode(vocabulary))

    def write_random_weights(self, path: Path, tensors: Sequence[Tensor]) -> None:
        super().write_random_weights(
            path, [random_configs.lively(t, self._transducer.blank) for t in tensors]
        )
