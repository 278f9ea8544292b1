"""The silences in a spoken chapter, and the time to its first audio.

    python tests/bench/pauses.py target/release/voxlet [--baseline OTHER_BINARY] [--rounds N]

Both are measured on a warm server with `piper-ljspeech`, beside the same request with a
`pause_scale` of 0. With --baseline, that request goes to the other binary. Requests alternate.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
import serving

RATE = 22050
AUDIBLE = 10 ** (-40 / 20)
SHORTEST = 0.2


def speak(server, text, **fields):
    """Seconds to the first audio, and the samples."""
    request = {"input": text, "response_format": "pcm", "sample_rate": RATE, "seed": 0} | fields
    began = time.perf_counter()
    with server.http.stream("POST", "/v1/audio/speech", json=request) as reply:
        blocks = reply.raise_for_status().iter_bytes()
        first, waited = next(blocks), time.perf_counter() - began
        return waited, np.frombuffer(first + b"".join(blocks), "<i2") / 2**15


def silences(samples):
    gaps = np.diff(np.flatnonzero(np.abs(samples) >= AUDIBLE)) / RATE
    return " ".join(f"{gap:.2f}" for gap in gaps[gaps > SHORTEST])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("voxlet")
    parser.add_argument("--baseline")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    chapter = (serving.ROOT / "tests/data/chapter.md").read_text()
    # Both must start with the same words, and a baseline may read front matter out.
    body = chapter[chapter.index("# Chapter") :]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def start(name, binary):
            serving.BINARY = binary
            return stack.enter_context(serving.Server(Path(folder) / name, "piper-ljspeech"))

        server = start("own", args.voxlet)
        baseline = start("baseline", args.baseline) if args.baseline else server
        rounds = [
            (speak(server, body), speak(baseline, body, pause_scale=0))
            for _ in range(args.rounds + 1)
        ]
    waits = []
    for name, runs in zip(("With pauses", "Without"), zip(*rounds[1:], strict=True), strict=True):
        waits.append(statistics.median(waited for waited, _ in runs))
        print(f"{name}: first audio after {1e3 * waits[-1]:.0f} ms")
        print(f"  silences over {SHORTEST} s: {silences(runs[0][1])}")
    print(f"The first audio takes {waits[0] / waits[1]:.2f} times as long")


if __name__ == "__main__":
    main()
