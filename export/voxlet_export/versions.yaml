# The version of each family's graphs. A bundle records it, and is exported again once it differs.
#
# It is a count, and a digest of what the family exports for one small checkpoint: a hash of the
# graphs' form, and a sum of their weights. Dashes part the three.
# `tests/export/test_versions.py` fails when the digest is out of date, and renews it when it is run
# as a script. For a change that the small checkpoint doesn't show, raise the count by hand.

fish: 4-0e3d4454-235.031

gpa: 4-4af4a6fa-1579.235

parakeet: 3-6337b8b0-746.466

piper: 3-e616bab3-846.377

whisper: 3-f9d2dcd6-746.440

kokoro: 7-d68ea651-2640.722

speakers: 5-5fa65dea-5513.678
