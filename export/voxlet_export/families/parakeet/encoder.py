"""The FastConformer encoder, for a batch of windows that are padded to one length."""

from __future__ import annotations

import numpy as np

from ... import ops
from ...errors import ExportError
from ...footprint import Role
from ...graph import Graph
from ...ops import Linear
from ...source import Settings
from ...tensors import Weights
from ...variant import Variant
from .conformer import ConformerBlock, Padding
from .subsampling import Subsampling

#: Frames of 80 ms in the longest window, and in that window with its padding.
WINDOW_FRAMES, MAX_FRAMES = 375, 384
#: A GPU's matmuls gain no more speed from the rows of further windows.
_MAX_WINDOWS = 4
#: Added to a padded key's score. It is finite, since the mask is made by multiplying.
_HIDDEN = -30_000
#: With the published weights, subsampling gives values of up to 40,000, which is near fp16's limit.
#: So the first block's residual stream is kept this much smaller. Its last norm undoes that.
_FIRST_BLOCK_SCALE = 1 / 16


class Encoder:
    def __init__(self, config: Settings, weights: Weights, outputs: int) -> None:
        width = config.size("hidden_size")
        self._input_gain = width**0.5 if config.get("scale_input", True) else 1
        self.bands, kernel = config.size("num_mel_bins"), config.size("conv_kernel_size")
        #: The frames that a block's convolution reads on each side.
        self.reach = kernel // 2
        if self.bands % 8 or kernel % 2 == 0 or self.reach > MAX_FRAMES - WINDOW_FRAMES:
            raise ExportError(f"{self.bands} mel bands with a kernel of {kernel} are not built")
        channels = config.size("subsampling_conv_channels")
        self._subsampling = Subsampling(weights["encoder.subsampling"], self.bands, channels, width)
        scales = [_FIRST_BLOCK_SCALE] + [1] * (config.size("num_hidden_layers") - 1)
        self._blocks = [
            ConformerBlock(config, weights["encoder.layers"][index], MAX_FRAMES, scale)
            for index, scale in enumerate(scales)
        ]
        self._projection = Linear.load(
            weights["encoder_projector"], outputs, width, tolerance="sensitive"
        )

    def graph(self, variant: Variant) -> Graph:
        """Features to the frames that the joint network reads.

        The host makes the masks and the indices, so that no node does arithmetic on shapes.
        `Padding` says what they hold.
        """
        # Subsampling takes the most memory: two copies of its largest image, and smaller ones.
        # voxlet's own kernel needs neither the padded copy nor the slices of it.
        image = self._subsampling.largest_image(MAX_FRAMES)
        role = Role(
            "encoder",
            ("transcribe",),
            "half",
            image * 13 // 4,
            many_rows=True,
            window_values=image * 7 // 4,
            max_batch=_MAX_WINDOWS,
        )
        g = Graph(role, variant)
        g.vary("windows", 1, _MAX_WINDOWS, _MAX_WINDOWS)
        for name, factor in (("frames", 1), ("distances", 2), ("mel_frames", 8)):
            g.vary(name, factor, factor * MAX_FRAMES, factor * MAX_FRAMES)

        features = g.from_host("features", ["windows", "mel_frames", self.bands])
        mel_mask = g.from_host("mask", ["windows", "mel_frames", 1])
        mask = g.slice(mel_mask, 0, None, axis=1, step=8)
        is_padding = g.op("Sub", g.constant(1), g.reshape(mask, 0, 1, 1, -1))
        padding = Padding(
            mask,
            g.op("Mul", is_padding, g.constant(_HIDDEN)),
            g.input("distances", ["distances"], np.int32),
            g.input("shift", ["frames", "frames"], np.int32),
        )

        x = self._subsampling.apply(g, features, mel_mask, self._input_gain * _FIRST_BLOCK_SCALE)
        for block in self._blocks:
            x = block.apply(g, x, padding)
        outputs = self._projection.weight.shape[0]
        g.to_host("frames", ops.linear(g, x, self._projection), ["windows", "frames", outputs])
        return g
