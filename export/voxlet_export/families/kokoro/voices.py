"""The voices of a checkpoint's `voices/` folder, which the bundle keeps as they are."""

from __future__ import annotations

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ... import finite
from ...errors import DownloadError
from ...source import Hub, Source
from . import checkpoint
from .sizes import MAX_TOKENS, STYLE_WIDTH

#: A row for each count of phonemes, as bare little-endian floats.
SHAPE = (MAX_TOKENS - 2, 2 * STYLE_WIDTH)

#: The hub's voices but for the Japanese and Mandarin ones, by language and sex.
_PUBLISHED = {
    "af": "alloy aoede bella heart jessica kore nicole nova river sarah sky",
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
        names = [f"{kind}_{name}" for kind, names in _PUBLISHED.items() for name in names.split()]
    else:
        folder = source.path(checkpoint.FILE).parents[1] / "voices"
        names = sorted(file.stem for file in folder.glob("[!.]*.bin"))
    try:
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            paths = list(pool.map(source.find, (f"voices/{name}.bin" for name in names)))
    except DownloadError as error:
        raise DownloadError(
            f"the voices can't be fetched: {error}. Try again, or give -m a folder that has the "
            f"hub's config.json, tokenizer.json, {checkpoint.FILE} and voices/NAME.bin"
        ) from error

    voices = {}
    for name, path in zip(names, paths, strict=True):
        content = path.read_bytes() if path else None
        if content is not None and (flaw := _flaw(name, content)):
            print(f"Leaving out the voice {path}: {flaw}", file=sys.stderr)
        elif content is not None:
            voices[name] = content
    return voices


def _flaw(name: str, content: bytes) -> str | None:
    rows, width = SHAPE
    if not re.fullmatch(r"\w+", name):
        return "its name may have only letters, digits and `_`, since `+` and `-` mix voices"
    # The hub's oldest voice has two rows to spare.
    if len(content) < 4 * rows * width or len(content) % (4 * width):
        return f"it has {len(content)} bytes, and not {rows} rows of {width} floats"
    return None if finite.all_finite(np.frombuffer(content, "<f4")) else "it holds NaN or infinity"
