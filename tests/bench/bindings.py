#!/usr/bin/env python3
"""The installed wheel beside the command, and beside faster-whisper in the same process.

    bindings.py clips   50 short clips through `transcribe_many`, and through the command
    bindings.py long    one long file; --minutes 60 for an hour
    bindings.py peer    the clips as arrays, greedy; see `whisper.py` for --peer-model

The first two time whole processes, in turns. The command is the wheel's, unless --voxlet names one.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import soundfile

ROOT = Path(__file__).parents[2]
SPEECH = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared")) / "speech"
PROGRAM = """
import sys, voxlet
engine = voxlet.Engine(sys.argv[1], provider="cpu")
for result in engine.transcribe_many(sys.argv[2:], language="en"):
    print(result.text)
"""

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("work", choices=["clips", "long", "peer"])
parser.add_argument("--voxlet", default=Path(sys.executable).with_name("voxlet"))
parser.add_argument("--model", default="whisper-base")
parser.add_argument("--peer-model", default="base", help="a name or a CTranslate2 folder")
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--threads", type=int, default=2, help="for `peer`")
parser.add_argument("--rounds", type=int, default=2)
options = parser.parse_args()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def timed(work):
    """Wall and CPU seconds, and the result."""
    before, began = sum(os.times()[:4]), time.perf_counter()
    result = work()
    return time.perf_counter() - began, sum(os.times()[:4]) - before, result


def compare(ours, other_name, other):
    """Each of `ours`, by name, against `other`."""
    works = {**ours, other_name: other}
    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(options.rounds)]
    for name in ours:
        for index, unit in enumerate(["s", "CPU s"]):
            first, second = (
                statistics.median(each[side][index] for each in rounds)
                for side in (name, other_name)
            )
            ratios = f"{first / second:.3f} of its time, {second / first:.2f}x"
            print(f"{name}: {first:.2f} {unit}; {other_name}: {second:.2f}; {ratios}")
        texts = [" ".join(rounds[0][side][2]).split() for side in (name, other_name)]
        print(f"{len(texts[0])} words and {len(texts[1])}; the same: {texts[0] == texts[1]}")


def beside_the_command(files):
    def run(*command):
        return lambda: subprocess.check_output([*command, *files], text=True).splitlines()

    flags = ["-m", options.model, "--provider=cpu", "--language=en", "--quiet"]
    subprocess.check_output([options.voxlet, "transcribe", *flags, clips[0]])
    python = run(sys.executable, "-c", PROGRAM, options.model)
    compare({"Python": python}, "the command", run(options.voxlet, "transcribe", *flags))


def beside_the_peer():
    import voxlet
    from faster_whisper import WhisperModel, decode_audio

    def ours(arrays):
        return [engine.transcribe(it, sample_rate=16000, language="en").text for it in arrays]

    def batched():
        return [it.text for it in engine.transcribe_many(arrays, sample_rate=16000, language="en")]

    def theirs(arrays):
        transcripts = (peer.transcribe(it, language="en", beam_size=1)[0] for it in arrays)
        return [segment.text for segments in transcripts for segment in segments]

    arrays = [decode_audio(str(clip)) for clip in clips]
    engine = voxlet.Engine(options.model, provider="cpu", threads=options.threads)
    peer = WhisperModel(options.peer_model, "cpu", compute_type="int8", cpu_threads=options.threads)
    ours(arrays[:1]), theirs(arrays[:1])
    works = {"transcribe": lambda: ours(arrays), "transcribe_many": batched}
    compare(works, "faster-whisper", lambda: theirs(arrays))


rows = [line.split("\t") for line in (SPEECH / "transcripts.tsv").read_text().splitlines()]
clips = [SPEECH / file for file, language, _ in rows if language == "en" and "long-" not in file]
if options.work == "clips":
    beside_the_command(clips)
elif options.work == "peer":
    beside_the_peer()
else:
    samples, rate = soundfile.read(SPEECH / "long-ls-3080.flac", dtype="int16")
    with tempfile.NamedTemporaryFile(suffix=".flac") as file:
        with soundfile.SoundFile(file.name, "w", rate, 1) as long:
            for left in range(int(options.minutes * 60 * rate), 0, -len(samples)):
                long.write(samples[:left])
        beside_the_command([file.name])
