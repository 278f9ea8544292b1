"""BiCodec's files, which its speaker encoder and its detokenizer share."""

from __future__ import annotations

import math

import yaml

from ...errors import ExportError
from ...source import Settings, Source
from ...tensors import Weights
from .backbone import require

CONFIG = "spark_tokenizer_model/config.yaml"
_WEIGHTS = "spark_tokenizer_model/model.safetensors"

#: Spark-TTS's values, for those that the top level of the config leaves out.
DEFAULTS = {
    "sample_rate": 16000,
    "ref_segment_duration": 6,
    "latent_hop_length": 320,
    "volume_normalize": True,
}


class BiCodec:
    def __init__(self, source: Source) -> None:
        try:
            values = yaml.safe_load(source.path(CONFIG).read_bytes())
        except yaml.YAMLError as error:
            raise ExportError(f"{CONFIG} of {source.name} is not valid YAML: {error}") from error
        self._source = source
        self.config = Settings(CONFIG, DEFAULTS | Settings(CONFIG, values))
        speaker = self.part("speaker_encoder")
        require(speaker, "fsq_num_quantizers", 1)
        #: A voice is `voice_length` global tokens, each a number with one digit for each level.
        self.levels: list[int] = speaker["fsq_levels"]
        self.voice_length = speaker.size("token_num")
        self.global_count = math.prod(self.levels)
        self.semantic_count = self.part("quantizer").size("codebook_size")

    @property
    def weights(self) -> Weights:
        return self._source.weights(_WEIGHTS)

    def part(self, name: str) -> Settings:
        return self.config.section("audio_tokenizer").section(name)
