"""Whisper checkpoints as they are published."""

import json
import shutil

import pytest

BRIEF = ("-f", "json", "--max-new-tokens", 4)


def with_generation_config(checkpoint, folder, **settings):
    shutil.copytree(checkpoint, folder)
    (folder / "generation_config.json").write_text(json.dumps({"is_multilingual": True} | settings))
    return folder


# In the random checkpoint, 303 is the token for German and 304 that for Spanish.
@pytest.mark.parametrize(
    "settings, code",
    [
        ({"language": "german"}, "de"),
        ({"language": "<|es|>", "forced_decoder_ids": [[1, 303]]}, "es"),
        ({"language": None, "forced_decoder_ids": [[1, 303], [2, 306]]}, "de"),
    ],
)
def test_a_fine_tunes_language_is_obeyed(voxlet, random_whisper, sample, tmp_path, settings, code):
    tuned = with_generation_config(random_whisper, tmp_path / "tuned", **settings)
    command = ("transcribe", sample, "-m", tuned, *BRIEF)
    assert json.loads(voxlet(*command))["language"] == code
    assert json.loads(voxlet(*command, "-l", "eng"))["language"] == "en"


def test_turbo_translates_only_if_it_was_tuned_to(voxlet, sample, tmp_path):
    voxlet("random", "whisper", "--size", "tiny-turbo", "--out", tmp_path / "turbo")
    command = ("transcribe", sample, "--translate", *BRIEF, "-m")
    assert "turbo can't translate" in voxlet.fails(*command, tmp_path / "turbo")
    tuned = with_generation_config(tmp_path / "turbo", tmp_path / "tuned", task="translate")
    assert json.loads(voxlet(*command, tuned))["text"]
