"""The graph `vocoder`: the makers' `Decoder`, and the iSTFTNet generator that it ends in.

The harmonic source is an input. `src/families/kokoro/source.rs` makes it on the host, because its
phase is a running sum that passes fp16, and its angles jump by 2π on a rounding error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import vocoder
from ...footprint import Role
from ...graph import Graph, Value
from ...tensors import Array, Tensor, Weights, derive, padded
from ...variant import Variant
from ...vocoder import AdaIn, Conv, LeakyRelu, Snake
from .layers import StyledBlock, StyleNorms, begin_graph, load_conv, scaled
from .sizes import MAX_FRAMES, Sizes

#: The short-time Fourier transform, of the source and of the result.
_WINDOW, _HOP, _BINS = 20, 5, 11
#: Spectra in a frame. A sentence has one more in all, since the transform is centred.
_SPECTRA = 120
_HARMONICS = 9
#: The pitch and the energy are padded to this many channels, which suits every kernel.
_CURVE_CHANNELS = 32
#: Memory in copies of the widest signal: those alive at once, and a convolution's windows.
_SIGNAL_COPIES, _WINDOW_COPIES = 8, 24


class _SnakeLayer(NamedTuple):
    norm: int
    snake: Snake
    conv: Conv


class _SnakeBlock:
    """The makers' `AdaINResBlock1`: three residual steps of two convolutions each."""

    def __init__(self, weights: Weights, norms: StyleNorms, channels: int, kernel: int) -> None:
        def layer(half: int, step: int, dilation: int) -> _SnakeLayer:
            return _SnakeLayer(
                norms.add(weights[f"adain{half}"][step], channels),
                Snake(weights.get(f"alpha{half}.{step}", 1, channels, 1)),
                load_conv(weights[f"convs{half}"][step], channels, channels, kernel, dilation),
            )

        self._steps = [(layer(1, step, 2 * step + 1), layer(2, step, 1)) for step in range(3)]

    def apply(
        self,
        g: Graph,
        x: Value,
        norms: Sequence[AdaIn],
        lengths: Value | None,
        plus: Value | None,
        scale: float = 1,
    ) -> Value:
        """`(block(x) + plus) * scale`, which its last convolution gives at no cost."""

        def run(x: Value, layer: _SnakeLayer, *residuals: Value, scale: float = 1) -> Value:
            return vocoder.layer(
                g,
                x,
                layer.conv,
                norm=norms[layer.norm],
                activation=layer.snake,
                lengths=lengths,
                residuals=residuals,
                scale=scale,
            )

        *earlier, (first, second) = self._steps
        for dilated, plain in earlier:
            x = run(run(x, dilated), plain, x)
        return run(run(x, first), second, *([x] if plus is None else [x, plus]), scale=scale)


