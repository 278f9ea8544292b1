#!/usr/bin/env python3
"""`python -m voxlet.ray` on nodes of one core each, on loopback, beside `voxlet transcribe`.

    cluster.py            one node, two, and two of which one is killed midway
    cluster.py killed     only those that are named: one, two or killed

Every run's results must equal the command's. It needs the wheel with its `ray` extra.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import soundfile

ROOT = Path(__file__).parents[2]
SPEECH = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared")) / "speech"
sys.path.append(str(ROOT / "tests/support"))

import ray_nodes  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("runs", nargs="*", default=["one", "two", "killed"])
parser.add_argument("--model", default="whisper-base")
parser.add_argument("--files", type=int, default=200)
parser.add_argument("--seconds", type=float, default=3, help="of each file")
parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()
FLAGS = ["in", "-m", options.model, "--provider=cpu", "--language=en", "--format=txt,srt"]


def results(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def run(name, *command, midway=None):
    began, first = time.perf_counter(), None
    with Path(f"{name}.log").open("w") as log:
        process = subprocess.Popen([sys.executable, "-m", *command, *FLAGS, "-o", name], stderr=log)
    while process.poll() is None:
        done = len(list(Path(name).glob("*.txt")))
        first = first or (done and time.perf_counter() - began)
        if midway and done >= options.files / 2:
            midway = midway()
        time.sleep(0.1)
    seconds, messages = time.perf_counter() - began, Path(f"{name}.log").read_text()
    assert process.returncode == 0 and not midway, messages
    assert f"{options.files} done, 0 skipped, 0 failed" in messages, messages
    ours, expected = results(name), results("command")
    different = sorted({name for name, _ in ours.items() ^ expected.items()})
    print(f"{name}: {seconds:.1f} s, the first result after {first:.1f}; {len(different)} differ")
    return different


if not options.isolated:
    # The namespace has no network, so the model is fetched first.
    sample = ROOT / "tests/data/sample.flac"
    subprocess.check_output([sys.executable, "-m", "voxlet", "transcribe", sample, *FLAGS[1:-1]])
    sys.exit(subprocess.call([*ray_nodes.ISOLATED, sys.executable, *sys.argv, "--isolated"]))

samples, rate = soundfile.read(SPEECH / "long-ls-3080.flac", dtype="int16")
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("in").mkdir()
    length = int(options.seconds * rate)
    for index in range(options.files):
        start = index * (len(samples) - length) // options.files
        soundfile.write(f"in/{index}.flac", samples[start : start + length], rate)
    different = run("command", "voxlet", "transcribe", "--threads=1")
    for name in options.runs:
        with ray_nodes.cluster(1 if name == "one" else 2) as (cluster, last):
            kill = (lambda: cluster.remove_node(last, False)) if name == "killed" else None
            different += run(name, "voxlet.ray", "--address", cluster.address, midway=kill)
    assert not different, different
