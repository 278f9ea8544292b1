# The version of each family's graphs. A bundle records it, and is exported again once it differs.
#
# It is a count, a dash, and a digest of what the family exports for one small checkpoint.
# `tests/export/test_versions.py` fails when the digest is out of date, and renews it when it is run
# as a script. For a change that the small checkpoint doesn't show, raise the count by hand.

fish: 3-1eb8946b

gpa: 3-1693edd6

parakeet: 2-e80ec603

piper: 2-17314380

whisper: 2-71e4eceb

kokoro: 6-af940e9b

speakers: 4-e7ff1d57
