"""Damaged bundles and libraries are repaired, or are an error that names the remedy."""

import copy
import functools
import shutil

import pytest

STORED = ("random/whisper", "--offline")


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
def clean_home(voxlet, sample, random_whisper, installed_home, tmp_path_factory):
    """With a random checkpoint as the download of `random/whisper`, and its stored bundle."""
    home = Home(voxlet, sample, tmp_path_factory.mktemp("home"))
    repository = home.folder / "hub/models--random--whisper"
    shutil.copytree(random_whisper, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    for folder in ("runtime", "detector"):
        shutil.copytree(installed_home / folder, home.folder / folder)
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


@pytest.mark.parametrize("how", ["cut", "start", "middle", "end", "removed"])
def test_a_damaged_runtime_is_named_offline_and_by_doctor(voxlet, home, how):
    damage(home.library, how)
    for messages in [
        home.refusal(*STORED),
        voxlet("doctor", env=home.env),
        voxlet.run("doctor", "--check", "-m", *STORED, env=home.env)[1].decode(),
    ]:
        assert str(home.library) in messages and "installs ONNX Runtime" in messages


@pytest.mark.slow
def test_a_damaged_runtime_is_installed_again(home, release):
    provider = home.library.with_name("libonnxruntime_providers_shared.so")
    whole = provider.read_bytes()
    damage(provider, "start")
    assert str(provider) in home.refusal(release / "whisper", PATH="", VOXLET_PYTHON=None)
    assert home.library.exists()

    code, _, messages = home.transcribe(release / "whisper")
    assert code == 0 and f"{provider} is damaged" in messages
    assert provider.read_bytes() == whole and provider.with_name("installed.json").exists()


@pytest.mark.slow
def test_so_is_one_that_has_no_checksums(home, release):
    checksums = home.library.with_name("installed.json")
    checksums.unlink()
    assert "installs ONNX Runtime" in home.refusal(*STORED)
    assert home.transcribe(release / "whisper")[0] == 0 and checksums.exists()
