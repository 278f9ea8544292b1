#!/usr/bin/env python3
"""The longest gap in one stream's audio while another stream speaks 20,000 characters.

    python tests/bench/gaps.py target/release/voxlet [OTHER_BINARY ...]

One caller asks a server on loopback for a second of speech again and again, as a voice agent
would, while another has a long text spoken. A gap is silence that a player would have to insert,
if it started at the first block of audio and played in real time. Binaries take turns, so that
they share the machine's noise.

The model is S2-Pro with random weights, at a size whose steps are faster than real time on one CPU
core. Its long prompts, which follow each trim of the history, take tenths of a second.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path[:0] = [str(ROOT / "export"), str(ROOT / "tests/server")]
import serving  # noqa: E402

from voxlet_export import random_checkpoint  # noqa: E402
from voxlet_export.families.fish import Fish, random_configs  # noqa: E402

CHARACTERS = 20_000
SAMPLE_RATE = 44_100
# One second, for the short requests and for each piece of the long text.
FRAMES = 22
# Width, MLP width, heads, KV heads and head size.
SHAPE = (192, 1024, 2, 1, 32)
KV_POSITIONS = 4096


def write_checkpoint(folder: Path, layers: int) -> None:
    _, _, *rest = random_configs.SIZES["tiny"]
    random_configs.SIZES["tiny"] = (SHAPE, layers, *rest)
    random_checkpoint.write(Fish.name, "tiny", 0, folder)


def longest_gap(server: serving.Server, text: str) -> float:
    """Has `text` spoken, and gives the longest time for which its listener had nothing to play."""
    request = serving.fixed_speech(FRAMES, input=text, sample_rate=SAMPLE_RATE, pause_scale=0)
    gap, plays_until = 0.0, None
    with server.http.stream("POST", "/v1/audio/speech", json=request) as reply:
        reply.raise_for_status()
        for block in reply.iter_raw():
            now = time.monotonic()
            gap = max(gap, now - (plays_until or now))
            plays_until = max(now, plays_until or now) + len(block) / 2 / SAMPLE_RATE
    return gap


def measure(binary: str, checkpoint: Path) -> float:
    prose = " ".join((ROOT / "tests/data/prose.txt").read_text().split()) + " "
    text = (prose * (CHARACTERS // len(prose) + 1))[:CHARACTERS]
    serving.BINARY = binary
    # `max_streams` keeps admission control from making either caller wait.
    settings = {"max_streams": 2, "max_seq_len": KV_POSITIONS, "quantize": "none"}
    with serving.Server(checkpoint.parent / "server", checkpoint, **settings) as server:
        idle = max(longest_gap(server, "Hello there.") for _ in range(10))
        with ThreadPoolExecutor(1) as pool:
            began, long_text, gaps = time.monotonic(), pool.submit(longest_gap, server, text), []
            while not long_text.done():
                gaps.append(longest_gap(server, "Hello there."))
        steps, prompts = server.metric("step_seconds_total"), server.metric("prompt_seconds_total")
    print(
        f"{binary}: longest gap {1000 * max(gaps):.0f} ms ({1000 * idle:.0f} ms when alone); "
        f"{sum(gap > 0.05 for gap in gaps)} of {len(gaps)} requests had one over 50 ms. "
        f"The long text took {time.monotonic() - began:.0f} s, with a longest gap of "
        f"{1000 * long_text.result():.0f} ms. Steps {steps:.1f} s, prompts {prompts:.1f} s.",
        flush=True,
    )
    return max(gaps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binaries", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layers", type=int, default=48, help="fewer for a slow machine")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "s2-pro"
        write_checkpoint(checkpoint, options.layers)
        rounds = [
            [measure(binary, checkpoint) for binary in options.binaries]
            for _ in range(options.rounds)
        ]
    for binary, gaps in zip(options.binaries, zip(*rounds, strict=True), strict=True):
        low, median, high = (1000 * pick(gaps) for pick in (min, statistics.median, max))
        print(f"{binary}: median {median:.0f} ms, from {low:.0f} to {high:.0f}")


if __name__ == "__main__":
    main()
