#!/usr/bin/env python3
"""Lists the kernels of one graph of a bundle, by the time that they take on the card.

It needs a Python with torch and onnxruntime-gpu. For a step of eight windows:

    python tests/gpu/list_kernels.py BUNDLE/decoder.gpu-fp16-none-fused.onnx batch=8
"""

import argparse
import os
import re

import torch
from torch.profiler import ProfilerActivity, profile

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "ORT_ENABLE_XQA": "0"}
# ONNX Runtime's flags for the attention kernels that a T4 has.
EFFICIENT, MATH = 2, 16
SIZES = {"batch": 1, "length": 1, "capacity": 128, "mel_frames": 3000}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("graph")
parser.add_argument("sizes", nargs="*", metavar="DIMENSION=SIZE", help=f"(default: {SIZES})")
parser.add_argument("--unfused", action="store_true", help="as for GPA's and S2-Pro's decoders")
arguments = parser.parse_args()
sizes = SIZES | {name: int(size) for name, size in (it.split("=") for it in arguments.sizes)}


def bound(session):
    """A binding as the runtime makes it, and the tensors that it points to."""
    binding, tensors = session.io_binding(), {}
    inputs, outputs = session.get_inputs(), session.get_outputs()
    for values, bind in ((inputs, binding.bind_input), (outputs, binding.bind_output)):
        for value in values:
            name, shape = value.name.removesuffix(".out"), [sizes.get(n, n) for n in value.shape]
            dtype = getattr(torch, value.type.removeprefix("tensor(").removesuffix(")"))
            if name not in tensors:
                tensors[name] = (0.3 * torch.randn(shape, device="cuda")).to(dtype)
            if name == "last_position":
                tensors[name].fill_(sizes["capacity"] // 2)
            if name == "total_length":
                tensors[name] = tensors[name].cpu().fill_(sizes["capacity"])
            tensor = tensors[name]
            element = torch.empty(0, dtype=dtype).numpy().dtype
            bind(value.name, tensor.device.type, 0, element, shape, tensor.data_ptr())
    torch.cuda.synchronize()
    return binding, tensors


def main():
    import onnxruntime  # It reads the environment as it loads.

    kernels = MATH if arguments.unfused else EFFICIENT | MATH
    provider = ("CUDAExecutionProvider", {"sdpa_kernel": kernels})
    session = onnxruntime.InferenceSession(arguments.graph, providers=[provider])
    binding, _tensors = bound(session)
    for _ in range(3):
        session.run_with_iobinding(binding)
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        session.run_with_iobinding(binding)

    rows = [(it.device_time_total, it.count, it.key) for it in profiler.key_averages()]
    rows = sorted((row for row in rows if row[0]), reverse=True)
    print(f"{sum(row[0] for row in rows):7.0f} µs {sum(row[1] for row in rows):4} in all")
    for microseconds, count, name in rows:
        name = re.sub(r"void |\w+::", "", name)
        print(f"{microseconds:7.0f} µs {count:4} {name[:70]}")


main()
