"""A model that a release stored in the home is exported again once, or else runs as it is."""

import json
import os
import shutil

import pytest
import yaml
from command import ROOT
from releases import GREEDY, RELEASES, SAMPLE, answers

#: For each catalog name, the bundle that stands for it and a command that gives the same each time.
USES = {
    "whisper-tiny": ("whisper", ("transcribe", SAMPLE, *GREEDY)),
    "piper-ljspeech": ("piper", ("speak", "A cab.", "--seed", 1, "-f", "pcm", "-o", "-")),
}


@pytest.fixture
def env(installed_home, tmp_path):
    """A home with nothing but what is installed for every model."""
    for folder in ("runtime", "detector"):
        (tmp_path / folder).symlink_to(installed_home / folder)
    unset = dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"])
    return unset | {"VOXLET_HOME": tmp_path, "VOXLET_PROVIDER": "cpu", "VOXLET_OFFLINE": "true"}


def store(stored, name, model, env):
    folder = env["VOXLET_HOME"] / "bundles" / answers(name)["stored names"][model]
    return shutil.copytree(stored[name] / USES[model][0], folder)


@pytest.mark.parametrize(
    "python, cause", [("/nonexistent", "can't run"), ("", "not been downloaded")]
)
@pytest.mark.parametrize(
    "name, model", [(name, model) for name in RELEASES for model in answers(name)["stored names"]]
)
def test_it_runs_as_it_is_if_it_cannot_be_exported(voxlet, stored, env, name, model, python, cause):
    family, command = USES[model]
    expected = voxlet.run(*command, "-m", stored[name] / family)[1]
    bundle = store(stored, name, model, env)
    env["VOXLET_PYTHON"] = python or os.environ.get("VOXLET_PYTHON")

    code, output, messages = voxlet.run(*command, "-m", model, env=env)
    assert expected and (code, output) == (0, expected), messages
    assert "that another version of voxlet stored" in messages and cause in messages
    assert json.loads(voxlet("plan", "--json", "-m", model, env=env))["model"] == model
    assert voxlet("export", "-m", model, env=env).strip() == str(bundle)


def test_it_is_exported_again_once_with_its_variants(voxlet, stored, env, random_whisper):
    bundle, command = store(stored, "65880b9", "whisper-tiny", env), USES["whisper-tiny"][1]
    before = json.loads((bundle / "manifest.json").read_text())
    pin = yaml.safe_load((ROOT / "models/whisper-tiny.yaml").read_text())["revision"]
    shutil.copytree(
        random_whisper, env["VOXLET_HOME"] / f"hub/models--openai--whisper-tiny/snapshots/{pin}"
    )

    voxlet("plan", "-m", "whisper-tiny", env=env)
    assert json.loads((bundle / "manifest.json").read_text()) == before

    expected = voxlet(*command, "-m", random_whisper)
    assert voxlet(*command, "-m", "whisper-tiny", env=env) == expected
    after = json.loads((bundle / "manifest.json").read_text())
    assert (
        after["source"]["revision"] == pin and after["variants"].keys() == before["variants"].keys()
    )
    assert {file.name for file in bundle.iterdir()} == {*after["files"], "manifest.json"}

    code, output, messages = voxlet.run(
        *command, "-m", "whisper-tiny", env=env | {"VOXLET_PYTHON": "/nonexistent"}
    )
    assert (code, output.decode()) == (0, expected) and "export" not in messages
