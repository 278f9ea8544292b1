"""GPA-v1.5: a Qwen2 decoder, with a Whisper-like encoder for audio in and BiCodec for audio out.

The model is described at https://github.com/AutoArk/GPA.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ... import decoder
from ...family import Family
from ...footprint import CacheShape, Task
from ...graph import Graph
from ...ops import Linear
from ...source import Source
from ...tensors import Tensor
from ...variant import Variant
from . import random_configs
from .backbone import Backbone
from .codec import BiCodec
from .detokenizer import Detokenizer
from .encoder import Encoder
from .speaker import SpeakerEncoder
from .vocabulary import Vocabulary

# What Transformers samples with when `generation_config.json` doesn't say.
_SAMPLING = {"top_k": 50, "top_p": 1.0}


class Gpa(Family):
    name = "gpa"
    model_types = ("arkasr",)
    random_sizes = tuple(random_configs.SIZES)
    trained_dtype = "bf16"
    steps_per_second = {"transcribe": 5.0, "speak": 50.0}

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        config = source.settings("config.json")
        self._codec = BiCodec(source)
        self._vocabulary = Vocabulary(source, self._codec)
        self._backbone = Backbone(config, source.weights())
        self._encoder = Encoder(source, self._backbone.model.width)
        self._speaker = SpeakerEncoder(self._codec)
        self._detokenizer = Detokenizer(self._codec)

    def graphs(self, variant: Variant) -> Iterator[Graph]:
        yield self._encoder.graph(variant)
        model = self._backbone.model
        g = decoder.new_decoder(model, variant, ("transcribe", "speak"))
        yield decoder.add_decoder(g, model, self._backbone.rotary)
        text_ids, speech_ids = self._vocabulary.head_ids()
        yield self._head("text_head", text_ids, variant, "transcribe")
        yield self._head("speech_head", speech_ids, variant, "speak")
        yield self._speaker.graph(variant)
        yield self._detokenizer.graph(variant)

    def _head(self, name: str, ids: list[int], variant: Variant, task: Task) -> Graph:
        rows = Linear(self._backbone.head.rows(ids, name), None, "sensitive")
        return decoder.head_graph(name, rows, variant, task)

    def cache(self) -> CacheShape:
        return decoder.cache_shape(
            self._backbone.model, needed_len=2048, min_len=64, max_len=self._backbone.positions
        )

    def tables(self) -> dict[str, Tensor]:
        return {"tokens": self._backbone.embeddings}

    def files(self) -> dict[str, bytes]:
        return {"tokenizer.json": self._vocabulary.tokenizer_file()}

    def model_config(self) -> dict[str, Any]:
        generation = self.source.settings("generation_config.json", optional=True)
        return {
            **_SAMPLING,
            **{key: generation[key] for key in _SAMPLING if generation.get(key) is not None},
            "tokens": self._vocabulary.model_config(),
            "encoder": self._encoder.model_config(),
            "speaker": self._speaker.model_config(),
            "detokenizer": self._detokenizer.model_config(),
        }

    @classmethod
    def write_random_configs(cls, folder: Path, size: str) -> None:
        random_configs.write(folder, random_configs.SIZES[size])
