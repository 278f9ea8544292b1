"""The exporter by itself: checkpoints in, whole bundles or nothing out."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import onnx
import pytest
from safetensors.numpy import load_file, save_file

from voxlet_export import checksums, pth
from voxlet_export.__main__ import main
from voxlet_export.tensors import Tensor

PACKAGE_ROOT = Path(__file__).parents[2] / "export"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint") / "whisper"
    assert main(["random", "whisper", "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def checkpoint(original, tmp_path):
    return shutil.copytree(original, tmp_path / "checkpoint")


def start(checkpoint, out, variant="cpu-fp32-none-fused", prelude="", **options):
    code = f"{prelude}\nimport runpy; runpy.run_module('voxlet_export', run_name='__main__')"
    command = [sys.executable, "-c", code, "export", checkpoint, "--out", out, "--variant", variant]
    env = os.environ | {"PYTHONPATH": str(PACKAGE_ROOT)}
    return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True, **options)


def export(checkpoint, out, *variants):
    flags = [f"--variant={variant}" for variant in variants]
    return main(["export", str(checkpoint), "--out", str(out), *flags])


def whole_manifest(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    for name, listed in manifest["files"].items():
        assert zlib.crc32((bundle / name).read_bytes()) == listed["crc32"], name
    return manifest


def test_a_random_checkpoint_follows_its_seed(original, tmp_path):
    for seed, same in (("0", True), ("1", False)):
        main(["random", "whisper", "--seed", seed, "--out", str(tmp_path / seed)])
        files = (folder / "model.safetensors" for folder in (original, tmp_path / seed))
        assert (len({file.read_bytes() for file in files}) == 1) == same


@pytest.mark.parametrize(
    ("dtype", "element"), [("fp32", "FLOAT"), ("fp16", "FLOAT16"), ("bf16", "BFLOAT16")]
)
def test_the_cache_is_an_input_in_each_precision(original, tmp_path, dtype, element):
    variant = f"gpu-{dtype}-none-fused"
    assert export(original, tmp_path / "out", variant) == 0
    file = whole_manifest(tmp_path / "out")["variants"][variant]["decoder"]
    graph = onnx.load(tmp_path / "out" / file, load_external_data=False).graph
    inputs = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    assert inputs["key.0"] == inputs["context.value.1"] == getattr(onnx.TensorProto, element)


def test_attention_forms_share_their_weights(original, tmp_path):
    assert export(original, tmp_path / "out", "cpu-fp32-int8-fused", "cpu-fp32-int8-math") == 0
    assert len(list((tmp_path / "out").glob("decoder.*.weights"))) == 1


def test_shards_give_the_same_bundle(original, checkpoint, tmp_path):
    tensors = load_file(checkpoint / "model.safetensors")
    (checkpoint / "model.safetensors").unlink()
    places = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({k: v for k, v in tensors.items() if places[k] == shard}, checkpoint / shard)
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    assert export(original, tmp_path / "single") == export(checkpoint, tmp_path / "sharded") == 0
    single, sharded = (whole_manifest(tmp_path / name)["files"] for name in ("single", "sharded"))
    assert single == sharded


@pytest.mark.parametrize("shards", [["pytorch_model.bin"], ["part-1.bin", "part-2.bin"]])
def test_a_pickled_checkpoint_gives_the_same_bundle(original, checkpoint, tmp_path, shards):
    tensors = [Tensor.of(*item) for item in load_file(checkpoint / "model.safetensors").items()]
    (checkpoint / "model.safetensors").unlink()
    places = {tensor.name: shards[index % len(shards)] for index, tensor in enumerate(tensors)}
    for shard in shards:
        pth.write(checkpoint / shard, [each for each in tensors if places[each.name] == shard])
    if len(shards) > 1:
        (checkpoint / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))

    assert export(original, tmp_path / "safe") == export(checkpoint, tmp_path / "pickled") == 0
    safe, pickled = (whole_manifest(tmp_path / name)["files"] for name in ("safe", "pickled"))
    assert safe == pickled


@pytest.mark.parametrize("misshapen", [False, True])
def test_a_bad_tensor_is_named(checkpoint, tmp_path, capsys, misshapen):
    name = "model.decoder.layers.1.fc1.weight"
    tensors = load_file(checkpoint / "model.safetensors")
    removed = tensors.pop(name)
    save_file(
        tensors | ({name: removed[1:]} if misshapen else {}), checkpoint / "model.safetensors"
    )
    assert export(checkpoint, tmp_path / "out") == 2
    assert name in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [checkpoint]


@pytest.mark.parametrize("extending", [False, True])
def test_a_killed_export_leaves_what_was_there(original, tmp_path, extending):
    out = tmp_path / "out"
    if extending:
        export(original, out, "cpu-fp32-int8-fused")
    die_at_third_file = (
        "import os, itertools; files = itertools.count(1)\n"
        "os.fsync = lambda _: next(files) == 3 and os.kill(os.getpid(), 9)"
    )
    assert start(original, out, prelude=die_at_third_file).wait() == -signal.SIGKILL
    if extending:
        assert list(whole_manifest(out)["variants"]) == ["cpu-fp32-int8-fused"]
    else:
        assert not out.exists()

    assert export(original, out, "cpu-fp32-none-fused") == 0
    assert "cpu-fp32-none-fused" in whole_manifest(out)["variants"]
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    "pattern", ["decoder.*.weights", "head.*math.onnx", "tokens.table", "manifest.json"]
)
@pytest.mark.parametrize("cut", [False, True])
def test_exporting_again_mends_a_damaged_file(original, tmp_path, pattern, cut):
    out, variants = tmp_path / "out", ["cpu-fp32-int8-fused", "cpu-fp32-int8-math"]
    export(original, out, *variants)
    listed, file = whole_manifest(out), next(out.glob(pattern))
    content = bytearray(file.read_bytes())
    content[-20] ^= 1
    file.write_bytes(content[: len(content) // 2] if cut else content)
    # A whole manifest knows of the variants that aren't asked for again.
    assert export(original, out, *variants[: 2 if pattern == "manifest.json" else 1]) == 0
    assert whole_manifest(out) | {"crc32": ""} == listed | {"crc32": ""}


def test_another_tools_manifest_is_left_alone(original, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "an extension"}')
    (tmp_path / "detector.weights").write_text('{"name": "an extension"}')
    assert export(original, tmp_path) == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"name": "an extension"}'] * 2


def test_a_full_disk_leaves_nothing(original, tmp_path):
    def allow_a_megabyte():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    process = start(original, tmp_path / "out", preexec_fn=allow_a_megabyte)
    assert "error:" in process.communicate()[1] and process.returncode == 2
    assert list(tmp_path.iterdir()) == []


def test_two_exports_at_once_both_land(original, tmp_path):
    variants = {"cpu-fp32-none-fused", "cpu-fp32-int8-math"}
    processes = [start(original, tmp_path / "out", variant) for variant in variants]
    assert [process.wait() for process in processes] == [0, 0]
    assert set(whole_manifest(tmp_path / "out")["variants"]) == variants


@pytest.mark.parametrize(
    "removed, added, remedy",
    [
        ("*", {"config.json": {"lang_ids": []}, "model.bin": 0}, "Transformers checkpoint"),
        ("model.*", {"model.bin": 0, "vocabulary.json": []}, "Transformers checkpoint"),
        ("*", {"adapter_config.json": {"base_model_name_or_path": "a/b"}}, "adapter for a/b"),
        ("model.*", {"adapter_config.json": {}}, "merge_and_unload"),
        ("tokenizer.json", {}, "no tokenizer.json. A trainer often saves no tokenizer"),
    ],
)
def test_what_other_tools_save_gets_its_remedy(
    checkpoint, tmp_path, capsys, removed, added, remedy
):
    for file in checkpoint.glob(removed):
        file.unlink()
    for name, content in added.items():
        (checkpoint / name).write_text(json.dumps(content))
    assert export(checkpoint, tmp_path / "out") == 2
    assert remedy in capsys.readouterr().err


def test_a_bundle_of_other_graphs_is_replaced_only_by_a_whole_one(checkpoint, tmp_path):
    out, variants = tmp_path / "out", ["cpu-fp32-int8-fused", "gpu-fp16-none-standard/head"]
    export(checkpoint, out, *variants)
    current = whole_manifest(out)
    (out / "notes.txt").write_text("the user's")
    (out / "retired.weights").write_bytes(b"")
    files = current["files"] | {"retired.weights": {"bytes": 0, "crc32": 0}}
    outdated = checksums.sealed(current | {"graph_version": "0-other", "files": files})
    (out / "manifest.json").write_bytes(outdated)

    assert export(checkpoint, out, "cpu-fp32-int8-fused/no-such-graph") == 2
    assert (out / "manifest.json").read_bytes() == outdated and whole_manifest(out)
    assert export(checkpoint, out, variants[0]) == 0
    assert whole_manifest(out) == current
    assert {file.name for file in out.iterdir()} == {
        *current["files"],
        "manifest.json",
        "notes.txt",
    }
