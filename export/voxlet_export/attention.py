"""Attention in two forms: ONNX Runtime's fused kernels, and plain matmuls with a softmax."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import own_ops
from .graph import Graph, Value
from .tensors import Array, Tensor


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    size: int
    #: Keep the math form's scores in fp32. A model trained in bf16 with no norm on its queries
    #: and keys can have scores that fp16 rounds coarsely or can't hold.
    wide_scores: bool = False

    @property
    def group(self) -> int:
        return self.count // self.kv_count

    @property
    def widths(self) -> tuple[int, int, int]:
        """Of the queries, keys and values, as a joined projection lays them out."""
        return self.count * self.size, self.kv_count * self.size, self.kv_count * self.size


@dataclass(frozen=True)
class Rotary:
    """Rotary position tables `[positions, pairs]`, which may cover only the start of a head."""

    cos: Tensor
    sin: Tensor
    #: Pairs are (2i, 2i + 1) rather than (i, i + pairs).
    adjacent: bool

    @classmethod
    def build(
        cls,
        positions: int,
        width: int,
        base: float,
        *,
        adjacent: bool,
        round_to: np.dtype[np.generic] | None = None,
    ) -> Rotary:
        """Angles are computed in fp32, as they were in training."""

        def table(function: np.ufunc) -> Tensor:
            def read() -> Array:
                exponents = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
                rates = 1 / (np.float64(base) ** exponents).astype(np.float32)
                angles = np.arange(positions, dtype=np.float32)[:, None] * rates
                values: Array = function(angles.astype(np.float64)).astype(np.float32)
                return values if round_to is None else values.astype(round_to).astype(np.float32)

            name = f"rotary.{function.__name__}.{positions}x{width}"
            return Tensor(name, (positions, width // 2), np.dtype(np.float32), read)

        return cls(table(np.cos), table(np.sin), adjacent)

    def rotate(self, g: Graph, x: Value, positions: Value, heads: int) -> Value:
        """Rotate `x [batch, length, heads * size]` by `positions [batch, length]` (int64)."""
        return g.op(
            "ms.RotaryEmbedding",
            x,
            positions,
            g.weight(self.cos),
            g.weight(self.sin),
            interleaved=int(self.adjacent),
            num_heads=heads,
            rotary_embedding_dim=2 * self.cos.shape[1],
        )


def by_head(g: Graph, x: Value, size: int) -> Value:
    """`[batch, length, heads * size]` to `[batch, heads, length, size]`."""
    return g.transpose(g.reshape(x, 0, 0, -1, size), 0, 2, 1, 3)


def attend(
    g: Graph,
    heads: Heads,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    *,
    transposed_keys: bool = False,
) -> tuple[Value, Value]:
    """The math form: the result `[batch, length, width]`, and the attention weights.

    Queries are `[batch, length, width]`; keys and values `[batch, kv_heads, positions, size]`,
    with the last two swapped for `transposed_keys`.
    The query heads that share a key head become extra rows, so keys are never repeated: the
    weights, and the `mask` that is added to the scores (see `score_dtype`), are
    `[batch, kv_heads, length * group, positions]`.
    """
    if transposed_keys:
        # The scale is kept apart from the matmul. Next to it, ONNX Runtime would fuse the two,
        # which rules out the CPU's fastest kernel.
        queries = g.op("Mul", queries, g.constant(heads.size**-0.5))
    rows = by_head(g, queries, heads.group * heads.size)
    if heads.group > 1:
        rows = g.reshape(rows, 0, 0, -1, heads.size)
    if heads.wide_scores:
        rows, keys = g.widen(rows), g.widen(keys)
    if transposed_keys:
        scores = g.op("MatMul", rows, keys)
    else:
        # The scale is applied to the matmul's fp32 sums, before they are rounded.
        scores = g.op("ms.FusedMatMul", rows, keys, transB=1, alpha=heads.size**-0.5)
    weights = g.op("Softmax", scores if mask is None else g.op("Add", scores, mask), axis=-1)
    if heads.wide_scores:
        weights = g.narrow(weights)
    mixed = g.op("MatMul", weights, values)
    if heads.group > 1:
        mixed = g.reshape(mixed, 0, 0, -1, heads.group * heads.size)
    return g.reshape(g.transpose(mixed, 0, 2, 1, 3), 0, 0, -1), weights


def score_dtype(g: Graph, heads: Heads) -> np.dtype[np.generic]:
    return np.dtype(np.float32) if heads.wide_scores else g.dtype


def attend_to_all(
    g: Graph, heads: Heads, queries: Value, keys: Value, values: Value, bias: Value | None = None
) -> Value:
    """An encoder's attention over `[batch, length, width]`.

    `bias` is `[batch, heads, length, length]`, and is added to the scaled scores.
    """
    if bias is None and own_ops.takes_heads(g, heads.size):
        return g.op("voxlet.Attention", queries, keys, values, heads=heads.count)
    if g.variant.attention != "math":
        optional = () if bias is None else (None, None, bias)
        inputs = (queries, keys, values, *optional)
        return g.op("ms.MultiHeadAttention", *inputs, num_heads=heads.count)
    keys, values = by_head(g, keys, heads.size), by_head(g, values, heads.size)
    return attend(g, heads, queries, keys, values, bias)[0]
