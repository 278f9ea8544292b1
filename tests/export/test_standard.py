"""The standard form of each family's graphs, and NVIDIA's builder on it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

from voxlet_export import attention, standard
from voxlet_export.__main__ import main
from voxlet_export.footprint import Role
from voxlet_export.graph import Graph
from voxlet_export.variant import Variant

STANDARD, FUSED = "gpu-fp16-none-standard", "gpu-fp16-none-fused"
#: It computes in fp32 and stays on the CPU. TensorRT-RTX has no fp32 matmul for Turing.
HOST_GRAPHS = {"speaker"}


@pytest.fixture(scope="module", params=["whisper", "parakeet", "gpa", "fish", "kokoro"])
def bundle(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    checkpoint, bundle = str(folder / "checkpoint"), folder / "bundle"
    assert main(["random", request.param, "--out", checkpoint]) == 0
    assert main(["export", checkpoint, f"--out={bundle}", f"--variant={FUSED}"]) == 0
    weights = set(bundle.glob("*.weights"))
    assert main(["export", checkpoint, f"--out={bundle}", f"--variant={STANDARD}"]) == 0
    assert set(bundle.glob("*.weights")) == weights, "both forms read the same weights"
    return bundle


def test_every_graph_has_a_form_that_onnx_itself_accepts(bundle):
    variants = json.loads((bundle / "manifest.json").read_text())["variants"]
    assert variants[STANDARD].keys() == variants[FUSED].keys()
    for file in variants[STANDARD].values():
        onnx.checker.check_model(bundle / file)
        model = onnx.load(bundle / file, load_external_data=False)
        assert {node.domain for node in model.graph.node} == {""}


@pytest.mark.slow
def test_every_graph_builds_into_an_engine(bundle):
    import engines

    def build(graph):
        name, file, profile = graph
        architecture = "SM80" if name in HOST_GRAPHS else "SM75"
        return engines.build(file, profile, engines.planned_ranges(4, 448), architecture)

    with ThreadPoolExecutor(2) as pool:
        sizes = list(pool.map(build, engines.standard_graphs(bundle, STANDARD)))
    assert len(sizes) >= 2 and all(sizes)


@pytest.mark.slow
def test_the_builder_refuses_the_fused_form(bundle):
    import engines

    names = ("decoder", "transducer", "text")
    (graph,) = (file for name in names for file in bundle.glob(f"{name}.{FUSED}.onnx"))
    with pytest.raises(RuntimeError, match=r"(?i)plugin|unsupported|no checker"):
        engines.build(graph, {}, engines.planned_ranges(4, 448))


def test_single_graphs_are_added_to_a_variant(tmp_path):
    assert main(["random", "whisper", "--out", str(tmp_path / "checkpoint")]) == 0

    def export(variant):
        command = ["export", str(tmp_path / "checkpoint"), f"--out={tmp_path / 'bundle'}"]
        assert main([*command, f"--variant={variant}"]) == 0
        return set(
            json.loads((tmp_path / "bundle/manifest.json").read_text())["variants"][STANDARD]
        )

    assert export(f"{STANDARD}/head") == {"head"}
    assert export(STANDARD) == {"encoder", "decoder", "head"}


def test_scores_in_fp16_keep_the_differences_under_a_large_shared_bias():
    g = Graph(Role("attention", ("speak",), "planned", 0), Variant("gpu", "fp16", "none", "math"))
    heads = attention.Heads(1, 1, 64, wide_scores=True)
    queries, keys = g.input("q", [1, 1, 64], g.dtype), g.input("k", [1, 1, 9, 64], g.dtype)
    g.output("weights", attention.attend(g, heads, queries, keys, keys)[1], [1, 1, 1, 9], g.dtype)
    model = onnx.load_from_string(standard.lower(g).serialize("", {}))
    # The CPU would otherwise pass each matmul on in fp32, unrounded.
    matmuls = [node.output[0] for node in model.graph.node if node.op_type == "MatMul"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in matmuls)

    q, k = (np.random.default_rng(0).normal(size=shape) for shape in ((1, 1, 64), (1, 1, 9, 64)))
    q[..., :16] = k[..., :16] = 256
    q, k = q.astype(np.float16), k.astype(np.float16)
    scores = k.astype(np.float64)[0, 0] @ q.astype(np.float64)[0, 0] / 8
    assert scores.min() > np.finfo(np.float16).max
    expected = np.exp(scores - scores.max())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    weights, *raw = session.run(None, {"q": q, "k": k})
    assert [matmul.dtype for matmul in raw] == [np.float16]
    np.testing.assert_allclose(weights.ravel(), expected / expected.sum(), atol=2e-3)
