import gc
import json
import os
from pathlib import Path

import pytest
import releases
from command import Voxlet

ROOT = Path(__file__).parents[1]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# As the exporter's command does, for the tests that export in their own process.
gc.set_threshold(50_000)


def pytest_collection_finish():
    """What the tests have imported stays, so no search for garbage need visit it."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The test data folder. Without it a test is skipped, except in CI."""
    folder = Path(os.environ.get("VOXLET_TEST_DATA", ROOT.parent / "shared"))
    if not folder.is_dir():
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"no test data at {folder}")
    return folder


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the bundles and voices that release 65880b9 wrote."""
    return releases.unpack("65880b9", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def voxlet():
    return Voxlet()


@pytest.fixture(scope="session")
def sample():
    return ROOT / "tests/data/sample.flac"


@pytest.fixture(scope="session")
def random_whisper(voxlet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint") / "whisper"
    voxlet("random", "whisper", "--out", folder)
    return folder


@pytest.fixture(scope="session")
def installed_home(voxlet, sample, release):
    """The tests' usual home, once it has the runtime and the speech detector."""
    flags = ("-m", release / "whisper", "--provider", "cpu", "--max-new-tokens", 1)
    voxlet("transcribe", sample, *flags, env={"ORT_DYLIB_PATH": None})
    return Path(json.loads(voxlet("doctor", "--json"))["home"])
