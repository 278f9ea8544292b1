"""The checks. Speech is measured with a 10 s reference, 10 s of output and sampling on."""

import os
import re
import subprocess
import wave
from concurrent.futures import ThreadPoolExecutor

import peers
from providers import tensorrt


def _together(*jobs):
    """For work that is not timed."""
    with ThreadPoolExecutor() as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def _word_errors(reference, text):
    said, heard = (re.findall(r"[\w']+", each.lower()) for each in (reference, text))
    costs = list(range(len(heard) + 1))
    for row, word in enumerate(said, 1):
        previous, costs = costs, [row]
        for at, other in enumerate(heard):
            costs.append(min(previous[at] + (word != other), previous[at + 1] + 1, costs[at] + 1))
    return costs[-1], len(said)


def results(h):
    """The Rust tests that run graphs, the conformance kits among them, on the card."""
    models = ["runtime::tests", "families::whisper", "families::gpa", "families::fish"]
    h.unit_tests(models)
    _together(
        lambda: h.unit_tests(models, attention="math"),
        lambda: h.unit_tests(["runtime::tests", "families::whisper"], quantize="int8"),
    )


def whisper(h):
    rows = [
        line.split("\t") for line in (h.shared / "speech/transcripts.tsv").read_text().splitlines()
    ]
    clips = {h.shared / "speech" / f: t for f, code, t in rows if code == "en" and f[:5] != "long-"}
    tiny = os.environ.get("VOXLET_TEST_WHISPER", "whisper-tiny")

    def error_rate(*flags):
        texts = h.voxlet("transcribe", *clips, "-m", tiny, "-l", "en", *flags).splitlines()
        counts = [_word_errors(*pair) for pair in zip(clips.values(), texts, strict=True)]
        return 100 * sum(errors for errors, _ in counts) / sum(words for _, words in counts)

    on_cpu = ("--provider", "cpu", "--assume-gpu", "auto", "--quantize", "none")
    cpu, gpu, small = _together(
        lambda: error_rate(*on_cpu), error_rate, lambda: h.random("whisper", "small")
    )
    h.expect(abs(gpu - cpu) <= 1, f"word error rate {gpu:.1f}% on the card, {cpu:.1f}% on the CPU")

    ours = h.bench(small, "--tokens", 200)
    peer = peers.whisper(small).token_milliseconds()
    ratio = peer / ours["step_ms"]
    h.expect(
        ratio >= 8, f"a token at whisper-small's size: {ratio:.1f}x Transformers' {peer:.1f} ms"
    )
    h.expect_memory(ours, 1500)


def piper(h):
    """It needs espeak-ng. Some of a ready-made graph's nodes may run on the CPU, with a warning."""
    voice = os.environ.get("VOXLET_TEST_PIPER", "piper-ljspeech")
    tiny = os.environ.get("VOXLET_TEST_WHISPER", "whisper-tiny")
    said, file = "The quick brown fox jumps over the lazy dog and runs home.", h.work / "piper.wav"
    subprocess.run(**h.command("speak", said, "-m", voice, "--seed", 1, "-o", file), check=True)
    heard = h.voxlet("transcribe", file, "-m", tiny, "-l", "en").strip()
    h.expect(_word_errors(said, heard)[0] <= 1, f"Piper on the card is heard as: {heard}")


def gpa(h):
    model = h.random("gpa", "full")
    fp16, int8 = (h.bench(model, "--quantize", kind) for kind in ("none", "int8"))
    peer = peers.gpa(model).token_milliseconds()
    ratio, slowdown = peer / fp16["step_ms"], int8["step_ms"] / fp16["step_ms"]
    h.expect(ratio >= 15, f"a speech token: {ratio:.1f}x Transformers' {peer:.1f} ms")
    h.expect(fp16["real_time_factor"] <= 0.12, "real-time factor at most 0.12, with the codec")
    h.expect(slowdown <= 1.15, f"int8 takes {slowdown:.2f}x the time of fp16")
    h.expect_memory(fp16, 2000)
    for kind, limit in (("none", 3500), ("int8", 2500)):
        h.expect_memory(h.bench(model, "--quantize", kind, "--load-all", "--runs", 1), limit)


