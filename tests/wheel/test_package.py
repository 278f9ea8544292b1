import ast
import re
from importlib import metadata
from pathlib import Path

import pytest
import voxlet

ROOT = Path(__file__).parents[2]
PACKAGE = Path(voxlet.__file__).parent


def test_the_stubs_fit_the_module(python, tmp_path):
    assert (PACKAGE / "py.typed").exists()
    python("-m", "mypy.stubtest", "voxlet._native", cwd=tmp_path)


def test_the_stubs_list_the_options_that_the_module_takes(whisper):
    stubs = ast.parse((PACKAGE / "_native.pyi").read_text())
    classes = {node.name: node for node in stubs.body if isinstance(node, ast.ClassDef)}

    def keys(name):
        bases = [base.id for base in classes[name].bases if base.id in classes]
        return {field.target.id for field in classes[name].body}.union(*map(keys, bases))

    for name, method, arguments in [
        ("_TranscribeOptions", whisper.transcribe, [b""]),
        ("_LiveOptions", whisper.transcribe_live, [16000]),
        ("_SpeakOptions", whisper.speak, [""]),
    ]:
        with pytest.raises(TypeError, match="unknown option") as refusal:
            method(*arguments, unheard_of=1)
        assert set(re.search(r"valid: (.*)\)", str(refusal.value))[1].split(", ")) == keys(name)


def test_the_wheel_needs_the_exporters_packages_and_the_runtimes_that_voxlet_installs():
    def plain(requirement):
        return requirement.replace(" ", "").replace("_", "-")

    required = [plain(requirement) for requirement in metadata.requires("voxlet")]
    exporters = map(plain, (ROOT / "export/requirements.txt").read_text().splitlines())
    assert {it for it in required if ";" not in it} == {*exporters, "pip"}
    pins = (ROOT / "src/store/install/runtime/pins.rs").read_text()
    pinned = re.findall(r'"onnxruntime-gpu",\s+version: "(.*?)"', pins)
    assert re.findall(r"onnxruntime-gpu\S*?==([\d.]+)", " ".join(required)) == pinned != []


def test_the_command_gives_its_version_and_its_failures(command):
    assert command("--version").stdout == f"voxlet {voxlet.__version__}\n"
    assert voxlet.__version__ == metadata.version("voxlet")
    assert command("transcribe", "absent.wav", status=1).stderr.startswith("error: absent.wav")
