"""These tests import the wheel that `tests/wheel/build` installs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / "target/wheel"
sys.path.insert(0, str(INSTALLED))
if not INSTALLED.is_dir() and "CI" not in os.environ:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def python():
    """Runs an interpreter that has the wheel, and gives its finished process."""

    def run(*arguments, status=0, env=None, prefix=(), **options):
        path = f"{INSTALLED}:{ROOT}/tests/support"
        variables = os.environ | {"PYTHONPATH": path, "VOXLET_PYTHON": ""} | (env or {})
        command = [*prefix, sys.executable, *map(str, arguments)]
        ended = subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=600, **options
        )
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended

    return run


@pytest.fixture(scope="session")
def command(python):
    return lambda *arguments, **options: python(INSTALLED / "bin/voxlet", *arguments, **options)


@pytest.fixture(scope="package")
def whisper():
    import voxlet

    with voxlet.Engine("whisper-base", provider="cpu") as engine:
        yield engine


@pytest.fixture(scope="package")
def piper():
    import voxlet

    with voxlet.Engine("piper-ljspeech", provider="cpu") as engine:
        yield engine
