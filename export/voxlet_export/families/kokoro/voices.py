"""The voices of a checkpoint's `voices/` folder, which the bundle keeps as they are."""

from __future__ import annotations

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ... import finite
from ...errors import DownloadError, ExportError
from ...source import Hub, Source
from . import checkpoint
from .sizes import MAX_TOKENS, STYLE_WIDTH

#: A row for each count of phonemes, as bare little-endian floats.
SHAPE = (MAX_TOKENS - 2, 2 * STYLE_WIDTH)

#: The hub's voices but for the Japanese and Mandarin ones, by language and sex.
_PUBLISHED = {
    "af": "heart alloy aoede bella jessica kore nicole nova river sarah sky",
    "am": "adam echo eric fenrir liam michael onyx puck santa",
    "bf": "alice emma isabella lily",
    "bm": "daniel fable george lewis",
    "ef": "dora",
    "em": "alex santa",
    "ff": "siwis",
    "hf": "alpha beta",
    "hm": "omega psi",
    "if": "sara",
    "im": "nicola",
    "pf": "dora",
    "pm": "alex santa",
}
_DOWNLOADS_AT_ONCE = 8


def load(source: Source) -> dict[str, bytes]:
    """Each voice's file, by its name. There may be none, since a request can bring its own."""
    if isinstance(source, Hub):
        paths = _download(source)
    else:
        paths = list(source.path(checkpoint.FILE).parents[1].glob("voices/[!.]*.bin"))
    voices = {}
    for path in sorted(paths):
        content = path.read_bytes()
        if flaw := _flaw(path.stem, content):
            print(f"Leaving out the voice {path}: {flaw}", file=sys.stderr)
        else:
            voices[path.stem] = content
    return voices


def _download(source: Hub) -> list[Path]:
    """All the voices, or none if the first can't be had, as from a mirror that lacks them."""
    first, *others = (
        f"voices/{kind}_{name}.bin" for kind, names in _PUBLISHED.items() for name in names.split()
    )
    try:
        path = source.path(first)
    except ExportError as error:
        print(f"Going on without Kokoro's voices: {error}", file=sys.stderr)
        return []
    try:
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            return [path, *filter(None, pool.map(source.find, others))]
    except DownloadError as error:
        raise DownloadError(
            f"only some of Kokoro's voices came: {error}. Try again, or give -m a folder that has "
            f"the hub's config.json, tokenizer.json, {checkpoint.FILE} and voices/NAME.bin"
        ) from error


def _flaw(name: str, content: bytes) -> str | None:
    rows, width = SHAPE
    if not re.fullmatch(r"\w+", name):
        return "its name may have only letters, digits and `_`, since `+` and `-` mix voices"
    # The hub's oldest voice has two rows to spare.
    if len(content) not in (4 * rows * width, 4 * (rows + 2) * width):
        return f"it has {len(content)} bytes, and not {rows} rows of {width} floats"
    return None if finite.all_finite(np.frombuffer(content, "<f4")) else "it holds NaN or infinity"
