"""Which commit of a model is fetched, from a hub of the test's own, and what a refusal says."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from command import ROOT

PIN = yaml.safe_load((ROOT / "models/whisper-tiny.yaml").read_text())["revision"]
NEWER = "b" * 40


class Hub(BaseHTTPRequestHandler):
    """Has one Whisper checkpoint under every name but GPA's, at the server's `commits`."""

    def do_GET(self):
        repository, _, rest = self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit, file = self.server.commits.get(revision), self.server.checkpoint / name
        if "GPA" in repository or not commit:
            self.answer(404, {"X-Error-Code": "RevisionNotFound" if not commit else "RepoNotFound"})
        elif not file.is_file():
            self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        else:
            content = file.read_bytes()
            tag = hashlib.sha256(content).hexdigest()
            self.answer(200, {"ETag": f'"{tag}"', "X-Repo-Commit": commit}, content)

    do_HEAD = do_GET

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(random_whisper, installed_home, tmp_path, monkeypatch):
    shutil.copytree(installed_home / "detector", tmp_path / "detector")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.checkpoint, hub.commits = random_whisper, {PIN: PIN, NEWER: NEWER, "main": NEWER}
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("VOXLET_HOME", str(tmp_path))
        monkeypatch.setenv("VOXLET_PROVIDER", "cpu")
        yield hub
        hub.shutdown()


def revision(voxlet, model, *flags):
    bundle = Path(voxlet("export", "-m", model, *flags).strip())
    return json.loads((bundle / "manifest.json").read_text())["source"]["revision"]


def test_the_catalogs_commit_is_fetched_unless_another_is_named(voxlet, hub):
    assert revision(voxlet, "whisper-tiny") == PIN
    assert revision(voxlet, f"openai/whisper-tiny@{NEWER}") == NEWER
    models = map(json.loads, voxlet("models", "list", "--json").splitlines())
    stored = {model["name"]: model["revision"] for model in models if model["variants"]}
    assert stored == {"whisper-tiny": PIN, f"whisper-tiny@{NEWER}": NEWER}


@pytest.mark.parametrize("model", ["some/tuned", "whisper-tiny@main"])
def test_a_bundle_keeps_its_commit_when_the_branch_moves(voxlet, hub, model):
    assert revision(voxlet, model) == NEWER
    hub.commits["main"] = PIN
    assert revision(voxlet, model, "--quantize", "none") == NEWER


def test_a_folder_of_the_users_is_not_replaced_by_another_commit(voxlet, hub, tmp_path):
    out = ("--out", tmp_path / "out")
    assert revision(voxlet, "whisper-tiny@main", *out) == NEWER
    assert f"revision {NEWER}" in voxlet.fails("export", "-m", "whisper-tiny", *out)


def test_a_refused_download_names_its_cause(voxlet, hub):
    assert "openai/whisper-tiny has no revision v9" in voxlet.fails("plan", "-m", "whisper-tiny@v9")
    assert "changed owner, to Audio8 or Edge0" in voxlet.fails("plan", "-m", "gpa-v1.5")
    assert "changed owner" not in voxlet.fails("plan", "-m", "gpa-v1.5", "--offline")
