"""The peers. Transformers runs in fp16 with random weights, on a T4's attention kernels."""

import json
import statistics
import time
from contextlib import contextmanager

import numpy as np
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
QWEN_KEYS = (
    "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads "
    "vocab_size tie_word_embeddings"
)


class Peer:
    def __init__(self, kind, config, **settings):
        transformers.logging.set_verbosity_error()
        with torch.device(DEVICE):
            self._model = kind(config).half().eval()
        self._settings = settings

    def generate(self, tokens, batch=1, compiled=False):
        """Milliseconds for one call. A static cache makes `generate` compile the step."""
        settings = {
            name: torch.cat([value] * batch) if torch.is_tensor(value) else value
            for name, value in self._settings.items()
        }
        settings |= {"cache_implementation": "static"} if compiled else {}
        began = time.perf_counter()
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            ids = transformers.GenerationMixin.generate(
                self._model, min_new_tokens=tokens, max_new_tokens=tokens, **settings
            )
        assert len(ids.tolist()[0]) > tokens
        return 1e3 * (time.perf_counter() - began)

    def milliseconds(self, *arguments, **options):
        """The median of three calls, which leaves out one that warms up."""
        return statistics.median(self.generate(*arguments, **options) for _ in range(3))

    def token_milliseconds(self):
        """The slope between two lengths, which leaves out the encoder and the prompt."""
        return (self.milliseconds(72) - self.milliseconds(8)) / 64


def whisper(checkpoint):
    """It is given a ready mel, which voxlet has to compute."""
    config = transformers.WhisperConfig.from_pretrained(checkpoint)
    mel = torch.randn(1, config.num_mel_bins, 3000, device=DEVICE).half()
    return Peer(transformers.WhisperForConditionalGeneration, config, input_features=mel)


def gpa(checkpoint):
    """GPA's backbone, sampling as its own code does."""
    settings = json.loads((checkpoint / "config.json").read_text())
    config = transformers.Qwen2Config(**{key: settings[key] for key in QWEN_KEYS.split()})
    prompt = torch.randint(1000, (1, 70), device=DEVICE)
    sampling = {"do_sample": True, "temperature": 0.3, "top_k": 50, "repetition_penalty": 1.1}
    return Peer(transformers.Qwen2ForCausalLM, config, input_ids=prompt, **sampling)


@contextmanager
def confined_to(sms):
    """Runs torch's work on this many multiprocessors, as `voxlet bench --sms` does."""
    from torch.cuda.green_contexts import GreenContext

    context = GreenContext.create(num_sms=sms)
    with torch.cuda.stream(context.Stream()):
        yield


def parakeet_milliseconds(checkpoint, windows):
    """One batch of 30 s windows, from ready features. Each step gives a token and three frames."""
    transformers.logging.set_verbosity_error()
    config = transformers.ParakeetTDTConfig.from_pretrained(checkpoint)
    with torch.device(DEVICE), torch.no_grad():
        model = transformers.ParakeetForTDT(config).half().eval()
        model.joint.head.bias[[100, config.vocab_size + 3]] = 1000
        features = torch.randn(windows, 3000, config.encoder_config.num_mel_bins).half()
    durations = [*range(config.vocab_size, config.vocab_size + len(config.durations))]
    settings = {"decoder_start_token_id": config.blank_token_id, "suppress_tokens": durations}

    def generate():
        began = time.perf_counter()
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            output = model.generate(input_features=features, max_new_tokens=200, **settings)
        assert output.sequences.tolist()[0][1:] == [100] * 125
        return 1e3 * (time.perf_counter() - began)

    return statistics.median(generate() for _ in range(3))


def kokoro_speed(checkpoint):
    """Times real time for the hub's graph on the stock CUDA provider, on torch's current stream.

    It is given `bench`'s sentence as ready phonemes, again and again, so cuDNN plans only once.
    """
    import onnxruntime

    phonemes = (
        "ðə fˈɛɹi lˈivz ðə hˈɑɹbəɹ æt dˈɔn ænd kɹˈɔsᵻz ðə sˈWnd ɪn ˈʌndəɹ ɐn ˈWəɹ, "
        "sˌO wi kæn bi ˌɔn ði ˈIlənd wˈɛl bəfˈɔɹ ðə mˈɑɹkət ˈOpᵊnz."
    )
    symbols = json.loads((checkpoint / "tokenizer.json").read_text())["model"]["vocab"]
    voice = np.fromfile(checkpoint / "voices/af_heart.bin", "<f4").reshape(-1, 1, 256)
    inputs = {
        "input_ids": np.array([[0, *(symbols[it] for it in phonemes), 0]]),
        "style": voice[len(phonemes) - 1],
        "speed": np.ones(1, np.float32),
    }
    stream = str(torch.cuda.current_stream().cuda_stream)
    provider = {"user_compute_stream": stream, "cudnn_conv_algo_search": "HEURISTIC"}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 4, 3
    session = onnxruntime.InferenceSession(
        checkpoint / "onnx/model.onnx", options, [("CUDAExecutionProvider", provider)]
    )
    assert "CUDAExecutionProvider" in session.get_providers(), "install onnxruntime-gpu"

    def speed():
        began = time.perf_counter()
        (samples,) = session.run(None, inputs)
        return samples.size / 24_000 / (time.perf_counter() - began)

    return statistics.median(speed() for _ in range(7))
