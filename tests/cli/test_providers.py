"""TensorRT's plan, a plugin provider, `doctor --check`, and a copy for a machine with nothing."""

import json
import os
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

from voxlet_export import checksums

CONFIGS = Path(__file__).parents[2] / "configs"
FOX = "quick brown fox"


@pytest.fixture
def webgpu(monkeypatch, tmp_path):
    """Microsoft's plugin, on the software Vulkan driver that comes with Chromium."""
    import onnxruntime_ep_webgpu

    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    # It lies beside the browser, which the command on the PATH is, or starts from a `lib` folder.
    command, name = Path(shutil.which("chromium")).resolve(), "vk_swiftshader_icd.json"
    drivers = [*command.parent.glob(name), *command.parents[1].glob(f"lib*/chromium*/{name}")]
    assert drivers, f"{command} came without {name}"
    monkeypatch.setenv("VK_ICD_FILENAMES", str(drivers[0]))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    return onnxruntime_ep_webgpu.get_library_path()


def check(voxlet, *flags):
    """The findings, with the graphs by name."""
    code, output, messages = voxlet.run("doctor", "--check", "--json", *flags)
    found = json.loads(output)["check"]
    assert code == (found["verdict"] == "fail"), messages
    return found | {"graphs": {graph["name"]: graph for graph in found["graphs"]}}


def test_one_line_plans_for_tensorrt_and_quantized_graphs_stay_on_cuda(voxlet, shared):
    def providers(model, *flags):
        flags = ("--config", CONFIGS / "t4-tensorrt.yaml", "--assume-gpu", "t4", *flags)
        plan = json.loads(voxlet("plan", "--json", "-m", shared / "conformance" / model, *flags))
        return {name: placement["provider"] for name, placement in plan["placements"].items()}

    assert providers("gpa-v1.5/checkpoint", "--placement", "decoder=cuda") == {
        **dict.fromkeys(["encoder", "text_head", "speech_head", "detokenizer"], "tensorrt"),
        **{"decoder": "cuda", "speaker": "cpu"},
    }
    assert providers("fish-s2/checkpoint", "--quantize", "int8") == {
        **dict.fromkeys(["codec_features", "codec_decoder"], "tensorrt"),
        **{"decoder": "cuda", "frame": "cuda", "codec_quantizer": "cuda"},
    }


def test_a_plugin_runs_gpas_encoder(voxlet, shared, webgpu, tmp_path):
    config = tmp_path / "webgpu.yaml"
    config.write_text(
        f"provider: cpu\nquantize: none\nplacement: {{encoder: plugin}}\nplugin: {webgpu}\n"
        "plugin_options:\n  preferredLayout: NCHW\n"
    )
    found = check(voxlet, "-m", shared / "conformance/gpa-v1.5/checkpoint", "--config", config)
    assert found["verdict"] == "pass"
    encoder, decoder = found["graphs"]["encoder"], found["graphs"]["decoder"]
    assert encoder["nodes"]["WebGpuExecutionProvider"] > 100 and 0 < encoder["error"] < 1e-4
    assert list(decoder["nodes"]) == ["CPUExecutionProvider"]


def test_openvino_runs_whispers_encoder_where_it_offers_the_cpu(voxlet, sample):
    import onnxruntime_ep_openvino

    flags = ("-m", "whisper-tiny", "--provider", "cpu", "--placement", "encoder=plugin")
    flags += ("--plugin", onnxruntime_ep_openvino.get_library_path())
    if "GenuineIntel" not in Path("/proc/cpuinfo").read_text():
        assert "finds no hardware" in voxlet.fails("transcribe", sample, *flags)
        pytest.skip("Intel's plugin offers only Intel's processors")
    assert FOX in voxlet("transcribe", sample, *flags)
    found = check(voxlet, *flags)
    assert found["verdict"] == "pass"
    assert any("OpenVINO" in provider for provider in found["graphs"]["encoder"]["nodes"])


def test_a_plugin_that_cannot_run_is_an_error_or_a_fallback_that_is_told(
    voxlet, sample, webgpu, random_whisper
):
    command = ("transcribe", sample, "-m", random_whisper, "--max-new-tokens", 2, "--provider")
    assert "set `plugin`" in voxlet.fails(*command, "plugin")
    assert "doesn't load" in voxlet.fails(*command, "plugin", "--plugin", sample)
    code, _, messages = voxlet.run(*command, "plugin,cpu", "--plugin", sample)
    assert code == 0 and "fell back from plugin" in messages

    command += ("cpu", "--plugin", webgpu, "--placement")
    bad_option = {"VOXLET_PLUGIN_OPTIONS": "preferredLayout=sideways"}
    assert "sideways" in voxlet.fails(*command, "head=plugin", env=bad_option)
    code, _, messages = voxlet.run(*command, "decoder=plugin", env=bad_option)
    assert code == 0 and "Graph decoder runs on cpu instead of plugin" in messages


