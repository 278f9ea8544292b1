"""Reads the weights of the hub's ONNX graph under the names of the makers' modules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ...errors import ExportError
from ...tensors import Array, Tensor

FILE = "onnx/model.onnx"

#: Tracing left these inputs of these nodes without a module's name.
_UNNAMED_INPUTS = {
    "Conv": ("weight",),
    "ConvTranspose": ("weight",),
    "MatMul": ("weight",),
    "LSTM": ("input_weight", "state_weight", "bias"),
}
#: The tracing script's own two modules, which hold the makers'.
_WRAPPERS = ("encoder.", "decoder.")


def read(path: Path) -> dict[str, Tensor]:
    try:
        graph = onnx.load_model_from_string(path.read_bytes()).graph
    except DecodeError as error:
        raise ExportError(f"{path} is not an ONNX graph, or is cut short") from error
    stored = {it.name: it for it in graph.initializer if it.data_type == onnx.TensorProto.FLOAT}
    tensors = [
        _tensor(name.partition(".")[2], values)
        for name, values in stored.items()
        if name.startswith(_WRAPPERS)
    ]
    for node in graph.node:
        for role, name in zip(_UNNAMED_INPUTS.get(node.op_type, ()), node.input[1:], strict=False):
            if name in stored:
                transposed = node.op_type == "MatMul"
                tensors.append(_tensor(f"{_module(node.name)}.{role}", stored[name], transposed))
    return {tensor.name: tensor for tensor in tensors}


def write(path: Path, tensors: Sequence[Tensor]) -> None:
    """A graph of no nodes, whose weights all have their modules' names."""
    weights = [onnx.numpy_helper.from_array(t.read(), _WRAPPERS[0] + t.name) for t in tensors]
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "kokoro", [], [], weights)), path)


def _module(node: str) -> str:
    """`/encoder/text_encoder/cnn.0/cnn.0.0/Conv` is of the module `text_encoder.cnn.0.0`."""
    scopes = node.split("/")[2:-1]
    # A member of a `Sequential` repeats its container's name.
    pairs = zip(scopes, [*scopes[1:], ""], strict=False)
    name = ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))
    # These were called through a method other than `forward`, which leaves no scope.
    return f"predictor.{name}" if re.match(r"(shared|F0|N)(\.|_proj|$)", name) else name


def _tensor(name: str, stored: onnx.TensorProto, transposed: bool = False) -> Tensor:
    shape = tuple(stored.dims)[:: -1 if transposed else 1]
    return Tensor(name, shape, np.dtype(np.float32), partial(_values, stored, transposed))


def _values(stored: onnx.TensorProto, transposed: bool) -> Array:
    if stored.data_location == onnx.TensorProto.EXTERNAL:
        raise ExportError(f"{FILE} keeps its weights in another file; use the hub's own {FILE}")
    values = onnx.numpy_helper.to_array(stored)
    return values.T if transposed else values
