#!/usr/bin/env python3
"""GPA's speech tokens on the CPU, and with --llama those of llama.cpp at the same backbone size,
bits, threads and context.

Both run random weights, which cost what real ones do; the files take several gigabytes. voxlet's
codec runs beside its decoder and slows it down, so leave a core free beyond `--threads`.

Compile llama.cpp for the machine. A packaged build may lack AVX kernels, and is no fair peer then.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np

ROOT = Path(__file__).parents[2]
PEER_FORMS = {"int8": "Q8_0", "int4": "Q4_0"}
# voxlet's head has the semantic tokens alone, so llama.cpp is given no more than those.
SPEECH_ROWS = 8192
# The prompt of `voxlet bench` is about this long, and it asks for 10 s of speech.
PROMPT_TOKENS, SPEECH_TOKENS = 170, 500
# llama.cpp is timed over this many tokens from the middle of that.
PEER_TOKENS = 100

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--voxlet", default=ROOT / "target/release/voxlet")
parser.add_argument("--llama", type=Path, help="the folder that holds llama-bench")
parser.add_argument("--model", type=Path, help="a GPA checkpoint (default: a random one)")
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--stock", action="store_true", help="time the stock convolutions too")
options = parser.parse_args()


def run(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def write_backbone(config, path):
    """A Qwen2 of the checkpoint's shape, in fp16."""
    width, mlp_width = config["hidden_size"], config["intermediate_size"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(mlp_width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(SPEECH_ROWS)
    writer.add_tokenizer_model("none")
    random = np.random.default_rng(0)

    def matrix(name, *shape):
        values = 0.02 * random.standard_normal(shape, np.float32)
        writer.add_tensor(f"{name}.weight", values.astype(np.float16))

    matrix("token_embd", SPEECH_ROWS, width)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    kv_width = width // heads * kv_heads
    for layer in (f"blk.{index}" for index in range(config["num_hidden_layers"])):
        for name, outputs in (("q", width), ("k", kv_width), ("v", kv_width)):
            matrix(f"{layer}.attn_{name}", outputs, width)
            writer.add_tensor(f"{layer}.attn_{name}.bias", np.zeros(outputs, np.float32))
        matrix(f"{layer}.attn_output", width, width)
        matrix(f"{layer}.ffn_gate", mlp_width, width)
        matrix(f"{layer}.ffn_up", mlp_width, width)
        matrix(f"{layer}.ffn_down", width, mlp_width)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"{layer}.{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def ours(model, quantize, kernels="auto"):
    flags = ["--provider", "cpu", "--quantize", quantize, "--threads", options.threads]
    flags += ["--kernels", kernels]
    work = ["--task", "speak", "--tokens", SPEECH_TOKENS, "--runs", 1]
    return json.loads(run(options.voxlet, "bench", "--json", "-m", model, *work, *flags))


def theirs(file):
    """Tokens a second, in the faster of its two attention forms."""
    depth = PROMPT_TOKENS + (SPEECH_TOKENS - PEER_TOKENS) // 2
    work = ["-p", 0, "-d", depth, "-n", PEER_TOKENS, "-r", 1, "-fa", "0,1"]
    flags = ["-ngl", 0, "-t", options.threads, "-o", "json"]
    results = json.loads(run(options.llama / "llama-bench", "-m", file, *work, *flags))
    return max(result["avg_ts"] for result in results)


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    model = options.model or folder / "gpa"
    if not options.model:
        run(options.voxlet, "random", "gpa", "--size", "full", "--out", model)
    if options.llama:
        write_backbone(json.loads((model / "config.json").read_text()), folder / "fp16.gguf")
    for quantize, form in PEER_FORMS.items():
        file = folder / f"{form}.gguf"
        if options.llama:
            run(options.llama / "llama-quantize", folder / "fp16.gguf", file, form)
        rounds = [
            (ours(model, quantize), options.llama and theirs(file)) for _ in range(options.rounds)
        ]
        speed = statistics.median(1000 / report["step_ms"] for report, _ in rounds)
        factor = statistics.median(report["real_time_factor"] for report, _ in rounds)
        line = f"{quantize}: {speed:.1f} tokens/s, real-time factor {factor:.2f} with the codec"
        if options.stock:
            stock = (ours(model, quantize, "stock") for _ in range(options.rounds))
            factor = statistics.median(report["real_time_factor"] for report in stock)
            line += f" ({factor:.2f} on the stock convolutions)"
        if options.llama:
            peer = statistics.median(peer for _, peer in rounds)
            line += f"; {speed / peer:.2f}x llama.cpp's {peer:.1f} in {form}"
        print(line, flush=True)
