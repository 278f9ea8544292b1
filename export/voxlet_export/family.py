"""What a model family supplies, and how a checkpoint finds its family."""

from __future__ import annotations

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, get_args

import yaml

from . import families, foreign, integer_conv, safetensors
from .errors import ExportError
from .footprint import CacheShape, Task, Tolerance
from .graph import Graph
from .source import Source
from .tensors import Tensor
from .variant import Variant

VERSIONS = Path(__file__).with_name("versions.yaml")


class Family(ABC):
    """One checkpoint, read as a model. Each module of `families` defines one subclass."""

    name: ClassVar[str]
    #: The `model_type` values of `config.json` that mean this family.
    model_types: ClassVar[tuple[str, ...]] = ()
    #: The sizes of random checkpoint that `write_random_configs` knows.
    random_sizes: ClassVar[tuple[str, ...]] = ()
    trained_dtype: ClassVar[str]
    #: Its tasks, each with the decoder steps in one second of audio.
    steps_per_second: ClassVar[dict[Task, float]]

    def __init__(self, source: Source) -> None:
        self.source = source

    @classmethod
    def recognises(cls, source: Source) -> bool:
        if source.entry != "config.json":
            return False
        return source.settings(source.entry).get("model_type") in cls.model_types

    @abstractmethod
    def graphs(self, variant: Variant) -> Iterator[Graph]:
        """Every graph of the model. This must not read a tensor's values."""

    @abstractmethod
    def model_config(self) -> dict[str, Any]:
        """The dimensions and token ids that the runtime needs: the manifest's `model`."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """Small files for the bundle, such as the tokenizer."""

    def tables(self) -> dict[str, Tensor]:
        """Matrices whose rows the runtime looks up on the host."""
        return {}

    def cache(self) -> CacheShape | None:
        return None

    def ready_graphs(self, variant: Variant) -> dict[str, bytes]:
        """Graph files that the checkpoint brings. The variants that have one share it."""
        return {}

    def footprint(self) -> dict[str, Any]:
        cache = self.cache()
        # Only this variant tells apart the weights that take 4 bits and those that keep 8.
        narrowest = Variant(device="gpu", dtype="fp16", quantize="int4")
        graphs = list(self.graphs(narrowest))
        int16: dict[str, int] = {}
        if any(g.role.takes_int16 for g in graphs):
            fused = self.graphs(Variant(quantize="int8", attention="own"))
            int16 = {g.role.name: integer_conv.weight_values(g) for g in fused}
        return {
            "trained_dtype": self.trained_dtype,
            "steps_per_second": self.steps_per_second,
            "cache": cache and asdict(cache),
            "graphs": [
                g.role.described(int16.get(g.role.name, 0))
                | {f"{kind}_values": g.weight_values[kind] for kind in get_args(Tolerance)}
                | {"large_arrays": g.large_arrays, "largest_matrix_values": g.largest_matrix}
                for g in graphs
            ],
        }

    @classmethod
    def write_random_configs(cls, folder: Path, size: str) -> None:
        """Write all of a checkpoint but its weights."""
        raise ExportError(f"{cls.name} has no random checkpoints")

    def write_random_weights(self, path: Path, tensors: Sequence[Tensor]) -> None:
        safetensors.write(path, tensors)


def graph_version(family: str) -> str:
    """Changes whenever what the family exports does; `versions.yaml` says how."""
    return str(yaml.safe_load(VERSIONS.read_bytes()).get(family, "0--0"))


def all_families() -> dict[str, type[Family]]:
    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")
    return {family.name: family for family in Family.__subclasses__()}


def open_model(source: Source) -> Family:
    known = all_families()
    for family in known.values():
        if family.recognises(source):
            return family(source)
    foreign.refuse(source)
    kind = source.entry
    if kind == "config.json":
        kind = f"model_type {source.settings(kind).get('model_type')!r}"
    raise ExportError(f"{source.name} ({kind}) is of none of the families {', '.join(known)}")
