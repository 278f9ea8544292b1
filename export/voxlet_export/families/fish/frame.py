"""One frame in one graph: the slow head, the fast model unrolled, and every draw between them.

The host supplies the randomness, so the graph is a pure function that a CUDA graph can replay.
That limits its nodes. `Concat` and `Split` have equal parts (or are a projection's three), since
other forms copy their sizes from the host; `TopK` stands in for `ArgMax`, which goes through cuDNN.
`src/families/fish/frame.rs` describes the inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import ops, own_ops, transformer
from ...attention import Rotary
from ...footprint import Role
from ...graph import Graph, Value
from ...ops import Linear
from ...tensors import Tensor
from ...transformer import Transformer
from ...variant import Variant

#: The most probable tokens that a draw ranks, and so the largest `top_k`. CUDA's `TopK` has a
#: quicker kernel for rows up to this long.
CANDIDATES = 256
#: A slow token that repeats one of this many is drawn again, with this `top_p`.
REPEAT_WINDOW = 10
_REPEAT_TOP_P = 0.9
#: The batch that the working memory is stated for.
_PLANNED_BATCH = 16


@dataclass(frozen=True)
class FastModel:
    body: Transformer
    rotary: Rotary
    #: A row for each slow token. The first rows are also those of the other codebooks' codes.
    embeddings: Tensor
    head: Linear
    codebooks: int


def frame_graph(slow_head: Linear, fast: FastModel, variant: Variant) -> Graph:
    """The slow head's rows are the semantic tokens, then the end of speech."""
    draws, width = fast.codebooks, fast.body.width
    slow_rows, fast_rows = slow_head.weight.shape[0], fast.head.weight.shape[0]
    per_row = 6 * fast.body.layers[0].mlp.in_proj.weight.shape[0] + 8 * draws * fast_rows
    reads = _reads_per_frame(slow_head, fast)
    g = Graph(Role("frame", ("speak",), "planned", _PLANNED_BATCH * per_row, reads), variant)
    hidden = g.from_host("hidden", ["batch", 1, width])
    sampler = _Sampler(g, draws)

    slow_logits = g.widen(ops.linear(g, hidden, slow_head))
    token = sampler.draw_slow(slow_logits, slow_rows)
    tokens, fast_logits = [token], []
    is_own = own_ops.takes_heads(g, fast.body.heads.size, fast.body.heads.group)
    attention = _OwnFastAttention(g, fast) if is_own else _FastAttention(g, fast)
    for draw in range(1, draws):
        x = g.op("Gather", g.weight(fast.embeddings), g.reshape(token, 0, 1))
        if draw == 1:
            y = transformer.run(g, fast.body, g.op("Concat", hidden, x, axis=1), attention.of_two)
            y = g.slice(y, 1, 2, axis=1)
        else:
            y = transformer.run(g, fast.body, x, attention.of_one)
        fast_logits.append(g.widen(ops.linear(g, y, fast.head)))
        token = sampler.draw_fast(fast_logits[-1], draw)
        tokens.append(token)

    g.output("tokens", g.op("Concat", *tokens, axis=1), ["batch", draws, 1], np.int64)
    g.output("witness", sampler.finite_check(), ["batch", draws - 1, 1], np.float32)
    g.output("slow_logits", slow_logits, ["batch", 1, slow_rows], np.float32)
    joined = g.op("Concat", *fast_logits, axis=1)
    g.output("fast_logits", joined, ["batch", draws - 1, fast_rows], np.float32)
    return g


def _reads_per_frame(slow_head: Linear, fast: FastModel) -> float:
    """How often a frame reads the average weight of the graph. The slow head is read once, and only
    a few rows of the embeddings.
    """
    blocks = [block for layer in fast.body.layers for block in (layer.attention, layer.mlp)]
    one_pass = fast.head.weight.size + sum(
        b.in_proj.weight.size + b.out_proj.weight.size for b in blocks
    )
    read = slow_head.weight.size + (fast.codebooks - 1) * one_pass
    return read / (slow_head.weight.size + one_pass + fast.embeddings.size)


class _OwnFastAttention:
    """Attention over the frame so far in voxlet's own kernel, whose scores are fp32."""

    def __init__(self, g: Graph, fast: FastModel) -> None:
        self._g, self._fast = g, fast
        self._caches: list[Sequence[Value]] = [() for _ in fast.body.layers]
        self._lengths = [0 for _ in fast.body.layers]

    def of_two(self, layer: int, joined: Value) -> Value:
        self._lengths[layer] += 1
        return self.of_one(layer, joined)

    def of_one(self, layer: int, joined: Value) -> Value:
        fast, cache, last = self._fast, self._caches[layer], self._lengths[layer]
        mixed, *self._caches[layer] = transformer.attend_to_cache(
            self._g, fast.body, layer, fast.rotary, joined, cache, last, fast.codebooks
        )
        self._lengths[layer] += 1
        return mixed


