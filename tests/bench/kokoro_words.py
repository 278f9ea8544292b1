"""Counts the words that Parakeet mishears in a chapter spoken by voxlet and by kokoro-onnx.

    python tests/bench/kokoro_words.py target/release/voxlet [--voice NAME] [--text FILE]

Run it with a Python that has kokoro-onnx, jiwer, soundfile and whisper_normalizer.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import jiwer
import numpy as np
import soundfile
from kokoro_onnx import Kokoro
from whisper_normalizer.english import EnglishTextNormalizer

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS / "support"))

import kokoro_files  # noqa: E402


def speak_with_peer(model, voice, text, wav):
    rows = np.fromfile(model / f"voices/{voice}.bin", "<f4").reshape(-1, 1, 256)
    np.savez(wav.with_suffix(".npz"), **{voice: rows})
    peer = Kokoro(str(model / "onnx/model.onnx"), str(wav.with_suffix(".npz")))
    soundfile.write(wav, *peer.create(text, voice, lang="en-gb" if voice[0] == "b" else "en-us"))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("voxlet", type=Path)
    parser.add_argument("--voice", default="af_heart")
    parser.add_argument("--text", type=Path, default=TESTS / "data/prose.txt")
    args = parser.parse_args()
    model, text, normalized = kokoro_files.folder(), args.text.read_text(), EnglishTextNormalizer()

    def voxlet(*arguments):
        return subprocess.check_output([args.voxlet, *arguments, "-q"], text=True)

    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "voxlet.wav"), Path(folder, "kokoro-onnx.wav")
        voxlet("speak", "-i", args.text, "-m", model, "--voice", args.voice, "--seed=0", "-o", ours)
        speak_with_peer(model, args.voice, text, theirs)
        for wav in (ours, theirs):
            heard = voxlet("transcribe", wav, "-m", "parakeet-tdt-0.6b-v3")
            result = jiwer.process_words(normalized(text), normalized(heard))
            errors = result.substitutions + result.deletions + result.insertions
            print(f"{wav.stem}: {errors} errors in {len(result.references[0])} words")
            for part in result.alignments[0]:
                if part.type != "equal":
                    written = result.references[0][part.ref_start_idx : part.ref_end_idx]
                    print(
                        "   ", written, result.hypotheses[0][part.hyp_start_idx : part.hyp_end_idx]
                    )


if __name__ == "__main__":
    main()
