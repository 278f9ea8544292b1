#!/usr/bin/env python3
"""How near Parakeet's activations come to fp16's limit, on the published weights and with no GPU.

It runs a GPU's fp16 graphs on the CPU, in the math form so that attention's scores show. Every
node's result is made an output, which rounds it to fp16 as a GPU would. This needs 8 GB of memory.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "export"))

import librosa  # noqa: E402
import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
import parakeet_peer  # noqa: E402
from transformers import ParakeetFeatureExtractor  # noqa: E402

from voxlet_export.__main__ import main as export  # noqa: E402
from voxlet_export.families.parakeet.encoder import MAX_FRAMES  # noqa: E402

SHARED = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared"))
VARIANT, BLANK, LIMIT = "gpu-fp16-none-math", 8192, float(np.finfo(np.float16).max)

parser = argparse.ArgumentParser(description=__doc__)
temporary = Path(tempfile.gettempdir())
parser.add_argument("--bundle", type=Path, default=temporary / "parakeet-fp16")
parser.add_argument("--cache", type=Path, default=temporary / "parakeet-transformers.json")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--every", type=int, default=3, help="take one in this many short clips")
options = parser.parse_args()
peaks = Counter()


class Watched:
    """A graph that notes the largest magnitude that each kind of node gives."""

    def __init__(self, name):
        model = onnx.load(options.bundle / f"{name}.{VARIANT}.onnx", load_external_data=False)
        self._kinds, masked = {}, set()
        for node in model.graph.node:
            # The mask starts at the only `Sub`. Sums that hold its large constant are left out.
            if node.op_type == "Sub" or (node.op_type in ("Mul", "Add") and masked & {*node.input}):
                masked.update(node.output)
            else:
                self._kinds |= {out: f"{name} {node.op_type}" for out in node.output if out}
        listed = {output.name for output in model.graph.output}
        hidden = (self._kinds.keys() | masked) - listed
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(hidden))
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
        settings.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(options.bundle)
        )
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), settings)

    def run(self, **inputs):
        results = dict(zip(self._kinds, self._session.run([*self._kinds], inputs), strict=True))
        for name, values in results.items():
            if values.dtype == np.float16:
                # Without their signs, fp16 values are in the order of their bits, with NaN last.
                peak = (values.view(np.uint16) & 0x7FFF).max().view(np.float16)
                kind = self._kinds[name]
                peaks[kind] = max(peaks[kind], float(peak) if np.isfinite(peak) else np.inf)
        return results


def tokens_of(samples):
    extracted = extractor(samples, sampling_rate=16_000, return_tensors="np").input_features
    rows = len(samples) // 160
    used = -(-rows // 8)
    frames = -(-(used + 4) // 8) * 8
    features, mask = (np.zeros((1, 8 * frames, width), np.float32) for width in (128, 1))
    features[0, :rows], mask[0, :rows] = extracted[0, :rows], 1
    at = np.arange(frames, dtype=np.int32)
    distances = np.arange(MAX_FRAMES - frames, MAX_FRAMES + frames, dtype=np.int32)
    shift = at[:, None] * (2 * frames - 1) + frames - 1 + at
    encoded = encoder.run(features=features, mask=mask, distances=distances, shift=shift)["frames"]

    frame, tokens, state = 0, [BLANK], np.zeros((1, 1, 4 * 640), np.float32)
    while frame < used and len(tokens) < 10 * used:
        token = embeddings[None, None, tokens[-1]]
        step = transducer.run(hidden=encoded[:, frame, None], token=token, state=state)
        best, duration = (int(part.argmax()) for part in np.split(step["logits"][0], [BLANK + 1]))
        if best != BLANK:
            tokens, state = [*tokens, best], step["state.out"]
        frame += max(duration, best == BLANK)
    return tokens[1:]


assert not export(
    ["export", parakeet_peer.SOURCE, f"--out={options.bundle}", f"--variant={VARIANT}"]
)
encoder, transducer = Watched("encoder"), Watched("transducer")
embeddings = np.fromfile(options.bundle / "tokens.table", np.float32).reshape(-1, 640)
extractor = ParakeetFeatureExtractor(feature_size=128)

speech = SHARED / "speech"
files = sorted(speech.glob("l[sj]-*.flac"))[:: options.every]
files += [*speech.glob("[df][er]-*.flac"), *speech.glob("es-*.opus")]
expected = [result["tokens"] for result in parakeet_peer.cached(files, options.cache)]
found = [tokens_of(librosa.load(file, sr=16_000)[0]) for file in files]
same = sum(ours == theirs for ours, theirs in zip(found, expected, strict=True))
print(f"{same} of {len(files)} clips have the tokens of Transformers in fp32")
print(f"speech: largest value {max(peaks.values()):.0f}", flush=True)

# A click in silence gives the largest features there can be, since they are normalised by band.
click = np.zeros(30 * 16_000, np.float32)
click[len(click) // 2] = 1
hard = SHARED / "hard-recordings"
extremes = {
    "a phone call": librosa.load(hard / "phone-call.flac", sr=16_000, duration=30)[0],
    "music": librosa.load(hard / "music-then-spanish.flac", sr=16_000, duration=10)[0],
    "silence": click[:32_000],
    "a click in 30 s of silence": click,
}
for name, samples in extremes.items():
    tokens_of(samples)
    print(f"with {name}: largest value {max(peaks.values()):.0f}", flush=True)
for kind, peak in peaks.most_common(12):
    print(f"{kind}: {peak:.0f}, {LIMIT / peak:.1f}x below the limit")