class _FastAttention:
    """Attention over the frame so far, in fp32: nothing bounds this model's scores.

    With one position at a time there is no mask, and every change of layout is a free reshape.
    """

    def __init__(self, g: Graph, fast: FastModel) -> None:
        self._g, self._fast = g, fast
        #: For each layer, the keys and the values of each position, `[batch, kv_heads, 1, size]`.
        self._past: list[tuple[list[Value], list[Value]]] = [([], []) for _ in fast.body.layers]

    def of_two(self, layer: int, joined: Value) -> Value:
        mixed = [self.of_one(layer, one) for one in self._g.split(joined, 1, 1, axis=1)]
        return self._g.op("Concat", *mixed, axis=1)

    def of_one(self, layer: int, joined: Value) -> Value:
        g, body = self._g, self._fast.body
        heads, (keys, values) = body.heads, self._past[layer]
        if body.layers[layer].head_norms:
            query, key, value = map(g.widen, body.split(g, layer, joined))
        else:
            query, key, value = g.split(g.widen(joined), *heads.widths)

        def by_head(x: Value) -> Value:
            return g.reshape(x, 0, heads.kv_count, -1, heads.size)

        tables = [g.weight(t, np.float32) for t in (self._fast.rotary.cos, self._fast.rotary.sin)]
        if keys:
            query, key = (
                g.op("ms.RotaryEmbedding", x, g.ints(len(keys)), *tables, interleaved=1)
                for x in (query, key)
            )
        keys.append(by_head(key))
        values.append(by_head(value))
        if len(keys) == 1:
            # The first position is not rotated, and has only itself to attend to.
            return g.narrow(g.reshape(g.op("Concat", *values * heads.group, axis=2), 0, 1, -1))
        all_keys, all_values = (g.op("Concat", *parts, axis=2) for parts in (keys, values))
        scores = g.op("ms.FusedMatMul", by_head(query), all_keys, transB=1, alpha=heads.size**-0.5)
        mixed = g.op("MatMul", g.op("Softmax", scores, axis=-1), all_values)
        return g.narrow(g.reshape(mixed, 0, 1, -1))


@dataclass(frozen=True)
class _Ranking:
    """The likeliest tokens in falling order, each `[batch, 1, CANDIDATES]`."""

    tokens: Value
    probabilities: Value
    #: The sum up to and including each rank; 0 for the first, which every `top_p` keeps.
    sums: Value


class _Sampler:
    """Gumbel-max sampling: of the ranks inside `top_p`, the one with the largest probability times
    noise is drawn.
    """

    def __init__(self, g: Graph, draws: int) -> None:
        self._g = g
        noise = g.input("noise", ["batch", draws + 1, CANDIDATES], np.float32)
        *self._noise, self._spare_noise = self._rows(noise, draws + 1)
        self._top_p = g.input("top_p", ["batch", 1, 1], np.float32)
        forced = g.input("forced", ["batch", draws, 1], np.int64)
        self._forced = self._rows(forced, draws)
        self._free = self._rows(g.op("Less", forced, g.ints(0)), draws)
        self._probabilities: list[Value] = []

    def draw_slow(self, logits: Value, rows: int) -> Value:
        g = self._g
        end_bias = g.input("end_bias", ["batch", 1, 1], np.float32)
        is_end = g.constant(np.arange(rows) == rows - 1, np.float32)
        ranking = self._rank(g.op("Add", logits, g.op("Mul", end_bias, is_end)))
        first = self._gumbel_max(ranking, self._top_p, self._noise[0])
        second = self._gumbel_max(ranking, g.constant(_REPEAT_TOP_P, np.float32), self._spare_noise)

        recent = g.input("recent", ["batch", 1, REPEAT_WINDOW], np.int64)
        matches = g.cast(g.op("Equal", recent, first), np.float32)
        count = g.op("MatMul", matches, g.constant(np.ones((REPEAT_WINDOW, 1)), np.float32))
        repeats = g.op("Greater", count, g.constant(0, np.float32))
        return self._unless_forced(g.op("Where", repeats, second, first), 0)

    def draw_fast(self, logits: Value, draw: int) -> Value:
        token = self._gumbel_max(self._rank(logits), self._top_p, self._noise[draw])
        return self._unless_forced(token, draw)

    def finite_check(self) -> Value:
        """Values that are finite only if all the logits were, since one NaN or overflow spreads
        over a softmax's whole row.
        """
        g, (slow, *fast) = self._g, self._probabilities
        firsts = (g.slice(rows, 0, 1, axis=2) for rows in (slow, g.op("Concat", *fast, axis=1)))
        return g.op("Add", *firsts)

    def _rank(self, logits: Value) -> _Ranking:
        g = self._g
        self._probabilities.append(g.op("Softmax", logits, axis=-1))
        best, tokens = g.op_n(2, "TopK", self._probabilities[-1], g.ints(CANDIDATES), axis=2)
        triangle = np.triu(np.ones((CANDIDATES, CANDIDATES), np.float32))
        triangle[0, 0] = 0
        sums = g.op("MatMul", best, g.weight(Tensor.of("triangle", triangle), np.float32))
        return _Ranking(tokens, best, sums)

    def _gumbel_max(self, ranking: _Ranking, top_p: Value, noise: Value) -> Value:
        g = self._g
        outside = g.op("Greater", ranking.sums, top_p)
        scores = g.op("Mul", ranking.probabilities, noise)
        scores = g.op("Where", outside, g.constant(0, np.float32), scores)
        _, rank = g.op_n(2, "TopK", scores, g.ints(1), axis=2)
        return g.op("GatherElements", ranking.tokens, rank, axis=2)

    def _unless_forced(self, token: Value, draw: int) -> Value:
        return self._g.op("Where", self._free[draw], token, self._forced[draw])

    def _rows(self, x: Value, count: int) -> Sequence[Value]:
        return self._g.split(x, *[1] * count, axis=1)
