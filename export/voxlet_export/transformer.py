"""The pre-norm transformer that every family's encoders and decoders are built from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from . import attention, ops, own_ops, quantize
from .attention import Heads, Rotary
from .graph import Graph, Value
from .ops import Linear, Norm
from .tensors import Array, Tensor, derive


@dataclass(frozen=True)
class Block:
    """One residual branch: `x + out_proj(f(in_proj(norm(x))))`.

    `f` is attention or an activation.
    """

    norm: Norm
    in_proj: Linear
    out_proj: Linear


@dataclass(frozen=True)
class Layer:
    #: Its `in_proj` gives queries, keys and values side by side.
    attention: Block
    #: Under SwiGLU its `in_proj` gives the gate projection, then the up projection.
    mlp: Block
    #: Its `in_proj` gives queries.
    cross_attention: Block | None = None
    #: Norms over each head of the queries and of the keys.
    head_norms: tuple[Norm, Norm] | None = None


@dataclass(frozen=True)
class Transformer:
    layers: Sequence[Layer]
    final_norm: Norm
    heads: Heads
    activation: Literal["gelu", "swiglu"]
    #: In fp16, the largest magnitude that a layer's output is clamped to.
    fp16_limit: float | None = None

    @property
    def width(self) -> int:
        return self.final_norm.weight.shape[0]

    def split(self, g: Graph, index: int, joined: Value) -> tuple[Value, Value, Value]:
        """A layer's queries, keys and values, each `[batch, length, heads * size]`."""
        queries, keys, values = g.split(joined, *self.heads.widths)
        if norms := self.layers[index].head_norms:
            queries, keys = (
                g.reshape(ops.norm(g, g.reshape(x, 0, 0, -1, self.heads.size), norm), 0, 0, -1)
                for x, norm in zip((queries, keys), norms, strict=True)
            )
        return queries, keys, values


#: Given a layer's index and the output of its block's `in_proj`, gives the input of its `out_proj`.
Attend = Callable[[int, Value], Value]


def run(
    g: Graph, model: Transformer, x: Value, attend: Attend, cross_attend: Attend | None = None
) -> Value:
    """`[batch, length, width]` through every layer and the final norm."""

    # An MLP is a branch with no attention.
    branches: list[tuple[int, Block, Attend | None]] = []
    for index, layer in enumerate(model.layers):
        branches.append((index, _guided_attention(layer.attention, model.heads), attend))
        if layer.cross_attention and cross_attend:
            branches.append((index, layer.cross_attention, cross_attend))
        branches.append((index, _guided_mlp(layer.mlp), None))

    limit = model.fp16_limit if g.dtype == np.float16 else None
    linears = [linear for _, block, _ in branches for linear in (block.in_proj, block.out_proj)]
    if not limit and all(ops.can_fuse(g, linear) for linear in linears):
        for index, block, function in branches:
            if function is None:
                inner = ops.fused_linear(
                    g, x, block.in_proj, after=block.norm, activation=model.activation
                )
            else:
                inner = function(index, ops.fused_linear(g, x, block.in_proj, after=block.norm))
            x = ops.fused_linear(g, inner, block.out_proj, residual=x)
        return ops.norm(g, x, model.final_norm)

    # Each sum is fused with the norm that opens the next branch.
    norms = [block.norm for _, block, _ in branches] + [model.final_norm]
    normed = ops.norm(g, x, norms[0])
    for (index, block, function), next_norm in zip(branches, norms[1:], strict=True):
        if function:
            inner = function(index, ops.linear(g, normed, block.in_proj))
        elif model.activation == "gelu":
            inner = ops.linear_gelu(g, normed, block.in_proj)
        else:
            inner = ops.swiglu(
                g, ops.linear(g, normed, block.in_proj), block.out_proj.weight.shape[1]
            )
        if limit and function is None:
            x = g.op("Add", x, ops.linear(g, inner, block.out_proj))
            x = g.op("Clip", x, g.constant(-limit), g.constant(limit))
            normed = ops.norm(g, x, next_norm)
        else:
            x, normed = ops.add_and_norm(g, x, inner, block.out_proj, next_norm)
    return normed


