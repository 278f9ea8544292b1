"""Kokoro on its published weights, and its random checkpoint through the other commands."""

import json
import shutil

import jiwer
import kokoro_files
import numpy as np
import pytest
import soundfile
from whisper_normalizer.english import EnglishTextNormalizer


@pytest.mark.parametrize(
    ("voice", "language", "text"),
    [
        ("af_heart(2)+bf_emma", "en", "Hello there. She unfriended him on Tuesday, for $12."),
        ("ef_dora", "es", "La casa tiene una puerta muy grande."),
    ],
)
def test_speech_is_heard_as_it_was_written(voxlet, tmp_path, voice, language, text):
    wav = tmp_path / "speech.wav"
    voxlet("speak", text, "-m", kokoro_files.folder(), "--voice", voice, "--seed", 0, "-o", wav)
    heard = voxlet("transcribe", wav, "--language", language)
    assert jiwer.wer(*map(EnglishTextNormalizer(), (text, heard))) < 0.15, heard
    samples, rate = soundfile.read(wav)
    assert rate == 24_000 and 0.1 < np.abs(samples).max() < 0.95
    sounds = np.flatnonzero(np.abs(samples) > 0.002) / rate
    assert sounds[0] < 0.15 and len(samples) / rate - sounds[-1] < 0.2, "the model's silence is cut"


@pytest.fixture(scope="module")
def tiny(voxlet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kokoro") / "kokoro"
    voxlet("random", "kokoro", "--out", folder)
    return folder


def test_a_model_without_voices_says_what_to_do_and_takes_a_file(voxlet, tiny, tmp_path):
    bare = shutil.copytree(tiny, tmp_path / "bare", ignore=shutil.ignore_patterns("voices"))
    speak = ["speak", "Dawn.", "-m", bare, "-o", tmp_path / "speech.wav"]
    assert "--voice FILE.bin" in voxlet.fails(*speak)
    voxlet(*speak, "--voice", tiny / "voices/bm_george.bin")
    assert soundfile.info(tmp_path / "speech.wav").duration > 0.2


def test_an_exported_bundle_passes_the_check_with_no_python_or_espeak(voxlet, tiny, tmp_path):
    voxlet("export", "-m", tiny, "--out", tmp_path / "bundle")
    alone = {"PATH": tmp_path, "VOXLET_PYTHON": None}
    report = voxlet(
        "doctor", "--check", "-m", tmp_path / "bundle", "--json", "--offline", env=alone
    )
    assert all(
        f'"{graph}"' in json.dumps(json.loads(report)) for graph in ("text", "prosody", "vocoder")
    )