class _Stage:
    """Upsamples a signal, adds the source at that rate, and takes the mean of three blocks."""

    def __init__(self, weights: Weights, norms: StyleNorms, index: int, channels: int) -> None:
        #: `rate` is the rows in a frame afterwards.
        stride, self._rate, source_kernel = ((10, 20, 7), (6, _SPECTRA, 11))[index]
        up, source = weights["ups"][index], weights["noise_convs"][index]
        weight = up.get("weight", 2 * channels, channels, 2 * stride)
        self._upsampler = Conv.upsampler(weight, up.get("bias", channels), stride)
        step = _SPECTRA // self._rate
        weight = source.get("weight", channels, 2 * _BINS, 2 * step if step > 1 else 1)
        self._from_source = Conv(weight, source.get("bias", channels), step // 2, stride=step)
        self._source_block = _SnakeBlock(
            weights["noise_res"][index], norms, channels, source_kernel
        )
        self._blocks = [
            _SnakeBlock(weights["resblocks"][3 * index + at], norms, channels, kernel)
            for at, kernel in enumerate((3, 7, 11))
        ]

    def apply(
        self, g: Graph, x: Value, source: Value, norms: Sequence[AdaIn], frames: Value | None
    ) -> Value:
        """`frames` has each sentence's count of them."""
        before = scaled(g, frames, self._rate // self._upsampler.stride)
        x = vocoder.layer(g, x, self._upsampler, activation=LeakyRelu(0.1), lengths=before)
        lengths = spectra = scaled(g, frames, _SPECTRA, 1)
        if self._rate == _SPECTRA:
            # The one further spectrum is a reflection, at the start.
            x = g.op("Concat", g.slice(x, 1, 2, axis=1), x, axis=1)
        else:
            lengths = scaled(g, frames, self._rate)
        excitation = vocoder.layer(g, source, self._from_source, lengths=spectra)
        x = self._source_block.apply(g, excitation, norms, lengths, x)
        short, middle, long = self._blocks
        total = middle.apply(g, x, norms, lengths, short.apply(g, x, norms, lengths, None))
        return long.apply(g, x, norms, lengths, total, 1 / 3)


class Vocoder:
    def __init__(self, sizes: Sizes, weights: Weights) -> None:
        self._width = width = sizes.width
        wide, text_width = sizes.decoder_width, sizes.decoder_text_width
        self._norms = StyleNorms()

        def block(weights: Weights, outputs: int, inputs: int, doubles: bool) -> StyledBlock:
            """Its input ends in the two curves, and their padding."""
            return StyledBlock(
                weights,
                self._norms,
                outputs,
                inputs + 2,
                width=inputs + _CURVE_CHANNELS,
                doubles=doubles,
            )

        self._curves = _curve_conv(weights)
        self._text = load_conv(weights["asr_res.0"], text_width, width, 1)
        self._first = block(weights["encode"], wide, width, False)
        self._middle = [
            block(weights["decode"][i], wide, wide + text_width, False) for i in range(3)
        ]
        self._last = block(weights["decode.3"], width, wide + text_width, True)

        weights = weights["generator"]
        self._stages = [_Stage(weights, self._norms, i, width >> (i + 1)) for i in range(2)]
        self._to_spectra = load_conv(weights["conv_post"], 2 * _BINS, width // 4, 7)
        #: The weight of each harmonic in the source, and a bias.
        self.harmonics = weights.get("m_source.l_linear.weight", 1, _HARMONICS)
        self.source_bias = weights.get("m_source.l_linear.bias", 1)

    def graph(self, variant: Variant) -> Graph:
        """`phonemes` has each phoneme's row of `text`'s, once for each of its frames.

        A spectrum of `source` is 11 magnitudes and then 11 angles.
        """
        signal = MAX_FRAMES * _SPECTRA * self._width // 4
        windows = _WINDOW_COPIES * signal
        working = _SIGNAL_COPIES * signal + windows
        role = Role("vocoder", ("speak",), "half", working, window_values=windows, takes_int16=True)
        g, lengths, style = begin_graph(role, variant)
        for name, factor, extra in (("frames", 1, 0), ("steps", 2, 0), ("spectra", _SPECTRA, 1)):
            g.vary(name, *(frames * factor + extra for frames in (3, MAX_FRAMES // 4, MAX_FRAMES)))
        phonemes = g.from_host("phonemes", ["sentences", "frames", self._width])
        curves = g.from_host("curves", ["sentences", "steps", 2])
        source = g.from_host("source", ["sentences", "spectra", 2 * _BINS])
        norms = self._norms.project(g, style)

        curves = vocoder.layer(g, curves, self._curves, lengths=scaled(g, lengths, 2))
        text = vocoder.layer(g, phonemes, self._text, lengths=lengths)
        x = g.op("Concat", phonemes, curves, axis=-1)
        for block in (self._first, *self._middle):
            x = g.op("Concat", block.apply(g, x, norms, lengths), text, curves, axis=-1)
        x = self._last.apply(g, x, norms, lengths)
        for stage in self._stages:
            x = stage.apply(g, x, source, norms, lengths)

        lengths = scaled(g, lengths, _SPECTRA, 1)
        spectra = vocoder.layer(g, x, self._to_spectra, activation=LeakyRelu(0.01), lengths=lengths)
        g.to_host("samples", _inverse_transform(g, spectra, lengths), ["sentences", "samples"])
        return g


def _curve_conv(weights: Weights) -> Conv:
    """The two convolutions that bring the pitch and the energy to the frames' rate, as one."""

    def diagonal(pitch: Array, energy: Array) -> Array:
        return np.block([[[pitch], [0 * pitch]], [[0 * energy], [energy]]])

    names = ("F0_conv", "N_conv")
    weight = derive(
        "curves", (2, 2, 3), diagonal, *(weights[n].get("weight", 1, 1, 3) for n in names)
    )
    bias = derive("curves.bias", (2,), np.append, *(weights[n].get("bias", 1) for n in names))
    return Conv(padded(weight, 0, _CURVE_CHANNELS), padded(bias, 0, _CURVE_CHANNELS), 1, stride=2)


def _inverse_transform(g: Graph, spectra: Value, lengths: Value | None) -> Value:
    """Samples from 11 log-magnitudes and 11 values whose sines are the angles."""
    logs, values = g.split(g.widen(spectra), _BINS, _BINS)
    magnitudes, angles = g.op("Exp", logs), g.op("Sin", values)
    parts = (g.op("Mul", magnitudes, g.op(name, angles)) for name in ("Cos", "Sin"))
    spectra = g.narrow(g.op("Concat", *parts, axis=-1))

    at, bins = np.arange(_WINDOW), np.arange(_BINS)[:, None]
    window = np.sin(np.pi * at / _WINDOW) ** 2
    # All bins but the first and the last stand for their mirror images too.
    waves = np.where(bins % (_BINS - 1), 2, 1) * np.exp(-2j * np.pi * bins * at / _WINDOW) / _WINDOW
    # The squared windows overlap to 1.5. The hub's graph doesn't divide by that, so it is too loud.
    basis = np.concatenate([waves.real, waves.imag]) * window / (np.sum(window**2) / _HOP)
    weight = Tensor.of("inverse_transform", basis[:, None].astype(np.float32))
    overlap_add = Conv(weight, None, _WINDOW // 2, stride=_HOP, transposed=True)
    return g.reshape(vocoder.layer(g, spectra, overlap_add, lengths=lengths), 0, -1)
