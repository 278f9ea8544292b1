"""Fish Audio S2: a slow model that steps through frames, a fast one that fills them, a codec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ... import decoder, pth, tokenizer
from ...errors import ExportError
from ...family import Family
from ...footprint import CacheShape
from ...graph import Graph
from ...ops import Linear
from ...source import Source
from ...tensors import Tensor
from ...variant import Variant
from . import codec, frame, layers, random_configs

_NOTICE = """\
Built with Fish Audio.

This bundle is derived from {source}.

Fish Audio's S2 weights are under the Fish Audio Research License (LICENSE.md, where the checkpoint
has one). It allows research and non-commercial use only; commercial use, even inside a business,
needs a written licence from Fish Audio. Whoever passes this bundle on must include the licence and
this notice. voxlet's own licence does not cover the weights.

Changes: voxlet converted the weights to ONNX graphs. Tensors were joined and rearranged, the output
head was cut to the speech tokens, and values were rounded to the precision and quantization of each
variant that manifest.json lists. Nothing was trained.
"""


class Fish(Family):
    name = "fish"
    model_types = ("fish_qwen3_omni",)
    random_sizes = tuple(random_configs.SIZES)
    trained_dtype = "bf16"
    steps_per_second = {"speak": codec.SAMPLE_RATE / codec.FRAME_SAMPLES}

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        config = source.settings("config.json")
        slow, fast = config.section("text_config"), config.section("audio_decoder_config")
        if not slow.get("tie_word_embeddings", True):
            raise ExportError(f"{slow.file} unties the embeddings, which S2 models don't do")
        if fast.size("dim") != slow.size("dim"):
            raise ExportError("the slow and fast models of config.json differ in 'dim'")
        self._slow_config, self._fast_config = slow, fast
        self._codebooks, self._codes = fast.size("num_codebooks"), fast.size("vocab_size")
        if self._codebooks < 2 or self._codes < frame.CANDIDATES:
            raise ExportError(f"{fast.file} needs 2 codebooks of {frame.CANDIDATES} codes or more")
        self._max_len = min(slow.size("max_seq_len"), decoder.MAX_POSITIONS)

        if source.configs_only:
            self._end, self._first = map(config.size, ("eos_token_id", "semantic_start_token_id"))
        else:
            self._end, self._first = self._token_ids()
        self._weights = source.weights()
        self._slow = layers.load_language_model(self._weights["text_model.model"], slow, "matrix")
        # Only a random checkpoint has `codec_sizes`; a real one's are read from its tensors.
        assumed = codec.Sizes(**config.get("codec_sizes", {}))
        self._codec = codec.FishCodec(
            source.weights("codec.pth", pth.read), self._codebooks, assumed
        )

    def _token_ids(self) -> tuple[int, int]:
        """Of the end of speech and of the first semantic token."""
        ids = tokenizer.TokenIds(tokenizer.load(self.source))
        semantic = [ids[f"<|semantic:{code}|>"] for code in range(self._codes)]
        if semantic != list(range(semantic[0], semantic[0] + self._codes)):
            raise ExportError("the tokenizer's semantic tokens don't have consecutive ids")
        if max(ids["<|im_end|>"], semantic[-1]) >= self._slow_config.size("vocab_size"):
            raise ExportError("the tokenizer has ids beyond the 'vocab_size' of config.json")
        return ids["<|im_end|>"], semantic[0]

    @property
    def _end_code(self) -> int:
        """The first code of a frame whose slow token is the end of speech."""
        return min(max(self._end - self._first, 0), self._codes - 1)

    def graphs(self, variant: Variant) -> Iterator[Graph]:
        g = decoder.new_decoder(self._slow, variant, ("speak",))
        yield decoder.add_decoder(g, self._slow, layers.rotary(self._slow_config, self._max_len))
        speech = [*range(self._first, self._first + self._codes), self._end]
        head = Linear(self.tables()["tokens"].rows(speech, "speech"), None, "sensitive")
        yield frame.frame_graph(head, self._fast_model(), variant)
        yield self._codec.features(variant).g
        yield self._codec.quantizer(variant).g
        yield self._codec.decoder(variant).g

    def _fast_model(self) -> frame.FastModel:
        weights, config = self._weights["audio_decoder"], self._fast_config
        shape = (self._codes, self._slow.width)
        embeddings = weights.get("embeddings.weight", *shape)
        return frame.FastModel(
            body=layers.load_language_model(weights, config, "sensitive"),
            rotary=layers.rotary(config, self._codebooks),
            embeddings=embeddings.rows([*range(self._codes), self._end_code], "with_end"),
            head=Linear.load(weights["output"], *shape, bias=False, tolerance="sensitive"),
            codebooks=self._codebooks,
        )

    def cache(self) -> CacheShape:
        # Each stream holds the codec's state twice: the old is read while the new is written.
        states = 2 * self._codec.decoder(Variant()).state_values
        return decoder.cache_shape(
            self._slow, needed_len=4096, min_len=256, max_len=self._max_len, context_values=states
        )

    def tables(self) -> dict[str, Tensor]:
        get, width = self._weights.get, self._slow.width
        tokens, codes = self._slow_config.size("vocab_size"), self._codebooks * self._codes
        return {
            "tokens": get("text_model.model.embeddings.weight", tokens, width),
            "codes": get("audio_decoder.codebook_embeddings.weight", codes, width),
        }

    def files(self) -> dict[str, bytes]:
        return {
            "tokenizer.json": tokenizer.encode(tokenizer.load(self.source)),
            "NOTICE.txt": _NOTICE.format(source=Path(self.source.name).name).encode(),
        }

    def model_config(self) -> dict[str, Any]:
        return {
            "vocabulary": {
                "end": self._end,
                "end_code": self._end_code,
                "first_semantic": self._first,
                "codebooks": self._codebooks,
                "codes": self._codes,
            },
            "codec": {
                "sample_rate": codec.SAMPLE_RATE,
                "frame_samples": codec.FRAME_SAMPLES,
                "codebook_sizes": self._codec.codebook_sizes,
                "features": self._codec.features(Variant()).model_config(),
                "quantizer": self._codec.quantizer(Variant()).model_config(),
                "decoder": self._codec.decoder(Variant()).model_config(),
            },
        }

    @classmethod
    def write_random_configs(cls, folder: Path, size: str) -> None:
        random_configs.write(folder, size)

    def write_random_weights(self, path: Path, tensors: Sequence[Tensor]) -> None:
        if path.suffix == ".pth":
            pth.write(path, tensors)
        else:
            super().write_random_weights(path, tensors)
