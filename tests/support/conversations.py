"""Conversations that are stitched from the recordings of six readers, with who speaks when."""

import itertools
import subprocess
import wave
from functools import cache

import numpy as np

RATE = 16_000
READERS = ("ls-1688", "ls-1998", "ls-2414", "ls-533", "long-ls-3080", "lj")


@cache
def reading(speech, reader, half):
    """The first (0) or second (1) half of what a reader says, without the silence around clips."""
    clips = [trimmed(read(file)) for file in sorted(speech.glob(f"{reader}*.flac"))]
    return np.array_split(np.concatenate(clips), 2)[half]


def read(file):
    command = ["ffmpeg", "-v", "error", "-i", file, "-ar", str(RATE), "-f", "f32le", "-"]
    return np.frombuffer(subprocess.check_output(command), np.float32)


def write(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return path


def trimmed(samples):
    """From the first to the last 20 ms that are within 30 dB of the loudest."""
    power = np.square(samples[: len(samples) // 320 * 320]).reshape(-1, 320).mean(1)
    loud = np.flatnonzero(power > power.max() / 1000)
    return samples[loud[0] * 320 : (loud[-1] + 1) * 320]


def stitch(speech, people, seed, half, turns_each=5):
    """The samples, and each turn's start, end and reader.

    A turn lasts from 1 to 8 s and may end within a word. Half are followed at once by the next, and
    the rest after up to 0.6 s.
    """
    random = np.random.default_rng(seed)
    readers = [str(it) for it in random.choice(READERS, people, replace=False)]
    voices = {reader: reading(speech, reader, half) for reader in readers}
    parts, turns, order = [], [], []
    while len(order) < people * turns_each:
        shuffled = list(random.permutation(readers))
        order += shuffled if order[-1:] != shuffled[:1] else shuffled[::-1]
    for reader in order:
        length = int(random.uniform(1, 8) * RATE)
        said = trimmed(voices[reader][:length])
        voices[reader] = np.roll(voices[reader], -length)
        start = sum(map(len, parts)) / RATE
        turns.append((start, start + len(said) / RATE, str(reader)))
        pause = int(max(0, random.uniform(-0.6, 0.6)) * RATE)
        parts += [said, random.normal(0, 3e-4, pause).astype(np.float32)]
    return np.concatenate(parts), turns


def turns_in(rttm):
    """Each recording's turns, as their start, end and speaker."""
    recordings = {}
    for _, name, _, start, length, _, _, speaker, _, _ in map(str.split, rttm.splitlines()):
        turn = (float(start), float(start) + float(length), speaker)
        recordings.setdefault(name, []).append(turn)
    return recordings


def error_rate(truth, found, collar=0.25):
    """Missed, false and confused speech as a share of all, but for a collar round each true change.

    It is pyannote.metrics' measure, in steps of 10 ms and for a few speakers.
    """
    times = np.arange(0, max(end for _, end, _ in [*truth, *found]), 0.01)
    for edge in (edge for turn in truth for edge in turn[:2]):
        times = times[abs(times - edge) >= collar]
    names = [sorted({speaker for *_, speaker in turns}) for turns in (truth, found)]
    speech = np.zeros((2, max(map(len, names)), len(times)), bool)
    for side, turns in enumerate((truth, found)):
        for start, end, speaker in turns:
            speech[side, names[side].index(speaker)] |= (start <= times) & (times < end)
    right = max((speech[0] & order).sum() for order in itertools.permutations(speech[1]))
    return (speech.sum(1).max(0).sum() - right) / speech[0].sum()
