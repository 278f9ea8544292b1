"""Seeded random checkpoints in a family's real layout, for tests and for sizing up a GPU."""

import math
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .errors import ExportError
from .family import all_families
from .source import Folder
from .staging import MANIFEST, locked, staged
from .tensors import Array, Shape, Tensor
from .variant import DTYPES

# Values drawn at once: small enough to stay in the processor's cache.
_CHUNK_VALUES = 1 << 18


def write(family_name: str, size: str, seed: int, out: Path) -> None:
    families = {name: family for name, family in all_families().items() if family.random_sizes}
    if family_name not in families:
        raise ExportError(
            f"random checkpoints exist for {', '.join(families)}, not {family_name!r}"
        )
    family = families[family_name]
    if size not in family.random_sizes:
        raise ExportError(f"the size is one of {', '.join(family.random_sizes)}, not {size!r}")
    out = out.resolve()
    if (out / MANIFEST).exists():
        raise ExportError(f"{out} is a bundle; choose another folder")

    with locked(out), staged(out) as folder:
        family.write_random_configs(folder, size)
        # Building the model over absent weight files records the tensors that it needs.
        source = Folder(folder)
        source.configs_only = True
        model = family(source)
        model.footprint()
        model.tables()
        for file, weights in source.opened.items():
            # Codecs are published in fp32, whatever the language model's precision.
            dtype = DTYPES[family.trained_dtype if file == "model.safetensors" else "fp32"]
            tensors = [
                Tensor(name, shape, dtype, partial(_draw, name, shape, dtype, seed))
                for name, shape in weights.asked.items()
            ]
            model.write_random_weights(folder / file, tensors)


def _draw(name: str, shape: Shape, dtype: np.dtype[Any], seed: int) -> Array:
    """Values that keep activations near unit size through a deep network."""
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    result = np.empty(math.prod(shape), dtype)
    for start in range(0, result.size, _CHUNK_VALUES):
        chunk = result[start : start + _CHUNK_VALUES]
        values = generator.random(chunk.size, np.float32)
        values -= 0.5
        if name.endswith(("bias", "running_mean")):
            values *= 0.1
        elif name.endswith(("weight_g", "original0")):
            values = 0.5 + 0.1 * values
        elif len(shape) == 1 or name.endswith("alpha"):
            values = 1 + 0.2 * values
        else:
            values *= math.sqrt(12 / math.prod(shape[1:]))
        chunk[:] = values
    return result.reshape(shape)
