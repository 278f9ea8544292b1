source: rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
revision: 787e2bde51f316fdd6727dbe37b765f37c766413
family: piper
description: One American English voice, fast on a CPU
licence: MIT, trained on public-domain speech
