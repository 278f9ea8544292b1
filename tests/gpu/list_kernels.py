#!/usr/bin/env python3
"""Runs a command, and lists the GPU kernels of its last moments by the time that they take.

It needs a C compiler, and CUDA's headers and CUPTI, as a Python with torch has them:

    python tests/gpu/list_kernels.py target/release/voxlet bench -m gpa --sms 8 --runs 1

Each stream is listed alone, since a codec's kernels run beside the decoder's.
"""

import argparse
import os
import re
import subprocess
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path

WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def build_tracer(folder):
    cupti = next(path for root in (WHEELS, TOOLKIT) for path in root.rglob("libcupti.so.1?"))
    includes = [f"-I{path}" for path in (cupti.parents[1] / "include", TOOLKIT / "include")]
    source, library = Path(__file__).with_name("trace.c"), folder / "libtrace.so"
    link = [cupti, f"-Wl,-rpath,{cupti.parent}"]
    subprocess.run(["cc", "-shared", "-fPIC", *includes, source, *link, "-o", library], check=True)
    return library


def trace(command):
    """Each kernel's start and end in nanoseconds, its stream, grid, threads and mangled name."""
    with tempfile.TemporaryDirectory() as folder:
        library, lines = build_tracer(Path(folder)), Path(folder) / "trace"
        variables = {"CUDA_INJECTION64_PATH": str(library), "KERNEL_TRACE": str(lines)}
        subprocess.run(command, env=os.environ | variables, check=True)
        rows = (line.split(maxsplit=5) for line in lines.read_text().splitlines())
        return [(int(start), int(end), *rest) for start, end, *rest in rows]


def short(name):
    plain = subprocess.run(["c++filt", name], capture_output=True, text=True).stdout
    return re.sub(r"void |\w+::|\(anonymous namespace\)::", "", plain).strip()[:60]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="how much of the end to list")
    parser.add_argument("--rows", type=int, default=20, help="kernels to list for each stream")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    kernels = trace(arguments.command)
    since = max(end for _, end, *_ in kernels) - 1e9 * arguments.seconds
    streams = defaultdict(lambda: defaultdict(list))
    for start, end, stream, *launch in kernels:
        if start >= since:
            streams[stream][tuple(launch)].append((end - start) / 1e3)
    for stream, times in streams.items():
        total, count = sum(map(sum, times.values())), sum(map(len, times.values()))
        print(f"\nStream {stream}: {count} kernels, {total / 1e3:.1f} ms")
        ranked = sorted(times.items(), key=lambda item: -sum(item[1]))
        for (grid, threads, name), each in ranked[: arguments.rows]:
            share, mean = sum(each) / total, sum(each) / len(each)
            print(
                f"{share:6.1%} {len(each):6} x {mean:7.1f} µs {grid:>11} {threads:>4} {short(name)}"
            )


main()
