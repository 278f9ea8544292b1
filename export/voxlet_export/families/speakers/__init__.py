"""The two models that tell who spoke when, from a folder that holds both published files.

pyannote's segmentation 3.0 (https://arxiv.org/abs/2310.13025) finds where each voice of a short
window speaks, and CAM++ (https://arxiv.org/abs/2303.00332) says whose voice a piece of speech is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ... import pth
from ...family import Family
from ...graph import Graph
from ...source import SPEAKER_EMBEDDER, Source
from ...variant import Variant
from . import embedder, segmenter

_SEGMENTER = "pytorch_model.bin"

_CREDITS = b"""\
segmenter: pyannote/segmentation-3.0, Copyright (c) 2023 CNRS, under the MIT licence.
  https://huggingface.co/pyannote/segmentation-3.0
embedder: CAM++ of the 3D-Speaker project, Alibaba Group, under the Apache License 2.0.
  https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced
"""


class Speakers(Family):
    name = "speakers"
    trained_dtype = "fp32"
    steps_per_second = {"diarize": 0}

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.entry == SPEAKER_EMBEDDER

    def graphs(self, variant: Variant) -> Iterator[Graph]:
        yield segmenter.graph(self.source.weights(_SEGMENTER, pth.read), variant)
        yield embedder.graph(self.source.weights(SPEAKER_EMBEDDER, pth.read), variant)

    def model_config(self) -> dict[str, Any]:
        return {
            "window_samples": segmenter.SAMPLES,
            "window_frames": segmenter.FRAMES,
            "frame_step": segmenter.FRAME_STEP,
            "first_centre": segmenter.FIRST_CENTRE,
            "max_windows": segmenter.MAX_WINDOWS,
            "piece_frames": embedder.FRAMES,
            "mel_bands": embedder.BANDS,
            "embedding_shape": [1 + embedder.PARTS, embedder.WIDTH],
            "max_pieces": embedder.MAX_PIECES,
        }

    def files(self) -> dict[str, bytes]:
        return {"CREDITS": _CREDITS}
