"""All of a random checkpoint but its weights, and the changes that make those speak."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ...tensors import Tensor, derive
from . import lexicons, voices
from .sizes import Sizes

SIZES = {"tiny": Sizes(128, 32, 64, 2, 128, 2, 128, 32), "full": Sizes()}

_SYMBOLS = '$;:,.!?—…"()“” AIOQSTWYabdefhijklmnopstuvwzæðŋɐɑɒɔəɛɜɡɪɹɾʃʊʌʒʤʧˈˌːθᵊᵻ'
_VOICES = ("af_heart", "af_bella", "af_sky", "bf_emma", "bm_george", "ef_dora")
#: The lexicon has the letters, and the words that `bench` and `doctor` say. Others need espeak-ng.
_WORDS = (
    "ferry leaves harbour at dawn and crosses sound under hour so we can be on island well before "
    "market opens"
)
_LETTERS = "A bi si di i ɛf ʤi Aʧ I ʤA kA ɛl ɛm ɛn O pi kju ɑɹ ɛs ti ju vi dʌbᵊlju ɛks wI zi"


def write(folder: Path, size: str, model_type: str) -> None:
    def save(name: str, content: object) -> None:
        (folder / name).write_text(json.dumps(content, indent=1))

    save("config.json", {"model_type": model_type, **asdict(SIZES[size])})
    save("tokenizer.json", {"model": {"vocab": {s: at for at, s in enumerate(_SYMBOLS)}}})
    (folder / lexicons.FOLDER).mkdir()
    letters = {chr(ord("A") + at): f"ˈ{name}" for at, name in enumerate(_LETTERS.split())}
    words = {word: word.translate(str.maketrans("cry", "kɹi")) for word in _WORDS.split()}
    for dialect in lexicons.DIALECTS:
        save(f"{lexicons.FOLDER}/{dialect}_gold.json", letters)
        save(f"{lexicons.FOLDER}/{dialect}_silver.json", words)
    (folder / "voices").mkdir()
    for seed, name in enumerate(_VOICES):
        rows = np.random.default_rng(seed).normal(0, 0.15, voices.SHAPE)
        rows.astype("<f4").tofile(folder / f"voices/{name}.bin")


def lively(tensor: Tensor) -> Tensor:
    """Gives phonemes two or three frames, a pitch near 150 Hz, and samples that stay below 1."""
    changes = {
        "predictor.duration_proj.linear_layer.bias": (1, -4),
        "predictor.duration_proj.linear_layer.weight": (8, 0),
        "predictor.F0_proj.bias": (1, 150),
        "predictor.F0_proj.weight": (50, 0),
        "decoder.F0_conv.weight": (0.02, 0),
        "decoder.generator.conv_post.weight": (0.1, 0),
        "decoder.generator.conv_post.bias": (1, -1),
    }
    factor, offset = changes.get(tensor.name, (1, 0))
    if ".alpha" in tensor.name:
        offset = 1
    elif tensor.name.endswith(("input_weight", "state_weight")):
        # They were drawn as if all of a direction's values fed one output.
        factor = tensor.shape[1] ** 0.5
    return derive(tensor.name, tensor.shape, lambda values: values * factor + offset, tensor)
