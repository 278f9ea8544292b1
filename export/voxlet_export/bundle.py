"""Writes bundles: a flat folder of graphs, weights and tables, listed in `manifest.json`."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import sys
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import array_file, checksums, standard
from .array_file import Part
from .errors import ExportError
from .family import Family, graph_version, open_model
from .graph import Graph, Value
from .source import Hub, Source
from .staging import MANIFEST, locked, staged
from .tensors import Tensor
from .variant import DTYPES, Variant

FORMAT_VERSION = 1

# Arrays start on a cache line, so that the CPU's kernels can read a mapped file directly.
_ALIGNMENT = 64
_LICENCE_FILES = ("LICENSE", "LICENSE.md", "NOTICE")


def export(
    source: Source,
    out: Path,
    variants: Sequence[Variant],
    graphs: Sequence[tuple[Variant, str]] = (),
    *,
    follow: bool = False,
) -> None:
    """Make `out` a bundle that holds these whole variants and single graphs, beside what it has.

    Any file of it that is damaged is written again. So is all of it, if the family's graphs have
    changed since, or if it is to `follow` the source to another revision.
    """
    out = out.resolve()
    with locked(out):
        manifest = _existing_manifest(out, source, follow)
        outdated = {}
        if manifest and not _is_current(manifest, source):
            print(f"{out} is out of date, so all its variants are exported again", file=sys.stderr)
            outdated, manifest = manifest, {}
        damaged = checksums.damaged_files(out, manifest.get("files", {}))
        if manifest and not damaged and not _missing(manifest, variants, graphs):
            return
        model = open_model(source)
        with staged(out) as folder:
            writer = _Writer(folder, manifest)
            if outdated:
                writer.renew(model, outdated)
            elif not manifest:
                writer.add_model(model)
            elif damaged:
                writer.repair(model, damaged)
            for variant, names in _missing(writer.manifest, variants, graphs).items():
                writer.add_graphs(model, variant, names)
            writer.finish()
        # Only what the folder itself lists: a name in a manifest could lead out of it.
        unused = outdated.get("files", {}).keys() - writer.manifest["files"].keys()
        for file in out.iterdir():
            if file.name in unused:
                file.unlink()


def _is_current(manifest: dict[str, Any], source: Source) -> bool:
    made_from = manifest.get("graph_version"), manifest["source"]["revision"]
    return made_from == (graph_version(manifest["family"]), source.revision())


def _graph_names(manifest: dict[str, Any]) -> list[str]:
    return [graph["name"] for graph in manifest["footprint"]["graphs"]]


def _missing(
    manifest: dict[str, Any], variants: Sequence[Variant], graphs: Sequence[tuple[Variant, str]]
) -> dict[Variant, set[str]]:
    every = _graph_names(manifest)
    missing: dict[Variant, set[str]] = {}
    for variant, name in [*itertools.product(variants, every), *graphs]:
        if name not in every:
            raise ExportError(f"the model has no graph {name!r}, only {', '.join(every)}")
        if name not in manifest["variants"].get(str(variant), ()):
            missing.setdefault(variant, set()).add(name)
    return missing


def _existing_manifest(out: Path, source: Source, follow: bool) -> dict[str, Any]:
    if not (out / MANIFEST).exists():
        return {}
    content = (out / MANIFEST).read_bytes()
    try:
        manifest: dict[str, Any] = json.loads(content)
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError):
        manifest, version = {}, FORMAT_VERSION
    if version != FORMAT_VERSION:
        raise ExportError(f"{out} has format version {version}; this writes {FORMAT_VERSION}")
    if not manifest or not checksums.is_sealed(content):
        # A damaged manifest is replaced only if it still names this checkpoint. Any other may be a
        # file of the user's.
        if f'"revision": "{source.revision()}"'.encode() not in content:
            raise ExportError(
                f"{out / MANIFEST} is damaged, or is not the manifest of this checkpoint's bundle; "
                "export to another folder"
            )
        print(f"{out / MANIFEST} is damaged, so the bundle is written anew", file=sys.stderr)
        return {}
    origin = manifest["source"]
    if isinstance(source, Hub) and origin["name"] == source.name and not source.requested:
        source.requested = origin["revision"]
    if origin["revision"] != source.revision() and not follow:
        raise ExportError(
            f"{out} holds another checkpoint ({origin['name']}, revision {origin['revision']}); "
            "remove it or export to another folder"
        )
    return manifest


class _Writer:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self._folder = folder
        self.manifest = manifest or {"format_version": FORMAT_VERSION, "variants": {}, "files": {}}

    def add_model(self, model: Family) -> None:
        source = model.source
        self.manifest |= {
            "family": model.name,
            "graph_version": graph_version(model.name),
            "source": {"name": source.name, "revision": source.revision()},
            "footprint": model.footprint(),
            "model": model.model_config(),
            "tables": {name: self._add_table(name, t) for name, t in model.tables().items()},
        }
        licences = {
            name: path.read_bytes() for name in _LICENCE_FILES if (path := source.find(name))
        }
        for name, content in (model.files() | licences).items():
            self._write(name, content)

    def add_graphs(self, model: Family, variant: Variant, names: set[str]) -> None:
        graphs = self.manifest["variants"].setdefault(str(variant), {})
        lowered = variant.attention == "standard"
        for g in model.graphs(replace(variant, attention="math") if lowered else variant):
            if g.role.name in names:
                graphs[g.role.name] = self._add_graph(standard.lower(g) if lowered else g)
        for name, content in model.ready_graphs(variant).items():
            graphs[name] = self._write(f"{name}.onnx", content)

    def repair(self, model: Family, damaged: set[str]) -> None:
        """Export all that the bundle holds once more, which writes only the `damaged` files."""
        print(f"Replacing what is damaged: {', '.join(sorted(damaged))}", file=sys.stderr)
        for name in damaged:
            del self.manifest["files"][name]
        # Stored voices go by the source's name, which changes if the checkpoint has moved.
        origin = self.manifest["source"]
        self.add_model(model)
        self.manifest["source"] = origin
        for variant, graphs in self.manifest["variants"].items():
            self.add_graphs(model, Variant.parse(variant), set(graphs))
        if lost := sorted(damaged - self.manifest["files"].keys()):
            raise ExportError(f"this exporter writes no {lost[0]}; export to a new folder")

    def renew(self, model: Family, outdated: dict[str, Any]) -> None:
        """Export the variants of an `outdated` manifest, whose graphs may have had other names."""
        self.add_model(model)
        # As in `repair`, stored voices go by this name.
        self.manifest["source"]["name"] = outdated["source"]["name"]
        before, now = set(_graph_names(outdated)), set(_graph_names(self.manifest))
        for variant, graphs in outdated["variants"].items():
            if names := now if before <= graphs.keys() else now & graphs.keys():
                self.add_graphs(model, Variant.parse(variant), names)

    def finish(self) -> None:
        self._write(MANIFEST, checksums.sealed(self.manifest))

    def _add_table(self, name: str, table: Tensor) -> dict[str, Any]:
        dtype = next((key for key, dtype in DTYPES.items() if dtype == table.dtype), "fp32")
        stored = DTYPES[dtype]
        part = Part(table.size * stored.itemsize, lambda: [table.read().astype(stored, copy=False)])
        file = self._write_arrays(f"{name}.table", [part], f"the table of {name}", alignment=1)
        return {"file": file, "dtype": dtype, "rows": table.shape[0], "width": table.shape[1]}

    def _add_graph(self, g: Graph) -> str:
        # A weight file is named after its layout, so variants with equal weights share it.
        stored = [g.stored[name] for name in sorted(g.stored)]
        offsets: dict[Value, int] = {}
        layout, size = hashlib.sha256(), 0
        for array in (array for item in stored for array in item.initializers):
            offsets[array.value] = size
            size += _aligned(array.bytes)
            layout.update(f"{array.value.name} {array.dtype} {array.shape}\n".encode())

        parts = [
            Part(sum(_aligned(s.bytes) for s in item.initializers), item.arrays) for item in stored
        ]
        name = f"{g.role.name}.{layout.hexdigest()[:12]}.weights"
        weights = self._write_arrays(name, parts, f"{g.role.name} for {g.variant}", _ALIGNMENT)
        file = self._write(f"{g.role.name}.{g.variant}.onnx", g.serialize(weights, offsets))
        if g.variant.attention == "standard":
            entry = {"weights": weights, "profile": g.profile()}
            self.manifest.setdefault("standard", {})[file] = entry
        return file

    def _write(self, name: str, content: bytes) -> str:
        """Write a file and list it, unless the bundle already has it."""
        if name not in self.manifest["files"]:
            with (self._folder / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            self.manifest["files"][name] = {"bytes": len(content), "crc32": zlib.crc32(content)}
        return name

    def _write_arrays(self, name: str, parts: Sequence[Part], label: str, alignment: int) -> str:
        """Like `_write`, for a file that is large enough to show progress."""
        if name not in self.manifest["files"]:
            path, label = self._folder / name, f"Exporting {label}"
            checksum = array_file.write(path, parts, label, alignment=alignment, durable=True)
            self.manifest["files"][name] = {"bytes": path.stat().st_size, "crc32": checksum}
        return name


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
