"""The ways in which one model can be written as graphs."""

from __future__ import annotations

from dataclasses import astuple, dataclass, fields

import ml_dtypes
import numpy as np

from .errors import ExportError

DTYPES = {
    "fp32": np.dtype(np.float32),
    "fp16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
}

_CHOICES = {
    "device": ("cpu", "gpu"),
    "dtype": tuple(DTYPES),
    "quantize": ("none", "int8", "int4"),
    "attention": ("fused", "math", "standard", "own"),
}


@dataclass(frozen=True)
class Variant:
    """A device, precision, quantization and attention form, spelled `cpu-fp32-int8-fused`.

    The form `standard` is `math` in ONNX's own ops, which have no quantized matmuls. The form
    `own` is `fused` with voxlet's own operators wherever they serve.
    """

    device: str = "cpu"
    dtype: str = "fp32"
    quantize: str = "none"
    attention: str = "fused"

    def __post_init__(self) -> None:
        for field in fields(self):
            value, choices = getattr(self, field.name), _CHOICES[field.name]
            if value not in choices:
                raise ExportError(f"{field.name} is one of {', '.join(choices)}, not {value!r}")
        if self.attention == "standard" and self.quantize != "none":
            raise ExportError(f"the standard form has no {self.quantize} weights")
        is_quantized = self.dtype == "fp32" and self.quantize != "none"
        has_kernels = self.dtype == "fp16" if self.device == "gpu" else is_quantized
        if self.attention == "own" and not has_kernels:
            raise ExportError("the own form is only for a GPU in fp16, or a CPU in quantized fp32")

    @classmethod
    def parse(cls, name: str) -> Variant:
        parts = name.split("-")
        if len(parts) != len(_CHOICES):
            raise ExportError(f"a variant is spelled like {cls()}, not {name!r}")
        return cls(*parts)

    def __str__(self) -> str:
        return "-".join(astuple(self))
