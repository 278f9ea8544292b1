#!/usr/bin/env python3
"""Builds the standard graphs of a bundle into engines for a T4, on a machine with no GPU.

The builder is TensorRT-RTX's. The engines are measured and thrown away.
"""

import argparse
import json
import time
from pathlib import Path

import onnx
import tensorrt_rtx_libs  # noqa: F401 (loads the libraries that the bindings link)

# isort: split
import tensorrt_rtx_bindings as trt

LOGGER = trt.Logger(trt.Logger.ERROR)


def standard_graphs(bundle, variant):
    """The name, file and profile of each graph."""
    manifest = json.loads((bundle / "manifest.json").read_text())
    files = manifest["variants"][variant].items()
    return [(name, bundle / file, manifest["standard"][file]["profile"]) for name, file in files]


def planned_ranges(slots, capacity):
    """As `src/runtime/profile.rs` gives them."""
    return {
        "batch": [1, -(-slots // 2), slots],
        "length": [1, 1, min(max(256 // slots, 8), capacity)],
        "capacity": [capacity] * 3,
    }


def build(graph, profile, planned, architecture="SM75"):
    """The engine's size. It is an error unless TensorRT takes every node of the graph."""
    builder = trt.Builder(LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    model = onnx.load(graph, load_external_data=False)
    # The runtime has ONNX Runtime fix this dimension, as TensorRT's cache update needs.
    for value in [*model.graph.input, *model.graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param == "capacity":
                dim.dim_value = planned["capacity"][0]
    if not parser.parse(model.SerializeToString(), str(graph)):
        raise RuntimeError(f"{graph.name}: {parser.get_error(0)}")

    config = builder.create_builder_config()
    config.num_compute_capabilities = 1
    config.set_compute_capability(getattr(trt.ComputeCapability, architecture), 0)
    shapes = builder.create_optimization_profile()
    for name, dims in profile.items():
        named = [planned[dim] if isinstance(dim, str) else dim for dim in dims]
        ranges = [[dim] * 3 if isinstance(dim, int) else dim for dim in named]
        shapes.set_shape(name, *zip(*ranges, strict=True))
    config.add_optimization_profile(shapes)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise RuntimeError(f"{graph.name} can't be built")
    return engine.nbytes


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("bundle", type=Path)
    options.add_argument("graphs", nargs="*", help="default: all")
    options.add_argument("--variant", default="gpu-fp16-none-standard")
    options.add_argument("--slots", type=int, default=8)
    options.add_argument("--capacity", type=int, default=448)
    options.add_argument("--architecture", default="SM75")
    given = options.parse_args()
    for name, graph, profile in standard_graphs(given.bundle, given.variant):
        if name in (given.graphs or [name]):
            began = time.monotonic()
            planned = planned_ranges(given.slots, given.capacity)
            size = build(graph, profile, planned, given.architecture)
            print(
                f"{name}: {size / 2**20:,.0f} MiB in {time.monotonic() - began:.0f} s", flush=True
            )
