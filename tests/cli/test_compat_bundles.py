"""Bundles and voices that release 65880b9 wrote open whole, and give its outputs."""

import json
import shutil

import numpy as np
import pytest
from compat import assert_as_released

GREEDY = ("--temperature", 0, "--max-new-tokens", 12)


@pytest.fixture
def run(voxlet, release, tmp_path):
    """Runs a command on the CPU with a copy of the release's voices, and with no exporter."""
    voices = shutil.copytree(release / "voices", tmp_path / "voices")
    env = {"VOXLET_VOICES_DIR": voices, "VOXLET_PYTHON": "/nonexistent", "VOXLET_PROVIDER": "cpu"}

    def run(*arguments):
        code, output, messages = voxlet.run(*arguments, env=env)
        assert code == 0, messages
        return output

    return run


@pytest.mark.parametrize(
    "family, flags",
    [
        ("whisper", ()),
        ("whisper", ("--word-timestamps", "--language", "es", "--prompt", "A fox.")),
        ("gpa", ("--repetition-penalty", "3")),
    ],
)
def test_a_transcript_is_the_releases(run, release, sample, family, flags):
    output = run("transcribe", sample, "-m", release / family, "-f", "json", *GREEDY, *flags)
    transcript = json.loads(output)
    assert transcript.pop("file") == str(sample) and transcript["text"]
    assert_as_released(" ".join(["transcript of", family, *flags]), transcript, tolerance=0.05)


@pytest.mark.parametrize(
    "family, voice",
    [
        ("gpa", "Zoë"),
        ("gpa", "codes"),
        ("fish", "Zoë"),
        ("fish", None),
        ("piper", "ann"),
    ],
)
def test_speech_is_the_releases(run, release, family, voice):
    chosen = ("--voice", voice) if voice else ()
    # Later frames of S2-Pro meet near ties, which runtimes' int8 kernels decide differently.
    flags = {"gpa": GREEDY, "fish": (*GREEDY[:-1], 4), "piper": ("--seed", 1)}[family]
    output = run("speak", "A cab.", "-m", release / family, "-f", "pcm", "-o", "-", *chosen, *flags)
    samples = np.frombuffer(output, "<i2") / 2**15
    spread = samples.std()
    picked = samples[np.linspace(0, len(samples) - 1, 40).astype(int)]
    # In units of the signal's own spread, so that the tolerance is as strict for a quiet one.
    speech = {
        "count": len(samples),
        "log_spread": round(np.log(spread), 3),
        "samples": np.round((picked - samples.mean()) / spread, 3).tolist(),
    }
    assert_as_released(f"speech of {family} as {voice}", speech, tolerance=0.05)


def test_the_voices_are_listed(run):
    assert sorted(run("voices", "list").decode().split()) == ["Zoë", "codes"]


@pytest.mark.parametrize("family", ["whisper", "gpa", "fish"])
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_a_bundle_still_has_what_a_t4_is_planned_to_run(run, release, family, provider):
    # With a bundle as its model, `export` checks every file, and fails if a variant is missing.
    run("export", "-m", release / family, "--assume-gpu", "t4", "--provider", provider)
