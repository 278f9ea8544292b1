source: openai/whisper-small
revision: 973afd24965f72e36ca33b3055d56a652f456b4d
family: whisper
description: Multilingual recognition, 244M parameters
licence: Apache-2.0
