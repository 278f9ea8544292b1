#!/usr/bin/env python3
"""Writes what Transformers computes for Parakeet on `sample.flac`, in fp32.

`parakeet-reference.safetensors` is for a small random checkpoint. Write it again only if that
changes, which `src/families/parakeet/tests/conformance.rs` reports. With `--published`, this writes
`parakeet-published.safetensors` for NVIDIA's weights instead.

It needs torch, transformers, librosa, soundfile and the exporter's packages.
"""

import sys
import tempfile
import zlib
from pathlib import Path

import soundfile
import torch
from safetensors.torch import load_file, save_file
from transformers import ParakeetFeatureExtractor, ParakeetForTDT

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1] / "export"))

from voxlet_export import random_checkpoint  # noqa: E402

# An odd number of rows at each stage of subsampling makes every convolution read its padding.
SAMPLES = 441 * 160 + 77
# To keep the file small it holds only some frames, both ends among them.
MEL_FRAMES = [0, 1, *range(5, 440, 29), 439, 440]
ENCODER_FRAMES = [0, 1, *range(7, 54, 9), 54, 55]

tensors = {}
if "--published" in sys.argv:
    name = "published"
    model = ParakeetForTDT.from_pretrained("nvidia/parakeet-tdt-0.6b-v3", dtype=torch.float32)
else:
    name = "reference"
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "checkpoint"
        random_checkpoint.write("parakeet", "tiny", 0, checkpoint)
        weights = load_file(checkpoint / "model.safetensors")
        model, loading = ParakeetForTDT.from_pretrained(checkpoint, output_loading_info=True)
    missing = [key for key in loading.pop("missing_keys") if "num_batches_tracked" not in key]
    assert not missing and not any(loading.values()), (missing, loading)
    in_name_order = b"".join(weights[key].numpy().tobytes() for key in sorted(weights))
    tensors["checkpoint_crc32"] = torch.tensor([zlib.crc32(in_name_order)])

samples, rate = soundfile.read(HERE / "sample.flac", dtype="float32")
extractor = ParakeetFeatureExtractor(feature_size=128)
inputs = extractor(samples[:SAMPLES], sampling_rate=rate, return_tensors="pt")
blank = model.config.blank_token_id
with torch.no_grad():
    output = model.generate(
        **inputs,
        decoder_start_token_id=blank,
        suppress_tokens=[blank + 1 + index for index in range(len(model.config.durations))],
    )
    steps, durations = output.sequences[0, 1:], output.durations[0, 1:]
    is_token = steps != blank
    frames = (durations.cumsum(0) - durations)[is_token]
    # Logits for every frame after every token, of which decoding saw those along its path.
    history = torch.cat([torch.tensor([blank]), steps[is_token]])
    lattice = model(**inputs, decoder_input_ids=history[None])
    logits = lattice.logits[0, frames, torch.arange(len(frames))]

print(
    f"{len(frames)} tokens and {len(steps) - len(frames)} blanks:",
    steps.tolist(),
    durations.tolist(),
)
tensors |= {
    "samples": torch.tensor([SAMPLES]),
    "mel_frames": torch.tensor(MEL_FRAMES),
    "encoder_frames": torch.tensor(ENCODER_FRAMES),
    "features": inputs.input_features[0, MEL_FRAMES],
    "encoded": lattice.pooler_output[0, ENCODER_FRAMES],
    "tokens": steps[is_token],
    "token_frames": frames,
    "token_durations": durations[is_token],
    # The last tokens, the blank and the durations.
    "logits": logits[:, -64:],
}
save_file({k: v.contiguous() for k, v in tensors.items()}, HERE / f"parakeet-{name}.safetensors")
