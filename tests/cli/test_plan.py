"""The planner's memory, against what a GPU was seen to use."""

import json

import pytest

from voxlet_export.family import all_families


@pytest.fixture(scope="module")
def parakeet(tmp_path_factory):
    """Only the configs, which are all that a plan reads."""
    folder = tmp_path_factory.mktemp("parakeet")
    all_families()["parakeet"].write_random_configs(folder, "full")
    return folder


# The peaks that `voxlet bench --assume-gpu t4` gave on an H200, for 30 s windows.
@pytest.mark.parametrize(
    "weights, kernels, slots, peak_mib",
    [
        ("none", "own", 1, 1292),
        ("none", "own", 16, 1498),
        ("none", "stock", 1, 1408),
        ("none", "stock", 16, 1946),
        ("int8", "own", 1, 746),
        ("int8", "own", 16, 952),
        ("int8", "stock", 1, 860),
        ("int8", "stock", 16, 1426),
    ],
)
def test_parakeets_plan_errs_high_by_at_most_15_percent(
    voxlet, parakeet, weights, kernels, slots, peak_mib
):
    flags = ("--assume-gpu", "t4", "--quantize", weights, "--kernels", kernels, "--slots", slots)
    plan = json.loads(voxlet("plan", "--json", "-m", parakeet, *flags))
    assert 1 <= plan["total_bytes"] / 2**20 / peak_mib <= 1.15
