source: onnx-community/Kokoro-82M-v1.0-ONNX
revision: 1939ad2a8e416c0acfeecc08a694d14ef25f2231
family: kokoro
description: 41 natural voices, in English and five other languages
licence: Apache-2.0
