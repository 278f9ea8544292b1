"""First runs, bundles that travel, providers and plans."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

needs_no_gpu = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a GPU")


@pytest.mark.slow
def test_the_first_run_sets_up_and_the_second_needs_no_python(voxlet, sample, tmp_path):
    fresh = {"VOXLET_HOME": tmp_path, "VOXLET_PYTHON": None, "ORT_DYLIB_PATH": None}
    command = ("transcribe", sample, "-m", "whisper-tiny", "--provider", "cpu")
    assert "--offline" in voxlet.fails(*command, "--offline", env=fresh)

    code, first, messages = voxlet.run(*command, env=fresh)
    assert code == 0 and b"quick brown fox" in first
    assert "ONNX Runtime" in messages and "openai/whisper-tiny" in messages
    assert voxlet.run(*command, "--offline", env=fresh | {"PATH": ""}) == (0, first, "")

    library = next(tmp_path.glob("python/*/numpy/_core/_multiarray_umath*.so"))
    os.truncate(library, 100_000)
    messages = voxlet.fails(*command, "--quantize", "none", env=fresh)
    assert f"{library} is damaged" in messages and f"delete {library.parents[2]}" in messages

    assert "whisper-tiny" in voxlet("models", "list", env=fresh)
    voxlet("models", "remove", "whisper-tiny", env=fresh)
    assert "nothing is stored" in voxlet.fails("models", "remove", "whisper-tiny", env=fresh)


def test_a_bundle_for_a_t4_also_runs_on_the_cpu_without_python(voxlet, sample, tmp_path):
    voxlet("transcribe", sample, "-m", "whisper-tiny")
    voxlet("export", "-m", "whisper-tiny", "--assume-gpu", "t4", "--out", tmp_path / "made")
    bundle = (tmp_path / "made").rename(tmp_path / "moved")
    variants = json.loads((bundle / "manifest.json").read_text())["variants"]
    assert {"gpu-fp16-none-fused", "cpu-fp32-int8-fused"} <= set(variants)

    command = ("transcribe", sample, "-m", bundle, "--provider", "cpu", "--offline")
    assert "quick brown fox" in voxlet(*command, env={"PATH": "", "VOXLET_PYTHON": None})
    assert "voxlet export" in voxlet.fails(*command, "--quantize", "int4")


@needs_no_gpu
def test_a_provider_that_cannot_run_is_an_error_unless_a_list_allows_another(voxlet, sample):
    command = ("transcribe", sample, "-m", "whisper-tiny", "--provider")
    assert "install the driver" in voxlet.fails(*command, "cuda")
    code, output, messages = voxlet.run(*command, "cuda,cpu")
    assert code == 0 and b"quick brown fox" in output
    assert "Running on the CPU" in messages


@needs_no_gpu
def test_an_export_for_an_absent_gpu_says_how_to_name_it(voxlet, random_whisper):
    assert "--assume-gpu" in voxlet.fails("export", "-m", random_whisper, "--provider", "cuda")


def test_an_export_mends_the_stored_bundle(voxlet, random_whisper, tmp_path):
    command, home = ("export", "-m", random_whisper, "--provider", "cpu"), {"VOXLET_HOME": tmp_path}
    file = Path(voxlet(*command, env=home).strip(), "tokens.table")
    whole = file.read_bytes()
    file.write_bytes(whole[::-1])
    voxlet(*command, env=home)
    assert file.read_bytes() == whole


def test_flags_beat_variables_which_beat_the_file(voxlet, random_whisper, tmp_path):
    config = tmp_path / "box.yaml"
    config.write_bytes(b"\xef\xbb\xbfprovider: CUDA\r\nassume_gpu: t4\r\nmax_seq_len: 100\r\n")

    def plan(*flags, **env):
        command = ("plan", "--json", "-m", random_whisper, "--config", config, *flags)
        return json.loads(voxlet(*command, env=env))

    chosen = plan()
    assert [chosen[key] for key in ("provider", "dtype", "attention")] == [
        "cuda",
        "fp16",
        "efficient",
    ]
    assert chosen["kv_capacity"] == 100
    assert plan(VOXLET_MAX_SEQ_LEN=200)["kv_capacity"] == 200
    assert plan("--max-seq-len", 300, VOXLET_MAX_SEQ_LEN=200)["kv_capacity"] == 300
    assert plan("--device", "cpu", "--attn-impl", "eager")["attention"] == "math"
    assert plan("--device", "cuda:0", VOXLET_PROVIDER="cpu")["provider"] == "cuda"
    assert plan("--half", VOXLET_DTYPE="fp32")["dtype"] == "fp16"
    assert plan(VOXLET_PLACEMENT="head=tensorrt")["placements"]["head"]["provider"] == "tensorrt"


def test_variables_choose_the_home(voxlet, tmp_path):
    def home(**env):
        unset = {"VOXLET_HOME": None, "XDG_DATA_HOME": None}
        return json.loads(voxlet.run("doctor", "--json", env=unset | env)[1])["home"]

    assert home(VOXLET_HOME=tmp_path) == str(tmp_path)
    assert home(XDG_DATA_HOME=tmp_path) == f"{tmp_path}/voxlet"
    assert home(HOME=tmp_path) == f"{tmp_path}/.local/share/voxlet"


def test_empty_variables_count_as_unset_and_auto_is_no_key(voxlet):
    empty = {"VOXLET_CONFIG": "", "VOXLET_LOG_FORMAT": ""}
    assert "give a secret one" in voxlet.fails("serve", "--api-key", "auto", env=empty)


def test_a_servers_models_are_planned_together(voxlet, random_whisper, tmp_path):
    other = shutil.copytree(random_whisper, tmp_path / "other")
    file = tmp_path / "server.yaml"
    file.write_text(f"assume_gpu: t4\nserver:\n  models: [{random_whisper}, b={other}]\n")
    first, second = map(json.loads, voxlet("plan", "--json", "--config", file).splitlines())
    assert (first["model"], second["model"]) == (random_whisper.name, "other")
    assert first["slots"] == second["slots"] == 16
    (alone,) = voxlet("plan", "--json", "--config", file, "-m", other).splitlines()
    assert json.loads(alone)["slots"] == 1


def test_doctor_explains_an_assumed_gpu(voxlet):
    assert "fp16" in voxlet("doctor", "--assume-gpu", "t4")
    assert json.loads(voxlet("doctor", "--json", "--assume-gpu", "l4"))["plan"]["dtype"] == "bf16"
    assert "bf16" in voxlet.fails("doctor", "--assume-gpu", "t4", "--dtype", "bf16")


def test_what_does_not_fit_is_refused_before_loading(voxlet, sample, random_whisper):
    messages = voxlet.fails("transcribe", sample, "-m", random_whisper, "--memory-limit", "2MiB")
    assert "budget" in messages and "Exporting" not in messages


def test_nan_in_the_logits_is_an_error_with_a_remedy(voxlet, sample, random_whisper, tmp_path):
    broken = shutil.copytree(random_whisper, tmp_path / "broken")
    tensors = load_file(broken / "model.safetensors")
    # Finite weights, whose products are not.
    gains = "model.decoder.layer_norm.weight"
    tensors[gains] = np.full(tensors[gains].shape, 3e38, np.float32)
    save_file(tensors, broken / "model.safetensors")
    flags = ("-m", broken, "--provider", "cpu", "--quantize", "none")
    messages = voxlet.fails("transcribe", sample, *flags)
    assert "NaN" in messages and "weights may be damaged" in messages


def test_bench_counts_the_tokens_that_it_asks_for(voxlet, random_whisper):
    flags = ("--tokens", 12, "--streams", 2, "--runs", 2)
    report = json.loads(voxlet("bench", "--json", "-m", random_whisper, *flags))
    assert report["requests"] == 4
    assert report["tokens_per_second"] * report["seconds"] == pytest.approx(4 * 12)


def test_completions_know_the_flags(voxlet):
    assert "--assume-gpu" in voxlet("completions", "bash")
