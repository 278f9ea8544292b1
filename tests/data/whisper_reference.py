#!/usr/bin/env python3
"""Writes `whisper-reference.safetensors`: what Transformers computes for a small random Whisper.

It needs torch, transformers, soundfile and the exporter's packages. Run it again only if the
random checkpoint changes, which `src/families/whisper/tests/conformance.rs` reports.
"""

import sys
import tempfile
import zlib
from pathlib import Path

import soundfile
import torch
from safetensors.torch import load_file, save_file
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1] / "export"))

from voxlet_export import random_checkpoint  # noqa: E402

# Start, English, transcribe and the first timestamp; then text tokens and a timestamp, one by one.
PROMPT = [301, 302, 306, 311]
STEPS = [17, 250, 3, 17, 299, 420]
# To keep the file small it holds only some frames: both ends, and most where the speech is.
MEL_FRAMES = [0, 1, *range(5, 460, 13), 1500, 2999]
ENCODER_FRAMES = [0, 1, *range(7, 230, 17), 750, 1498, 1499]

with tempfile.TemporaryDirectory() as folder:
    checkpoint = Path(folder) / "checkpoint"
    random_checkpoint.write("whisper", "tiny-v3", 0, checkpoint)
    weights = load_file(checkpoint / "model.safetensors")
    config = WhisperConfig.from_pretrained(checkpoint, pad_token_id=300)
    model, loading = WhisperForConditionalGeneration.from_pretrained(
        checkpoint, config=config, dtype=torch.float32, output_loading_info=True
    )
assert not any(loading.values()), loading

samples, rate = soundfile.read(HERE / "sample.flac", dtype="float32")
extractor = WhisperFeatureExtractor(feature_size=config.num_mel_bins)
mel = extractor(samples, sampling_rate=rate, return_tensors="pt").input_features

with torch.no_grad():
    encoded, cache, logits = model.get_encoder()(mel), None, []
    for ids in [PROMPT, *([token] for token in STEPS)]:
        output = model(
            encoder_outputs=encoded, decoder_input_ids=torch.tensor([ids]), past_key_values=cache
        )
        cache = output.past_key_values
        logits.append(output.logits[0, -1])

in_name_order = b"".join(weights[name].numpy().tobytes() for name in sorted(weights))
tensors = {
    "checkpoint_crc32": torch.tensor([zlib.crc32(in_name_order)]),
    "prompt": torch.tensor(PROMPT),
    "steps": torch.tensor(STEPS),
    "mel_frames": torch.tensor(MEL_FRAMES),
    "encoder_frames": torch.tensor(ENCODER_FRAMES),
    "mel": mel[0, :, MEL_FRAMES],
    "logits": torch.stack(logits),
}
# voxlet's encoder graph ends in each layer's cross-attention keys and values, [heads, frames, 64].
for index, layer in enumerate(cache.cross_attention_cache.layers):
    tensors[f"context.key.{index}"] = layer.keys[0, :, ENCODER_FRAMES]
    tensors[f"context.value.{index}"] = layer.values[0, :, ENCODER_FRAMES]
save_file({k: v.contiguous() for k, v in tensors.items()}, HERE / "whisper-reference.safetensors")
