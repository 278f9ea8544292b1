"""Transcription over many GPUs or machines, on Ray. `python -m voxlet.ray` is the command."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

from .. import DeviceLostError, Engine, Transcript

__all__ = ["Transcribe"]

_RESULT_COLUMNS = ("text", "language", "duration", "json", "error")


class Transcribe:
    """A class for Ray Data's `map_batches`, which loads one model in each actor.

    `fn_constructor_kwargs` are the arguments of `Engine`, and `fn_kwargs` the options of
    `Engine.transcribe`. Each row gains `text`, `language`, `duration` and `json`, which is the
    whole transcript. A recording that fails has an `error` in their place.
    """

    def __init__(self, model: str | PathLike[str], **settings: Any) -> None:
        self.engine = Engine(model, task="transcribe", **settings)

    def __call__(
        self, batch: Mapping[str, Any], column: str | None = None, **options: Any
    ) -> dict[str, Any]:
        """`column` holds the audio: by default `bytes` if there is one, or else `path`.

        It is left out of the result unless it holds paths.
        """
        column = column or ("bytes" if "bytes" in batch else "path")
        if column not in batch:
            raise KeyError(f"there is no column {column!r}; set `column` to one of {list(batch)}")
        recordings = list(batch[column])
        results = self.engine.transcribe_many(recordings, return_exceptions=True, **options)
        rows = [_row(result) for result in results]
        columns = {name: batch[name] for name in batch}
        if not any(isinstance(recording, str) for recording in recordings):
            del columns[column]
        return columns | {name: [row.get(name) for row in rows] for name in _RESULT_COLUMNS}


def _row(result: Transcript | Exception) -> dict[str, Any]:
    if isinstance(result, DeviceLostError):
        # This actor would fail every later recording too.
        raise result
    if isinstance(result, Exception):
        return {"error": str(result)}
    fields = result.to_dict()
    return fields | {"json": json.dumps(fields, ensure_ascii=False)}
