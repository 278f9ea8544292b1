"""Speed and memory on the whole GPU. Speech is 10 s long, sampled, and in a voice of 10 s."""

from functools import partial

from harness import together

WEIGHTS = ("none", "int8", "int4")
KERNELS = ("own", "stock")
#: What S2-Pro's `codec_quantizer` may add where the GPU has room for it.
QUANTIZER_MIB = 450


def _peers():
    """Importing torch and Transformers takes seconds, which the other checks needn't wait for."""
    import peers

    return peers


def _windows(h, batch):
    flags = ("--quantize", "none", "--no-vad", "--tokens", 100, "--streams", batch)
    return h.random("whisper", "full"), h.half_a_minute(), *flags


def whisper(h):
    small = h.random("whisper", "small")
    own, _ = h.bench_both(small, "--tokens", 200)
    peer = _peers().whisper(small).token_milliseconds()
    ratio = peer / own["step_ms"]
    h.aim(ratio >= 8, f"a token at whisper-small's size: {ratio:.1f}x Transformers' {peer:.1f} ms")
    h.expect_memory(own, 1500)

    turbo = _peers().whisper(h.random("whisper", "full"))
    for batch in (1, 8):
        ours, peer = (
            h.bench_both(*_windows(h, batch))[0]["batch_ms"],
            turbo.milliseconds(100, batch),
        )
        h.aim(
            peer / ours >= 5, f"{batch} turbo windows: {peer / ours:.1f}x generate's {peer:.0f} ms"
        )


def gpa(h):
    h.export(*[("gpa", weights, kernels) for weights in WEIGHTS[:2] for kernels in KERNELS])
    model = h.random("gpa", "full")
    fp16, int8 = (h.bench_both(model, "--quantize", kind)[0] for kind in WEIGHTS[:2])
    peer = _peers().gpa(model).token_milliseconds()
    ratio, slowdown = peer / fp16["step_ms"], int8["step_ms"] / fp16["step_ms"]
    h.aim(ratio >= 20, f"a speech token: {ratio:.1f}x Transformers' {peer:.1f} ms")
    h.aim(fp16["real_time_factor"] <= 0.12, "real-time factor at most 0.12, with the codec")
    h.expect(slowdown <= 1.15, f"int8 takes {slowdown:.2f}x the time of fp16")
    h.expect_memory(fp16, 2000)
    for kind, limit in (("none", 3500), ("int8", 2500)):
        h.expect_memory(h.bench(model, "--quantize", kind, "--load-all", "--runs", 1), limit)


def fish(h):
    h.export(*[("fish", weights, kernels) for weights in WEIGHTS for kernels in KERNELS])
    model, reports = h.random("fish", "full"), {}
    for kind, limit in zip(WEIGHTS, (9700, 6000, 4500), strict=True):
        reports[kind], _ = h.bench_both(model, "--quantize", kind, "--runs", 1)
        h.expect_memory(reports[kind], limit + QUANTIZER_MIB)
    fp16, int8 = reports["none"], reports["int8"]
    target = 90 if "H200" in fp16["card"] else 75
    h.aim(fp16["tokens_per_second"] >= target, f"at least {target} frames/s, with the codec")
    h.aim(fp16["first_output_ms"]["p50"] <= 150, "first audio within 150 ms")
    h.expect(int8["plan"]["bytes_per_step"] <= 8e9, "int8 reads at most 8 GB a frame")
    slowdown, factor = int8["seconds"] / fp16["seconds"], int8["real_time_factor"]
    h.expect(slowdown <= 1.15, f"int8 takes {slowdown:.2f}x the time of fp16")
    h.aim(factor < 0.195, f"int8's real-time factor {factor:.3f}, against Fish's 0.195 on an H200")


def server(h):
    with h.serving(h.random("gpa", "full"), "--quantize", "none") as url:
        alone, many = h.bench_server(url, 1), h.bench_server(url, 32)
    gain = many["throughput"] / alone["throughput"]
    h.aim(alone["first_output_ms"]["p50"] <= 150, "a lone caller hears GPA within 150 ms")
    h.aim(many["request_real_time_factor"]["max"] < 1, "32 GPA streams, each in real time")
    h.aim(gain >= 10, f"32 streams give {gain:.1f}x the throughput of one")
    with h.serving(h.random("fish", "full"), "--quantize", "int8") as url:
        many = h.bench_server(url, 8)
    h.aim(many["request_real_time_factor"]["max"] < 1, "8 S2-Pro streams, each in real time")


def crowd(h):
    """Many S2-Pro streams inside the assumed GPU's memory, which the plan enforces."""
    flags = ("--quantize", "none", "--streams", 10, "--slots", 10, "--runs", 2)
    own, _ = h.bench_both(h.random("fish", "full"), *flags)
    h.expect_memory(own, own["plan"]["budget_bytes"] // 2**20)
    h.aim(own["tokens_per_second"] >= 800, "at least 800 frames/s in all")
    h.aim(own["request_real_time_factor"]["max"] < 0.5, "each stream's factor under 0.5")


def on_demand(h):
    """Three full-size models take turns in memory that holds two."""
    models = together(partial(h.random, it, "full") for it in ("gpa", "parakeet", "whisper"))
    command = ("tests/bench/on_demand.py", "--provider", "cuda", *models)
    together(partial(runtime.script, *command) for runtime in h.runtimes())


def compiled(h):
    """Beside Transformers with a compiled step and a static cache. Compiling takes minutes."""

    def compare(name, ours, peer):
        h.expect(ours < peer, f"{name}: {ours:.2f} ms, {peer / ours:.1f}x the peer's {peer:.2f}")

    backbone = h.random("gpa", "full")
    peer = _peers().gpa(backbone).milliseconds(500, compiled=True) / 500
    compare("a GPA speech token", h.bench(backbone, "--quantize", "none")["step_ms"], peer)

    turbo = _peers().whisper(h.random("whisper", "full"))
    for batch in (1, 8):
        ours, peer = h.bench(*_windows(h, batch)), turbo.milliseconds(100, batch, compiled=True)
        compare(f"{batch} turbo windows", ours["batch_ms"], peer)


ALL = (gpa, fish, whisper, server, crowd, on_demand, compiled)
