"""Parakeet in Transformers, in fp32 on the CPU."""

import functools
import json

import librosa
import torch
import transformers

SOURCE = "nvidia/parakeet-tdt-0.6b-v3"


@functools.cache
def _load():
    transformers.logging.set_verbosity_error()
    processor = transformers.AutoProcessor.from_pretrained(SOURCE)
    return processor, transformers.ParakeetForTDT.from_pretrained(SOURCE, dtype=torch.float32)


def transcribe(file):
    """The text of a whole file, and each token's id, text and times."""
    processor, model = _load()
    samples, rate = librosa.load(file, sr=16_000)
    output = model.generate(**processor(samples, sampling_rate=rate, return_tensors="pt"))
    (text,), (times,) = processor.decode(
        output.sequences, durations=output.durations, skip_special_tokens=True
    )
    steps = output.sequences[0, 1:].tolist()
    tokens = [token for token in steps if token != model.config.blank_token_id]
    return {"text": text, "tokens": tokens, "times": times, "steps": len(steps)}


def cached(files, cache):
    """`transcribe` for each file. All of the test speech takes minutes, so results are kept."""
    known = json.loads(cache.read_text()) if cache.exists() else {}
    for file in files:
        if file.name not in known:
            known[file.name] = transcribe(file)
            cache.write_text(json.dumps(known))
    return [known[file.name] for file in files]


def word_times(result):
    """The start and the end of each word of a transcript."""
    words = []
    for token in result["times"]:
        if token["token"].startswith(" ") or not words:
            words.append([token["start"], token["end"]])
        words[-1][1] = token["end"]
    return words
