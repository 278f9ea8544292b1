source: AutoArk-AI/GPA-v1.5
family: gpa
description: Recognition, speech and voice cloning in English and Chinese
licence: Apache-2.0, codec unresolved
notice: >-
  The checkpoint is reported to be labelled Apache-2.0, but its speech codec appears to be the
  BiCodec of Spark-TTS, which is CC BY-NC-SA 4.0 (non-commercial). Check before commercial use,
  and do not redistribute the codec's weights or a bundle that holds them.
if_missing: >-
  Its repository seems to have changed owner, to Audio8 or Edge0. Check which is the makers' on
  Hugging Face, and give that id, as in `-m OWNER/GPA-v1.5`, or a folder with its files
