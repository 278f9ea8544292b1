source: openai/whisper-large-v3-turbo
revision: 41f01f3fe87f28c78e2fbf8b568835947dd65ed9
family: whisper
description: Multilingual recognition with a small decoder, 809M parameters
licence: MIT
