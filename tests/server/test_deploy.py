"""The files in `configs/`, by their own tools and against each other."""

import json
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "configs/deploy"
BINARY = ROOT / "target/debug/voxlet"
MANIFESTS = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))


def test_systemd_accepts_the_unit(tmp_path):
    unit = (DEPLOY / "voxlet.service").read_text()
    # Only a command that starts with + escapes NoNewPrivileges.
    assert re.search(r"^ExecStartPre=-\+nvidia-modprobe .*-u", unit, re.M)
    (tmp_path / "voxlet.service").write_text(unit.replace("/usr/local/bin/voxlet", str(BINARY)))
    verify = ["systemd-analyze", "verify", tmp_path / "voxlet.service"]
    verified = subprocess.run(verify, capture_output=True, text=True)
    assert verified.returncode == 0 and "voxlet.service" not in verified.stderr, verified.stderr


def test_the_manifests_fit_their_schemas_and_name_the_image_that_is_built():
    for manifest in MANIFESTS:
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), True)
    [pods] = [manifest for manifest in MANIFESTS if manifest["kind"] == "StatefulSet"]
    image = pods["spec"]["template"]["spec"]["containers"][0]["image"]
    version = subprocess.check_output([BINARY, "--version"], text=True).split()[1]
    assert image == f"voxlet:{version}" and f" -t {image} " in (DEPLOY / "Dockerfile").read_text()


@pytest.mark.parametrize("name", ["t4", "l4", "kubernetes"])
def test_a_gpu_config_keeps_piper_on_the_cpu(tmp_path, name):
    config = ROOT / f"configs/{name}.yaml"
    if name == "kubernetes":
        config = tmp_path / "voxlet.yaml"
        config.write_text(MANIFESTS[0]["data"]["voxlet.yaml"])
    plan = [BINARY, "plan", "--config", config, "--assume-gpu", "t4", "--json"]
    places = [
        json.loads(subprocess.check_output([*plan, "-m", model]))["placements"]
        for model in ("piper-ljspeech", "whisper-base")
    ]
    assert (places[0]["voice"]["provider"], places[1]["decoder"]["provider"]) == ("cpu", "cuda")
    alone = subprocess.run([*plan, "-m", "whisper-base"], capture_output=True, text=True)
    assert "placement" not in alone.stderr