def test_a_list_lets_every_graph_fall_back_and_the_plan_and_the_check_say_so(
    voxlet, webgpu, random_whisper, monkeypatch
):
    monkeypatch.setenv("VOXLET_PLUGIN_OPTIONS", "preferredLayout=sideways")
    flags = ("-m", random_whisper, "--provider", "plugin,cpu", "--plugin", webgpu)
    found = check(voxlet, *flags)
    assert found["verdict"] == "fail" and len(found["problems"]) == 3
    assert all("runs on cpu instead of plugin" in problem for problem in found["problems"])
    bench = json.loads(voxlet("bench", "--json", "--tokens", 2, "--runs", 1, *flags))
    for plan in (found["plan"], bench["plan"]):
        placed = {(it["provider"], it["variant"]) for it in plan["placements"].values()}
        assert (plan["provider"], placed) == ("cpu", {("cpu", "cpu-fp32-none-fused")})


def test_a_plugin_that_takes_no_node_is_not_the_provider(
    voxlet, sample, webgpu, random_whisper, tmp_path
):
    flags = ("--provider", "cpu", "--placement", "head=plugin", "--plugin", webgpu)
    voxlet("export", "-m", random_whisper, "--out", tmp_path / "b", *flags)
    head = onnx.load(tmp_path / "b/head.cpu-fp32-none-standard.onnx", load_external_data=False)
    left = {
        "VOXLET_PLUGIN_OPTIONS": "forceCpuNodeNames=" + "\n".join(n.name for n in head.graph.node)
    }
    messages = voxlet.fails("transcribe", sample, "-m", tmp_path / "b", *flags, env=left)
    assert "takes none of its nodes" in messages


def test_the_check_fails_where_the_first_provider_cannot_run(voxlet, random_whisper):
    found = check(voxlet, "-m", random_whisper, "--provider", "plugin,cpu")
    assert found["verdict"] == "fail" and "fell back from plugin" in found["problems"][0]


@pytest.mark.slow
@pytest.mark.parametrize("kit", ["gpa-v1.5", "fish-s2"])
def test_the_standard_form_in_fp16_follows_fp32(voxlet, shared, kit):
    flags = ("--provider", "cpu", "--standard-ops", "--dtype", "fp16")
    found = check(voxlet, "-m", shared / "conformance" / kit / "checkpoint", *flags)
    assert found["verdict"] == "pass", found
    assert all(
        graph["error"] is not None or graph["agreement"] for graph in found["graphs"].values()
    )
    assert found["graphs"]["decoder"]["error"] > 0


@pytest.mark.parametrize(
    ("flags", "reference", "limit"),
    [
        (("--quantize", "int4"), "dequantized_weights", 0.03),
        (("--quantize", "none", "--standard-ops", "--dtype", "fp16"), "widened_weights", 0.003),
    ],
)
def test_a_bundle_is_checked_without_its_checkpoint(
    voxlet, random_whisper, tmp_path, flags, reference, limit
):
    checkpoint = shutil.copytree(random_whisper, tmp_path / "checkpoint")
    voxlet("export", "-m", checkpoint, "--out", tmp_path / "b", "--provider", "cpu", *flags)
    shutil.rmtree(checkpoint)
    found = check(voxlet, "-m", tmp_path / "b", "--provider", "cpu", "--slots", 2, *flags)
    assert (found["verdict"], found["reference"]) == ("pass", reference)
    assert all(0 < found["graphs"][name]["error"] < limit for name in ("decoder", "head"))


def test_the_check_prints_markdown_and_fails_on_an_overflow(voxlet, random_whisper, tmp_path):
    broken = shutil.copytree(random_whisper, tmp_path / "broken")
    tensors = load_file(broken / "model.safetensors")
    tensors["model.decoder.layer_norm.weight"][:] = 6e4
    save_file(tensors, broken / "model.safetensors")
    command = ("doctor", "--check", "-m", broken, "--provider", "cpu", "--standard-ops")
    report = voxlet(*command)
    assert "| decoder | cpu | CPU: " in report and "**Verdict: PASS**" in report
    assert "- Compared with: the model's fp32 graphs" in report
    code, report, _ = voxlet.run(*command, "--dtype", "fp16")
    assert code == 1 and b"**Verdict: FAIL**" in report and b"NaN or infinite" in report


