"""How near the captions' times for words are to Parakeet's, which hears the same speech.

    python tests/bench/captions.py target/release/voxlet [MODEL ...] [--text FILE] [--speed X]

Words that Parakeet writes otherwise are left out.
"""

import argparse
import difflib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import kokoro_files

NEAR = 0.15
PROSE = Path(__file__).parents[1] / "data/prose.txt"


def words_of(transcript):
    return [word for segment in json.loads(transcript)["segments"] for word in segment["words"]]


def offsets(ours, theirs):
    """Seconds by which each shared word's caption starts and ends later than Parakeet's word."""
    keys = ([re.sub(r"\W", "", word["text"].lower()) for word in side] for side in (ours, theirs))
    runs = difflib.SequenceMatcher(None, *keys, autojunk=False).get_matching_blocks()
    pairs = [(ours[a + i], theirs[b + i]) for a, b, size in runs for i in range(size)]
    return np.array([[a[edge] - b[edge] for edge in ("start", "end")] for a, b in pairs])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("voxlet")
    parser.add_argument("models", nargs="*")
    parser.add_argument("--text", default=PROSE)
    parser.add_argument("--speed", default="1")
    args = parser.parse_args()
    for model in args.models or ["piper-ljspeech", kokoro_files.folder()]:
        with tempfile.TemporaryDirectory() as folder:
            audio, captions = Path(folder, "speech.wav"), Path(folder, "speech.json")
            speak = ["speak", "-q", "-m", model, "-i", args.text, "--speed", args.speed]
            speak += ["--seed", "0", "-o", audio, "--captions", captions]
            subprocess.run([args.voxlet, *speak], check=True)
            hear = ["transcribe", "-q", "-m", "parakeet-tdt-0.6b-v3", audio]
            hear += ["--format", "json", "--word-timestamps"]
            ours = words_of(captions.read_text())
            late = offsets(ours, words_of(subprocess.check_output([args.voxlet, *hear])))
        near = np.abs(late) <= NEAR
        print(f"{model}: {len(late)} of {len(ours)} words compared")
        for edge, share, median in zip(
            ("starts", "ends"), near.mean(axis=0), np.median(late, axis=0), strict=True
        ):
            print(f"  {share:.1%} of {edge} within {NEAR} s; the median is {median:+.3f} s later")
        print(f"  {near.all(axis=1).mean():.1%} with both")


if __name__ == "__main__":
    main()
