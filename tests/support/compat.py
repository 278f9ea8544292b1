"""What release 65880b9 wrote and answered. `tests/stored_data/README.md` says how."""

import json
import os
import tarfile
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "stored_data"
ANSWERS = FOLDER / "answers.json"


def unpack(folder):
    """Puts the release's bundles and voices in `folder`."""
    with tarfile.open(FOLDER / "release.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_as_released(name, value, tolerance=0):
    """`value` holds all that the release's did. An object may have gained keys."""
    answers = json.loads(ANSWERS.read_text())
    if "VOXLET_RECORD_ANSWERS" in os.environ:
        lines = [
            f"{json.dumps(key)}: {json.dumps(answer)}"
            for key, answer in sorted((answers | {name: value}).items())
        ]
        ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        pytest.xfail("recorded, not checked")
    _assert_holds(value, answers[name], tolerance, name)


def _assert_holds(value, released, tolerance, place):
    if isinstance(released, dict):
        assert isinstance(value, dict), f"{place} was an object"
        for key, part in released.items():
            assert key in value, f"{place} has lost {key!r}"
            _assert_holds(value[key], part, tolerance, f"{place}.{key}")
    elif isinstance(released, list):
        assert isinstance(value, list) and len(value) == len(released), f"{place} was {released}"
        for index, part in enumerate(released):
            _assert_holds(value[index], part, tolerance, f"{place}[{index}]")
    elif isinstance(released, float):
        assert value == pytest.approx(released, abs=tolerance), place
    elif released is not None:
        assert value == released, place


def shape(value):
    """The keys and types of a JSON value. A list has the shape of its first item."""
    if isinstance(value, dict):
        return {key: shape(part) for key, part in value.items()}
    if isinstance(value, list):
        return {"[]": shape(value[0]) if value else None}
    return {str: "string", bool: "boolean", int: "number", float: "number"}.get(type(value))
