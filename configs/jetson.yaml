# NVIDIA Jetson Orin, which has not been run yet: see docs/edge.md. Every key: docs/configuration.md.
# ORT_DYLIB_PATH must name an ONNX Runtime (1.23 or newer) that was built for your JetPack.

# Write [tensorrt, cuda] if that build has the TensorRT provider.
provider: cuda
# Piper's one graph, which measured faster on a server's CPU than on its GPU. Try both here.
placement: {voice: cpu}

# The GPU shares the board's memory, so the budget is what Linux has available, and it covers the
# graphs on the CPU too. A limit keeps the plan the same from one start to the next:
# memory_limit: 5GiB

# A server would otherwise take as many slots as fit.
slots: 2

# Models come as bundles, exported on a workstation with `--assume-gpu orin`.
offline: true
# model: /opt/voxlet/whisper-small   # the README says which recogniser to pick