def fish(h):
    model = h.random("fish", "full")
    reports = {}
    for kind, limit in (("none", 9700), ("int8", 6000), ("int4", 4500)):
        reports[kind] = h.bench(model, "--quantize", kind, "--runs", 2)
        h.expect_memory(reports[kind], limit)
    fp16, int8 = reports["none"], reports["int8"]
    target = 90 if "H200" in fp16["card"] else 75
    h.expect(fp16["tokens_per_second"] >= target, f"at least {target} frames/s, with the codec")
    h.expect(fp16["first_output_ms"]["p50"] <= 150, "first audio within 150 ms")
    h.expect(int8["plan"]["bytes_per_step"] <= 8e9, "int8 reads at most 8 GB a frame")
    slowdown = int8["seconds"] / fp16["seconds"]
    h.expect(slowdown <= 1.15, f"int8 takes {slowdown:.2f}x the time of fp16")
    factor = int8["real_time_factor"]
    h.expect(
        factor < 0.195, f"int8's real-time factor {factor:.3f}, against Fish's 0.195 on an H200"
    )


def server(h):
    with h.serving(h.random("gpa", "full")) as bench:
        alone, many = bench(1), bench(32)
    gain = many["throughput"] / alone["throughput"]
    h.expect(alone["first_output_ms"]["p50"] <= 150, "a lone caller hears GPA within 150 ms")
    h.expect(many["request_real_time_factor"]["max"] < 1, "32 GPA streams, each in real time")
    h.expect(gain >= 10, f"32 streams give {gain:.1f}x the throughput of one")
    with h.serving(h.random("fish", "full")) as bench:
        many = bench(8)
    h.expect(many["request_real_time_factor"]["max"] < 1, "8 S2-Pro streams, each in real time")


def crowd(h):
    """Many S2-Pro streams inside the assumed card's memory, which the plan enforces."""
    report = h.bench(h.random("fish", "full"), "--quantize", "none", "--streams", 10, "--slots", 10)
    h.expect_memory(report, report["plan"]["budget_bytes"] // 2**20)
    h.expect(report["tokens_per_second"] >= 800, "at least 800 frames/s in all")
    h.expect(report["request_real_time_factor"]["max"] < 0.5, "each stream's factor under 0.5")


def compiled(h):
    """Beside Transformers both ways. Compiling takes a minute or two."""
    turbo, backbone = h.random("whisper", "full"), h.random("gpa", "full")

    def compare(name, ours, eager, static, target):
        ratio = eager / ours
        h.expect(ratio >= target, f"{name}: {ours:.2f} ms, {ratio:.1f}x generate's {eager:.2f}")
        h.expect(ours < static, f"{name}: {static / ours:.1f}x the compiled one's {static:.2f}")

    peer, window = peers.whisper(turbo), _half_a_minute(h)
    for batch in (1, 8):
        report = h.bench(turbo, window, "--no-vad", "--tokens", 100, "--streams", batch)
        ours = 1e3 * report["seconds"] * batch / report["requests"]
        theirs = (peer.milliseconds(100, batch, compiled=way) for way in (False, True))
        compare(f"{batch} windows of 100 tokens at large-v3-turbo's size", ours, *theirs, 5)

    peer = peers.gpa(backbone)
    theirs = peer.token_milliseconds(), peer.milliseconds(500, compiled=True) / 500
    compare("a GPA speech token", h.bench(backbone, "--quantize", "none")["step_ms"], *theirs, 20)


def _half_a_minute(h):
    path = h.work / "window.wav"
    sentence = h.shared / "audio-forms/same-speech/pcm16-16k-mono.wav"
    with wave.open(str(sentence)) as source, wave.open(str(path), "wb") as target:
        target.setparams(source.getparams())
        target.writeframes((source.readframes(-1) * 12)[: 2 * 16_000 * 30 - 512])
    return path


ALL = {
    section.__name__: section
    for section in (results, tensorrt, whisper, piper, gpa, fish, server, crowd, compiled)
}
