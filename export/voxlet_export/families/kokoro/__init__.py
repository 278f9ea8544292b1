"""Kokoro-82M (https://github.com/hexgrad/kokoro), from the weights in the hub's ONNX graph.

That graph takes one sentence, hides its durations, lacks the makers' noise and is 1.5 times too
loud. So it is built again here, from their code, as three graphs. Between those, the runtime
repeats each phoneme for its frames, and makes the harmonic source from the pitch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ...errors import ExportError
from ...family import Family
from ...graph import Graph
from ...source import Source
from ...tensors import Tensor
from ...variant import Variant
from . import checkpoint, lexicons, random_configs, voices
from .generator import Vocoder
from .prosody import Prosody
from .sizes import MAX_FRAMES, MAX_SENTENCES, MAX_TOKENS, SYMBOLS, Sizes
from .text import Text


class Kokoro(Family):
    name = "kokoro"
    model_types = ("style_text_to_speech_2",)
    random_sizes = tuple(random_configs.SIZES)
    trained_dtype = "fp32"
    steps_per_second = {"speak": 0}

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        sizes = Sizes.read(source.settings("config.json"))
        weights = source.weights(checkpoint.FILE, checkpoint.read)
        self._text = Text(sizes, weights)
        self._prosody = Prosody(sizes, weights["predictor"])
        self._vocoder = Vocoder(sizes, weights["decoder"])

    def graphs(self, variant: Variant) -> Iterator[Graph]:
        for part in (self._text, self._prosody, self._vocoder):
            yield part.graph(variant)

    def files(self) -> dict[str, bytes]:
        named = {f"{name}.bin": content for name, content in self._voices.items()}
        return named | lexicons.files(self.source)

    def model_config(self) -> dict[str, Any]:
        symbols = self.source.settings("tokenizer.json").section("model").section("vocab")
        if not all(len(s) == 1 and symbols[s] in range(SYMBOLS) for s in symbols):
            raise ExportError(f"{symbols.file} should give single characters ids below {SYMBOLS}")
        return {
            # Id 0 is the pad, whatever stands for it.
            "symbols": {symbol: value for symbol, value in symbols.items() if value},
            "voices": list(self._voices),
            "max_tokens": MAX_TOKENS,
            "max_frames": MAX_FRAMES,
            "max_sentences": MAX_SENTENCES,
            "harmonics": self._vocoder.harmonics.read().ravel().tolist(),
            "source_bias": self._vocoder.source_bias.read().item(),
        }

    @cached_property
    def _voices(self) -> dict[str, bytes]:
        return voices.load(self.source)

    @classmethod
    def write_random_configs(cls, folder: Path, size: str) -> None:
        random_configs.write(folder, size, cls.model_types[0])

    def write_random_weights(self, path: Path, tensors: Sequence[Tensor]) -> None:
        checkpoint.write(path, [random_configs.lively(tensor) for tensor in tensors])
