# NVIDIA Tesla T4: Turing (compute capability 7.5), 15,360 MiB, 320 GB/s.
# Every key: docs/configuration.md.

# It is an error if CUDA can't run. Write [cuda, cpu] to allow the CPU instead.
provider: cuda
device: 0
# Piper's one graph, which is faster on the CPU.
placement: {voice: cpu}

# The plan picks fp16, because Turing has no bf16, and voxlet's own kernels, which need no flash
# attention. It quantizes only a model that wouldn't fit or reach real time, such as S2-Pro.
# `voxlet plan` shows each choice and its reason. To override them:
# kernels: stock
# quantize: int8
# max_seq_len: 2048     # KV positions in each slot; Whisper takes 448 at most
# memory_limit: 12GiB   # leave room for other programs on the GPU

# `voxlet serve` only. Every key: docs/server.md. One plan covers all the models.
server:
  models: [whisper-base, piper-ljspeech]
  # models: [whisper-large-v3-turbo, gpa-v1.5]   # or [s2-pro]; `voxlet models list` has licences
  # Parakeet makes under half of whisper-base's word errors in English, in 1.6 GiB, and is the
  # fastest here. Whisper takes what it can't do: see docs/parakeet.md.
  # models: [parakeet-tdt-0.6b-v3, whisper-small]
  # Or offer more than fit, and load each when it is asked for:
  # on_demand: [s2-pro, gpa-v1.5, parakeet-tdt-0.6b-v3, whisper-large-v3-turbo]
  # listen: 0.0.0.0:8080   # by default 127.0.0.1:8080; set VOXLET_API_KEYS first
  # max_streams: 16        # by default, as many as the measured step time keeps in real time
