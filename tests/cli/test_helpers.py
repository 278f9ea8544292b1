"""How the speech detector and the speaker models are fetched, planned and bundled."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import speaker_models

SEGMENTER = "/hf/tensorlake/segmentation-3.0/resolve/main/pytorch_model.bin"
EMBEDDER = (
    "/ms/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/v1.0.0/"
    "campplus_cn_en_common.pt"
)


@pytest.fixture
def home(tmp_path):
    """Variables for a home that has only the runtime."""
    (tmp_path / "home").mkdir()
    (tmp_path / "home/runtime").symlink_to(f"{os.environ['VOXLET_HOME']}/runtime")
    return {"VOXLET_HOME": tmp_path / "home", "VOXLET_PROVIDER": "cpu"}


@pytest.fixture
def hubs():
    """The files that a server on loopback has, and the variables that make it both hubs."""
    folder = speaker_models.folder()
    files = {path: (folder / Path(path).name).read_bytes() for path in (SEGMENTER, EMBEDDER)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        endpoints = {"HF_ENDPOINT": f"{url}/hf", "MODELSCOPE_ENDPOINT": f"{url}/ms/"}
        yield files, endpoints | {"no_proxy": "127.0.0.1"}
        server.shutdown()


def test_the_speaker_models_are_downloaded_checked_and_kept(voxlet, sample, home, hubs):
    (files, endpoints), command = hubs, ("transcribe", sample, "-f", "rttm")
    env, stored = home | endpoints, home["VOXLET_HOME"] / "diarizer/pyannote-campplus"
    assert "run once without `offline: true`" in voxlet.fails(*command, "--offline", env=env)
    whole = files.pop(EMBEDDER)
    assert f"{EMBEDDER}: Not Found" in voxlet.fails(*command, env=env)
    files[EMBEDDER] = whole[:-1] + b"?"
    assert "wrong SHA-256" in voxlet.fails(*command, env=env)
    assert not stored.exists()

    files[EMBEDDER] = whole
    turns = voxlet(*command, env=env)
    assert " A " in turns
    assert voxlet(*command, "--offline", env=env | {"VOXLET_PYTHON": "/absent"}) == turns
    (stored / "pytorch_model.bin").write_bytes(b"cut short")
    assert voxlet(*command, env=env) == turns


def test_a_bundle_carries_both_helpers_and_the_plan_counts_them(
    voxlet, sample, random_whisper, home, tmp_path
):
    models = ("--provider", "cpu", "--diarizer", speaker_models.folder())
    voxlet("export", "-m", random_whisper, *models, "--out", tmp_path / "bundle")
    flags = ("-m", tmp_path / "bundle", "--offline")
    env = home | {"VOXLET_PYTHON": "/absent", "PATH": ""}
    command = ("transcribe", sample, *flags, "--diarize", "--max-new-tokens", 2, "-f", "json")
    code, output, messages = voxlet.run(*command, env=env)
    assert code == 0 and "simpler" not in messages
    assert json.loads(output)["speaker_turns"][0]["speaker"] == "A"

    plans = voxlet("plan", *flags, "--diarizer", "hub", "--memory-limit", "2GiB", "--json", env=env)
    recogniser, diarizer = map(json.loads, plans.splitlines())
    assert recogniser["budget_bytes"] + diarizer["total_bytes"] == 2 << 30
    for folder, cause in {
        tmp_path / "absent": "there is no folder",
        tmp_path: "has no pytorch_model.bin",
    }.items():
        assert cause in voxlet.fails(*command, "--diarizer", folder, env=env)


def test_a_checkpoint_does_not_run_or_export_without_silero(
    voxlet, sample, random_whisper, home, tmp_path
):
    for command in (("transcribe", sample), ("export", "--out", tmp_path / "bundle")):
        messages = voxlet.fails(*command, "-m", random_whisper, "--offline", env=home)
        assert "can't get the speech detector" in messages
