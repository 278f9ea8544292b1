"""Runs the examples in README.md and docs/, as they are written, on tiny models.

A fenced block is found by its language. One that can't be run opts out, as in "```sh ignore".

- `sh`: each line that calls `voxlet` or `curl`, in order. One with a PLACEHOLDER is only parsed,
  and one that needs a GPU must get as far as saying so.
- `yaml`: a config, unless it opens with the name of a file that commands then get.
- `python`: a page's blocks share their names. One that imports Ray, or what the tests lack, is only
  parsed.
- `rust`: the body of a function that returns a `Result`, compiled and run.

Recordings and texts are made from their names. Port 8080 leads to a server that the test started,
and an example that names any other address is only parsed.
"""

import ast
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import speaker_models
from command import ROOT
from examples import PAGES, blocks, named_files, provide_files, provide_models
from serving import Server

WHEEL = ROOT / "target/wheel"
#: What would be too large, or would take a fixed port.
SCALED_DOWN = {
    r"--size full": "--size tiny",
    r"--runtime cuda\d+": "--runtime cpu",
    r"--streams \d+": "--streams 2",
    r"voxlet bench(?!.*--(tokens|live))": "voxlet bench --tokens 4",
    r"voxlet bench(?!.*--runs)": "voxlet bench --runs 1",
    r"--(listen|wyoming) \S+": r"--\1 127.0.0.1:0",
    r"taskset -c \S+ | &$": "",
}
USUAL_ADDRESS = r"(127\.0\.0\.1|localhost):8080"
#: The programs that examples pipe from and into.
SHELL = """set -o pipefail
arecord() {
    ffmpeg -v error -i "$SAMPLE" -ar 16000 -f "$([[ $* == *raw* ]] && echo s16le || echo wav)" -
}
llm() { echo "Once upon a time."; }
aplay() { cat >/dev/null; }
"""
#: The names that an example may take for granted.
PYTHON = """
import base64, os, subprocess
import numpy as np
from openai import OpenAI

paths = [os.environ["SAMPLE"]] * 2
convert = ["ffmpeg", "-v", "error", "-i", paths[0], "-ar", "24000", "-f", "s16le", "-"]
pcm = subprocess.check_output(convert)
samples = np.frombuffer(pcm, "<i2") / np.float32(2**15)
pcm += bytes(96000)
tokens, microphone, play = ["Hello ", "there."], np.array_split(samples, 9), len
"""
RUST = """
#![allow(unused)]
use voxlet::*;
fn play(block: &[f32]) {}
fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::load("gpa-v1.5", &Config::default())?;
    let (microphone, tokens) = ([[0.0_f32; 1600]; 2], ["Hello ", "there."]);
    EXAMPLES
    Ok(())
}
"""


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture(scope="module", autouse=True)
def home(voxlet, sample, installed_home, tmp_path_factory):
    """Is offline, with what the usual home has installed."""
    home = tmp_path_factory.mktemp("home")
    for folder in ("runtime", "detector"):
        (home / folder).symlink_to(installed_home / folder)
    provide_models(home / "hub")
    shutil.copytree(speaker_models.folder(), home / "diarizer/pyannote-campplus")
    variables = {
        "VOXLET_HOME": home,
        "VOXLET_OFFLINE": "true",
        "VOXLET_LISTEN": 0,
        "SAMPLE": sample,
    }
    variables |= {"HF_HUB_CACHE": home / "hub", "CUDA_VISIBLE_DEVICES": "", "no_proxy": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        patch.setenv("PATH", str(Path(voxlet.path).parent), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(WHEEL), prepend=os.pathsep)
        patch.syspath_prepend(WHEEL)
        yield


@pytest.fixture(scope="module")
def server(home, tmp_path_factory):
    models = ("whisper-base", "piper-ljspeech", "gpa-v1.5")
    with Server(tmp_path_factory.mktemp("server"), *models, diarizer="hub") as server:
        yield server


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where a page's examples run."""
    for name in ("configs", "tests/data"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.setenv("VOXLET_VOICES_DIR", str(tmp_path / "voices"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def names_another_address(code):
    return re.search(r"\w://|--address", re.sub(rf"\w+://{USUAL_ADDRESS}", "", code))


def aimed(code, server):
    return re.sub(USUAL_ADDRESS, f"127.0.0.1:{server.port}", code)


def commands(page):
    for code in blocks(page, "sh"):
        for line in code.replace("\\\n", " ").splitlines():
            line = re.sub(r"(^| +)# .*", "", line)
            line = re.sub(r"^cargo run .*?-- ", "voxlet ", line)
            for pattern, smaller in SCALED_DOWN.items():
                line = re.sub(pattern, smaller, line)
            if re.search(r"(^|\| )(\w+=\S+ )*((\w+/)?voxlet|curl) ", line):
                yield line


def run_until_ready(line):
    """The exit code, and all that was printed. A server is stopped once it is ready."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["bash", "-c", SHELL + line]
    with subprocess.Popen(command, errors="replace", start_new_session=True, **streams) as process:
        printed = []
        for message in process.stdout:
            printed.append(message)
            if "Ready at" in message:
                os.killpg(process.pid, signal.SIGKILL)
                return 0, printed
        return process.wait(), printed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.stem
)
def test_commands(page, folder, server):
    for line in commands(page):
        if re.search(r"(?<!-X) [A-Z]{3,}( |$)", line) or names_another_address(line):
            if "curl " in line or " COMMAND " in line:
                continue
            # Arguments are parsed in order, so help comes only if those before it are valid.
            line += " --help"
        provide_files(line, folder)
        code, printed = run_until_ready(aimed(line, server).replace("curl ", "curl --fail "))
        # `doctor` gives its reasons in its report.
        reason = "".join(printed if " doctor " in line else printed[-1:])
        assert code == 0 or "no NVIDIA driver" in reason, f"{line}\n{''.join(printed)}"


@pages_with("yaml")
def test_configs(page, voxlet, folder):
    for code in blocks(page, "yaml"):
        if code not in named_files().values():
            (folder / "config.yaml").write_text(code)
            voxlet("voices", "list", "--config", "config.yaml")


def can_run(code):
    nodes = list(ast.walk(ast.parse(code)))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    packages = {name.partition(".")[0] for name in imported}
    is_local = not names_another_address(code) and not re.search(r"\bray\b", code)
    return is_local and all(map(importlib.util.find_spec, packages))


@pages_with("python")
def test_python(page, folder, server, monkeypatch):
    code = "\n".join(filter(can_run, blocks(page, "python")))
    if not code:
        pytest.skip("it needs packages that the tests don't install")
    provide_files(code, folder)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    # A live session has no end but its first result.
    ending = "print = lambda *result: exit()\n" if "realtime.connect" in code else ""
    subprocess.run(
        [sys.executable, "-c", PYTHON + ending + aimed(code, server)], check=True, timeout=600
    )


def test_rust(voxlet, folder):
    code = "".join(f"{{\n{code}}}\n" for page in PAGES for code in blocks(page, "rust"))
    provide_files(code, folder)
    built = Path(voxlet.path).parent
    library = ["--extern", f"voxlet={built / 'libvoxlet.rlib'}", "-L", built / "deps"]
    program = RUST.replace("EXAMPLES", code).encode()
    subprocess.run(
        ["rustc", "--edition=2024", "-o", "examples", *library, "-"], input=program, check=True
    )
    subprocess.run([folder / "examples"], check=True, timeout=600)
