#!/usr/bin/env python3
"""Measures how well and how fast speakers are told apart, on the CPU. It fails if a goal is missed.

accuracy  pyannote.metrics' error with 0.25 s of collar each side and overlap counted; and names
speed     the same recording through voxlet and through senko, which must be installed
length    peak memory and CPU time for ten minutes and for `--minutes`
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared"))
sys.path.append(str(ROOT / "tests/support"))

import conversations  # noqa: E402
import speaker_models  # noqa: E402
from conversations import RATE, turns_in  # noqa: E402

#: The thresholds were tuned on other seeds, and mostly on the first half of each reader's speech.
HALF, SEEDS = 1, range(101, 105)


def command(*arguments):
    flags = ["-q", "-f", "rttm", "--provider", "cpu", "--diarizer", speaker_models.folder()]
    return [options.voxlet, "transcribe", *flags, *arguments]


def rttm(*arguments):
    """The turns by recording."""
    return turns_in(subprocess.check_output(command(*arguments), text=True))


def clocks():
    """The seconds on the wall, and the CPU seconds of this process and its children."""
    usages = (resource.getrusage(it) for it in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return np.array([time.monotonic(), sum(it.ru_utime + it.ru_stime for it in usages)])


def timed(work):
    began = clocks()
    result = work()
    return result, clocks() - began


def count(turns):
    return len({speaker for *_, speaker in turns})


def score(label, truths, found):
    """Prints the error over all the recordings, and gives it with the number of wrong counts."""
    from pyannote.core import Annotation, Segment
    from pyannote.metrics.diarization import DiarizationErrorRate

    def annotation(turns):
        records = ((Segment(*turn[:2]), track, turn[2]) for track, turn in enumerate(turns))
        return Annotation.from_records(records)

    metric, wrong = DiarizationErrorRate(collar=0.5, skip_overlap=False), 0
    for name, truth in truths.items():
        turns = found.get(name, [])
        metric(annotation(truth), annotation(turns), uem=annotation([(0, 1e5, "")]).get_timeline())
        wrong += count(truth) != count(turns)
    kinds = ("missed detection", "false alarm", "confusion")
    parts = ", ".join(f"{kind} {metric[kind] / metric['total']:.1%}" for kind in kinds)
    print(f"{label}: {abs(metric):.1%} ({parts}); {len(truths) - wrong} of {len(truths)} counts")
    return abs(metric), wrong


def accuracy(folder):
    truths, files = {}, []
    for people, seed in ((people, seed) for people in (2, 3, 5) for seed in SEEDS):
        name = f"{people}-{seed}"
        samples, truths[name] = conversations.stitch(SHARED / "speech", people, seed * people, HALF)
        files.append(conversations.write(folder / f"{name}.wav", samples))
    found = rttm(*files)
    for people in "235":
        score(f"{people} people", {k: v for k, v in truths.items() if k[0] == people}, found)
    error, wrong = score("All stitched", truths, found)
    yield error <= 0.05 and not wrong

    # There are not ten minutes of any reader, so the recording repeats, off the windows' grid.
    reading = np.resize(conversations.read(SHARED / "speech/long-ls-3080.flac"), 600 * RATE)
    (turns,) = rttm(conversations.write(folder / "reader.wav", reading)).values()
    print(f"One reader for ten minutes: {count(turns)} speaker")
    yield count(turns) == 1

    truths = turns_in((SHARED / "meetings/meetings.rttm").read_text())
    clips = sorted(SHARED.glob("meetings/*.flac"))
    yield score("Meetings", truths, rttm(*clips))[0] <= 0.16
    yield from names(folder, truths, clips)


def names(folder, truths, clips):
    """Takes each person's lone speech in one meeting, and looks for them in all the others."""

    def speaks(turns, person):
        mask = np.zeros(30 * RATE, bool)
        for start, end, _ in (turn for turn in turns if turn[2] == person):
            mask[int(start * RATE) : int(end * RATE)] = True
        return mask

    for person, clip in (
        ("FEE083", "trn06"),
        ("FEE083", "trn09"),
        ("FEE087", "trn07"),
        ("FEE087", "trn08"),
    ):
        others = [(*turn[:2], "") for turn in truths[clip] if turn[2] != person]
        alone = speaks(truths[clip], person) & ~speaks(others, "")
        samples = conversations.read(SHARED / f"meetings/{clip}.flac")[alone][: 10 * RATE]
        sample = conversations.write(folder / "sample.wav", samples)
        found = rttm(*(it for it in clips if it.stem != clip), "--speaker", f"{person}={sample}")
        given = {name: speaks(turns, person) for name, turns in found.items()}
        shares = {
            name: speaks(truths[name], person)[at].mean() for name, at in given.items() if at.any()
        }
        right = ", ".join(f"{name} ({share:.0%} theirs)" for name, share in shares.items())
        print(f"{person} from {len(samples) / RATE:.1f} s of {clip} is found in: {right or 'none'}")
        present = {name for name in truths if speaks(truths[name], person).any()} - {clip}
        yield shares.keys() == present and min(shares.values()) > 0.5


