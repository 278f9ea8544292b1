"""Rewrites a graph of the math form in ONNX's own ops, for TensorRT and for plugin providers.

The weights are untouched, so both forms read one file. Types are explicit, since TensorRT builds
what the graph says: norms, softmax and GELU compute in fp32. An fp16 graph has no matmul in fp32,
which Turing's tensor cores lack and TensorRT-RTX refuses there. No node does arithmetic on shapes,
so the result also runs whole on the CUDA provider, under CUDA graphs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from .errors import ExportError
from .graph import MICROSOFT, Graph, Value

_FP32 = np.dtype(np.float32)
#: Queries and keys are each divided by this, so that scores up to 16 million fit in fp16.
_HEADROOM = 16
#: The result's type, for the ops where it isn't that of the first input.
_RESULT_TYPES = {"Shape": np.int64, "Less": np.bool_, "Greater": np.bool_, "Equal": np.bool_}


def lower(g: Graph) -> Graph:
    """Rewrite `g` in place."""
    lowering = _Lowering(g)
    for node in list(g.nodes):
        rewrite = lowering.rewrites.get(node.op_type)
        if rewrite is None and node.domain:
            raise ExportError(f"{node.op_type} in graph {g.role.name} has no standard form")
        # Each node moves after the nodes that replaced its inputs, to keep the topological order.
        g.nodes.append(node)
        if rewrite:
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            _substitute(g, node, rewrite(*node.inputs, **attributes))
        lowering.note_types()
    RemoveUnusedNodesPass()(ir.Model(g.nodes, ir_version=10))
    del g.nodes.opset_imports[MICROSOFT]
    g.variant = replace(g.variant, attention="standard")
    return g


def _substitute(g: Graph, node: ir.Node, results: Value | Sequence[Value]) -> None:
    """Put `results` in the place of the node's outputs, less those that it leaves out."""
    outputs = [value for value in node.outputs if value.name != ""]
    for old, new in zip(outputs, [results] if isinstance(results, Value) else results, strict=True):
        for user, index in list(old.uses()):
            user.replace_input_with(index, new)
        if old.is_graph_output():
            g.nodes.outputs[g.nodes.outputs.index(old)] = new
            new.name, new.shape, new.type = old.name, old.shape, old.type
    g.nodes.remove(node, safe=True)


