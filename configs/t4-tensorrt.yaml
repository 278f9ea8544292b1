# NVIDIA Tesla T4 through TensorRT, which has not been run yet: see docs/providers.md, and try
# `voxlet doctor --check --config configs/t4-tensorrt.yaml` first. Every key: docs/configuration.md.

# It is an error if TensorRT can't run. Write [tensorrt, cuda] to allow CUDA instead.
provider: tensorrt
device: 0

# An engine is built for a number of slots. With it fixed, every command shares the engines that
# `voxlet build` makes.
slots: 4

# Graphs with quantized weights stay on CUDA; `voxlet plan` shows where each graph goes. A decoder
# on CUDA has CUDA graphs and a cache that grows with the request, so it may well be faster there:
placement:
  voice: cpu   # Piper, which is faster there
  # decoder: cuda

# Any option of ONNX Runtime's TensorRT provider:
# tensorrt_options:
#   trt_builder_optimization_level: 4

# `voxlet serve` and `voxlet build` only. Every key: docs/server.md.
server:
  models: [whisper-base, piper-ljspeech]
