"""Puts `voxlet.Conv` in the place of the convolutions of a VITS graph's flow and vocoder.

The text encoder and the duration predictor stay in fp32. A duration is rounded up to whole frames,
so the least error could move all the speech that follows it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from . import vocoder
from .graph import Graph, Value
from .tensors import Tensor
from .vocoder import Conv, LeakyRelu

#: A larger initializer moves to the weight file, which is mapped where a graph file is parsed.
_INLINE_VALUES = 1024


@dataclass(frozen=True)
class _Signal:
    """The channels-last twin of one of the trainer's values, which are channels-first."""

    x: Value
    #: Signals whose `length` is one value have as many rows.
    length: Value
    channels: int | None = None


def fuse(g: Graph) -> None:
    """Rewrite `g` in place. ONNX Runtime removes the transpositions between other nodes."""
    by_frame = _descendants(next(node for node in g.nodes if node.op_type == "Ceil"))
    signals: dict[Value, _Signal] = {}
    for node in list(g.nodes):
        if node in by_frame and (conv := _as_conv(node)):
            _replace(g, node, conv, signals)
    g.nodes.sort()
    RemoveUnusedNodesPass()(ir.Model(g.nodes, ir_version=10))
    for name, value in list(g.nodes.initializers.items()):
        if (tensor := _constant(value)) and tensor.size > _INLINE_VALUES:
            value.replace_all_uses_with(g.weight(tensor, tensor.dtype))
            del g.nodes.initializers[name]


def _replace(g: Graph, node: ir.Node, conv: Conv, signals: dict[Value, _Signal]) -> None:
    """With the activation before it, and the residuals and the division after it."""
    x, y, activation = node.inputs[0], node.outputs[0], None
    if x and (before := x.producer()) and before.op_type == "LeakyRelu":
        x, activation = before.inputs[0], LeakyRelu(before.attributes.get_float("alpha", 0.01))
    assert x is not None
    source = signals.get(x) or _Signal(g.transpose(x, 0, 2, 1), length=x)
    reach = (conv.weight.shape[2] - 1) * conv.dilation
    length = source.length if not conv.transposed and 2 * conv.padding == reach else y

    # A term of another shape, such as a speaker's vector, is broadcast, which the node can't do.
    residuals: list[Value] = []
    while len(residuals) < 2 and (add := _only_use(y, "Add")):
        term = next((signals[it] for it in add.inputs if it is not y and it in signals), None)
        if not term or term.length is not length or term.channels != conv.outputs:
            break
        residuals, y = [*residuals, term.x], add.outputs[0]
    scale = 1.0
    if (div := _only_use(y, "Div")) and (count := _constant(div.inputs[1])) and not count.shape:
        scale, y = 1 / float(count.read()), div.outputs[0]

    fused = vocoder.layer(
        g, source.x, conv, activation=activation, residuals=residuals, scale=scale
    )
    result = g.transpose(fused, 0, 2, 1)
    y.replace_all_uses_with(result)
    signals[result] = _Signal(fused, length, conv.outputs)


def _as_conv(node: ir.Node) -> Conv | None:
    """None unless it is a dense fp32 convolution over time, with equal padding at both ends."""
    if node.op_type not in ("Conv", "ConvTranspose"):
        return None
    weight, *bias = (_constant(value) for value in node.inputs[1:] if value)
    if not weight or weight.dtype != np.float32 or len(weight.shape) != 3 or not all(bias):
        return None
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    given.pop("kernel_shape", None)
    before, after = given.pop("pads", (0, 0))
    (dilation,), (stride,) = given.pop("dilations", (1,)), given.pop("strides", (1,))
    transposed = node.op_type == "ConvTranspose"
    if (
        given not in ({}, {"group": 1})
        or before != after
        or (dilation if transposed else stride) > 1
    ):
        return None
    return Conv(weight, next(iter(bias), None), before, dilation, stride, transposed)


def _constant(value: Value | None) -> Tensor | None:
    if value is None or value.const_value is None:
        return None
    return Tensor.of(f"{value.name}.stored", value.const_value.numpy())


def _only_use(value: Value, op_type: str) -> ir.Node | None:
    users = [node for node, _ in value.uses()]
    return users[0] if [node.op_type for node in users] == [op_type] else None


def _descendants(node: ir.Node) -> set[ir.Node]:
    found: set[ir.Node] = set()
    waiting = [node]
    while waiting:
        later = set(waiting.pop().successors()) - found
        found |= later
        waiting += later
    return found
