"""The peers of `voices.py`. Speaks each line of JSON, and prints the audio's seconds."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

voice, model, threads = sys.argv[1:]


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def piper():
    from piper import PiperConfig, PiperVoice

    config = PiperConfig.from_dict(json.loads(Path(f"{model}.json").read_text()))
    speaker = PiperVoice(session(model), config)

    def speak(text):
        chunks = speaker.synthesize(text)
        return sum(len(chunk.audio_int16_bytes) / 2 / chunk.sample_rate for chunk in chunks)

    return speak


def kokoro():
    from kokoro_onnx import Kokoro

    style = np.fromfile(f"{model}/voices/af_heart.bin", np.float32).reshape(-1, 1, 256)
    with tempfile.NamedTemporaryFile(suffix=".npz") as voices:
        np.savez(voices.name, af_heart=style)
        speaker = Kokoro.from_session(session(f"{model}/onnx/model.onnx"), voices.name)

    def speak(text):
        samples, rate = speaker.create(text, style, trim=False, sentence_pause=0, clause_pause=0)
        return samples.size / rate

    return speak


speak = {"piper": piper, "kokoro": kokoro}[voice]()
for line in sys.stdin:
    print(speak(json.loads(line)), flush=True)
