"""What the runtime's plan needs to know about a model; `src/plan/footprint.rs` reads it."""

from dataclasses import asdict, dataclass
from typing import Literal

Task = Literal["transcribe", "speak", "diarize"]

#: How far `--quantize` may narrow a weight: to 4 bits, to 8 bits, or not at all.
Tolerance = Literal["matrix", "sensitive", "dense"]


@dataclass(frozen=True)
class Role:
    """What a graph is for, and what running it costs beside its weights."""

    name: str
    tasks: tuple[Task, ...]
    #: `planned` follows the variant, `half` takes fp16 in place of bf16, `full` is always fp32.
    precision: Literal["planned", "half", "full"]
    #: Activations alive at once in its largest run.
    working_values: int
    #: How often one decoder step reads its weights; 0 for an encoder or a codec.
    reads_per_step: float = 0
    #: Further activations when attention is in the math form, which stores every score.
    score_values: int = 0
    #: It runs on the CPU unless it is placed elsewhere.
    on_host: bool = False
    #: Despite `on_host`, it runs on a GPU that has room for it.
    gpu_if_room: bool = False
    #: It is given one row for each slot, and never a prompt.
    row_per_slot: bool = False
    #: It writes into the decoder's memory, so both must be on one device.
    feeds_decoder: bool = False
    #: Its matmuls have a thousand rows or so, for which cuBLAS is faster than voxlet's kernels.
    many_rows: bool = False
    #: The part of `working_values` that is convolutions' im2col buffers, padded copies and stored
    #: scores, which voxlet's own kernels don't need.
    window_values: int = 0
    #: On a GPU, one run takes the input of up to this many slots, and `working_values` is for each.
    #: On the CPU it may take several too, but no more rows in all than one slot can have. A graph
    #: without `many_rows` takes several only on voxlet's own kernels.
    max_batch: int = 1
    #: The fp32 values that each slot keeps on this graph's device, other than a KV cache.
    slot_values: int = 0
    #: On the CPU, its convolutions and dense matrices may run in 16-bit integers. That suits a
    #: graph that makes audio, and not one whose results are rounded to tokens or durations.
    takes_int16: bool = False

    def described(self, int16_values: int) -> dict[str, object]:
        """For the runtime, which needs the count of the weights that take int16, if any do."""
        fields = asdict(self)
        return fields | {"int16_values": int16_values} if fields.pop("takes_int16") else fields


@dataclass(frozen=True)
class CacheShape:
    """The decoder's KV cache; lengths are in positions."""

    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    #: What the family's longest ordinary request needs.
    needed_len: int
    #: Below this the family can't run at all.
    min_len: int
    #: What the model can address.
    max_len: int
    #: Values that a slot holds whatever its length, such as cross-attention keys.
    context_values: int = 0
