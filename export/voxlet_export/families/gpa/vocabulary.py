"""Token ids: which ones each task may emit, and the tokenizer that the runtime gets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from ... import tokenizer
from ...errors import ExportError
from ...source import Settings, Source
from .codec import BiCodec

# Qwen2's pattern, changed so that each Han character stands alone, as it does in speech prompts.
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|\p{Han}|[^\r\n\p{L}\p{N}]?(?:(?!\p{Han})\p{L})+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PROMPT_TOKENS = ("<|user|>", "<|assistant|>", "<|begin_of_audio|>", "<|end_of_audio|>")
_SPEECH_STOPS = ("<|user|>", "<|im_end|>", "<|endoftext|>")
_MATCH_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def global_token(index: int) -> str:
    return f"<|bicodec_global_{index}|>"


def semantic_token(index: int) -> str:
    return f"<|bicodec_semantic_{index}|>"


class Vocabulary:
    def __init__(self, source: Source, codec: BiCodec) -> None:
        self._source, self._codec = source, codec
        self._size = source.settings("config.json").size("vocab_size")

    def head_ids(self) -> tuple[list[int], list[int]]:
        """The ids of the rows of the text head and of the speech head."""
        if self._source.configs_only:
            # Only the counts matter, and they are known to within a few control tokens.
            text = self._size - self._codec.global_count - self._codec.semantic_count
            return list(range(text)), list(range(self._codec.semantic_count + len(_SPEECH_STOPS)))
        return self._text_ids(), self._speech_ids()

    def model_config(self) -> dict[str, Any]:
        return {
            "text": {"ids": _runs(self._text_ids()), "stops": self._end_ids()},
            "speech": {"ids": _runs(self._speech_ids()), "stops": self._speech_stops()},
            "global": _runs(self._id(global_token(n)) for n in range(self._codec.global_count)),
        }

    def tokenizer_file(self) -> bytes:
        """Every control token is marked special, so that the runtime can keep it out of a text.

        The codec's tokens are left out: the runtime has their ids, and they slow loading.
        """
        controls = self._control_ids()
        added = {name: {"special": True} for name in _PROMPT_TOKENS} | {
            token["content"]: token | {"special": token["id"] in controls}
            for token in self._tokenizer["added_tokens"]
            if token["id"] < self._size and not token["content"].startswith("<|bicodec_")
        }
        ids = {name: self._id(name) for name in added}
        model = self._tokenizer.section("model")
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        split = {"type": "Split", "pattern": {"Regex": _SPLIT}, "behavior": "Isolated"}
        return tokenizer.encode(
            {
                "version": "1.0",
                "added_tokens": [
                    {"id": ids[name], "content": name}
                    | {flag: added[name].get(flag, False) for flag in _MATCH_FLAGS}
                    for name in sorted(added, key=ids.__getitem__)
                ],
                "normalizer": self._tokenizer.get("normalizer", {"type": "NFC"}),
                "pre_tokenizer": {
                    "type": "Sequence",
                    "pretokenizers": [split | {"invert": False}, byte_level | {"use_regex": False}],
                },
                "decoder": byte_level,
                # An added token that the model doesn't list would be numbered by its place.
                "model": model | {"vocab": model["vocab"] | ids},
            }
        )

    def _text_ids(self) -> list[int]:
        """The ids below the codec's tokens that aren't control tokens, plus the ids that end a
        transcript.
        """
        below_codec = set(range(self._id(global_token(0))))
        return sorted((below_codec - self._control_ids()).union(self._end_ids()))

    def _control_ids(self) -> set[int]:
        added = {
            token["id"]
            for token in self._tokenizer["added_tokens"]
            if token.get("special") or token["content"][:1] + token["content"][-1:] == "<>"
        }
        return added | {self._ids[name] for _, name in self._special_tokens() if name in self._ids}

    def _speech_ids(self) -> list[int]:
        """The semantic tokens in the codec's order, then those that end speech."""
        semantic = [self._id(semantic_token(n)) for n in range(self._codec.semantic_count)]
        return semantic + self._speech_stops()

    def _speech_stops(self) -> list[int]:
        stops = {self._id(name) for name in _SPEECH_STOPS if name in self._ids}
        return sorted(stops.union(self._end_ids()))

    def _end_ids(self) -> list[int]:
        ids = {self._id(name) for key, name in self._special_tokens() if key == "eos_token"}
        for file in ("config.json", "generation_config.json"):
            ids.update(_listed(self._source.settings(file, optional=True).get("eos_token_id")))
        if not ids or max(ids) >= self._size:
            raise ExportError(f"the checkpoint needs an eos_token_id below {self._size}")
        return sorted(ids)

    def _special_tokens(self) -> Iterator[tuple[str, str]]:
        """Each token that the tokenizer's settings name, with the key that names it."""
        for file in ("tokenizer_config.json", "special_tokens_map.json"):
            for key, value in self._source.settings(file, optional=True).items():
                if key.endswith(("_token", "_special_tokens")):
                    for token in _listed(value):
                        name = token.get("content") if isinstance(token, dict) else token
                        if isinstance(name, str):
                            yield key, name

    def _id(self, name: str) -> int:
        if self._ids[name] >= self._size:
            raise ExportError(f"token {name} is beyond the vocab_size of config.json, {self._size}")
        return self._ids[name]

    @cached_property
    def _ids(self) -> tokenizer.TokenIds:
        return tokenizer.TokenIds(self._tokenizer)

    @cached_property
    def _tokenizer(self) -> Settings:
        """With the added tokens that only the other files list, as Transformers loads it."""
        loaded = tokenizer.load(self._source)
        settings = self._source.settings("tokenizer_config.json", optional=True)
        names = self._source.settings("added_tokens.json", optional=True)
        others = {id_: {"content": name} for name, id_ in names.items()}
        others |= {int(id_): it for id_, it in settings.get("added_tokens_decoder", {}).items()}
        known = tokenizer.TokenIds(loaded)
        taken = set(known.values())
        loaded["added_tokens"] += [
            token | {"id": id_}
            for id_, token in others.items()
            if id_ not in taken and token["content"] not in known
        ]
        return loaded


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _runs(ids: Iterable[int]) -> list[dict[str, int]]:
    """A list of ids as the ranges that it is made of."""
    runs: list[dict[str, int]] = []
    for id_ in ids:
        if runs and runs[-1]["end"] == id_:
            runs[-1]["end"] += 1
        else:
            runs.append({"start": id_, "end": id_ + 1})
    return runs
