# Run on the CPU, even when the machine has a GPU. Every key: docs/configuration.md.
provider: cpu

# The plan picks fp32 arithmetic over int8 weights. To override it:
# quantize: none       # exact weights, four times the size
# threads: 4           # by default, the cores that the process may use
# memory_limit: 4GiB   # by default, the memory that is free

# `voxlet serve` only. Every key: docs/server.md.
server:
  models: [whisper-base, piper-ljspeech]
  # Parakeet makes under half of whisper-base's word errors in English, and needs 1 GiB. It has 25
  # European languages, and Whisper takes the requests for others and for translation:
  # models: [parakeet-tdt-0.6b-v3, whisper-base, piper-ljspeech]
  # listen: 0.0.0.0:8080   # by default 127.0.0.1:8080; set VOXLET_API_KEYS first
