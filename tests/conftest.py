import os
from pathlib import Path

import compat
import pytest

ROOT = Path(__file__).parents[1]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
    return compat.unpack(tmp_path_factory.mktemp("release"))
