"""Checkpoints in other tools' layouts, which can't be exported, and what to use in their place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .errors import ExportError

if TYPE_CHECKING:
    from .source import Source

_ADAPTER = "adapter_config.json"
#: CTranslate2 writes one of these beside its `model.bin`, which is too large to fetch for a look.
_CTRANSLATE2_VOCABULARIES = ("vocabulary.json", "vocabulary.txt")


def refuse(source: Source) -> None:
    """Raise the error for a checkpoint that lacks what voxlet needs, if its layout is known."""
    if source.find(_ADAPTER):
        base = source.settings(_ADAPTER).get("base_model_name_or_path") or "its base model"
        raise ExportError(
            f"{source.name} is a LoRA adapter for {base}, and not a whole model. Merge the two "
            "with PEFT's `merge_and_unload()`, save the result and the tokenizer with "
            "`save_pretrained(FOLDER)`, and give that folder"
        )
    if _is_other_kokoro(source):
        raise ExportError(
            f"{source.name} is Kokoro in a layout that voxlet doesn't read. Give kokoro-82m, or a "
            "whole folder of onnx-community/Kokoro-82M-v1.0-ONNX"
        )
    if source.on_disk("model.bin") or any(map(source.find, _CTRANSLATE2_VOCABULARIES)):
        raise ExportError(
            f"{source.name} is in CTranslate2's format, which faster-whisper uses. Give the "
            "Transformers checkpoint that it was converted from, such as openai/whisper-small for "
            "Systran/faster-whisper-small"
        )


def _is_other_kokoro(source: Source) -> bool:
    """A graph by itself, or the makers' PyTorch checkpoint."""
    if source.entry.endswith(".onnx"):
        return "kokoro" in source.name.lower()
    return bool(source.on_disk(source.entry)) and "istftnet" in source.settings(source.entry)
