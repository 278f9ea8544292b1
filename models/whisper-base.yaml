source: openai/whisper-base
revision: e37978b90ca9030d5170a5c07aadb050351a65bb
family: whisper
description: Multilingual recognition, 74M parameters
licence: Apache-2.0