class _Lowering:
    """A method for each op that is rewritten, which takes the op's inputs and attributes."""

    def __init__(self, g: Graph) -> None:
        self._g = g
        self._types: dict[Value, np.dtype[Any]] = {}
        self._transposed: dict[Value, Value] = {}
        self._rotations: dict[tuple[object, ...], tuple[Value, Value]] = {}
        self._first_position: Value | None = None
        self.rewrites: dict[str, Callable[..., Value | Sequence[Value]]] = {
            "FusedMatMul": self._matmul,
            "MatMul": self._matmul,
            "Gelu": self._gelu,
            "FastGelu": self._tanh_gelu,
            "QuickGelu": self._swish,
            "Softmax": self._softmax,
            "LayerNormalization": self._norm,
            "SimplifiedLayerNormalization": self._norm,
            "SkipLayerNormalization": self._skip_layer_norm,
            "SkipSimplifiedLayerNormalization": self._skip_rms_norm,
            "RotaryEmbedding": self._rotary,
            "ScatterElements": self._cache_update,
        }

    def note_types(self) -> None:
        """Work out the types of the newest nodes, which keeps `_type` from recursing far."""
        self._type(self._g.nodes[-1].outputs[0])

    def _type(self, x: Value) -> np.dtype[Any]:
        if x.dtype is not None:
            return x.dtype.numpy()
        if x not in self._types and (node := x.producer()):
            if node.op_type == "Cast":
                self._types[x] = ir.DataType(node.attributes["to"].value).numpy()
            elif node.op_type == "TopK" and x is node.outputs[1]:
                self._types[x] = np.dtype(np.int64)
            elif node.op_type in _RESULT_TYPES:
                self._types[x] = np.dtype(_RESULT_TYPES[node.op_type])
            else:
                self._types[x] = self._type(_input(node, int(node.op_type == "Where")))
        return self._types[x]

    def _as(self, dtype: np.dtype[Any], x: Value) -> Value:
        return x if self._type(x) == dtype else self._g.cast(x, dtype)

    def _scaled(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self._g.op("Mul", x, self._g.constant(factor, self._type(x)))

    def _flipped(self, y: Value) -> Value:
        """A weight matrix, whose transposition the builder folds, or keys or values by head."""
        if y not in self._transposed:
            order = (1, 0) if y.producer() is None and len(y.shape or ()) == 2 else (0, 1, 3, 2)
            self._transposed[y] = self._g.transpose(y, *order)
        return self._transposed[y]

    def _before_widening(self, x: Value) -> Value | None:
        node = x.producer()
        source = _input(node, 0) if node and node.op_type == "Cast" else None
        return source if source and self._type(source) == np.float16 else None

    def _matmul(self, x: Value, y: Value, *, transB: int = 0, alpha: float = 1) -> Value:
        """Only attention's scores have an `alpha`. Scaling first keeps their sums inside fp16."""
        g = self._g
        if g.dtype != np.float16 or self._type(x) != _FP32:
            return g.op("MatMul", self._scaled(x, alpha), self._flipped(y) if transB else y)
        queries, keys = self._before_widening(x), self._before_widening(y)
        if queries and keys and transB and alpha != 1:
            return self._wide_scores(queries, keys, alpha)
        # What remains is small: a sampler's sums, and attention within one frame.
        rows = g.op("Unsqueeze", self._scaled(x, alpha), g.ints(-2))
        columns = g.op("Unsqueeze", y if transB else self._flipped(y), g.ints(-3))
        return g.op("ReduceSum", g.op("Mul", rows, columns), g.ints(-1), keepdims=0)

    def _wide_scores(self, queries: Value, keys: Value, alpha: float) -> Value:
        """Attention scores in fp32 from a matmul in fp16. The first score of each row is subtracted
        from that row, which doesn't change its softmax.

        Large scores mostly come from a bias that all keys share, and fp16 would round away the
        differences between them.
        """
        g, keys = self._g, self._scaled(keys, 1 / _HEADROOM)
        keys = g.op("Sub", keys, g.slice(keys, 0, 1, axis=2))
        scores = g.op("MatMul", self._scaled(queries, alpha / _HEADROOM), self._flipped(keys))
        return self._scaled(g.widen(scores), _HEADROOM**2)

    def _gelu(self, x: Value) -> Value:
        g, wide = self._g, self._as(_FP32, x)
        erf = g.op("Erf", g.op("Div", wide, g.constant(2**0.5, _FP32)))
        doubled = g.op("Mul", wide, g.op("Add", erf, g.constant(1, _FP32)))
        return self._as(self._type(x), self._scaled(doubled, 0.5))

    def _tanh_gelu(self, x: Value) -> Value:
        """`x * (1 + tanh(y)) / 2` is `x * sigmoid(2 y)`."""
        g, wide = self._g, self._as(_FP32, x)
        cubic = g.op(
            "Add", wide, self._scaled(g.op("Mul", wide, g.op("Mul", wide, wide)), 0.044715)
        )
        gate = g.op("Sigmoid", self._scaled(cubic, (8 / np.pi) ** 0.5))
        return self._as(self._type(x), g.op("Mul", wide, gate))

    def _swish(self, x: Value, *, alpha: float) -> Value:
        return self._g.op("Mul", x, self._g.op("Sigmoid", self._scaled(x, alpha)))

    def _softmax(self, x: Value, *, axis: int) -> Value:
        return self._as(self._type(x), self._g.op("Softmax", self._as(_FP32, x), axis=axis))

    def _norm(
        self, x: Value, weight: Value, bias: Value | None = None, *, epsilon: float, axis: int = -1
    ) -> Value:
        g, wide, weight = self._g, self._as(_FP32, x), self._as(_FP32, weight)
        if bias is None:
            power = g.op("ReduceMean", g.op("Mul", wide, wide), g.ints(axis))
            root = g.op("Sqrt", g.op("Add", power, g.constant(epsilon, _FP32)))
            normed = g.op("Mul", g.op("Div", wide, root), weight)
        else:
            bias = self._as(_FP32, bias)
            normed = g.op("LayerNormalization", wide, weight, bias, epsilon=epsilon, axis=axis)
        return self._as(self._type(x), normed)

    def _skip_layer_norm(
        self,
        branch: Value,
        residual: Value,
        weight: Value,
        bias: Value | None,
        branch_bias: Value | None = None,
        *,
        epsilon: float,
    ) -> list[Value]:
        branch = branch if branch_bias is None else self._g.op("Add", branch, branch_bias)
        total = self._g.op("Add", residual, branch)
        return [self._norm(total, weight, bias, epsilon=epsilon), total]

    def _skip_rms_norm(
        self, branch: Value, residual: Value, weight: Value, *branch_bias: Value, epsilon: float
    ) -> list[Value]:
        return self._skip_layer_norm(branch, residual, weight, None, *branch_bias, epsilon=epsilon)

    def _cache_update(self, cache: Value, targets: Value, new: Value, *, axis: int) -> Value:
        """Only a decoder scatters. TensorRT updates a cache in place only with `TensorScatter`."""
        g = self._g
        if self._first_position is None:
            g.require_opset(24)
            self._first_position = g.input("first_position", ["batch"], np.int64)
        return g.op("TensorScatter", cache, new, self._first_position)

    def _rotary(
        self,
        x: Value,
        positions: Value,
        cos: Value,
        sin: Value,
        *,
        interleaved: int,
        num_heads: int = 0,
        rotary_embedding_dim: int = 0,
    ) -> Value:
        """`x * cos + partner * ±sin`, with cos 1 and sin 0 where a head doesn't turn."""
        g, dtype, pairs = self._g, self._type(x), _last_size(cos)
        size = _joined_width(x) // num_heads if rotary_embedding_dim else 2 * pairs
        at = np.arange(size)
        pair, second = (at // 2, at % 2) if interleaved else (at % pairs, at // pairs)
        turns, sign = at < 2 * pairs, 2 * second - 1
        partner = np.where(turns, at - sign * (1 if interleaved else pairs), at)

        def spread(table: Value, factors: Any) -> Value:
            if positions.const_value is None:
                rows = g.op("Gather", table, positions)
            else:
                # Constant positions give only the first position, and the others count up from it.
                rows = g.slice(table, int(positions.const_value.numpy()[0]), None, axis=0)
                rows = g.op("Slice", rows, g.ints(0), g.op("Shape", x, start=1, end=2), g.ints(0))
                rows = g.reshape(rows, 1, -1, pairs)
            rows = g.op("Gather", rows, g.constant(pair * turns, np.int64), axis=2)
            return g.op("Mul", g.reshape(rows, 0, 0, 1, size), g.constant(factors, dtype))

        key = (positions, cos, size, interleaved, None if positions.const_value is None else x)
        if key not in self._rotations:
            own = g.op("Add", spread(cos, turns), g.constant(~turns, dtype))
            self._rotations[key] = own, spread(sin, sign * turns)
        own, other = self._rotations[key]
        by_head = g.reshape(x, 0, 0, -1, size)
        swapped = g.op("Gather", by_head, g.constant(partner, np.int64), axis=3)
        turned = g.op("Add", g.op("Mul", by_head, own), g.op("Mul", swapped, other))
        return g.reshape(turned, 0, 0, -1)


def _input(node: ir.Node | None, index: int) -> Value:
    value = node.inputs[index] if node else None
    if value is None:
        raise ValueError("a value doesn't come from where the standard form expects it")
    return value


def _last_size(table: Value) -> int:
    """The last dimension of a weight or an input, which may have been cast since."""
    size = table.shape and table.shape[-1]
    return size if isinstance(size, int) else _last_size(_input(table.producer(), 0))


def _joined_width(x: Value) -> int:
    """The width of queries or keys, as the `Split` that they came from states it."""
    node = x.producer()
    if node and node.op_type == "Split" and (sizes := _input(node, 1).const_value) is not None:
        return int(sizes.numpy()[node.outputs.index(x)])
    return _joined_width(_input(node, 0))
