"""An ONNX graph under construction, with its weights still unread."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from . import finite
from .errors import ExportError
from .footprint import Role, Tolerance
from .tensors import Array, Shape, Tensor
from .variant import DTYPES, Variant

Value = ir.Value
Dims = Sequence[int | str]
#: The arrays that stand for one tensor, by the suffix of their names.
Layout = dict[str, tuple[Shape, np.dtype[Any]]]

MICROSOFT = "com.microsoft"
_DOMAINS = {"": "", "ms": MICROSOFT, "voxlet": "voxlet"}
# ONNX Runtime refuses the newest IR versions, and its CUDA kernels trail the newest opsets.
_IR_VERSION = 10
_OPSET = 18
#: Dimensions whose ranges follow from the plan; `src/load/profile.rs` computes them.
_PLANNED_DIMS = ("batch", "length", "capacity")


@dataclass(frozen=True)
class Initializer:
    """One array of a weight file, and the graph value that it feeds."""

    value: Value
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class StoredTensor:
    """Arrays that are computed together from one tensor, such as codes and their scales."""

    initializers: list[Initializer]
    compute: Callable[[], Sequence[Array]]

    def arrays(self) -> list[Array]:
        pairs = zip(self.initializers, self.compute(), strict=True)
        return [
            narrow(values, array.dtype, str(array.value.name)).reshape(array.shape)
            for array, values in pairs
        ]


def narrow(values: Array, dtype: np.dtype[Any], name: str) -> Array:
    with np.errstate(over="ignore"):
        narrowed = np.ascontiguousarray(values, dtype)
    if finite.all_finite(narrowed):
        return narrowed
    if dtype == np.float16 and finite.all_finite(values):
        raise ExportError(f"tensor {name} has values beyond fp16; use bf16 or fp32")
    # Finite tensors can give a value that isn't finite, through a weight norm of zero or a negative
    # variance.
    raise finite.refusal(name, "the exported graph")


class Graph:
    """Nodes, inputs and outputs. What passes to and from the host is fp32 or integer."""

    def __init__(
        self,
        role: Role,
        variant: Variant,
        nodes: ir.Graph | None = None,
        *,
        batch_invariant: bool = False,
    ) -> None:
        """`nodes` is a ready-made graph to start from."""
        self.role, self.variant = role, variant
        #: On voxlet's own kernels, a row gets the same bits in any batch, at a cost for few rows.
        self.batch_invariant = batch_invariant
        half = "fp16" if variant.dtype == "bf16" else variant.dtype
        self.dtype = DTYPES[
            {"planned": variant.dtype, "half": half, "full": "fp32"}[role.precision]
        ]
        self.stored: dict[str, StoredTensor] = {}
        self.weight_values: Counter[Tolerance] = Counter()
        #: How many weights take more than a mebibyte at 16 bits, and are rounded up by the driver.
        self.large_arrays = 0
        #: The values in the largest weight that can be quantized.
        self.largest_matrix = 0
        self._ranges: dict[str, list[int]] = {}
        self._constants: dict[tuple[object, ...], Value] = {}
        self._graph = nodes or ir.Graph(
            [], [], nodes=[], name=role.name, opset_imports={"": _OPSET, MICROSOFT: 1}
        )

    @property
    def nodes(self) -> ir.Graph:
        return self._graph

    def vary(self, dim: str, least: int, usual: int, most: int) -> None:
        """State the sizes that the runtime gives a named dimension of the inputs."""
        self._ranges[dim] = [least, usual, most]

    def profile(self) -> dict[str, list[object]]:
        """Each input whose shape varies. A dimension is a size, a range, or left to the plan."""

        def describe(dim: int | ir.SymbolicDim) -> object:
            if isinstance(dim, int):
                return dim
            return str(dim) if str(dim) in _PLANNED_DIMS else self._ranges[str(dim)]

        inputs = ((str(value.name), value.shape) for value in self._graph.inputs)
        return {
            name: list(map(describe, dims)) for name, dims in inputs if dims and dims.is_dynamic()
        }

    def input(self, name: str, dims: Dims, dtype: DTypeLike) -> Value:
        value = _typed(Value(name=name), dims, dtype)
        self._graph.inputs.append(value)
        return value

    def output(self, name: str, value: Value, dims: Dims, dtype: DTypeLike) -> None:
        if value.producer() is None or value.is_graph_output():
            value = self.op("Identity", value)
        value.name = name
        self._graph.outputs.append(_typed(value, dims, dtype))

    def from_host(self, name: str, dims: Dims) -> Value:
        """An fp32 input, in the graph's precision."""
        return self.narrow(self.input(name, dims, np.float32))

    def to_host(self, name: str, value: Value, dims: Dims) -> None:
        """A value in the graph's precision, as an fp32 output."""
        self.output(name, self.widen(value), dims, np.float32)

    def op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Add a node with one output. `ms.Gelu` is `Gelu` of Microsoft's domain, and likewise
        `voxlet.MatMul` is of voxlet's.
        """
        return self.op_n(1, op_type, *inputs, **attributes)[0]

    def op_n(
        self, outputs: int, op_type: str, /, *inputs: Value | None, **attributes: Any
    ) -> Sequence[Value]:
        prefix, _, op_type = op_type.rpartition(".")
        node = ir.node(op_type, inputs, attributes, domain=_DOMAINS[prefix], num_outputs=outputs)
        self._graph.opset_imports.setdefault(node.domain, 1)
        self._graph.append(node)
        return node.outputs

    def require_opset(self, version: int) -> None:
        self._graph.opset_imports[""] = max(version, self._graph.opset_imports[""])

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A small array kept in the graph file, by default in the graph's precision."""
        array = np.asarray(values, self.dtype if dtype is None else dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            name = f"constant.{len(self._constants)}"
            value = Value(name=name, const_value=ir.tensor(array, name=name))
            self._constants[key] = _typed(value, array.shape, array.dtype)
            self._graph.register_initializer(value)
        return self._constants[key]

    def ints(self, *values: int) -> Value:
        return self.constant(values, np.int64)

    def weight(self, tensor: Tensor, dtype: DTypeLike | None = None) -> Value:
        """A tensor kept in the weight file, by default in the graph's precision."""
        layout = {"": (tensor.shape, self.dtype if dtype is None else np.dtype(dtype))}
        return self.store(tensor, "dense", layout, lambda values: [values])[0]

    def store(
        self,
        tensor: Tensor,
        tolerance: Tolerance,
        layout: Layout,
        encode: Callable[[Array], Sequence[Array]],
    ) -> list[Value]:
        """Keep a tensor as the arrays that `encode` makes of it, named by `layout`'s suffixes.

        A tensor that is stored twice is kept once.
        """
        if tensor.name not in self.stored:
            initializers = [
                Initializer(_typed(Value(name=tensor.name + suffix), shape, dtype), shape, dtype)
                for suffix, (shape, dtype) in layout.items()
            ]
            self.stored[tensor.name] = StoredTensor(initializers, lambda: encode(tensor.read()))
            self.weight_values[tolerance] += tensor.size
            # A matrix for cuBLAS is stored as it is, so it may fill pages of 2 MiB exactly.
            fills_pages = self.role.many_rows and tensor.size % 2**20 == 0
            self.large_arrays += tensor.size > 2**19 and not fills_pages
            if tolerance != "dense":
                self.largest_matrix = max(self.largest_matrix, tensor.size)
        initializers = self.stored[tensor.name].initializers
        if [(array.shape, array.dtype) for array in initializers] != list(layout.values()):
            raise ValueError(f"{tensor.name} is stored in two different layouts")
        return [array.value for array in initializers]

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", x, to=int(ir.DataType.from_numpy(np.dtype(dtype))))

    def widen(self, x: Value) -> Value:
        """From the graph's precision to fp32."""
        return x if self.dtype == np.float32 else self.cast(x, np.float32)

    def narrow(self, x: Value) -> Value:
        """From fp32 to the graph's precision."""
        return x if self.dtype == np.float32 else self.cast(x, self.dtype)

    def reshape(self, x: Value, *dims: int) -> Value:
        """0 keeps a dimension and -1 infers one, so that no node has to compute a shape."""
        return self.op("Reshape", x, self.ints(*dims))

    def transpose(self, x: Value, *order: int) -> Value:
        return self.op("Transpose", x, perm=order)

    def split(self, x: Value, *sizes: int, axis: int = -1) -> Sequence[Value]:
        return self.op_n(len(sizes), "Split", x, self.ints(*sizes), axis=axis)

    def slice(self, x: Value, start: int, end: int | None, axis: int, step: int = 1) -> Value:
        end = np.iinfo(np.int64).max if end is None else end
        return self.op("Slice", x, *(self.ints(each) for each in (start, end, axis, step)))

    def serialize(self, weight_file: str, offsets: dict[Value, int]) -> bytes:
        """The graph file, which finds each stored array at its offset in `weight_file`."""
        for array in (array for stored in self.stored.values() for array in stored.initializers):
            array.value.const_value = ir.ExternalTensor(
                weight_file,
                offsets[array.value],
                array.bytes,
                ir.DataType.from_numpy(array.dtype),
                shape=ir.Shape(array.shape),
                name=str(array.value.name),
            )
            self._graph.register_initializer(array.value)
        model = ir.Model(self._graph, ir_version=_IR_VERSION, producer_name="voxlet")
        encoded: bytes = ir.to_proto(model).SerializeToString()
        return encoded


def _typed(value: Value, dims: Dims, dtype: DTypeLike) -> Value:
    value.shape = ir.Shape(dims)
    value.type = ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))
    return value
