"""A family's version changes with its graphs, so that stored bundles are exported again.

Run this file as a script to renew the versions: `python tests/export/test_versions.py [FAMILY]...`
"""

import hashlib
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

ROOT = Path(__file__).parents[2]
sys.path[:0] = [str(ROOT / "export"), str(ROOT / "tests/support")]

import speaker_models  # noqa: E402

from voxlet_export import bundle, ops, random_checkpoint  # noqa: E402
from voxlet_export.family import VERSIONS, all_families, graph_version  # noqa: E402
from voxlet_export.source import open_source  # noqa: E402
from voxlet_export.variant import Variant  # noqa: E402

# Between them, every device, precision, quantization and form.
VARIANTS = [
    "cpu-fp32-int8-fused",
    "gpu-bf16-int8-math",
    "gpu-fp16-int4-own",
    "gpu-fp16-none-fused",
    "gpu-fp16-none-standard",
]
PREBUILT_VARIANTS = ["cpu-fp32-none-fused", "gpu-fp32-none-fused"]
# The last bits of computed weights vary with the CPU, and move their sum by far less than this.
SUM_TOLERANCE = 0.02


def checkpoint(family, folder):
    """The family's tiny random checkpoint, or else its first model in the catalog."""
    if family == "speakers":
        return open_source(str(speaker_models.folder()))
    if all_families()[family].random_sizes:
        random_checkpoint.write(family, "tiny", 0, folder)
        return open_source(str(folder))
    catalog = (yaml.safe_load(file.read_text()) for file in sorted(ROOT.glob("models/*.yaml")))
    entry = next(entry for entry in catalog if entry["family"] == family)
    home = Path(os.environ.get("VOXLET_HOME", ROOT / "target/test-home"))
    return open_source(f"{entry['source']}@{entry['revision']}", home / "hub")


def described(graph, folder, terms):
    """A graph's nodes and types, without the bytes that depend on ONNX's version or the CPU.

    Each weight, be it floats, codes or packed bytes, adds a term for its size and direction.
    """
    parts = []

    def tensor(proto):
        values = onnx.numpy_helper.to_array(proto, str(folder))
        if values.dtype in (bool, np.int32, np.int64):
            return values.dtype.name, values.shape, hashlib.sha256(values.tobytes()).hexdigest()
        floats = values.astype(np.float64).ravel().clip(-1e3, 1e3)
        if length := np.sqrt(np.square(floats).sum()):
            terms.append(np.log(length) + floats @ (np.arange(floats.size) % 7 - 3) / length)
        return values.dtype.name, values.shape

    def attribute(proto):
        value = onnx.helper.get_attribute_value(proto)
        if isinstance(value, onnx.GraphProto):
            return described(value, folder, terms)
        return tensor(value) if isinstance(value, onnx.TensorProto) else repr(value)

    for value in [*graph.input, *graph.output]:
        kind = value.type.tensor_type
        dims = [dim.dim_param or dim.dim_value for dim in kind.shape.dim]
        parts.append((value.name, kind.elem_type, dims))
    for node in graph.node:
        attributes = {each.name: attribute(each) for each in node.attribute}
        parts.append((node.domain, node.op_type, [*node.input], [*node.output], attributes))
    parts.append({each.name: tensor(each) for each in graph.initializer})
    return parts


def digest(family):
    """Stands for the family's bundle: a hash of its form, and a sum of its weights."""
    terms = []
    with tempfile.TemporaryDirectory() as scratch:
        source, out = checkpoint(family, Path(scratch, "checkpoint")), Path(scratch, "bundle")
        footprint = all_families()[family](source).footprint()
        variants = PREBUILT_VARIANTS if footprint.get("prebuilt") else VARIANTS
        if any("int16_values" in graph for graph in footprint["graphs"]):
            variants = [*variants, "cpu-fp32-int8-own"]
        bundle.export(source, out, list(map(Variant.parse, variants)))
        manifest = json.loads((out / "manifest.json").read_text())
        for name in manifest["files"]:
            if name.endswith(".onnx"):
                model = onnx.load(out / name, load_external_data=False)
                opsets = {opset.domain: opset.version for opset in model.opset_import}
                manifest["files"][name] = opsets, described(model.graph, out, terms)
            elif name.endswith(".weights"):
                manifest["files"][name] = "described with its graphs"
    for key in ("crc32", "source", "graph_version"):
        del manifest[key]
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:8], sum(terms)


def is_recorded(family, form, weights):
    _, recorded_form, recorded_weights = graph_version(family).split("-", 2)
    return form == recorded_form and abs(weights - float(recorded_weights)) < SUM_TOLERANCE


@pytest.mark.parametrize("family", all_families())
def test_the_version_is_that_of_the_graphs(family):
    remedy = f"{family}'s graphs have changed; run `python tests/export/test_versions.py {family}`"
    assert is_recorded(family, *digest(family)), remedy


def test_a_changed_node_changes_the_digest(monkeypatch):
    monkeypatch.setattr(ops, "gelu", lambda g, x: g.op("Relu", x))
    assert not is_recorded("whisper", *digest("whisper"))


def test_one_changed_weight_changes_the_digest(monkeypatch):
    draw = random_checkpoint._draw

    def redrawn(name, shape, dtype, seed):
        return draw(name, shape, dtype, seed + name.endswith("encoder.layers.0.fc1.weight"))

    monkeypatch.setattr(random_checkpoint, "_draw", redrawn)
    form, weights = digest("whisper")
    assert form in graph_version("whisper") and not is_recorded("whisper", form, weights)


def renew(family):
    text = VERSIONS.read_text()
    if not re.search(rf"^{family}:", text, re.M):
        VERSIONS.write_text(text := f"{text}\n{family}: 0--0\n")
    form, weights = digest(family)
    if not is_recorded(family, form, weights):
        count = int(graph_version(family).partition("-")[0]) + 1
        line = f"{family}: {count}-{form}-{weights:.3f}"
        VERSIONS.write_text(re.sub(rf"^{family}:.*", line, text, flags=re.M))
        print(line)


if __name__ == "__main__":
    for family in sys.argv[1:] or all_families():
        renew(family)
