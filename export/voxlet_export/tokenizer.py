"""Byte-level BPE tokenizers in the `tokenizer.json` format."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .errors import ExportError
from .source import Settings, Source


def load(source: Source) -> Settings:
    """The checkpoint's tokenizer, assembled from its older files if it has no `tokenizer.json`."""
    if source.find("tokenizer.json"):
        return source.settings("tokenizer.json")
    if not (source.find("merges.txt") and source.find("vocab.json")):
        base = source.settings(source.entry).get("_name_or_path")
        raise ExportError(
            f"{source.absence('tokenizer.json')}. A trainer often saves no tokenizer: put that "
            f"file of the model that it was tuned from{f' ({base})' if base else ''} in a folder "
            "with the weights, and give that folder"
        )
    lines = source.path("merges.txt").read_text(encoding="utf-8").splitlines()
    merges = [line for line in lines if line and not line.startswith("#version")]
    vocabulary = source.settings("vocab.json")
    added = source.settings("added_tokens.json", optional=True)
    return Settings("vocab.json", _describe(vocabulary, merges, added))


def encode(tokenizer: Mapping[str, Any]) -> bytes:
    return json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":")).encode()


class TokenIds(dict[str, int]):
    """Ids by spelling, where a missing token is an error that names it."""

    def __init__(self, tokenizer: Settings) -> None:
        super().__init__(tokenizer.section("model")["vocab"])
        self.update({token["content"]: token["id"] for token in tokenizer["added_tokens"]})

    def __missing__(self, token: str) -> int:
        raise ExportError(f"the checkpoint's tokenizer has no token {token}")


def synthetic(ordinary_tokens: int, added: Iterable[str]) -> dict[str, Any]:
    """A tokenizer for a random checkpoint: every byte, filler words, then the added tokens."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [*printable, *range(256, 512 - len(printable))]
    spellings = [chr(code) for code in alphabet]
    spellings += [f"Ġw{index}" for index in range(ordinary_tokens - len(spellings))]
    vocabulary = {spelling: index for index, spelling in enumerate(spellings)}
    added_ids = {token: len(vocabulary) + index for index, token in enumerate(added)}
    return _describe(vocabulary, [], added_ids)


def _describe(
    vocabulary: Mapping[str, int], merges: Sequence[str], added: Mapping[str, int]
) -> dict[str, Any]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": added[token], "content": token, "special": True, **flags}
            for token in sorted(added, key=added.__getitem__)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
