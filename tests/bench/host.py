#!/usr/bin/env python3
"""The work around a recogniser: starting a command, and preparing an hour of MP3 or Opus.

    host.py                   the figures of one build
    host.py --before VOXLET   and those of an earlier one, in turns, with the ratio

A start is the whole command for one clip. Preparing is all of `transcribe` with a tiny random model
that stops after a few tokens, so nearly all its time is decoding, resampling, detection and
features. It needs ffmpeg.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import soundfile

ROOT = Path(__file__).parents[2]
SPEECH = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared")) / "speech"
REPEATS = 6
FORMS = {"mp3": "-ar 44100 -b:a 128k", "opus": "-ar 48000 -b:a 64k"}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--voxlet", default=ROOT / "target/release/voxlet")
parser.add_argument("--before", help="an earlier build")
parser.add_argument("--model", default="parakeet-tdt-0.6b-v3", help="the one whose start is timed")
parser.add_argument("--rounds", type=int, default=5)
options = parser.parse_args()
builds = [options.voxlet, *filter(None, [options.before])]


def run(*command: object) -> tuple[float, float]:
    """Wall and CPU seconds."""
    before, began = os.times(), time.perf_counter()
    subprocess.run(list(map(str, command)), capture_output=True, check=True)
    taken, after = time.perf_counter() - began, os.times()
    busy = after.children_user + after.children_system
    return taken, busy - before.children_user - before.children_system


def compare(name: str, arguments: list[object], scale: float = 1) -> None:
    """Prints the medians of `transcribe`, times `scale`. A first round exports and warms up."""
    command = ["transcribe", "--provider", "cpu", *arguments]
    rounds = [[run(build, *command) for build in builds] for _ in range(1 + options.rounds)][1:]
    for index, unit in enumerate(["s", "CPU s"]):
        now, *earlier = (
            scale * statistics.median(times[index] for times in runs)
            for runs in zip(*rounds, strict=True)
        )
        beside = "".join(f", {now / before:.2f} of {before:.2f}" for before in earlier)
        print(f"{name}: {now:.2f} {unit}{beside}")


compare("One clip", ["-m", options.model, ROOT / "tests/data/sample.flac"])
with tempfile.TemporaryDirectory() as folder:
    source, checkpoint, bundle = SPEECH / "long-ls-3080.flac", f"{folder}/tiny", f"{folder}/bundle"
    hours = REPEATS * soundfile.info(source).duration / 3600
    run(builds[-1], "random", "parakeet", "--out", checkpoint)
    run(builds[-1], "export", "-m", checkpoint, "--provider", "cpu", "--out", bundle)
    for form, settings in FORMS.items():
        file = f"{folder}/speech.{form}"
        run("ffmpeg", "-stream_loop", REPEATS - 1, "-i", source, "-ac", 2, *settings.split(), file)
        flags = ["-m", bundle, "--threads", 1, "--max-new-tokens", 5]
        compare(f"An hour of {form}", [file, *flags], 1 / hours)
