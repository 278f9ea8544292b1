"""A model that an earlier voxlet stored keeps running when it can't be exported again."""

import json
import shutil
from pathlib import Path

import pytest

# The name under which release 65880b9 stored whisper-tiny.
STORED_NAME = "whisper-tiny-8635a223fe2ef011"
SHORT = ("--temperature", 0, "--max-new-tokens", 12, "--provider", "cpu")

# Describes a checkpoint and fails to export it, as the exporter does once the weights are deleted.
WITHOUT_WEIGHTS = """#!/bin/sh
echo "error: the weights are gone" >&2
exit 2
"""


@pytest.mark.parametrize("cause", ["can't run", "the weights are gone"])
def test_the_releases_stored_bundle_stands_in(voxlet, release, sample, tmp_path, cause):
    expected = voxlet("transcribe", sample, "-m", release / "whisper", *SHORT)
    home, python = tmp_path / "home", tmp_path / "python"
    bundle = shutil.copytree(release / "whisper", home / "bundles" / STORED_NAME)
    (home / "runtime").symlink_to(Path(json.loads(voxlet("doctor", "--json"))["home"], "runtime"))
    if cause == "the weights are gone":
        python.write_text(WITHOUT_WEIGHTS)
        python.chmod(0o755)
    env = {"VOXLET_HOME": home, "VOXLET_PYTHON": python, "DESCRIPTION": bundle / "manifest.json"}
    command = ("transcribe", sample, "-m", "whisper-tiny", "--offline", *SHORT)

    code, output, messages = voxlet.run(*command, env=env)
    assert (code, output.decode()) == (0, expected), messages
    assert "that another version of voxlet stored" in messages and cause in messages

    voxlet("export", "-m", "whisper-tiny", "--assume-gpu", "t4", "--offline", env=env)
    refusal = voxlet.fails(*command, "--quantize", "int4", env=env)
    assert "has no cpu-fp32-int4-fused" in refusal
