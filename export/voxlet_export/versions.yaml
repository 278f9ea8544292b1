# The version of each family's graphs. A bundle records it, and is exported again once it differs.
#
# It is a count, a dash, and a digest of what the family exports for one small checkpoint.
# `tests/export/test_versions.py` fails when the digest is out of date, and renews it when it is run
# as a script. For a change that the small checkpoint doesn't show, raise the count by hand.

fish: 1-63c40d7e

gpa: 1-7ad7a193

parakeet: 1-cd899357

piper: 1-6e3bda61

whisper: 1-3f793444

kokoro: 2-f0871f20
