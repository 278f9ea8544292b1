"""Causal layers that take a signal a piece at a time, as `src/families/fish/stream.rs` feeds it.

A signal is `[1, time, channels]`. What a layer needs of earlier pieces is an input `state.N`, zero
at the start, and comes back as `state.N.out`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import attention, convolution, integer_conv, transformer
from ...attention import Heads
from ...convolution import Input
from ...graph import Graph, Value
from ...tensors import Tensor
from ...transformer import Transformer

_ROTARY_BASE = 10_000.0


class StreamingGraph:
    """A graph under construction, and the rate of the signal at its newest layer."""

    def __init__(self, g: Graph, hop: int, *, rate: int) -> None:
        """A piece has at most `hop` frames. A rate counts a signal's rows in one frame."""
        self.g = g
        self.state_values = 0
        self._hop, self._rate = hop, rate
        self._attentions: list[dict[str, Any]] = []
        self._states = 0

    def model_config(self) -> dict[str, Any]:
        """What the host must know to feed the graph."""
        return {"graph": self.g.role.name, "hop": self._hop, "attentions": self._attentions}

    def vary(self, dim: str, *, past: int = 0) -> str:
        """Make `dim` the rows of a piece at the present rate, plus `past` earlier rows."""
        self.g.vary(dim, *(past + frames * self._rate for frames in (1, self._hop, self._hop)))
        return dim

    def conv(
        self,
        x: Value,
        weight: Tensor,
        bias: Tensor,
        *,
        dilation: int = 1,
        snake_before: Tensor | None = None,
        snake_after: Tensor | None = None,
    ) -> Value:
        _, channels, kernel = weight.shape
        joined = self._after_past(x, (kernel - 1) * dilation, channels, snake_before)
        return convolution.conv(
            self.g, joined, weight, bias, dilation=dilation, snake_after=snake_after
        )

    def down(
        self,
        x: Value,
        weight: Tensor,
        bias: Tensor,
        stride: int,
        snake_before: Tensor | None = None,
    ) -> Value:
        _, channels, kernel = weight.shape
        self._rate //= stride
        joined = self._after_past(x, kernel - stride, channels, snake_before)
        return convolution.conv(self.g, joined, weight, bias, stride=stride)

    def up(
        self,
        x: Value,
        weight: Tensor,
        bias: Tensor,
        stride: int,
        snake_before: Tensor | None = None,
    ) -> Value:
        channels, _, kernel = weight.shape
        self._rate *= stride
        joined = self._after_past(x, kernel // stride - 1, channels, snake_before)
        return convolution.transposed(self.g, joined, weight, bias, stride)

    def depthwise(self, x: Value, weight: Tensor, bias: Tensor) -> Value:
        channels, _, kernel = weight.shape
        joined = self._after_past(x, kernel - 1, channels, None)
        return convolution.depthwise(self.g, joined, weight, bias)

    def transformer(self, x: Value, model: Transformer, window: int) -> Value:
        """Each position sees itself and the `window - 1` before it.

        The host supplies the rotary rows, so that a stream's positions have no limit.
        """
        g, heads, name = self.g, model.heads, f"attention.{len(self._attentions)}"
        exponents = np.arange(0, heads.size, 2, dtype=np.float32) / np.float32(heads.size)
        turns = 1 / (np.float64(_ROTARY_BASE) ** exponents).astype(np.float32)
        self._attentions.append(
            {"name": name, "window": window, "rate": self._rate, "turns": turns.tolist()}
        )
        rows, columns = self.vary(f"{name}.rows"), self.vary(f"{name}.columns", past=window - 1)
        tables = [g.from_host(f"{name}.{part}", [rows, len(turns)]) for part in ("cos", "sin")]
        mask = g.input(f"{name}.mask", [rows, columns], np.float32)

        def remember(y: Value) -> Value:
            y, shape = attention.by_head(g, y, heads.size), (1, heads.count, window - 1, heads.size)
            return self._with_state(shape, lambda past: g.op("Concat", past, y, axis=2))

        def attend(index: int, joined: Value) -> Value:
            queries, keys, values = model.split(g, index, joined)
            queries, keys = (
                g.op("ms.RotaryEmbedding", y, g.ints(0), *tables, interleaved=1)
                for y in (queries, keys)
            )
            inputs = (queries, remember(keys), remember(values), mask)
            if integer_conv.runs(g):
                return _attend_exactly(g, heads, *inputs)
            return attention.attend(g, heads, *inputs)[0]

        return transformer.run(g, model, x, attend)

    def _with_state(self, shape: tuple[int, ...], join: Callable[[Value], Value]) -> Value:
        """Has `join` append a signal to its past, which is a state tensor of this shape.

        Time is the last axis but one.
        """
        g, name, axis = self.g, f"state.{self._states}", len(shape) - 2
        self._states += 1
        self.state_values += math.prod(shape)
        joined = join(g.input(name, shape, g.dtype))
        g.output(f"{name}.out", g.slice(joined, -shape[axis], None, axis), shape, g.dtype)
        return joined

    def _after_past(self, x: Value, rows: int, channels: int, alpha: Tensor | None) -> Input:
        """`x`, through a snake if there is an `alpha`, appended to the past's last `rows`."""
        # The CPU's own convolution takes the snake itself, so its state is from before that. The
        # stock form of a quantized variant does the same, since a check compares their states.
        is_late = self.g.variant.device == "cpu" and self.g.variant.quantize != "none"
        early, late = (None, alpha) if is_late else (alpha, None)

        def join(past: Value | None) -> Value:
            return convolution.conv_input(self.g, x, early, past=past)

        return Input(self._with_state((1, rows, channels), join) if rows else join(None), late)


def _attend_exactly(g: Graph, heads: Heads, *inputs: Value) -> Value:
    """In fp64, so that the result's last bit doesn't vary with the length of a piece.

    The integer layers that follow would round such a difference up to their own error.
    """
    queries, keys, values, mask = (g.cast(x, np.float64) for x in inputs)
    queries = g.op("Mul", queries, g.constant(heads.size**-0.5, np.float64))
    scores = g.op(
        "MatMul", attention.by_head(g, queries, heads.size), g.transpose(keys, 0, 1, 3, 2)
    )
    mixed = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask), axis=-1), values)
    return g.cast(g.reshape(g.transpose(mixed, 0, 2, 1, 3), 0, 0, -1), np.float32)
