"""A vocoder's layer in stock nodes, against its definition."""

import numpy as np
import onnxruntime
import pytest

from voxlet_export import integer_conv, vocoder
from voxlet_export.footprint import Role
from voxlet_export.graph import Graph
from voxlet_export.tensors import Tensor
from voxlet_export.variant import Variant
from voxlet_export.vocoder import AdaIn, Conv, LeakyRelu, Snake

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def tensor(name, *shape):
    return Tensor.of(name, normal(*shape))


def defined(x, conv, activation, gain, shift):
    """For one signal `[time, channels]`."""
    x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * gain + shift
    if isinstance(activation, Snake):
        x = x + np.sin(activation.alpha.read() * x) ** 2 / activation.alpha.read()
    else:
        x = np.where(x < 0, x * activation.slope, x)
    weight, stride, padding = conv.weight.read(), conv.stride, conv.padding
    kernel = weight.shape[2]
    if conv.transposed:
        y = np.zeros(((len(x) - 1) * stride + kernel, conv.outputs))
        for row, values in enumerate(x):
            y[row * stride :][:kernel] += np.einsum("i,iok->ko", values, weight)
        y = y[padding : len(y) - padding]
    else:
        x, span = np.pad(x, [(padding, padding), (0, 0)]), (kernel - 1) * conv.dilation + 1
        windows = [x[row :: conv.dilation][:kernel] for row in range(0, len(x) - span + 1, stride)]
        y = np.einsum("tki,oik->to", windows, weight)
    return y + (conv.bias.read() if conv.bias else 0)


def open_session(g, folder):
    offsets = {}
    with (folder / "weights").open("wb") as file:
        for stored in g.stored.values():
            offsets[stored.initializers[0].value] = file.tell()
            file.write(stored.arrays()[0].tobytes())
    (folder / "graph.onnx").write_bytes(g.serialize("weights", offsets))
    return onnxruntime.InferenceSession(folder / "graph.onnx")


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("conv", "activation"),
    [
        (Conv.same(tensor("w", 5, 6, 7), tensor("b", 5), dilation=3), Snake(tensor("a", 6))),
        (Conv.same(tensor("w", 5, 6, 1)), LeakyRelu(0.2)),
        (Conv(tensor("w", 5, 6, 4), tensor("b", 5), padding=1, stride=2), LeakyRelu(0.2)),
        (Conv.upsampler(tensor("w", 6, 5, 12), tensor("b", 5), 6), LeakyRelu(0.1)),
        (Conv.upsampler(tensor("w", 6, 5, 11), None, 5), LeakyRelu(0.1)),
    ],
)
def test_each_signal_of_a_batch_gets_what_it_would_alone(tmp_path, device, conv, activation):
    g = Graph(Role("test", ("speak",), "full", 0), Variant(device))
    norm = AdaIn(g.from_host("gain", [2, 6]), g.from_host("shift", [2, 6]))
    x, ends = g.from_host("x", [2, "time", 6]), g.input("lengths", [2], np.int32)
    residuals = [g.from_host("residual", [2, "rows", 5])] * 2
    y = vocoder.layer(
        g, x, conv, norm=norm, activation=activation, lengths=ends, residuals=residuals, scale=0.5
    )
    g.to_host("y", y, [2, "rows", 5])

    lengths, x, gain, shift = [20, 12], normal(2, 20, 6), normal(2, 6), normal(2, 6)
    alone = [defined(x[i, :n], conv, activation, gain[i], shift[i]) for i, n in enumerate(lengths)]
    x[1, 12:] = np.nan
    residual = normal(2, len(alone[0]), 5)
    feeds = {"x": x, "gain": gain, "shift": shift, "lengths": lengths, "residual": residual}
    (y,) = open_session(g, tmp_path).run(None, feeds)
    for actual, expected, added in zip(y, alone, residual, strict=True):
        rows = len(expected)
        np.testing.assert_allclose(actual[:rows], expected / 2 + added[:rows], atol=1e-4)


@pytest.mark.parametrize("inputs", [1, 3, 128, 4097])
def test_rounded_weights_stay_within_the_bound_that_the_kernels_rely_on(inputs):
    weight = np.stack([np.ones((inputs, 3)), np.zeros((inputs, 3)), 1e-6 * normal(inputs, 3)])
    codes, scales = integer_conv.rounded(weight.astype(np.float32))
    by_output = codes.transpose(0, 3, 2, 4, 1).reshape(16, -1, 3).astype(np.float64)
    assert np.linalg.norm(by_output, axis=1).max() < 2**16
    errors = np.abs(by_output[:3, :inputs] * scales[:, None, None] - weight)
    assert (errors <= 1e-3 * np.abs(weight).max(axis=(1, 2), keepdims=True)).all()
