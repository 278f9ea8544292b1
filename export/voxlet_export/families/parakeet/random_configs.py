"""The config, the tokenizer and the special weights of a random checkpoint."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, islice, product
from string import ascii_letters, ascii_lowercase, digits
from typing import Any

import numpy as np

from ...tensors import Array, Tensor, derive

# Encoder width, heads, layers, subsampling channels, predictor width, tokens before the blank.
SIZES = {
    "tiny": (128, 2, 2, 16, 64, 256),
    "full": (1024, 8, 24, 256, 640, 8192),
}


def build(size: str, control: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """`control` is a token that stands for no text."""
    width, heads, layers, channels, predictor_width, tokens = SIZES[size]
    config = {
        "model_type": "parakeet_tdt",
        "vocab_size": tokens + 1,
        "blank_token_id": tokens,
        "pad_token_id": 1,
        "durations": [0, 1, 2, 3, 4],
        "max_symbols_per_step": 10,
        "decoder_hidden_size": predictor_width,
        "num_decoder_layers": 2,
        "encoder_config": {
            "model_type": "parakeet_encoder",
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "num_attention_heads": heads,
            "num_hidden_layers": layers,
            "conv_kernel_size": 9,
            "num_mel_bins": 128,
            "subsampling_conv_channels": channels,
            "scale_input": False,
            "attention_bias": False,
            "convolution_bias": False,
        },
    }
    return config, _tokenizer(tokens, control)


def lively(tensor: Tensor, blank: int) -> Tensor:
    """Changes random weights so that decoding depends on its audio and tokens, and has blanks."""
    changes: dict[str, Callable[[Array], Array]] = {
        "encoder.subsampling.linear.weight": lambda values: values * 10,
        "encoder_projector.weight": lambda values: values * 2,
        "decoder.embedding.": lambda values: values * 3 * values.shape[1] ** 0.5,
        "decoder.lstm.weight": lambda values: values * 3,
        "decoder.lstm.bias": lambda values: values - 1,
        "decoder.decoder_projector.weight": lambda values: values * 5,
        "joint.head.weight": lambda values: values - values.mean(axis=1, keepdims=True),
        "joint.head.bias": lambda values: values + 3 * (np.arange(len(values)) == blank),
    }
    change = next((it for name, it in changes.items() if tensor.name.startswith(name)), None)
    return derive(tensor.name, tensor.shape, change, tensor) if change else tensor


def _tokenizer(tokens: int, control: str) -> dict[str, Any]:
    """Single characters, and then words of up to three letters. `▁` stands for a space."""
    single = ["<unk>", "<pad>", control, *"▁.,?'", *digits, *ascii_letters]
    words = chain.from_iterable(product(ascii_lowercase, repeat=length) for length in (1, 2, 3))
    pieces = ["▁" + "".join(word) for word in islice(words, tokens - len(single))]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": metaspace,
        "decoder": metaspace,
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "vocab": {piece: index for index, piece in enumerate([*single, *pieces])},
            "merges": [[piece[:-1], piece[-1]] for piece in pieces],
        },
    }
