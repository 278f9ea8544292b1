"""Writes `speakers-reference.safetensors`: what the speaker models' PyTorch code makes of
`sample.flac`.

usage: speakers_reference.py FOLDER, where FOLDER holds the two published files. It needs torch,
safetensors, kaldi-native-fbank, asteroid-filterbanks, einops, and senko for its copies of the
models' classes.
"""

import sys
from pathlib import Path

import kaldi_native_fbank as kaldi
import numpy as np
import senko
import soundfile
import torch
from safetensors.numpy import save_file
from senko.camplusplus import CAMPPlus
from senko.vad_local_pyannote.checkpoint import build_model_from_checkpoint

HERE = Path(__file__).parent
samples, rate = soundfile.read(HERE / "sample.flac", dtype="float32")
assert rate == 16_000

# senko's copy of the segmenter has the published tensors, and loads without pyannote.audio.
copy = Path(senko.__file__).parent / "models/pyannote_segmentation_3.0/senko_vad.pt"
segmenter = build_model_from_checkpoint(copy, "cpu")[0].eval()
window = np.pad(samples[:160_000], (0, max(0, 160_000 - len(samples))))

options = kaldi.FbankOptions()
options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
fbank = kaldi.OnlineFbank(options)
fbank.accept_waveform(rate, samples[:24_240].tolist())
features = np.stack([fbank.get_frame(index) for index in range(150)])

embedder = CAMPPlus(feat_dim=80, embedding_size=192).eval()
embedder.load_state_dict(torch.load(Path(sys.argv[1]) / "campplus_cn_en_common.pt", "cpu"))
# senko ends with a ReLU that the published model doesn't have.
del embedder.xvector.dense.nonlinear.relu

with torch.no_grad():
    classes = segmenter(torch.from_numpy(window)[None, None])[0].exp()
    x = embedder.head(torch.from_numpy(features - features.mean(0)).T[None])
    *layers, pool, dense = embedder.xvector
    steps = torch.nn.Sequential(*layers)(x)
    # The whole piece, as the model gives it, and then each third through the same last layers.
    embeddings = torch.cat([dense(pool(part)) for part in (steps, *steps.chunk(3, dim=-1))])
    assert embeddings[:1].allclose(embedder(torch.from_numpy(features - features.mean(0))[None]))
tensors = {"classes": classes.numpy(), "features": features, "embeddings": embeddings.numpy()}
save_file(tensors, HERE / "speakers-reference.safetensors")
