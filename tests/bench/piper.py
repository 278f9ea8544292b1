"""Times `voxlet speak` against the piper-tts package, with the same voice and the same 512 words.

    python tests/bench/piper.py target/release/voxlet [--rounds N]

Run it with a Python that has piper-tts and huggingface_hub, on a quiet machine. Both run as whole
commands, in turn. Their times are compared for each second of audio, which varies a little.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

from huggingface_hub import hf_hub_download

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PROSE = Path(__file__).parents[1] / "data/prose.txt"


def measure(command, text, folder):
    """Seconds taken, seconds of audio, and peak memory in MiB."""
    source, output = folder / "text.txt", folder / "speech.wav"
    source.write_text(text)
    began = time.perf_counter()
    process = subprocess.Popen([*command, output, "-i", source], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    taken = time.perf_counter() - began
    if status:
        sys.exit(f"{command[0]} failed")
    with wave.open(str(output)) as audio:
        return taken, audio.getnframes() / audio.getframerate(), usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("voxlet", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    voice, _ = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    # piper-tts adds no pauses, and silence would count as audio that took no time.
    flags = ["-q", "-m", voice, "--provider", "cpu", "--pause-scale", "0"]
    commands = {
        "voxlet": [args.voxlet.resolve(), "speak", *flags, "-o"],
        "piper-tts": [sys.executable, "-m", "piper", "-m", voice, "-f"],
    }
    prose = PROSE.read_text()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for command in commands.values():
            measure(command, "This run sets everything up.", folder)
        for label, text in (("One line", prose.splitlines()[0]), ("512 words", prose)):
            rounds = [
                [measure(command, text, folder) for command in commands.values()]
                for _ in range(args.rounds)
            ]
            speeds = []
            for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
                taken, audio, memory = map(statistics.median, zip(*runs, strict=True))
                speeds.append(audio / taken)
                print(f"{label}, {name}: {taken:.2f} s for {audio:.1f} s, peak {memory:.0f} MiB")
            print(f"{label}: voxlet is {speeds[0] / speeds[1]:.2f} times as fast")


if __name__ == "__main__":
    main()
