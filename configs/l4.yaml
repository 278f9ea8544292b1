# NVIDIA L4: Ada (compute capability 8.9), 23,034 MiB, 300 GB/s.
# Every key: docs/configuration.md.

# It is an error if CUDA can't run. Write [cuda, cpu] to allow the CPU instead.
provider: cuda
device: 0
# Piper's one graph, which is faster on the CPU.
placement: {voice: cpu}

# The plan picks bf16 for models that were trained in it, fp16 for the rest, and flash attention
# if the runtime has it. An L4 has no more bandwidth than a T4, so S2-Pro is quantized here too.
# `voxlet plan` shows each choice and its reason. To override them:
# kernels: own          # fp16 for every model, on kernels that are faster with quantized weights
# quantize: none
# max_seq_len: 8192     # KV positions in each slot; Whisper takes 448 at most
# memory_limit: 20GiB   # leave room for other programs on the GPU

# `voxlet serve` only. Every key: docs/server.md. One plan covers all the models.
server:
  models: [whisper-base, piper-ljspeech]
  # models: [whisper-large-v3-turbo, gpa-v1.5]   # or [s2-pro]; `voxlet models list` has licences
  # Parakeet makes under half of whisper-base's word errors in English, in 1.6 GiB, and is the
  # fastest here. Whisper takes what it can't do: see docs/parakeet.md.
  # models: [parakeet-tdt-0.6b-v3, whisper-small]
  # listen: 0.0.0.0:8080   # by default 127.0.0.1:8080; set VOXLET_API_KEYS first
  # max_streams: 16        # by default, as many as the measured step time keeps in real time
