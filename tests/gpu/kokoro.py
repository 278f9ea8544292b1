"""Kokoro's published weights: its results in fp16 and in batches, and its speed on a slice.

VOXLET_TEST_KOKORO may name a folder in the hub's layout. The chapter needs espeak-ng.
"""

import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

from harness import ROOT, WHISPER_TINY, together
from published import ON_CPU, error_rate
from small_gpu import SMS

CHAPTER = ROOT / "tests/data/prose.txt"
CALLERS = 8
SHORT_TEXT = "The kitchen light is on now."


@cache
def _checkpoint():
    find = [sys.executable, ROOT / "tests/support/kokoro_files.py"]
    folder = os.environ.get("VOXLET_TEST_KOKORO") or subprocess.check_output(find, text=True)
    return Path(folder.strip())


def kokoro_results(h):
    """Each graph against fp32, and a chapter's sentences alone and in batches."""
    model = _checkpoint()

    def speak(runtime, name, *flags):
        file = h.work / f"chapter-{name}{runtime.release}.wav"
        runtime.voxlet("speak", "-i", CHAPTER, "-m", model, "--seed", 1, "-o", file, *flags)
        return file

    def errors(file):
        heard = h.voxlet("transcribe", file, "-m", WHISPER_TINY, "-l", "en", *ON_CPU)
        return error_rate([CHAPTER.read_text()], [heard])

    def compare(runtime):
        alone, batched = (speak(runtime, slots, "--slots", slots) for slots in (1, CALLERS))
        runtime.expect(alone.read_bytes() == batched.read_bytes(), "batches change no sample")
        return errors(batched)

    doctors = (
        partial(runtime.expect_doctor_passes, model, "--kernels", kind)
        for kind in ("own", "stock")
        for runtime in h.runtimes()
    )
    in_fp32, *in_fp16 = together(
        [
            lambda: errors(speak(h, "fp32", *ON_CPU)),
            *(partial(compare, runtime) for runtime in h.runtimes()),
            *doctors,
        ]
    )
    for runtime, rate in zip(h.runtimes(), in_fp16, strict=False):
        claim = f"{rate:.1f}% of the chapter's words are misheard, and {in_fp32:.1f}% in fp32"
        runtime.expect(rate <= in_fp32 + 1, claim)


def kokoro_speed(h):
    """Beside the hub's graph, which needs a Python with onnxruntime-gpu."""
    import peers

    model, speeds = _checkpoint(), []
    for runtime in h.on_small_host().runtimes():
        bench = partial(runtime.bench, model, "--sms", SMS, "--slots", CALLERS)
        for report in (bench("--text", SHORT_TEXT), bench()):
            first = report["first_output_ms"]["p50"]
            length = report["audio_seconds"] / report["requests"]
            runtime.aim(first <= 60, f"a sentence of {length:.1f} s: {first:.0f} ms, against 60")
        report = bench("--streams", CALLERS)
        speeds.append(1 / report["real_time_factor"])
        runtime.aim(speeds[-1] >= 150, f"{CALLERS} callers: {speeds[-1]:.0f}x, against 150x")
        # Sentences of many lengths, which must not make an arena grow.
        report = bench("--text", CHAPTER.read_text(), "--runs", 1)
        runtime.note(f"one caller's chapter: {1 / report['real_time_factor']:.0f}x")
        runtime.expect_memory(report, 1000)
    with peers.confined_to(SMS):
        peer = peers.kokoro_speed(model)
    ratio = min(speeds) / peer
    h.aim(ratio >= 3, f"{ratio:.1f}x the hub's graph, which runs at {peer:.0f}x real time")


ALL = (kokoro_results, kokoro_speed)
