source: openai/whisper-tiny
revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
family: whisper
description: Multilingual recognition, 39M parameters
licence: Apache-2.0
