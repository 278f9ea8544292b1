source: nvidia/parakeet-tdt-0.6b-v3
revision: 541d1f99c6b0c3cd0b11a95167540bb8edefd82b
family: parakeet
description: Recognition in 25 European languages, 600M parameters
licence: CC-BY-4.0
