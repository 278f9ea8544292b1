# The version of each family's graphs. A bundle records it, and is exported again once it differs.
#
# It is a count, a dash, and a digest of what the family exports for one small checkpoint.
# `tests/export/test_versions.py` fails when the digest is out of date, and renews it when it is run
# as a script. For a change that the small checkpoint doesn't show, raise the count by hand.

fish: 2-4768a7f3

gpa: 2-bf293f6d

parakeet: 1-cd899357

piper: 2-17314380

whisper: 1-3f793444

kokoro: 6-af940e9b

speakers: 4-e7ff1d57
