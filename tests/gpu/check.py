#!/usr/bin/env python3
"""Checks voxlet on an NVIDIA GPU: results on both runtimes, speed and memory.

It needs a release build, and a Python with torch and transformers. Full-size checkpoints are made
with random weights in the work folder, which takes about 70 GB. See docs/performance.md.

A line that starts with `ok` or `FAIL` must hold. One with `met` or `miss` is a goal, which depends
on the machine and doesn't fail the check.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import correctness
import kokoro
import providers
import published
import small_gpu
import speakers
import speed
import whole
from harness import ROOT, Harness

SECTIONS = {
    section.__name__: section
    for section in (
        *correctness.ALL,
        *published.ALL,
        *kokoro.ALL,
        providers.tensorrt,
        *whole.ALL,
        *small_gpu.ALL,
        speakers.speakers,
        *speed.ALL,
    )
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
parser.add_argument("--assume-gpu", default="t4", help="the GPU to behave as (default: t4)")
parser.add_argument("--voxlet", type=Path, default=ROOT / "target/release/voxlet")
parser.add_argument("--unit-tests", help="a built test binary, to use in place of `cargo test`")
parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "voxlet-gpu")
parser.add_argument(
    "--older-runtime",
    type=Path,
    metavar="FOLDER",
    help="ONNX Runtime 1.26 and its CUDA 12 libraries (default: they are installed)",
)
arguments = parser.parse_args()

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
harness = Harness(arguments)
for name in arguments.sections or SECTIONS:
    harness.run_section(name, SECTIONS[name])
print(f"\n{harness.failures} failed, and {harness.misses} goals were missed")
sys.exit(harness.failures > 0)
