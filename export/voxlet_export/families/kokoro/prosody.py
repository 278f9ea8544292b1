"""The graph `prosody`: from frames at 40 Hz to pitch and energy at 80 Hz."""

from __future__ import annotations

from ... import vocoder
from ...footprint import Role
from ...graph import Graph
from ...tensors import Weights
from ...variant import Variant
from .layers import Lstm, StyledBlock, StyleNorms, begin_graph, load_conv, lstm, scaled
from .sizes import MAX_FRAMES, MAX_SENTENCES, STYLE_WIDTH, Sizes


class Prosody:
    def __init__(self, sizes: Sizes, weights: Weights) -> None:
        self._width = width = sizes.width
        half, self._norms = width // 2, StyleNorms()
        self._lstm = Lstm.load(weights["shared"], width, width + STYLE_WIDTH)
        self._curves = [
            (
                StyledBlock(weights[name][0], self._norms, width, width),
                StyledBlock(weights[name][1], self._norms, half, width, doubles=True),
                StyledBlock(weights[name][2], self._norms, half, half),
                load_conv(weights[f"{name}_proj"], 1, half, 1),
            )
            for name in ("F0", "N")
        ]

    def graph(self, variant: Variant) -> Graph:
        """`prosody` has each phoneme's row of `text`'s, once for each of its frames.

        `curves` has two steps a frame, each with the pitch in Hz and then the energy.
        """
        working, spared = (copies * MAX_FRAMES * self._width for copies in (20, 8))
        role = Role(
            "prosody", ("speak",), "half", working, window_values=spared, max_batch=MAX_SENTENCES
        )
        g, lengths, style = begin_graph(role, variant)
        g.vary("frames", 3, MAX_FRAMES // 4, MAX_FRAMES)
        frames = g.from_host("prosody", ["sentences", "frames", self._width + STYLE_WIDTH])
        norms = self._norms.project(g, style)
        shared = lstm(g, frames, self._lstm, lengths)
        steps = scaled(g, lengths, 2)

        curves = []
        for first, doubling, last, projection in self._curves:
            x = doubling.apply(g, first.apply(g, shared, norms, lengths), norms, lengths)
            x = last.apply(g, x, norms, steps)
            curves.append(vocoder.layer(g, x, projection, lengths=steps))
        g.to_host("curves", g.op("Concat", *curves, axis=-1), ["sentences", "steps", 2])
        return g
