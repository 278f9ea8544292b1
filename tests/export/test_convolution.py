"""The matmuls over gathered rows, against ONNX Runtime's own convolutions."""

import numpy as np
import onnxruntime
import pytest

from voxlet_export import convolution
from voxlet_export.footprint import Role
from voxlet_export.graph import Graph
from voxlet_export.tensors import Tensor
from voxlet_export.variant import Variant


def compare(tmp_path, shape, outputs, ours, op, **attributes):
    random = np.random.default_rng(0)
    weight, bias = (
        Tensor.of(name, random.normal(size=size).astype(np.float32))
        for name, size in (("weight", shape), ("bias", outputs))
    )
    g = Graph(Role("test", ("speak",), "full", 0), Variant())
    x = g.from_host("x", [1, "time", 6])
    theirs = g.op(
        op, g.transpose(x, 0, 2, 1), *map(g.constant, (weight.read(), bias.read())), **attributes
    )
    for name, y in (("ours", ours(g, x, weight, bias)), ("theirs", g.transpose(theirs, 0, 2, 1))):
        g.to_host(name, y, [1, name, outputs])

    offsets = {}
    with (tmp_path / "weights").open("wb") as file:
        for stored in g.stored.values():
            offsets[stored.initializers[0].value] = file.tell()
            file.write(stored.arrays()[0].tobytes())
    (tmp_path / "graph.onnx").write_bytes(g.serialize("weights", offsets))
    session = onnxruntime.InferenceSession(tmp_path / "graph.onnx")
    for time in (20, 23):
        actual, expected = session.run(None, {"x": random.normal(size=(1, time, 6)).astype("f")})
        np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("kernel", "dilation", "stride"), [(1, 1, 1), (7, 3, 1), (3, 1, 2), (8, 1, 4)]
)
def test_plain(tmp_path, kernel, dilation, stride):
    def ours(*arguments):
        return convolution.conv(*arguments, dilation=dilation, stride=stride)

    compare(tmp_path, (5, 6, kernel), 5, ours, "Conv", dilations=[dilation], strides=[stride])


def test_depthwise(tmp_path):
    compare(tmp_path, (6, 1, 7), 6, convolution.depthwise, "Conv", group=6)


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (16, 8), (11, 5), (7, 3)])
def test_transposed(tmp_path, kernel, stride):
    def ours(*arguments):
        return convolution.transposed(*arguments, stride)

    crop = [kernel - stride] * 2
    compare(tmp_path, (6, 5, kernel), 5, ours, "ConvTranspose", strides=[stride], pads=crop)
