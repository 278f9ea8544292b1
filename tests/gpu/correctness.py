"""The checks of results, on the runtime that this driver gets and on ONNX Runtime 1.26."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import partial

from harness import ROOT, WHISPER_TINY, together

FAMILIES = ("whisper", "parakeet", "gpa", "fish")
KERNEL_TESTS = ["runtime::kernels::tests"]


def _word_errors(reference, text):
    said, written = (re.findall(r"[\w']+", each.lower()) for each in (reference, text))
    costs = list(range(len(written) + 1))
    for row, word in enumerate(said, 1):
        previous, costs = costs, [row]
        for at, other in enumerate(written):
            costs.append(min(previous[at] + (word != other), previous[at + 1] + 1, costs[at] + 1))
    return costs[-1], len(said)


def kernels(h):
    """Each of voxlet's own kernels against fp32, over odd sizes, row counts and ragged lengths."""
    together(partial(runtime.unit_tests, KERNEL_TESTS) for runtime in h.runtimes())


def sanitizer(h):
    """The same cases, watched for stray accesses and for races in shared memory."""
    if not shutil.which("compute-sanitizer"):
        return h.aim(False, "compute-sanitizer is not installed")

    def watch(tool):
        under = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        # ONNX Runtime's probes make calls that are meant to fail.
        h.unit_tests(KERNEL_TESTS, [*under, "--report-api-errors", "no"])

    together(partial(watch, tool) for tool in ("memcheck", "racecheck"))


def kits(h):
    """The Rust tests that run graphs, the conformance kits among them, in every form."""
    suites = [[f"families::{family}"] for family in ("gpa", "fish", "parakeet")]
    suites.append(["families::whisper", "runtime::tests"])
    # `auto` gives voxlet's own kernels to all but the runs that ask for fp32 or math attention.
    forms = ({"kernels": "auto"}, {"kernels": "stock"})
    together(
        partial(runtime.unit_tests, suite, **form)
        for form in forms
        for runtime in h.runtimes()
        for suite in suites
    )


def doctor(h):
    """Every graph against fp32, for each family, kind of weights and kind of kernels."""
    models = together(partial(h.random, family, "tiny") for family in FAMILIES)
    together(
        partial(runtime.expect_doctor_passes, model, "--quantize", weights, "--kernels", kind)
        for runtime in h.runtimes()
        for model in models
        for weights in ("none", "int8", "int4")
        for kind in ("own", "stock")
    )


def load_test(h):
    """ONNX Runtime 1.26's unfused attention is wrong, so a model that is given it must not load."""
    release, unfused = h.work / "release", h.work / "unfused.yaml"
    shutil.unpack_archive(ROOT / "tests/compat/release.tar.gz", release)
    unfused.write_text("cuda_options: {sdpa_kernel: 16}")

    def check(runtime, family, *flags):
        command = ("speak", "A cab.", "-m", release / family, "--max-new-tokens", 4, "-f", "pcm")
        with tempfile.TemporaryDirectory() as folder:
            done = runtime.attempt(*command, "-v", "-o", f"{folder}/speech.pcm", *flags)
        is_refused = done.returncode == 1 and "gave wrong results in a test" in done.stderr
        # A driver before 580 gets 1.26 by itself.
        is_older = runtime.release or "on ONNX Runtime 1.26" in done.stderr
        logged = re.findall(r"^(?:Tested|error:) .*", done.stderr, re.MULTILINE)
        runtime.expect(
            is_refused if flags and is_older else done.returncode == 0,
            f"release 65880b9's {family} bundle {'on the unfused kernel ' if flags else ''}"
            f"{'is refused' if is_refused else 'runs'}: {logged}",
        )

    together(
        partial(check, runtime, family, *flags)
        for runtime in h.runtimes()
        for family in ("gpa", "fish")
        for flags in ((), ("--config", unfused))
    )


def words(h):
    """Whisper-tiny's published weights, on the GPU in fp16 and on the CPU in fp32."""
    rows = [
        line.split("\t") for line in (h.shared / "speech/transcripts.tsv").read_text().splitlines()
    ]
    clips = {h.shared / "speech" / f: t for f, code, t in rows if code == "en" and f[:5] != "long-"}

    def transcribe(runtime, *flags):
        flags = ("-m", WHISPER_TINY, "-l", "en", "--quantize", "none", *flags)
        return runtime.voxlet("transcribe", *clips, *flags).splitlines()

    def error_rate(references, texts):
        counts = [_word_errors(*pair) for pair in zip(references, texts, strict=True)]
        return 100 * sum(errors for errors, _ in counts) / sum(words for _, words in counts)

    on_cpu = transcribe(h, "--provider", "cpu", "--assume-gpu", "auto")

    def compare(runtime, kind):
        texts = transcribe(runtime, "--kernels", kind)
        same = sum(text == other for text, other in zip(texts, on_cpu, strict=True))
        gpu, cpu = (error_rate(clips.values(), each) for each in (texts, on_cpu))
        runtime.expect(
            abs(gpu - cpu) <= 1,
            f"{kind} kernels: {same} of {len(clips)} clips have the CPU's text, and the word error "
            f"rate is {gpu:.1f}% against its {cpu:.1f}%",
        )

    together(partial(compare, it, kind) for it in h.runtimes() for kind in ("own", "stock"))


def piper(h):
    """It needs espeak-ng. Some of a ready-made graph's nodes may run on the CPU, with a warning."""
    voice = os.environ.get("VOXLET_TEST_PIPER", "piper-ljspeech")
    said, file = "The quick brown fox jumps over the lazy dog and runs home.", h.work / "piper.wav"
    subprocess.run(**h.command("speak", said, "-m", voice, "--seed", 1, "-o", file), check=True)
    written = h.voxlet("transcribe", file, "-m", WHISPER_TINY, "-l", "en").strip()
    h.expect(_word_errors(said, written)[0] <= 1, f"Piper on the GPU is transcribed as: {written}")


ALL = (kernels, sanitizer, kits, doctor, load_test, words, piper)
