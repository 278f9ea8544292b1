"""Published weights on real speech: the GPU in fp16 must hear what the CPU does in fp32."""

import os
import re
import subprocess
from functools import partial

from harness import WHISPER_TINY, together

PARAKEET = os.environ.get("VOXLET_TEST_PARAKEET", "parakeet-tdt-0.6b-v3")
ON_CPU = ("--provider", "cpu", "--assume-gpu", "auto", "--quantize", "none")


def _word_errors(reference, text):
    said, written = (re.findall(r"[\w']+", each.lower()) for each in (reference, text))
    costs = list(range(len(written) + 1))
    for row, word in enumerate(said, 1):
        previous, costs = costs, [row]
        for at, other in enumerate(written):
            costs.append(min(previous[at] + (word != other), previous[at + 1] + 1, costs[at] + 1))
    return costs[-1], len(said)


def error_rate(references, texts):
    counts = [_word_errors(*pair) for pair in zip(references, texts, strict=True)]
    return 100 * sum(errors for errors, _ in counts) / sum(words for _, words in counts)


def _recordings(h, long):
    """What each English recording says."""
    lines = (h.shared / "speech/transcripts.tsv").read_text().splitlines()
    return {
        h.shared / "speech" / file: text
        for file, language, text in (line.split("\t") for line in lines)
        if language == "en" and file.startswith("long-") == long
    }


def _compare_clips(h, model, weights, *flags):
    clips = _recordings(h, long=False)
    command = ("transcribe", *clips, "-m", model, "-l", "en", *flags)
    on_cpu = h.voxlet(*command, *ON_CPU).splitlines()

    def compare(runtime, *form):
        texts = runtime.voxlet(*command, *form).splitlines()
        same = sum(text == other for text, other in zip(texts, on_cpu, strict=True))
        gpu, cpu = (error_rate(clips.values(), each) for each in (texts, on_cpu))
        runtime.expect(
            abs(gpu - cpu) <= 1,
            f"{' '.join([*flags, *form])}: {same} of {len(clips)} clips have the CPU's text, and "
            f"the word error rate is {gpu:.1f}% against its {cpu:.1f}%",
        )

    together(
        partial(compare, runtime, "--quantize", kind, "--kernels", kernels)
        for runtime in h.runtimes()
        for kind in weights
        for kernels in ("own", "stock")
    )


def words(h):
    """Whisper-tiny, greedy and with beams."""
    _compare_clips(h, WHISPER_TINY, ["none"])
    _compare_clips(h, WHISPER_TINY, ["none"], "--beam-size", "5")


def parakeet_words(h):
    """The short clips, and a long recording both as a file and live."""
    _compare_clips(h, PARAKEET, ["none", "int8"])
    file = next(iter(_recordings(h, long=True)))

    def compare(*flags):
        command = ("transcribe", file, "-m", PARAKEET, *flags)
        on_cpu = h.voxlet(*command, *ON_CPU)
        for runtime in h.runtimes():
            errors, count = _word_errors(on_cpu, runtime.voxlet(*command, "--quantize", "none"))
            claim = f"{' '.join([file.name, *flags])}: {errors} of the CPU's {count} words differ"
            runtime.expect(errors <= count / 100, claim)

    together([compare, partial(compare, "--live")])


def piper(h):
    """It needs espeak-ng. Some of a ready-made graph's nodes may run on the CPU, with a warning."""
    voice = os.environ.get("VOXLET_TEST_PIPER", "piper-ljspeech")
    said, file = "The quick brown fox jumps over the lazy dog and runs home.", h.work / "piper.wav"
    subprocess.run(**h.command("speak", said, "-m", voice, "--seed", 1, "-o", file), check=True)
    written = h.voxlet("transcribe", file, "-m", WHISPER_TINY, "-l", "en").strip()
    h.expect(_word_errors(said, written)[0] <= 1, f"Piper on the GPU is transcribed as: {written}")


ALL = (words, parakeet_words, piper)
