"""The speaker models on a GPU: against PyTorch, fp16 against fp32, and an hour on a T4-sized slice.

It needs `speech/` and `meetings/` of the test data. On a machine with no network, bring
`target/speaker-models`, which `python tests/support/speaker_models.py` fills, and name Parakeet's
published checkpoint in `VOXLET_TEST_PARAKEET`. How much is heard twice depends on its words, so
random weights won't do.
"""

import sys
import time
from functools import partial

import numpy as np
from harness import ROOT, together
from published import PARAKEET
from small_gpu import SMS

sys.path.append(str(ROOT / "tests/support"))
import conversations
import speaker_models

HOUR_GOAL = 15


def speakers(h):
    models = ("--diarizer", speaker_models.folder())
    samples, truth = conversations.stitch(h.shared / "speech", people=5, seed=1, half=1)
    talk = conversations.write(h.work / "five.wav", samples)
    reading = conversations.read(h.shared / "speech/long-ls-3080.flac")
    clips = sorted((h.shared / "meetings").glob("*.flac"))
    meetings = np.concatenate([conversations.read(clip) for clip in clips])
    hours = [
        conversations.write(h.work / f"{name}.wav", np.resize(it, 3600 * conversations.RATE))
        for name, it in (("reading", reading), ("meetings", meetings), ("conversation", samples))
    ]

    def turns(runtime, file, *flags):
        rttm = runtime.voxlet("transcribe", file, "-f", "rttm", *models, *flags)
        return conversations.turns_in(rttm)[file.stem]

    def seconds(work, *arguments):
        began = time.monotonic()
        work(*arguments)
        return time.monotonic() - began

    forms = ({"dtype": "fp32"}, {"dtype": "fp16"}, {"dtype": "fp16", "standard_ops": "true"})
    together(
        partial(runtime.unit_tests, ["helpers::speakers::tests"], **form)
        for runtime in h.runtimes()
        for form in forms
    )
    for runtime in h.on_small_host().runtimes():
        half, full = (turns(runtime, talk, "--dtype", dtype) for dtype in ("fp16", "fp32"))
        apart = conversations.error_rate(full, half, collar=0)
        count, error = len({turn[2] for turn in half}), conversations.error_rate(truth, half)
        runtime.expect(
            apart <= 0.01 and count == 5 and half == turns(runtime, talk, "--dtype", "fp16"),
            f"fp16 finds {count} of 5 speakers with {error:.1%} error, the same twice, and is "
            f"{apart:.2%} from fp32",
        )

        command = partial(runtime.voxlet, "transcribe", "-m", PARAKEET, "--sms", SMS, "-f", "srt")
        # This exports what the timed runs need.
        command(talk, "--diarize", *models)
        for hour in hours:
            both, words = seconds(command, hour, "--diarize", *models), seconds(command, hour)
            runtime.aim(
                both <= HOUR_GOAL,
                f"an hour of {hour.stem} with speakers, loading included: {both:.1f} s, against "
                f"{HOUR_GOAL} (Parakeet alone {words:.1f} s)",
            )
