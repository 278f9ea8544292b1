"""Convolutions over a window of a clip, which give exactly what they give over the whole clip.

A window is some tokens to render, with a margin of their neighbours on both sides. Nothing is
padded: each layer uses up a part of the margin, so no value is computed that the result doesn't
need. Where the margin reaches past an end of the clip, a mask zeroes each convolution's input,
which is the padding that the whole clip would have had.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ... import convolution
from ...convolution import Input
from ...graph import Graph, Value
from ...tensors import Tensor


@dataclass(frozen=True)
class Signal:
    g: Graph
    #: `[streams, margin + length + margin, channels]`.
    x: Value
    margin: int
    #: `[streams, mask_margin + length + mask_margin, 1]`: 1 inside the clip and 0 outside.
    mask: Value
    mask_margin: int

    def holding(self, x: Value) -> Signal:
        return replace(self, x=x)

    def per_position(self, function: Callable[[Value], Value]) -> Signal:
        return self.holding(function(self.x))

    def cropped(self, margin: int) -> Value:
        return convolution.crop(self.g, self.x, self.margin - margin)

    def plus(self, branch: Signal) -> Signal:
        return branch.holding(self.g.op("Add", self.cropped(branch.margin), branch.x))

    def conv(
        self,
        weight: Tensor,
        bias: Tensor,
        *,
        dilation: int = 1,
        snake_before: Tensor | None = None,
        snake_after: Tensor | None = None,
    ) -> Signal:
        masked = self._masked(snake_before)
        x = convolution.conv(
            self.g, masked, weight, bias, dilation=dilation, snake_after=snake_after
        )
        return replace(self, x=x, margin=self.margin - dilation * (weight.shape[2] // 2))

    def plus_pointwise(
        self, branch: Signal, weight: Tensor, bias: Tensor, snake_before: Tensor | None
    ) -> Signal:
        """This signal plus a pointwise (1x1) convolution of `branch`."""
        margin = self.margin - branch.margin
        x = convolution.conv(
            self.g,
            Input(branch.x, alpha=snake_before),
            weight,
            bias,
            residual=self.x,
            residual_margin=margin,
        )
        return branch.holding(x)

    def depthwise(self, weight: Tensor, bias: Tensor) -> Signal:
        x = convolution.depthwise(self.g, self._masked(None), weight, bias)
        return replace(self, x=x, margin=self.margin - weight.shape[2] // 2)

    def upsample(self, weight: Tensor, bias: Tensor, stride: int, snake_before: Tensor) -> Signal:
        g, overlap = self.g, weight.shape[2] - stride
        x = convolution.transposed(g, self._masked(snake_before), weight, bias, stride)
        mask = g.reshape(g.op("Mul", self.mask, g.constant(np.ones(stride))), 0, -1, 1)
        return Signal(g, x, self.margin * stride - overlap // 2, mask, self.mask_margin * stride)

    def _masked(self, alpha: Tensor | None) -> Input:
        return Input(self.x, alpha, mask=self.mask, mask_margin=self.mask_margin - self.margin)
