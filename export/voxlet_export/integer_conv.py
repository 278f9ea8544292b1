"""The node `voxlet.Conv`: a fused convolution in 16-bit integers, for x86 processors.

Only the CPU's form `own` has it, in the graphs whose role allows it. Its kernels are in
`convolution/`. Bundles store the nodes and weights, so a change to either needs a new operator.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .graph import Graph, Layout, Value, narrow
from .tensors import Array, Tensor, derive, zeros

_LANES = 16
#: The Euclidean norm that an output's strongest tap is scaled to. Rounding adds at most 128, so it
#: stays below 2^16, which keeps the kernels' sums in 32 bits.
_TAP_NORM = 65_000
_LARGEST_CODE = 32_767
_LEAST_SCALE = 1e-30
#: `[point, power]`, as `convolution/src/winograd.rs` has them.
_POWERS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])[:, None] ** np.arange(4)
#: Winograd's form pays from this many outputs times taps, and up to this many values in a matrix.
#: Larger ones meet few rows, so reading them takes the time, and the form has twice the weights.
_WINOGRAD_WORK, _WINOGRAD_MATRIX = 224, 256 * 256


@dataclass(frozen=True)
class Input:
    """A signal `[..., time, channels]`, and the steps that the node takes before it convolves."""

    x: Value
    #: The gain and shift `[signals, channels]` of a norm over time, and its epsilon.
    norm: tuple[Value, Value, float] | None = None
    #: A leaky ReLU's, unless there is a snake's `alpha`.
    slope: float = 1.0
    alpha: Tensor | None = None
    #: A boolean for each row. Those that are false count as padding.
    mask: Value | None = None


def runs(g: Graph) -> bool:
    return g.role.takes_int16 and (g.variant.device, g.variant.attention) == ("cpu", "own")


def weight_values(g: Graph) -> int:
    """How many of the graph's weights are in 16-bit integers."""
    arrays = (array for stored in g.stored.values() for array in stored.initializers)
    return sum(array.bytes // 2 for array in arrays if array.dtype == np.int16)


def conv(
    g: Graph,
    x: Input,
    weight: Tensor,
    bias: Tensor | None,
    *,
    dilation: int = 1,
    padding: int = 0,
    residuals: Sequence[Value] = (),
    scale: float = 1.0,
    is_whole: bool = False,
) -> Value:
    """`(conv(x) + residuals) * scale`. The weight is `[out, in, kernel]`, or a linear's.

    A signal that `is_whole`, and no piece of a stream, may take Winograd's form. That halves the
    arithmetic, but its rounding depends on where the signal starts.
    """
    outputs, inputs, taps = (*weight.shape, 1)[:3]
    matrices = derive(weight.name, (outputs, inputs, taps), np.asarray, weight)
    pays = taps > 2 and outputs * taps >= _WINOGRAD_WORK and outputs * inputs <= _WINOGRAD_MATRIX
    if winograd := is_whole and pays:
        shape = (outputs, inputs, len(_POWERS) * -(-taps // 4))
        matrices = derive(weight.name, shape, _mixed_taps, matrices)
    attributes = {
        "taps": taps,
        "winograd": int(winograd),
        "dilation": dilation,
        "padding": [padding] * 2,
        "upsampling": 1,
        "crop": [0, 0],
    }
    return _node(g, x, matrices, bias or zeros(outputs), residuals, scale, attributes)


def transposed(
    g: Graph,
    x: Input,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: int,
    crop: int,
    residuals: Sequence[Value] = (),
    scale: float = 1.0,
) -> Value:
    """Upsamples, less `crop` rows at each end. The weight is `[in, out, kernel]`.

    It is a plain convolution whose every row holds `stride` rows of the result.
    """
    inputs, outputs, kernel = weight.shape
    taps, spare = -(-kernel // stride), -kernel % stride

    def rearrange(w: Array) -> Array:
        w = np.pad(w, [(0, 0), (0, 0), (0, spare)]).reshape(inputs, outputs, taps, stride)
        # The oldest row of a window meets the kernel's last stride.
        return w[:, :, ::-1].transpose(3, 1, 0, 2)

    width, bias = stride * outputs, bias or zeros(outputs)
    matrices = derive(weight.name, (width, inputs, taps), rearrange, weight)
    bias = derive(f"{bias.name}.tiled{stride}", (width,), lambda b: np.tile(b, stride), bias)
    attributes = {
        "taps": taps,
        "winograd": 0,
        "dilation": 1,
        "padding": [taps - 1] * 2,
        "upsampling": stride,
        "crop": [crop, crop + spare],
    }
    return _node(g, x, matrices, bias, residuals, scale, attributes)


def rounded(weight: Array) -> tuple[Array, Array]:
    """`[out, in, taps]` as codes `[out / 16, taps, in / 2, 16, 2]`, and a scale for each output."""
    outputs, inputs, taps = weight.shape
    norms = np.sqrt(np.einsum("oit,oit->ot", weight, weight, dtype=np.float64)).max(axis=1)
    scales = np.maximum(norms / _TAP_NORM, np.abs(weight).max(axis=(1, 2)) / _LARGEST_CODE)
    scales = np.maximum(scales, _LEAST_SCALE).astype(np.float32)
    codes = np.rint(weight / scales[:, None, None]).astype(np.int16)
    codes = np.pad(codes, [(0, -outputs % _LANES), (0, -inputs % _LANES), (0, 0)])
    return codes.reshape(-1, _LANES, codes.shape[1] // 2, 2, taps).transpose(0, 4, 2, 1, 3), scales


def _mixed_taps(weight: Array) -> Array:
    """`[out, in, taps]` to `[out, in, point, taps / 4]`."""
    outputs, inputs, taps = weight.shape
    fours = np.pad(weight, [(0, 0), (0, 0), (0, -taps % 4)]).reshape(outputs, inputs, -1, 4)
    mixed: Array = fours @ (_POWERS.T / np.linalg.norm(_POWERS, axis=1))
    return mixed.swapaxes(2, 3)


def _node(
    g: Graph,
    x: Input,
    weight: Tensor,
    bias: Tensor,
    residuals: Sequence[Value],
    scale: float,
    attributes: Mapping[str, object],
) -> Value:
    outputs, inputs, taps = weight.shape
    tiles, pairs = -(-outputs // _LANES), -(-inputs // _LANES) * _LANES // 2
    layout: Layout = {
        ".int16": ((tiles, taps, pairs, _LANES, 2), np.dtype(np.int16)),
        ".scales": ((outputs,), np.dtype(np.float32)),
    }
    # Rounding would hide a NaN, which `narrow` refuses.
    arrays = g.store(weight, "dense", layout, lambda w: rounded(narrow(w, w.dtype, weight.name)))
    gain, shift, epsilon = x.norm or (None, None, 0.0)
    alpha = g.weight(x.alpha) if x.alpha else None
    return g.op(
        "voxlet.Conv",
        *(x.x, *arrays, g.weight(bias), gain, shift, alpha, x.mask, *residuals),
        epsilon=float(epsilon),
        slope=float(x.slope),
        scale=float(scale),
        **attributes,
    )
