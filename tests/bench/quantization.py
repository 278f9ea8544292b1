"""Measures what quantization costs a trained language model that goes through voxlet's exporter.

    python tests/bench/quantization.py [VARIANT...]

It needs the exporter's packages, onnxruntime and tokenizers, and prints the table of
docs/quantization.md. Every variant runs on the CPU: a `gpu` one shows the rounding of the weights
alone, and a `cpu` one also that of the activations.
"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "export"))

from voxlet_export import bundle, decoder  # noqa: E402
from voxlet_export.attention import Heads, Rotary  # noqa: E402
from voxlet_export.family import Family  # noqa: E402
from voxlet_export.ops import Linear, Norm  # noqa: E402
from voxlet_export.source import open_source  # noqa: E402
from voxlet_export.transformer import Block, Layer, Transformer  # noqa: E402
from voxlet_export.variant import Variant  # noqa: E402

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REFERENCE = "cpu-fp32-none-fused"
VARIANTS = [f"{device}-fp32-{bits}-fused" for bits in ("int8", "int4") for device in ("gpu", "cpu")]
WINDOW = 512
# The start of each of these sections of Python's language reference, which Python ships.
TOPICS = ["assignment", "calls", "comparisons", "function", "naming", "objects", "types"]


class Llama(Family):
    """A plain Llama, with its head kept at 8 bits as the speech models' are."""

    name = "llama"
    model_types = ("llama",)
    trained_dtype = "bf16"
    steps_per_second = {}

    def __init__(self, source):
        super().__init__(source)
        self.config = config = source.settings("config.json")
        weights = source.weights()["model"]
        self.width = config["hidden_size"]
        count = config["num_attention_heads"]
        self.heads = Heads(count, config["num_key_value_heads"], self.width // count)
        layers = [self.layer(weights["layers"][i]) for i in range(config["num_hidden_layers"])]
        self.model = Transformer(layers, self.norm(weights["norm"]), self.heads, "swiglu")
        self.embedding = weights.get("embed_tokens.weight", config["vocab_size"], self.width)

    def norm(self, weights):
        return Norm.rms(weights, self.width, self.config["rms_norm_eps"])

    def layer(self, weights):
        def block(norm, scope, entries, out_proj, inner):
            def linear(name, *shape):
                return Linear.load(weights[scope][f"{name}_proj"], *shape, bias=False)

            in_proj = Linear.join(*(linear(name, rows, self.width) for name, rows in entries))
            return Block(self.norm(weights[norm]), in_proj, linear(out_proj, self.width, inner))

        qkv, inner = zip("qkv", self.heads.widths, strict=True), self.config["intermediate_size"]
        gate_up = [("gate", inner), ("up", inner)]
        return Layer(
            block("input_layernorm", "self_attn", qkv, "o", self.width),
            block("post_attention_layernorm", "mlp", gate_up, "down", inner),
        )

    def graphs(self, variant):
        rotary = Rotary.build(WINDOW, self.heads.size, self.config["rope_theta"], adjacent=False)
        g = decoder.new_decoder(self.model, variant, ("speak",))
        yield decoder.add_decoder(g, self.model, rotary)
        head = Linear(self.embedding, tolerance="sensitive")
        yield decoder.head_graph("head", head, variant, "speak")

    def model_config(self):
        return {}

    def files(self):
        return {}


def windows(source):
    tokenizer = Tokenizer.from_file(str(source.path("tokenizer.json")))
    texts = [topics[name] for name in TOPICS] + [(ROOT / "tests/data/prose.txt").read_text()]
    return np.array([tokenizer.encode(" ".join(text.split())).ids[: WINDOW + 1] for text in texts])


def log_probabilities(model, variant, tokens):
    """Yields `[WINDOW, vocabulary]` for each window."""
    with tempfile.TemporaryDirectory() as temporary:
        out = Path(temporary, "bundle")
        bundle.export(model.source, out, [Variant.parse(variant)])
        files = json.loads((out / "manifest.json").read_bytes())["variants"][variant]
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        body, head = (
            onnxruntime.InferenceSession(out / files[name], options) for name in ("decoder", "head")
        )
        empty = np.zeros((1, model.heads.kv_count, WINDOW, model.heads.size), np.float32)
        feed = {x.name: empty for x in body.get_inputs()}
        feed |= {"last_position": np.int32([WINDOW - 1]), "total_length": np.int32([WINDOW])}
        table = model.embedding.read()
        for window in tokens:
            feed["embeddings"] = table[window[None, :-1]].astype(np.float32)
            (hidden,) = body.run(["hidden"], feed)
            (logits,) = head.run(["logits"], {"hidden": hidden[0, :, None]})
            logits -= logits.max(axis=1, keepdims=True)
            logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
            yield logits


def report(variant, measured, reference, tokens):
    losses, agreements, divergences = [], [], []
    for ours, theirs, window in zip(measured, reference, tokens, strict=True):
        losses.append(-ours[np.arange(WINDOW), window[1:]])
        agreements.append(ours.argmax(axis=1) == theirs.argmax(axis=1))
        divergences.append(np.einsum("tv,tv->t", np.exp(theirs), theirs - ours))
    figures = f"{np.exp(np.mean(losses)):.2f} | {np.mean(agreements):.1%}"
    print(f"| {variant} | {figures} | {np.mean(divergences):.4f} |", flush=True)


def main(variants):
    model = Llama(open_source(MODEL))
    tokens = windows(model.source)
    digest = hashlib.sha256(tokens.tobytes()).hexdigest()[:8]
    print(f"{MODEL} at {model.source.revision()[:8]}, {tokens[:, 1:].size} tokens ({digest})")
    print("| Variant | Perplexity | Top-1 agreement | KL divergence |\n|---|---|---|---|")
    reference = list(log_probabilities(model, REFERENCE, tokens))
    report(REFERENCE, reference, reference, tokens)
    for variant in variants:
        report(variant, log_probabilities(model, variant, tokens), reference, tokens)


if __name__ == "__main__":
    main(sys.argv[1:] or VARIANTS)
