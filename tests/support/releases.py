"""What earlier releases stored and answered. `tests/stored_data/README.md` says how it was made."""

import json
import tarfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "stored_data"
RELEASES = sorted(archive.name.removesuffix(".tar.gz") for archive in FOLDER.glob("*.tar.gz"))
SAMPLE = FOLDER.parent / "data/sample.flac"
GREEDY = ("--temperature", 0, "--max-new-tokens", 12)


def unpack(release, folder):
    """Puts the release's bundles and voices in `folder`."""
    with tarfile.open(FOLDER / f"{release}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def answers(release):
    return json.loads((FOLDER / f"{release}.json").read_text())


def transcript(run, model, *flags):
    found = json.loads(run("transcribe", SAMPLE, "-m", model, "-f", "json", *flags))
    del found["file"]
    return found


def speech(run, model, *flags):
    output = run("speak", "A cab.", "-m", model, "-f", "pcm", "-o", "-", *flags)
    samples = np.frombuffer(output, "<i2") / 2**15
    spread = samples.std()
    picked = samples[np.linspace(0, len(samples) - 1, 40).astype(int)]
    # In units of the signal's own spread, so that the tolerance is as strict for a quiet one.
    return {
        "count": len(samples),
        "log_spread": round(np.log(spread), 3),
        "samples": np.round((picked - samples.mean()) / spread, 3).tolist(),
    }


_TIMED = ("--word-timestamps", "--language", "es", "--prompt", "A fox.")
# Later frames of S2-Pro meet near ties, which runtimes' int8 kernels decide differently.
_BRIEF = (*GREEDY[:-1], 4)
# The releases gave even a short sentence all of a Piper voice's noise.
_NOISY = ("--seed", 1, "--temperature", 1)
#: By the name of its answer: how to ask, the bundle and the flags.
REQUESTS = {
    "transcript of whisper": (transcript, "whisper", GREEDY),
    f"transcript of whisper {' '.join(_TIMED)}": (transcript, "whisper", (*GREEDY, *_TIMED)),
    "transcript of gpa --repetition-penalty 3": (
        transcript,
        "gpa",
        (*GREEDY, "--repetition-penalty", 3),
    ),
    "transcript of parakeet": (transcript, "parakeet", ("--max-new-tokens", 6)),
    "speech of gpa as Zoë": (speech, "gpa", (*GREEDY, "--voice", "Zoë")),
    "speech of gpa as codes": (speech, "gpa", (*GREEDY, "--voice", "codes")),
    "speech of fish as Zoë": (speech, "fish", (*_BRIEF, "--voice", "Zoë")),
    "speech of fish as None": (speech, "fish", _BRIEF),
    "speech of piper as ann": (speech, "piper", (*_NOISY, "--voice", "ann")),
    "speech of piper from phonemes": (speech, "piper-espeak", (*_NOISY, "--speed", 0.5)),
}


def ask(run, folder, name):
    """`run` runs a command, and returns its output's bytes."""
    how, bundle, flags = REQUESTS[name]
    return how(run, folder / bundle, *flags)
