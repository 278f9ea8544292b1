"""Rounding, checked through ONNX Runtime's own kernels."""

import json

import numpy as np
import onnxruntime
import pytest

from voxlet_export import ops, quantize
from voxlet_export.__main__ import main
from voxlet_export.footprint import Role
from voxlet_export.graph import Graph
from voxlet_export.ops import Linear, Norm
from voxlet_export.tensors import Tensor
from voxlet_export.variant import Variant


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def applied(folder, weight, bits, bias=None, **hints):
    """The matrix `[out, in]` that a quantized matmul really multiplies by, plus any bias."""
    outputs, inputs = weight.shape
    g = Graph(Role("matmul", (), "planned", 0), Variant("gpu", "fp32", bits))
    layer = Linear(Tensor.of("w", weight), None if bias is None else Tensor.of("b", bias), **hints)
    g.to_host("y", ops.linear(g, g.from_host("x", ["n", inputs]), layer), ["n", outputs])
    return run(folder, g, np.eye(inputs, dtype=np.float32)).T


def run(folder, g, x):
    offsets = {}
    with (folder / "weights").open("wb") as file:
        for stored in g.stored.values():
            for array, values in zip(stored.initializers, stored.arrays(), strict=True):
                offsets[array.value] = file.tell()
                file.write(values.tobytes() + bytes(-values.nbytes % 64))
    (folder / "graph.onnx").write_bytes(g.serialize("weights", offsets))
    session = onnxruntime.InferenceSession(folder / "graph.onnx")
    return session.run(None, {"x": x})[0]


def error(actual, expected, power=1):
    return np.sqrt((power * (actual - expected) ** 2).sum() / (power * expected**2).sum())


@pytest.mark.parametrize(("bits", "limit"), [("int8", 0.007), ("int4", 0.08)])
# Whole blocks; padded outputs with an odd number of blocks; small blocks; several chunks.
@pytest.mark.parametrize("shape", [(16, 256), (13, 96), (8, 48), (2200, 128)])
def test_the_kernels_read_back_the_weights(tmp_path, bits, limit, shape):
    weight = draw(*shape)
    assert 0 < error(applied(tmp_path, weight, bits), weight) < limit


@pytest.mark.parametrize("bits", ["int8", "int4"])
def test_blank_constant_and_one_sided_blocks(tmp_path, bits):
    weight = np.abs(draw(8, 128))
    weight[0], weight[1], weight[2], weight[3] = 0, 3, -3, -weight[3]
    result = applied(tmp_path, weight, bits)
    np.testing.assert_allclose(result[:3], weight[:3], rtol=1e-5)
    assert error(result[3:], weight[3:]) < 0.06


def test_the_search_beats_spanning_each_block(tmp_path):
    weight = draw(64, 32)
    low, high = weight.min(axis=1, keepdims=True), weight.max(axis=1, keepdims=True)
    scale = (high - low) / 15
    zero = np.rint(-low / scale)
    plain = (np.clip(np.rint(weight / scale) + zero, 0, 15) - zero) * scale
    assert error(applied(tmp_path, weight, "int4"), weight) < 0.97 * error(plain, weight)


def test_strong_inputs_are_rounded_with_more_care(tmp_path):
    weight, power = draw(64, 128), np.exp(2 * draw(128, seed=1))
    guided = applied(tmp_path, weight, "int4", input_power=Tensor.of("power", power))
    plain = applied(tmp_path, weight, "int4")
    assert error(guided, weight, power) < 0.92 * error(plain, weight, power)

    silent = Tensor.of("power", np.zeros(128, np.float32))
    np.testing.assert_array_equal(applied(tmp_path, weight, "int4", input_power=silent), plain)


def test_sensitive_outputs_keep_eight_bits(tmp_path):
    weight, bias = draw(24, 128), draw(24, seed=1)
    result = applied(tmp_path, weight, "int4", bias, sensitive_outputs=8) - bias[:, None]
    assert error(result[16:], weight[16:]) < 0.007 < error(result[:16], weight[:16]) < 0.08


def encoder_matmul(folder, x, layer, norm=None):
    """An encoder's int8 matmul on the CPU, perhaps after a norm."""
    g = Graph(Role("matmul", (), "planned", 0), Variant("cpu", "fp32", "int8"))
    value = g.from_host("x", x.shape)
    y = ops.linear(g, ops.norm(g, value, norm) if norm else value, layer)
    g.to_host("y", y, [len(x), layer.weight.shape[0]])
    return run(folder, g, x)


def test_a_huge_row_leaves_an_encoders_other_rows_their_precision(tmp_path):
    x, weight, bias = draw(20, 128), draw(16, 128, seed=1), draw(16, seed=2)
    x[0], x[1] = 1000 * x[0], 0
    y = encoder_matmul(tmp_path, x, Linear(Tensor.of("w", weight), Tensor.of("b", bias)))
    assert error(y[1:], x[1:] @ weight.T + bias) < 0.03


def test_a_norms_strong_channel_leaves_the_others_their_precision(tmp_path):
    x, weight, gain = draw(20, 128), draw(16, 128, seed=1), np.ones(128, np.float32)
    gain[0], weight[:, 0] = 30, weight[:, 0] / 30
    layer = Linear(Tensor.of("w", weight), input_power=Tensor.of("power", gain**2))
    y = encoder_matmul(tmp_path, x, layer, Norm(Tensor.of("gain", gain), None, 0.0))
    normed = gain * x / np.sqrt(np.mean(x**2, axis=1, keepdims=True))
    assert error(y, normed @ weight.T) < 0.03


def test_row_power_is_that_of_independent_inputs():
    weight, power = draw(4, 16), np.exp(draw(16, seed=1))
    outputs = (draw(50_000, 16, seed=2) * np.sqrt(power)) @ weight.T
    np.testing.assert_allclose(quantize.row_power(weight, power), outputs.var(axis=0), rtol=0.03)


def test_the_footprint_predicts_the_size_of_an_int4_decoder(tmp_path):
    variant, checkpoint, out = "gpu-fp16-int4-fused", tmp_path / "checkpoint", tmp_path / "out"
    assert main(["random", "whisper", "--out", str(checkpoint)]) == 0
    assert main(["export", str(checkpoint), "--out", str(out), "--variant", variant]) == 0
    graphs = json.loads((out / "manifest.json").read_text())["footprint"]["graphs"]
    cost = next(graph for graph in graphs if graph["name"] == "decoder")
    # The bytes for each weight are those of `src/plan/memory.rs`.
    sizes = {"matrix": 0.5 + 2.5 / 32, "sensitive": 1 + 2 / 128, "dense": 2}
    predicted = sum(cost[f"{kind}_values"] * size for kind, size in sizes.items())
    (weights,) = out.glob("decoder.*.weights")
    assert cost["sensitive_values"] > 0
    assert predicted == pytest.approx(weights.stat().st_size, rel=0.02)
