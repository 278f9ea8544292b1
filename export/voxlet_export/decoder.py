"""The graphs of an autoregressive model, as `src/runtime/decoder.rs` expects them.

A decoder takes `embeddings [batch, length, width]` and gives `hidden` of the same shape, so one
graph serves a prompt and a step, and embedding tables stay off the device. Each layer's cache is
the inputs `key.N` and `value.N`, `[batch, kv_heads, capacity, size]`; the runtime binds the same
memory to the outputs `key.N.out` and `value.N.out`, and the kernels write only the new positions.
"""

from __future__ import annotations

import numpy as np

from . import attention, ops, own_ops, transformer
from .attention import Rotary
from .footprint import CacheShape, Role, Task
from .graph import Dims, Graph, Value
from .ops import Linear
from .transformer import Attend, Transformer
from .variant import Variant

#: Positions that the runtime feeds at once (`PREFILL_CHUNK` there).
PREFILL_CHUNK = 256
#: The longest cache of any bundle, which bounds the position tables.
MAX_POSITIONS = 32768


def cache_shape(
    model: Transformer, *, needed_len: int, min_len: int, max_len: int, context_values: int = 0
) -> CacheShape:
    heads = model.heads
    return CacheShape(
        layers=len(model.layers),
        heads=heads.count,
        kv_heads=heads.kv_count,
        head_dim=heads.size,
        needed_len=min(needed_len, max_len),
        min_len=min(min_len, max_len),
        max_len=max_len,
        context_values=context_values,
    )


def new_decoder(model: Transformer, variant: Variant, tasks: tuple[Task, ...]) -> Graph:
    # At its widest a position holds the MLP's up projection, its split halves, and a few residuals.
    per_position = 3 * model.layers[0].mlp.in_proj.weight.shape[0] + 6 * model.width
    role = Role("decoder", tasks, "planned", PREFILL_CHUNK * per_position, reads_per_step=1)
    return Graph(role, variant)


def add_decoder(
    g: Graph, model: Transformer, rotary: Rotary | None, cross_attend: Attend | None = None
) -> Graph:
    dims: Dims = ["batch", "length", model.width]
    x = g.from_host("embeddings", dims)
    if own_ops.takes_heads(g, model.heads.size, model.heads.group):
        cached = _own_attention
    else:
        cached = _math_attention if g.variant.attention == "math" else _fused_attention
    g.to_host("hidden", transformer.run(g, model, x, cached(g, model, rotary), cross_attend), dims)
    return g


def head_graph(name: str, rows: Linear, variant: Variant, task: Task) -> Graph:
    """`hidden [batch, 1, width]` to `logits [batch, rows]`."""
    count, width = rows.weight.shape
    role = Role(name, (task,), "planned", 32 * count, reads_per_step=1, row_per_slot=True)
    g = Graph(role, variant)
    hidden = g.reshape(g.from_host("hidden", ["batch", 1, width]), -1, width)
    g.to_host("logits", ops.linear(g, hidden, rows), ["batch", count])
    return g


def _cache_dims(model: Transformer) -> list[int | str]:
    return ["batch", model.heads.kv_count, "capacity", model.heads.size]


def _cache_inputs(g: Graph, model: Transformer) -> list[tuple[Value, Value]]:
    dims = _cache_dims(model)
    return [
        (g.input(f"key.{index}", dims, g.dtype), g.input(f"value.{index}", dims, g.dtype))
        for index in range(len(model.layers))
    ]


def _cache_outputs(g: Graph, model: Transformer, index: int, keys: Value, values: Value) -> None:
    g.output(f"key.{index}.out", keys, _cache_dims(model), g.dtype)
    g.output(f"value.{index}.out", values, _cache_dims(model), g.dtype)


def _own_attention(g: Graph, model: Transformer, rotary: Rotary | None) -> Attend:
    last = g.input("last_position", ["batch"], np.int32)
    cache = _cache_inputs(g, model)

    def attend(index: int, joined: Value) -> Value:
        mixed, *held = transformer.attend_to_cache(
            g, model, index, rotary, joined, cache[index], last
        )
        _cache_outputs(g, model, index, *held)
        return mixed

    return attend


def _fused_attention(g: Graph, model: Transformer, rotary: Rotary | None) -> Attend:
    last_position = g.input("last_position", ["batch"], np.int32)
    total_length = g.input("total_length", [1], np.int32)
    cache = _cache_inputs(g, model)

    def attend(index: int, joined: Value) -> Value:
        normed = model.layers[index].head_norms is not None
        projections = model.split(g, index, joined) if normed else (joined, None, None)
        tables = (g.weight(rotary.cos), g.weight(rotary.sin)) if rotary else ()
        mixed, keys, values = g.op_n(
            3,
            "ms.GroupQueryAttention",
            *projections,
            *cache[index],
            last_position,
            total_length,
            *tables,
            num_heads=model.heads.count,
            kv_num_heads=model.heads.kv_count,
            do_rotary=int(rotary is not None),
            rotary_interleaved=int(rotary is not None and rotary.adjacent),
        )
        _cache_outputs(g, model, index, keys, values)
        return mixed

    return attend


def _math_attention(g: Graph, model: Transformer, rotary: Rotary | None) -> Attend:
    heads = model.heads
    positions = g.input("positions", ["batch", "length"], np.int64)
    cache = _cache_inputs(g, model)
    mask = _causal_mask(g, heads, positions, g.op("Shape", cache[0][0], start=2, end=3))
    # Where each new key and value goes in the cache: `[batch, kv_heads, length, size]`.
    # `TensorScatter` would need no such tensor, but its opset lacks most CUDA kernels in 1.26.
    zeros = g.constant(np.zeros((heads.kv_count, 1, heads.size)), np.int64)
    targets = g.op("Add", g.reshape(positions, 0, 1, -1, 1), zeros)

    def attend(index: int, joined: Value) -> Value:
        queries, keys, values = model.split(g, index, joined)
        if rotary:
            queries = rotary.rotate(g, queries, positions, heads.count)
            keys = rotary.rotate(g, keys, positions, heads.kv_count)
        keys, values = (
            g.op("ScatterElements", past, targets, attention.by_head(g, new, heads.size), axis=2)
            for past, new in zip(cache[index], (keys, values), strict=True)
        )
        _cache_outputs(g, model, index, keys, values)
        return attention.attend(g, heads, queries, keys, values, mask)[0]

    return attend


def _causal_mask(g: Graph, heads: attention.Heads, positions: Value, capacity: Value) -> Value:
    """`[batch, 1, length * group, capacity]`: minus infinity where a key follows its query."""
    columns = g.constant(np.arange(MAX_POSITIONS), np.float32)
    columns = g.op("Slice", columns, g.ints(0), capacity, g.ints(0))
    rows = g.reshape(g.cast(positions, np.float32), 0, -1, 1)
    rows = g.op("Add", rows, g.constant(np.zeros(heads.group), np.float32))
    follows = g.op("Less", g.reshape(rows, 0, 1, -1, 1), columns)
    mask = g.op("Where", follows, g.constant(-np.inf, np.float32), g.constant(0, np.float32))
    return mask if heads.wide_scores else g.narrow(mask)
