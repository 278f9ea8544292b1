"""Bundles and voices that a release wrote open whole with no Python, and give its outputs."""

import json
import shutil

import pytest
from releases import RELEASES, REQUESTS, answers, ask


@pytest.fixture
def run(voxlet, stored, name, tmp_path):
    """Runs a command on the CPU with a copy of the release's voices, and with no exporter."""
    voices = shutil.copytree(stored[name] / "voices", tmp_path / "voices")
    env = {"VOXLET_VOICES_DIR": voices, "VOXLET_PYTHON": "/nonexistent", "VOXLET_PROVIDER": "cpu"}

    def run(*arguments):
        code, output, messages = voxlet.run(*arguments, env=env)
        assert code == 0, messages
        return output

    return run


def assert_holds(value, released, place):
    """`value` is what the release gave, within rounding. An object may have gained keys."""
    if isinstance(released, dict):
        for key, part in released.items():
            assert_holds(value[key], part, f"{place}.{key}")
    elif isinstance(released, list):
        for index, pair in enumerate(zip(value, released, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert value == pytest.approx(released, abs=0.05), place


@pytest.mark.parametrize(
    "name, asked",
    [(name, asked) for name in RELEASES for asked in answers(name) if asked in REQUESTS],
)
def test_an_answer_is_the_releases(run, stored, name, asked):
    assert_holds(ask(run, stored[name], asked), answers(name)[asked], asked)


@pytest.mark.parametrize("name", RELEASES)
def test_the_voices_are_listed(run):
    assert sorted(run("voices", "list").decode().split()) == ["Zoë", "codes"]


@pytest.mark.parametrize("name", RELEASES)
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_a_bundle_still_has_what_a_t4_is_planned_to_run(run, stored, name, provider):
    for bundle in {"whisper", "parakeet", "gpa", "fish"} & {
        it.name for it in stored[name].iterdir()
    }:
        # With a bundle as its model, `export` checks every file, and fails if a variant is missing.
        run("export", "-m", stored[name] / bundle, "--assume-gpu", "t4", "--provider", provider)


@pytest.mark.parametrize("name, form", [("65880b9", "fused"), ("cba770b", "own")])
@pytest.mark.parametrize("family", ["whisper", "gpa", "fish"])
def test_a_t4_runs_voxlets_own_kernels_if_the_bundle_has_their_form(
    run, stored, name, family, form
):
    plan = json.loads(
        run(
            "plan",
            "--json",
            "-m",
            stored[name] / family,
            "--assume-gpu",
            "t4",
            "--provider",
            "cuda",
        )
    )
    assert plan["placements"]["decoder"]["variant"].endswith(form)
