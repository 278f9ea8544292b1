source: nvidia/parakeet-tdt-0.6b-v3
family: parakeet
description: Recognition in 25 European languages, 600M parameters
licence: CC-BY-4.0
