"""NaN and infinity in a checkpoint are refused at export, with the tensor's name."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import toy_voice

from voxlet_export import finite, pth, safetensors
from voxlet_export.__main__ import main
from voxlet_export.variant import DTYPES

WHISPER, GPA_CODEC = "whisper/model.safetensors", "gpa/spark_tokenizer_model/model.safetensors"


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_every_16_bit_value_is_judged_rightly(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(DTYPES[dtype])
    with np.errstate(invalid="ignore"):
        is_finite = np.isfinite(values.astype(np.float32))
    assert finite.all_finite(values[is_finite])
    assert not any(finite.all_finite(np.array(value)) for value in values[~is_finite])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wider_values_must_be_finite_in_fp32(dtype):
    largest = np.finfo(np.float32).max
    assert finite.all_finite(np.array([largest, -largest, -0.0, 1e-45], dtype))
    for value in (np.nan, -np.nan, np.inf, -np.inf):
        assert not finite.all_finite(np.array([[1, value], [-1, 2]], dtype).T)
    assert not finite.all_finite(np.float64([1e39]))


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    for family in ("whisper", "gpa", "fish"):
        assert main(["random", family, "--out", str(folder / family)]) == 0
    return folder


def plant(file, ending, value, where=-1):
    """Puts the value into the first tensor whose name ends so, and gives that name."""
    form = pth if file.suffix == ".pth" else safetensors
    tensors = {name: (tensor, tensor.read()) for name, tensor in form.read(file).items()}
    name = next(name for name in tensors if name.endswith(ending))
    tensors[name][1].reshape(-1)[where] = value
    form.write(file, [replace(tensor, read=values.copy) for tensor, values in tensors.values()])
    return name


def refusal(checkpoint, variant, tmp_path, capfd):
    out = tmp_path / "bundles/out"
    assert main(["export", str(checkpoint), "--out", str(out), "--variant", variant]) == 2
    assert not list(out.parent.iterdir())
    return capfd.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    "file, ending, value, variant",
    [
        (WHISPER, "layer_norm.weight", np.nan, "cpu-fp32-int8-fused"),
        (WHISPER, "k_proj.weight", np.inf, "gpu-fp16-int4-math"),
        (WHISPER, "decoder.embed_positions.weight", np.nan, "gpu-fp16-none-standard"),
        ("gpa/model.safetensors", "up_proj.weight", -np.inf, "gpu-bf16-int8-fused"),
        # The graph divides by its square root, which would hide it.
        (GPA_CODEC, "running_var", np.inf, "cpu-fp32-none-fused"),
        ("fish/model.safetensors", "codebook_embeddings.weight", np.nan, "cpu-fp32-int4-fused"),
        ("fish/codec.pth", "alpha", np.nan, "cpu-fp32-int8-fused"),
    ],
)
def test_the_tensor_is_named(checkpoints, tmp_path, capfd, file, ending, value, variant):
    family, _, inside = file.partition("/")
    checkpoint = shutil.copytree(checkpoints / family, tmp_path / family)
    name = plant(checkpoint / inside, ending, value)
    message = refusal(checkpoint, variant, tmp_path, capfd)
    assert f"tensor {name} in {inside} holds NaN or infinity" in message


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_nan_that_the_export_would_compute_is_refused(checkpoints, tmp_path, capfd):
    checkpoint = shutil.copytree(checkpoints / "gpa", tmp_path / "gpa")
    name = plant(tmp_path / GPA_CODEC, "running_var", -1)
    message = refusal(checkpoint, "cpu-fp32-none-fused", tmp_path, capfd)
    assert name.removesuffix("running_var") in message and "NaN" in message


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_a_piper_voices_weight_is_named(tmp_path, capfd, value):
    voice = toy_voice.write(tmp_path, graph=toy_voice.GRAPH.replace("0.001", value))
    assert "tensor gain in toy.onnx" in refusal(voice, "cpu-fp32-none-math", tmp_path, capfd)
