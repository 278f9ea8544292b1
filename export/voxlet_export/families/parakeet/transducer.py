"""One step of decoding: the predictor (an LSTM over the tokens so far) and the joint network."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import ops
from ...errors import ExportError
from ...footprint import Role
from ...graph import Graph, Value
from ...ops import Linear
from ...source import Settings
from ...tensors import Weights, derive
from ...variant import Variant
from .encoder import MAX_FRAMES


class Transducer:
    def __init__(self, config: Settings, weights: Weights) -> None:
        self.width = width = config.size("decoder_hidden_size")
        self.blank, self.durations = config["blank_token_id"], config["durations"]
        tokens = config.size("vocab_size")
        if self.blank != tokens - 1:
            raise ExportError(f"the blank is token {self.blank}, and not the last of {tokens}")
        self.embedding = weights.get("decoder.embedding.weight", tokens, width)
        layers = range(config.size("num_decoder_layers"))
        self._gates = [self._load_gates(weights["decoder.lstm"], index) for index in layers]
        self._projection = Linear.load(
            weights["decoder.decoder_projector"], width, width, tolerance="sensitive"
        )
        self._head = Linear.load(
            weights["joint.head"], tokens + len(self.durations), width, tolerance="sensitive"
        )

    def _load_gates(self, weights: Weights, index: int) -> Linear:
        """One matmul from a layer's input and its last output, side by side, to its four gates."""
        rows, sides = 4 * self.width, ("ih", "hh")
        matrices = [weights.get(f"weight_{side}_l{index}", rows, self.width) for side in sides]
        biases = [weights.get(f"bias_{side}_l{index}", rows) for side in sides]
        name, shape = f"{weights.prefix}gates.{index}", (rows, 2 * self.width)
        weight = derive(name, shape, lambda *parts: np.hstack(parts), *matrices)
        return Linear(weight, derive(f"{name}.bias", (rows,), np.add, *biases), "sensitive")

    def graph(self, variant: Variant) -> Graph:
        """The logits of the tokens, the blank and the durations, for one encoder frame a row.

        `state` is the predictor's before it has read `token`, and `state.out` is its state after.
        The runtime keeps `state.out` only if the step gives a token, since a blank must not move
        the predictor. So one graph serves a batch in which some rows gave a blank.
        """
        width, logits = self.width, self._head.weight.shape[0]
        parts = [width] * (2 * len(self._gates))
        role = Role(
            "transducer",
            ("transcribe",),
            "half",
            64 * logits,
            reads_per_step=1,
            row_per_slot=True,
            # Its encoder frames, and three copies of its state: its own, and a step's in and out.
            slot_values=MAX_FRAMES * width + 3 * sum(parts),
        )
        g = Graph(role, variant)
        frame = g.from_host("hidden", ["batch", 1, width])
        x = g.from_host("token", ["batch", 1, width])
        state = g.split(g.input("state", ["batch", 1, sum(parts)], np.float32), *parts)

        new_state: list[Value] = []
        for gates, output, cell in zip(self._gates, state[::2], state[1::2], strict=True):
            opened = ops.linear(g, g.op("Concat", x, g.narrow(output), axis=-1), gates)
            new_state += _lstm_cell(g, g.split(g.widen(opened), *[width] * 4), cell)
            x = g.narrow(new_state[-2])
        joined = g.op("Concat", *new_state, axis=-1)
        g.output("state.out", joined, ["batch", 1, sum(parts)], np.float32)

        joint = g.op("Relu", g.op("Add", frame, ops.linear(g, x, self._projection)))
        scores = g.reshape(ops.linear(g, joint, self._head), 0, logits)
        g.to_host("logits", scores, ["batch", logits])
        return g


def _lstm_cell(g: Graph, gates: Sequence[Value], cell: Value) -> tuple[Value, Value]:
    """The new output and cell, in fp32. The gates are in PyTorch's order."""
    write, forget, content, read = gates
    kept = g.op("Mul", g.op("Sigmoid", forget), cell)
    cell = g.op("Add", kept, g.op("Mul", g.op("Sigmoid", write), g.op("Tanh", content)))
    return g.op("Mul", g.op("Sigmoid", read), g.op("Tanh", cell)), cell
