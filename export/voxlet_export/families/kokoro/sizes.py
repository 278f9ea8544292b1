"""The model's dimensions, and the limits of one run."""

from __future__ import annotations

from dataclasses import dataclass, fields

from ...source import Settings

#: Positions in ALBERT's table: 510 phonemes between two pads.
MAX_TOKENS = 512
#: Frames of 25 ms in one sentence, and in all the rows of a batch that the vocoder takes.
MAX_FRAMES = 1280
#: Sentences in one batch.
MAX_SENTENCES = 8
#: Half of a voice's row. One half drives the vocoder, and the other the durations and the pitch.
STYLE_WIDTH = 128
SYMBOLS = 178


@dataclass(frozen=True)
class Sizes:
    """The hub's `config.json` states none, so the defaults are those of Kokoro-82M."""

    width: int = 512
    albert_embedding: int = 128
    albert_width: int = 768
    albert_heads: int = 12
    albert_inner: int = 2048
    albert_layers: int = 12
    decoder_width: int = 1024
    decoder_text_width: int = 64

    @classmethod
    def read(cls, config: Settings) -> Sizes:
        return cls(**{it.name: config.size(it.name) for it in fields(cls) if it.name in config})