def encode(
    g: Graph, model: Transformer, x: Value, rotate: Callable[[Value], Value] | None = None
) -> Value:
    """`run` for an encoder, in which every position attends to all of them."""
    heads = model.heads
    if rotate or not own_ops.takes_heads(g, heads.size):

        def attend(index: int, joined: Value) -> Value:
            queries, keys, values = model.split(g, index, joined)
            if rotate:
                queries, keys = rotate(queries), rotate(keys)
            return attention.attend_to_all(g, heads, queries, keys, values)

        return run(g, model, x, attend)

    # The kernel takes the joined projections and adds their bias, which saves two passes over them.
    def attend_joined(index: int, joined: Value) -> Value:
        bias = model.layers[index].attention.in_proj.bias
        added = g.weight(bias) if bias else None
        return g.op("voxlet.Attention", joined, None, None, added, heads=heads.count)

    def without_bias(layer: Layer) -> Layer:
        in_proj = replace(layer.attention.in_proj, bias=None)
        return replace(layer, attention=replace(layer.attention, in_proj=in_proj))

    return run(g, replace(model, layers=[*map(without_bias, model.layers)]), x, attend_joined)


def attend_to_cache(
    g: Graph,
    model: Transformer,
    index: int,
    rotary: Rotary | None,
    joined: Value,
    cache: Sequence[Value],
    last: Value | int,
    capacity: int = 0,
) -> Sequence[Value]:
    """A layer's whole attention in voxlet's own kernel: the result, and the cache's two tensors.

    `last` is where the last new position goes, for each row or for all. With no `cache` yet, this
    makes one of `capacity` positions.
    """
    norms = model.layers[index].head_norms
    return g.op_n(
        3,
        "voxlet.CachedAttention",
        joined,
        *(cache or (None, None)),
        None if isinstance(last, int) else last,
        *([g.weight(norm.weight) for norm in norms] if norms else (None, None)),
        *((g.weight(rotary.cos), g.weight(rotary.sin)) if rotary else ()),
        heads=model.heads.count,
        kv_heads=model.heads.kv_count,
        adjacent=int(rotary is not None and rotary.adjacent),
        epsilon=float(norms[0].epsilon if norms else 0),
        last=last if isinstance(last, int) else 0,
        capacity=capacity,
    )


def _guided_attention(block: Block, heads: Heads) -> Block:
    """The block with hints for 4-bit rounding.

    The value projection keeps 8 bits: it is small, and loses the most when rounded.
    """
    in_proj = replace(
        block.in_proj, sensitive_outputs=heads.widths[2], input_power=norm_power(block.norm)
    )
    return replace(block, in_proj=in_proj)


def _guided_mlp(block: Block) -> Block:
    """The block with hints for 4-bit rounding, which follow from its weights alone."""
    normed, width = norm_power(block.norm), block.out_proj.weight.shape[1]

    def inner_power() -> Array:
        # Under SwiGLU, each input of `out_proj` is the product of two outputs of `in_proj`.
        factors = quantize.row_power(block.in_proj.weight.read(), normed.read()).reshape(-1, width)
        product: Array = factors.prod(axis=0)
        return product

    inner = Tensor(f"{block.out_proj.weight.name}.power", (width,), normed.dtype, inner_power)
    in_proj = replace(block.in_proj, input_power=normed)
    out_proj = replace(block.out_proj, input_power=inner)
    return Block(block.norm, in_proj, out_proj)


def norm_power(norm: Norm) -> Tensor:
    """The mean square of a norm's outputs."""
    terms = [tensor for tensor in (norm.weight, norm.bias) if tensor]
    name, shape = f"{norm.weight.name}.power", norm.weight.shape
    return derive(name, shape, lambda *values: np.square(values).sum(axis=0), *terms)
