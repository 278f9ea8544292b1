"""Downloads are compared with their hashes before they are exported."""

import pytest

from voxlet_export.errors import ExportError
from voxlet_export.source import open_source

VOICE = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def test_a_damaged_download_is_fetched_again_or_named(tmp_path):
    def fetch(offline):
        source = open_source(VOICE, tmp_path, offline)
        return source.path(source.entry)

    file = fetch(offline=False)
    whole = fetch(offline=True).read_bytes()
    file.write_bytes(whole[:1000] + bytes(100) + whole[1100:])
    with pytest.raises(ExportError, match=f"{file.name} is damaged .* run once online"):
        fetch(offline=True)
    assert fetch(offline=False).read_bytes() == whole
