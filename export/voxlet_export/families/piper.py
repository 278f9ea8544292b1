"""Piper voices: a ready VITS graph, `VOICE.onnx`, beside its settings, `VOICE.onnx.json`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import onnx_ir as ir

from .. import vits, vits_vocoder
from ..errors import ExportError
from ..family import Family
from ..footprint import Role
from ..graph import Graph
from ..source import Settings, Source
from ..variant import Variant

_PAD, _START, _END = "_", "^", "$"
_ESPEAK_VOICE = re.compile(r"\w[\w/+-]*")
_DEFAULT_SCALES = {"noise_scale": 0.667, "length_scale": 1.0, "noise_w": 0.8}
_IN_INT16 = Variant(quantize="int8", attention="own")

#: Weights, and activations for the longest utterance. Before the graph is downloaded, only the
#: voice's stated quality tells its size.
_HIGH_QUALITY_VALUES = (32_000_000, 170_000_000)
_OTHER_VALUES = (20_000_000, 140_000_000)


class Piper(Family):
    name = "piper"
    trained_dtype = "fp32"
    steps_per_second = {"speak": 0}

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._settings = source.settings(f"{source.entry}.json")
        self._model_config = _read_model_config(self._settings)

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.entry.endswith(".onnx")

    def graphs(self, variant: Variant) -> Iterator[Graph]:
        if variant == _IN_INT16:
            g = Graph(self._role(), variant, self._adapted().graph)
            vits_vocoder.fuse(g)
            yield g
        elif (variant.dtype, variant.quantize) != ("fp32", "none"):
            raise ExportError(
                f"a Piper voice is fp32 and unquantized, or {_IN_INT16}, so it has no {variant}"
            )

    def ready_graphs(self, variant: Variant) -> dict[str, bytes]:
        if variant == _IN_INT16:
            return {}
        return {"voice": ir.to_proto(self._adapted()).SerializeToString()}

    def _adapted(self) -> ir.Model:
        path = self.source.path(self.source.entry)
        return vits.adapt(path, self._model_config["speaker_count"])

    def model_config(self) -> dict[str, Any]:
        return self._model_config

    def files(self) -> dict[str, bytes]:
        # Each voice has its own licence, which its model card states.
        card = self.source.find(str(PurePosixPath(self.source.entry).with_name("MODEL_CARD")))
        return {"MODEL_CARD": card.read_bytes()} if card else {}

    def _values(self) -> tuple[int, int]:
        high = self._settings.section("audio").get("quality") == "high"
        return _HIGH_QUALITY_VALUES if high else _OTHER_VALUES

    def _role(self) -> Role:
        return Role("voice", ("speak",), "full", self._values()[1], takes_int16=True)

    def footprint(self) -> dict[str, Any]:
        weights = self._values()[0]
        if graph := self.source.on_disk(self.source.entry):
            weights = graph.stat().st_size // 4
        sizes = {"matrix_values": 0, "sensitive_values": 0, "dense_values": weights}
        # The flow and the vocoder have at least half of the weights.
        cost = self._role().described(int16_values=weights // 2) | sizes
        return {
            "trained_dtype": self.trained_dtype,
            "steps_per_second": self.steps_per_second,
            "prebuilt": True,
            "cache": None,
            "graphs": [cost],
        }


def _read_model_config(settings: Settings) -> dict[str, Any]:
    ids = _symbol_ids(settings)
    inference = _DEFAULT_SCALES | _optional(settings, "inference")
    scales = [inference[key] for key in _DEFAULT_SCALES]
    if not all(isinstance(scale, int | float) and 0 <= scale <= 10 for scale in scales):
        raise ExportError(f"the scales under 'inference' in {settings.file} must be from 0 to 10")

    speaker_count = settings.size("num_speakers")
    speakers = _optional(settings, "speaker_id_map")
    default_speaker = settings.get("default_speaker_id", 0)
    if not _are_below([default_speaker, *speakers.values()], speaker_count):
        raise ExportError(f"{settings.file} has a speaker id beyond its {speaker_count} speakers")

    espeak_voice = _espeak_voice(settings)
    language = espeak_voice or str(_optional(settings, "language").get("code", ""))
    return {
        "sample_rate": settings.section("audio").size("sample_rate"),
        "espeak_voice": espeak_voice,
        "english": re.match(r"(\w+/)?en(?![a-z])", language) is not None,
        "start": ids[_START] + ids[_PAD],
        "end": ids[_END],
        "symbols": _spellings(settings, ids),
        "scales": scales,
        "speaker_count": speaker_count,
        "speakers": speakers,
        "default_speaker": default_speaker,
    }


def _espeak_voice(settings: Settings) -> str | None:
    """None for a voice that reads letters."""
    # Some trainers wrote the name of their enum's member.
    kind = str(settings.get("phoneme_type", "espeak")).removeprefix("PhonemeType.").lower()
    if kind == "text":
        return None
    if kind != "espeak":
        raise ExportError(
            f"{settings.file} has the phoneme type {kind!r}; voxlet speaks 'espeak' and 'text'"
        )
    voice = settings.section("espeak")["voice"]
    if not isinstance(voice, str) or not _ESPEAK_VOICE.fullmatch(voice):
        raise ExportError(f"{voice!r} in {settings.file} is not the name of an espeak-ng voice")
    return voice


def _symbol_ids(settings: Settings) -> Settings:
    ids, count = settings.section("phoneme_id_map"), settings.size("num_symbols")
    for symbol, values in ids.items():
        if not isinstance(values, list) or not _are_below(values, count):
            raise ExportError(f"{symbol!r} of {ids.file} should be a list of ids below {count}")
    return ids


def _spellings(settings: Settings, ids: Settings) -> dict[str, list[int]]:
    """What each symbol is fed as: the ids of those that stand for it, each followed by a pad."""
    # A map may list diphthongs that this voice was not trained to take as one symbol.
    clusters = {"".join(cluster) for cluster in settings.get("vowel_clusters") or ()}
    spoken = {s for s in ids if len(s) == 1 or s in clusters} - {_PAD, _START, _END}
    stand_ins = {s: [s] for s in sorted(spoken)} | _optional(settings, "phoneme_map")
    return {
        symbol: [value for part in parts if part in ids for value in ids[part] + ids[_PAD]]
        for symbol, parts in stand_ins.items()
        if symbol
    }


def _optional(settings: Settings, key: str) -> dict[str, Any]:
    return settings.section(key) if settings.get(key) else {}


def _are_below(values: list[object], limit: int) -> bool:
    return all(isinstance(value, int) and 0 <= value < limit for value in values)
