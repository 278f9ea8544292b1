"""The speaker models on a GPU: against PyTorch, fp16 against fp32, and an hour on a T4-sized slice.

It needs `speech/` of the test data. On a machine with no network, bring `target/speaker-models`,
which `python tests/support/speaker_models.py` fills.
"""

import sys
import time
from functools import partial

import numpy as np
from harness import ROOT, together
from small_gpu import SMS

sys.path.append(str(ROOT / "tests/support"))
import conversations
import speaker_models

HOUR_GOAL = 15


def speakers(h):
    models = ("--diarizer", speaker_models.folder())
    samples, truth = conversations.stitch(h.shared / "speech", people=5, seed=1, half=1)
    talk = conversations.write(h.work / "five.wav", samples)
    hour = conversations.write(h.work / "hour.wav", np.resize(samples, 3600 * conversations.RATE))

    def turns(runtime, file, *flags):
        rttm = runtime.voxlet("transcribe", file, "-f", "rttm", *models, *flags)
        return conversations.turns_in(rttm)[file.stem]

    def seconds(work):
        """The lesser of two runs, since the first exports what it needs."""
        times = []
        for _ in range(2):
            began = time.monotonic()
            work()
            times.append(time.monotonic() - began)
        return min(times)

    forms = ({"dtype": "fp32"}, {"dtype": "fp16"}, {"dtype": "fp16", "standard_ops": "true"})
    together(
        partial(runtime.unit_tests, ["helpers::speakers::tests"], **form)
        for runtime in h.runtimes()
        for form in forms
    )
    parakeet = ("-m", h.random("parakeet", "full"), "--quantize", "none", "--max-new-tokens", 100)
    for runtime in h.on_small_host().runtimes():
        half, full = (turns(runtime, talk, "--dtype", dtype) for dtype in ("fp16", "fp32"))
        apart = conversations.error_rate(full, half, collar=0)
        count, error = len({turn[2] for turn in half}), conversations.error_rate(truth, half)
        runtime.expect(
            apart <= 0.01 and count == 5 and half == turns(runtime, talk, "--dtype", "fp16"),
            f"fp16 finds {count} of 5 speakers with {error:.1%} error, the same twice, and is "
            f"{apart:.2%} from fp32",
        )

        command = partial(runtime.voxlet, "transcribe", hour, *parakeet, "--sms", SMS, "-f", "srt")
        both, words = seconds(partial(command, "--diarize", *models)), seconds(command)
        alone = seconds(partial(turns, runtime, hour, "--sms", SMS))
        runtime.aim(
            both <= HOUR_GOAL,
            f"an hour of Parakeet with speakers, loading included: {both:.1f} s, against "
            f"{HOUR_GOAL} (Parakeet alone {words:.1f} s, speakers alone {alone:.1f} s)",
        )
