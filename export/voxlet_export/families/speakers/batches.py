"""What a run of either graph costs, which depends on the device's batch."""

from ...footprint import Role

#: The inputs in a run on the CPU, as in `src/helpers/speakers/networks.rs`.
_CPU_BATCH = 4


def role(name: str, working_values: int, gpu_batch: int) -> Role:
    """Given the activations for one input. The plan counts the CPU's batch as one slot."""
    working, slots = working_values * _CPU_BATCH, gpu_batch // _CPU_BATCH
    return Role(name, ("diarize",), "half", working, many_rows=True, max_batch=slots)
