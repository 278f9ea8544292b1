"""Damaged bundles and libraries are repaired, or are an error that names the remedy."""

import copy
import functools
import json
import shutil
import zlib

import numpy as np
import onnx
import pytest

from voxlet_export import checksums

STORED = ("random/whisper", "--offline")
DAMAGES = ["cut", "start", "middle", "end"]


def damage(file, how):
    """Cuts or removes the file, or zeroes a twentieth of it in place."""
    size = file.stat().st_size
    if how == "removed":
        return file.unlink()
    with file.open("r+b") as opened:
        if how == "cut":
            return opened.truncate(size // 2)
        opened.seek({"start": 0, "middle": size // 2, "end": size - size // 20}[how])
        opened.write(bytes(size // 20))


class Home:
    """Transcribes the sample with `folder` as voxlet's home."""

    def __init__(self, voxlet, sample, folder):
        self.folder = folder
        unset = dict.fromkeys(["ORT_DYLIB_PATH", "HF_HOME", "HF_HUB_CACHE"])
        self.env = unset | {"VOXLET_HOME": folder, "VOXLET_PROVIDER": "cpu"}
        self._voxlet, self._sample = voxlet, sample

    @functools.cached_property
    def library(self):
        return next(self.folder.glob("runtime/*/libonnxruntime.so.*"))

    def transcribe(self, model, *flags, **env):
        flags = ("-m", model, "--temperature", 1, "--seed", 1, "--max-new-tokens", 12, *flags)
        return self._voxlet.run("transcribe", self._sample, *flags, env=self.env | env)

    def refusal(self, *arguments, **env):
        code, output, messages = self.transcribe(*arguments, **env)
        assert (code, output) == (1, b""), messages
        return messages


@pytest.fixture(scope="module")
def clean_home(voxlet, sample, random_whisper, release, tmp_path_factory):
    """With a random checkpoint as the download of `random/whisper`, and its stored bundle."""
    home = Home(voxlet, sample, tmp_path_factory.mktemp("home"))
    repository = home.folder / "hub/models--random--whisper"
    shutil.copytree(random_whisper, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    # This run installs the runtime.
    assert home.transcribe(release / "whisper")[0] == 0
    code, home.transcript, messages = home.transcribe(*STORED)
    assert code == 0 and home.transcript.strip(), messages
    return home


@pytest.fixture
def home(clean_home, tmp_path):
    """A copy that has run once, so that its files are noted as whole."""
    home = copy.copy(clean_home)
    home.folder = shutil.copytree(clean_home.folder, tmp_path / "home")
    home.env = home.env | {"VOXLET_HOME": home.folder}
    assert home.transcribe(*STORED)[:2] == (0, home.transcript)
    yield home
    shutil.rmtree(home.folder)


@pytest.mark.parametrize(
    "pattern, how",
    [
        ("decoder.*.weights", "middle"),
        ("encoder.*.onnx", "cut"),
        ("tokens.table", "start"),
        ("tokenizer.json", "removed"),
        ("manifest.json", "end"),
    ],
)
def test_a_stored_bundle_is_repaired(home, pattern, how):
    file = next(home.folder.glob(f"bundles/*/{pattern}"))
    whole = file.read_bytes()
    damage(file, how)
    code, output, messages = home.transcribe(*STORED)
    assert (code, output) == (0, home.transcript) and file.name in messages
    assert file.read_bytes() == whole


@pytest.mark.parametrize("how", ["middle", "cut"])
@pytest.mark.parametrize("obstacle", ["checkpoint", "python", "home"])
def test_a_stored_bundle_that_cannot_be_repaired_is_named_and_kept(home, how, obstacle):
    file = next(home.folder.glob("bundles/*/decoder.*.weights"))
    damage(file, how)
    if obstacle == "checkpoint":
        shutil.rmtree(home.folder / "hub")
    if obstacle == "home":
        # Permissions don't stop root, but a folder in the place of the lock file does.
        lock = next(home.folder.glob("bundles/.whisper*.lock"))
        lock.unlink()
        lock.mkdir()
    env = {"VOXLET_PYTHON": None} if obstacle == "python" else {}
    messages = home.refusal(*STORED, **env)
    assert str(file) in messages and "voxlet export -m random/whisper" in messages
    assert file.exists()


@pytest.mark.parametrize("how", [*DAMAGES, "removed"])
@pytest.mark.parametrize("by_the_release", [False, True])
def test_a_damaged_runtime_is_named_offline_and_by_doctor(voxlet, home, how, by_the_release):
    if by_the_release:
        home.library.with_name("installed.json").unlink()
        assert home.transcribe(*STORED)[0] == 0
    damage(home.library, how)
    for messages in [
        home.refusal(*STORED),
        voxlet("doctor", env=home.env),
        voxlet.run("doctor", "--check", "-m", *STORED, env=home.env)[1].decode(),
    ]:
        assert str(home.library) in messages and "installs ONNX Runtime" in messages


def test_a_damaged_runtime_is_installed_again(home, release):
    provider = home.library.with_name("libonnxruntime_providers_shared.so")
    whole = provider.read_bytes()
    damage(provider, "start")
    assert str(provider) in home.refusal(release / "whisper", PATH="", VOXLET_PYTHON=None)
    assert home.library.exists()

    code, _, messages = home.transcribe(release / "whisper")
    assert code == 0 and f"{provider} is damaged" in messages
    assert provider.read_bytes() == whole and provider.with_name("installed.json").exists()


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("is_published", [False, True])
def test_a_damaged_library_of_the_users_is_named(voxlet, home, how, is_published, tmp_path):
    library = tmp_path / "libonnxruntime.so"
    library.write_bytes(home.library.read_bytes() + b"\0" * (not is_published))
    assert home.transcribe(*STORED, ORT_DYLIB_PATH=library)[:2] == (0, home.transcript)
    damage(library, how)
    for messages in [
        home.refusal(*STORED, ORT_DYLIB_PATH=library),
        voxlet("doctor", env=home.env | {"ORT_DYLIB_PATH": library}),
    ]:
        assert f"{library} is damaged" in messages and "unset ORT_DYLIB_PATH" in messages


def reseal(bundle):
    """Makes the checksums agree with the files, as if the exporter had written them."""
    manifest = json.loads((bundle / "manifest.json").read_text())
    for name in manifest["files"]:
        content = (bundle / name).read_bytes()
        manifest["files"][name] = {"bytes": len(content), "crc32": zlib.crc32(content)}
    (bundle / "manifest.json").write_bytes(checksums.sealed(manifest))


@pytest.mark.parametrize(
    "family, graph, tensor, value",
    [
        ("fish", "decoder", "norm.weight", np.nan),
        ("gpa", "speech_head", ".scales", np.inf),
        ("whisper", "encoder", ".bias", -np.inf),
    ],
)
def test_a_releases_bundle_with_a_nan_is_refused(
    voxlet, release, tmp_path, family, graph, tensor, value
):
    bundle = shutil.copytree(release / family, tmp_path / family)
    model = onnx.load(bundle / f"{graph}.cpu-fp32-int8-fused.onnx", load_external_data=False)
    weight = next(it for it in model.graph.initializer if it.name.endswith(tensor))
    place = {entry.key: entry.value for entry in weight.external_data}
    with (bundle / place["location"]).open("r+b") as file:
        file.seek(int(place["offset"]) + int(place["length"]) - 4)
        file.write(np.float32(value).tobytes())
    reseal(bundle)
    command = ("bench", "-m", bundle, "--provider", "cpu", "--tokens", 1)
    for _ in range(2):
        assert f"tensor {weight.name} of the bundle" in voxlet.fails(*command)


def test_so_is_one_with_a_nan_in_a_table_or_in_a_piper_voice(voxlet, release, tmp_path):
    bundles = {name: shutil.copytree(release / name, tmp_path / name) for name in ("gpa", "piper")}
    table = bundles["gpa"] / "tokens.table"
    table.write_bytes(table.read_bytes()[:-2] + b"\xff\xff")
    voice = onnx.load(bundles["piper"] / "voice.onnx")
    gain = next(weight for weight in voice.graph.initializer if weight.name == "gain")
    gain.CopyFrom(onnx.numpy_helper.from_array(np.float32([[[np.nan]]]), "gain"))
    onnx.save(voice, bundles["piper"] / "voice.onnx")

    for name, culprit in [("gpa", "the tokens table"), ("piper", "tensor gain")]:
        reseal(bundles[name])
        messages = voxlet.fails("speak", "a", "-m", bundles[name], "-o", tmp_path / "a.wav")
        assert culprit in messages and "export it to a new folder" in messages
