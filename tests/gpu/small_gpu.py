"""Speed on eight multiprocessors of a large GPU, where bytes and instructions cost as on a T4."""

import json

from harness import ROOT

SMS = 8
STEP, FIRST, SLOWEST, BATCH = "step", "first audio", "slowest real-time factor", "batch"
FIGURES = {
    STEP: lambda report: report["step_ms"],
    FIRST: lambda report: report["first_output_ms"]["p50"],
    SLOWEST: lambda report: report["request_real_time_factor"]["max"],
    BATCH: lambda report: report["batch_ms"],
}
# Family, weights, streams, whether on ONNX Runtime 1.26, and the goals of voxlet's own kernels.
# Times are in milliseconds.
ROWS = [
    ("fish", "int8", 1, False, {STEP: 17}),
    ("fish", "int8", 1, True, {STEP: 17}),
    ("fish", "int8", 8, False, {STEP: 24}),
    ("fish", "int4", 1, False, {STEP: 28}),
    ("fish", "none", 1, False, {}),
    ("gpa", "none", 1, False, {STEP: 2.1, FIRST: 200}),
    ("gpa", "int8", 1, False, {STEP: 1.6}),
    ("gpa", "int8", 1, True, {STEP: 1.6}),
    ("gpa", "int8", 8, False, {STEP: 2.6}),
    ("whisper", "none", 8, False, {BATCH: 900}),
]
TOKENS = {"fish": 64, "gpa": 250, "whisper": 100}


def sliced(h):
    h = h.on_small_host()
    h.export(*{(*row[:2], kernels) for row in ROWS for kernels in ("own", "stock")})
    for family, weights, streams, is_older, goals in ROWS:
        runtime = h.older() if is_older else h
        flags = ["--sms", SMS, "--quantize", weights, "--streams", streams, "--slots", streams]
        # A pass of S2-Pro on the stock kernels takes many seconds.
        flags += ["--tokens", TOKENS[family], "--runs", 1 if family == "fish" else 3]
        flags += [h.half_a_minute(), "--no-vad"] if family == "whisper" else []
        reports = runtime.bench_both(h.random(family, "full"), *flags)
        for name, goal in goals.items():
            own, stock = map(FIGURES[name], reports)
            runtime.aim(own <= goal, f"{name} {own:.3g} (stock {stock:.4g}), against {goal}")


def parakeet(h):
    """Sixteen windows of 30 s at once, each held to a token for every three frames of 80 ms."""
    import peers

    h.export(*[("parakeet", "none", kernels) for kernels in ("own", "stock")])
    model, windows = h.random("parakeet", "full"), 16
    flags = ["--sms", SMS, "--quantize", "none", "--streams", windows, "--slots", windows]
    flags += [h.half_a_minute(), "--no-vad", "--tokens", 125]
    with peers.confined_to(SMS):
        peer = windows * 30e3 / peers.parakeet_milliseconds(model, windows)
    for runtime in h.runtimes():
        own, stock = runtime.bench_both(model, *flags)
        speed, stock_speed = (1 / report["real_time_factor"] for report in (own, stock))
        runtime.aim(speed >= 800, f"{speed:.0f}x real time (stock {stock_speed:.0f}x), against 800")
        runtime.expect(speed > peer, f"{speed / peer:.1f}x Transformers' {peer:.0f}x on the slice")
        runtime.expect_memory(own, 2500)


def live(h):
    """Thirty-two callers say one sentence over and over to Parakeet, alone and beside a file."""
    flags = ["--sms", SMS, "--quantize", "none", "--streams", 32, "--slots", 16, "--tokens", 18]
    flags += ["-m", h.random("parakeet", "full"), ROOT / "tests/data/sample.flac", "--runs", 2]
    for runtime in h.on_small_host().runtimes():
        # Opus keeps all the host's threads busy.
        for beside in ([], ["--beside", h.half_an_hour("opus")]):
            report = json.loads(runtime.voxlet("bench", "--live", "--json", *flags, *beside))
            final, speed = report["final_ms"]["p99"], report["beside_speed"]
            goal = f"p99 of final text {final:.0f} ms after the speech, against 800"
            runtime.aim(final <= 800, f"{goal}, beside a file at {speed:.0f}x" if speed else goal)


ALL = (sliced, parakeet, live)
