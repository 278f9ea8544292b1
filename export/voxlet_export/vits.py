"""Adapts the VITS graph that Piper's trainer writes. Its weights stay as they are.

Beside the trainer's `input`, `input_lengths`, `scales` and perhaps `sid`, the adapted graph takes
`noise [count]`, standard normal values, and `speed [1]`. It gives `samples [count]`, and
`durations [ids]`, the frames that each id lasts.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx_ir.passes import common

from . import finite
from .errors import ExportError

_INPUTS = {"input", "input_lengths", "scales"}


def adapt(path: Path, speaker_count: int) -> ir.Model:
    model = _load(path, speaker_count)
    graph = model.graph
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _check_weights(graph, path)
    _take_noise_from_host(graph)
    durations = _divide_durations_by_speed(graph)
    _set_flat_outputs(graph, samples=graph.outputs[0], durations=durations)
    # ONNX Runtime 1.31 compares the inferred shapes of all values in pairs, looking for memory to
    # reuse. Without shapes the graph loads in half the time, and runs as fast.
    for value in graph.inputs:
        value.shape = None
    # Tracing repeats the same shape arithmetic thousands of times, which is slow to load.
    ir.passes.Sequential(
        common.NameFixPass(),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.RemoveUnusedNodesPass(),
    )(model)
    return model


def _load(path: Path, speaker_count: int) -> ir.Model:
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise ExportError(f"{path.name} is not an ONNX graph, or is cut short") from error
    graph = proto.graph
    inputs = {value.name for value in graph.input} - {w.name for w in graph.initializer}
    expected = _INPUTS | ({"sid"} if speaker_count > 1 else set())
    if inputs != expected or not graph.output:
        raise ExportError(
            f"{path.name} takes {sorted(inputs)}, but a Piper voice with {speaker_count} "
            f"speaker(s) takes {sorted(expected)}"
        )
    if sum(node.op_type == "Ceil" for node in graph.node) != 1:
        raise ExportError(f"{path.name} is not a VITS graph: it doesn't round durations up once")
    if any(weight.data_location == onnx.TensorProto.EXTERNAL for weight in graph.initializer):
        raise ExportError(f"{path.name} keeps weights in other files; a Piper voice is one file")
    del graph.value_info[:]
    return ir.serde.deserialize_model(proto)


def _check_weights(graph: ir.Graph, path: Path) -> None:
    for name, weight in graph.initializers.items():
        values = weight.const_value.numpy() if weight.const_value is not None else np.zeros(0)
        # An infinite scalar may be a mask's value or the open side of a clip.
        if not finite.all_finite(values) and (values.ndim or np.isnan(values)):
            raise finite.refusal(name, path.name)


def _take_noise_from_host(graph: ir.Graph) -> None:
    """Make a seed repeatable: ONNX Runtime's own draws can't be seeded for one run.

    How many values a run needs depends on the durations that it draws, so each draw reads on
    from the last, and wraps around.
    """
    noise = _add_input(graph, "noise")
    start = _constant(graph, 0)
    for draw in [node for node in graph if node.op_type == "RandomNormalLike"]:
        op, like = _before(graph, draw), draw.inputs[0]
        end = op("Add", start, op("Size", like))
        places = op("Mod", op("Range", start, end, _constant(graph, 1)), op("Size", noise))
        drawn = op("Reshape", op("Gather", noise, places), op("Shape", like))
        draw.outputs[0].replace_all_uses_with(drawn)
        graph.remove(draw, safe=True)
        start = end


def _divide_durations_by_speed(graph: ir.Graph) -> ir.Value:
    """Make speed exact, and give the new durations.

    The graph's own length scale applies before each duration is rounded up to whole frames, so
    doubling it falls well short of doubling the length. Later nodes use only running sums of the
    durations, so fractions do no harm.
    """
    ceil = next(node for node in graph if node.op_type == "Ceil")
    op = _before(graph, ceil)
    scaled = op("Div", op("Ceil", *ceil.inputs), _add_input(graph, "speed"))
    ceil.outputs[0].replace_all_uses_with(scaled, replace_graph_outputs=True)
    graph.remove(ceil, safe=True)
    return scaled


def _set_flat_outputs(graph: ir.Graph, **values: ir.Value) -> None:
    graph.outputs.clear()
    for name, value in values.items():
        value.shape = None
        flat = ir.val(name, ir.DataType.FLOAT, ir.Shape([name]))
        graph.append(ir.node("Reshape", [value, _constant(graph, [-1])], outputs=[flat]))
        graph.outputs.append(flat)


def _before(graph: ir.Graph, place: ir.Node) -> Callable[..., ir.Value]:
    """A function that adds a node just before `place`, and gives its output."""

    def op(op_type: str, *inputs: ir.Value | None) -> ir.Value:
        node = ir.node(op_type, inputs)
        graph.insert_before(place, node)
        return node.outputs[0]

    return op


def _add_input(graph: ir.Graph, name: str) -> ir.Value:
    value = ir.val(name, ir.DataType.FLOAT)
    graph.inputs.append(value)
    return value


def _constant(graph: ir.Graph, values: Any) -> ir.Value:
    name = f"voxlet.{len(graph.initializers)}"
    value = ir.val(name, const_value=ir.tensor(np.asarray(values), name=name))
    graph.register_initializer(value)
    return value
