"""The checks of results, on the runtime that this driver gets and on ONNX Runtime 1.26."""

import re
import shutil
import tempfile
from functools import partial

from harness import ROOT, together

FAMILIES = ("whisper", "parakeet", "gpa", "fish")
KERNEL_TESTS = ["runtime::kernels::tests"]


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
    suites = [[f"families::{family}"] for family in ("gpa", "fish", "parakeet", "kokoro")]
    suites.append(["families::whisper", "runtime::decoder::tests"])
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
    shutil.unpack_archive(ROOT / "tests/stored_data/65880b9.tar.gz", release)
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


def voice_codes(h):
    """S2-Pro's quantizer on the GPU, and on the CPU as where the GPU has no room for it."""
    test = ["references_are_encoded", "--nocapture"]
    together(
        partial(runtime.unit_tests, test, placement=f"codec_quantizer={provider}")
        for runtime in h.runtimes()
        for provider in ("cuda", "cpu")
    )


ALL = (kernels, sanitizer, kits, voice_codes, doctor, load_test)