def long_talk(folder, minutes):
    samples, _ = conversations.stitch(SHARED / "speech", 5, SEEDS[0], HALF, turns_each=25)
    return conversations.write(folder / "talk.wav", np.resize(samples, minutes * 60 * RATE))


def speed(folder):
    """voxlet's time is the whole command's. senko's leaves out its imports, loading and warm-up."""
    import senko
    import torch

    talk, peer = long_talk(folder, 5), senko.Diarizer(device="cpu", warmup=False)
    short = str(conversations.write(folder / "short.wav", conversations.read(talk)[: 30 * RATE]))
    if options.threads:
        peer.logical_cores = options.threads
        torch.set_num_threads(options.threads)
    peer.diarize(short), rttm(short)
    ours, theirs = (12 * timed(partial(run, str(talk)))[1] for run in (rttm, peer.diarize))
    for index, clock in enumerate(("Seconds", "CPU seconds")):
        ratio = theirs[index] / ours[index]
        print(f"{clock} an hour: voxlet {ours[index]:.0f}, senko {theirs[index]:.0f}; {ratio:.1f}x")
    yield theirs[0] >= 2 * ours[0]


def peak_mib(talk):
    """A child's `ru_maxrss` counts this process's memory too, so its own peak is watched."""
    process, peak = subprocess.Popen(command(talk, "-o", talk.with_suffix(".rttm"))), 0
    while process.poll() is None:
        found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = int(found[1]) / 1024 if found else peak
        time.sleep(0.01)
    assert process.returncode == 0
    return peak


def length(folder):
    costs = []
    for minutes in (10, options.minutes):
        talk = long_talk(folder, minutes)
        memory, (_, cpu) = timed(partial(peak_mib, talk))
        people = count(turns_in(talk.with_suffix(".rttm").read_text())["talk"])
        rate = cpu * 60 / minutes
        print(f"{minutes} minutes: {people} speakers, {memory:.0f} MiB, {rate:.0f} CPU s an hour")
        costs.append((memory, rate))
        yield people == 5
    (short_memory, short_rate), (memory, rate) = costs
    # The embeddings, and what is made of them at the end, take up to 16 MiB for each hour.
    yield memory <= short_memory + 10 + 16 * options.minutes / 60 and rate <= 1.2 * short_rate


SECTIONS = {section.__name__: section for section in (accuracy, speed, length)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("section", choices=SECTIONS)
parser.add_argument("--voxlet", default=ROOT / "target/release/voxlet")
parser.add_argument("--threads", type=int, help="default: each program's own choice")
parser.add_argument("--minutes", type=int, default=120)
options = parser.parse_args()
if options.threads:
    os.environ["VOXLET_THREADS"] = str(options.threads)
with tempfile.TemporaryDirectory() as scratch:
    met = list(SECTIONS[options.section](Path(scratch)))
print(f"{sum(met)} of {len(met)} goals are met")
sys.exit(not all(met))