def test_the_check_names_a_graph_that_computes_something_else(voxlet, random_whisper, tmp_path):
    flags = ("--provider", "cpu", "--quantize", "none")
    voxlet("export", "-m", random_whisper, "--out", tmp_path / "b", *flags, "--standard-ops")
    found = check(voxlet, "-m", tmp_path / "b", *flags, "--standard-ops")
    assert found["verdict"] == "incomplete" and "fp32" in found["gaps"][0]
    voxlet("export", "-m", random_whisper, "--out", tmp_path / "b", *flags)

    file = tmp_path / "b/head.cpu-fp32-none-standard.onnx"
    whole = file.read_bytes()

    def problems_with(op, *operands, **attributes):
        """Puts a node after the head's logits."""
        model = onnx.load_from_string(whole)
        next(node for node in model.graph.node if node.output == ["logits"]).output[0] = "right"
        model.graph.initializer.extend(onnx.numpy_helper.from_array(it, "by") for it in operands)
        inputs = ["right", *["by"] * len(operands)]
        model.graph.node.append(onnx.helper.make_node(op, inputs, ["logits"], **attributes))
        file.write_bytes(content := model.SerializeToString())
        manifest = json.loads((tmp_path / "b/manifest.json").read_text())
        manifest["files"][file.name] = {"bytes": len(content), "crc32": zlib.crc32(content)}
        (tmp_path / "b/manifest.json").write_bytes(checksums.sealed(manifest))
        return " ".join(check(voxlet, "-m", tmp_path / "b", *flags, "--standard-ops")["problems"])

    # Each is beyond the widest limit of any precision, which is 0.25.
    assert "head is 1.000 from" in problems_with("Mul", np.float32(0))
    assert "head is 0.500 from" in problems_with("Mul", np.float32(0.5))
    tokens = json.loads((random_whisper / "config.json").read_text())["vocab_size"]
    shifted = problems_with("Gather", np.arange(tokens) - 1, axis=-1)
    assert "head is 1." in shifted and "head chooses other tokens" in shifted


@pytest.mark.slow
def test_a_copy_runs_with_no_network_and_no_python_and_damage_is_caught(voxlet, sample, tmp_path):
    flags = ("--assume-gpu", "t4", "--runtime", "cpu", "--out", tmp_path / "made")
    voxlet("export", "-m", "whisper-tiny", *flags)
    copy = (tmp_path / "made").rename(tmp_path / "copy")
    variants = json.loads((copy / "manifest.json").read_text())["variants"]
    assert {"gpu-fp16-none-fused", "gpu-fp16-none-standard"} <= set(variants)

    notices = (copy / "voxlet-NOTICES").read_text()
    assert "symphonia-core" in notices and "Mozilla Public License Version 2.0" in notices
    assert "Apache License" in (copy / "voxlet-LICENSE").read_text()
    assert "MIT License" in (copy / "silero-vad-LICENSE").read_text()
    runtimes = {file.name for file in copy.glob("runtime/*/licences/**/*")}
    assert {"LICENSE", "ThirdPartyNotices.txt"} <= runtimes

    # A new network namespace has only a loopback, and that is down.
    isolate = [shutil.which("unshare"), "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*isolate, "true"]).returncode:
        (pytest.fail if "CI" in os.environ else pytest.skip)("no network namespace can be made")

    def transcribe():
        command = [copy / "voxlet", "transcribe", sample, "-m", copy, "--provider", "cpu"]
        bare = {"PATH": "", "HOME": tmp_path / "home"}
        return subprocess.run([*isolate, *command], env=bare, capture_output=True, text=True)

    first = transcribe()
    assert FOX in first.stdout and not first.stderr
    for pattern in ("decoder.*.weights", "runtime/*/libonnxruntime.so.*"):
        file = next(copy.glob(pattern))
        content = np.memmap(file, mode="r+")
        content[1000] ^= 1
        content.flush()
        assert f"{file.name} is damaged" in transcribe().stderr
        content[1000] ^= 1
        del content
    assert transcribe().stdout == first.stdout

    for pattern in ("runtime/*/checksums.json", "runtime/*/libonnxruntime.so.*"):
        file = next(copy.glob(pattern))
        file.unlink()
        refused = transcribe()
        assert refused.returncode == 1 and str(file) in refused.stderr
        voxlet("export", "-m", "whisper-tiny", *flags[:-1], copy)
    assert transcribe().stdout == first.stdout
