"""The TensorRT path, as far as a card without TensorRT can check it, and `doctor --check`."""

import json
import os
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT

SAMPLE = ROOT / "tests/data/sample.flac"


def _run(h, *arguments):
    """Unlike `h.voxlet`, this may fail or warn."""
    return subprocess.run(**h.command(*arguments), capture_output=True, text=True)


def overflowing_copy(checkpoint, folder):
    """A Whisper whose weights all fit fp16, but whose decoder gives values that do not."""
    shutil.rmtree(folder, ignore_errors=True)
    file = shutil.copytree(checkpoint, folder) / "model.safetensors"
    content = bytearray(file.read_bytes())
    (length,) = struct.unpack_from("<Q", content)
    entry = json.loads(content[8 : 8 + length])["model.decoder.layer_norm.weight"]
    start, end = (8 + length + offset for offset in entry["data_offsets"])
    value = {"F32": struct.pack("<f", 6e4), "F16": struct.pack("<e", 6e4)}[entry["dtype"]]
    content[start:end] = value * entry["shape"][0]
    file.write_bytes(content)
    return folder


def _check(h, model, *flags):
    done = _run(h, "doctor", "--check", "--json", "-m", model, *flags)
    if not done.stdout:
        raise RuntimeError(done.stderr[-1500:])
    return done.returncode, json.loads(done.stdout)["check"]


def _check_passes(h, model, *flags):
    code, found = _check(h, model, *flags)
    graphs = "; ".join(
        f"{graph['name']} {graph['nodes']} {graph['error'] or graph['agreement'] or 0:.2g}"
        for graph in found["graphs"]
    ).replace("ExecutionProvider", "")
    whole = all(len(graph["nodes"]) == 1 for graph in found["graphs"])
    h.expect(
        (code, found["verdict"], whole) == (0, "pass", True),
        f"doctor --check {' '.join(flags)}: {graphs} {found['problems'] + found['gaps'] or ''}",
    )


def _overflow_is_caught(h):
    broken = overflowing_copy(h.random("whisper", "tiny"), h.work / "whisper-overflowing")
    code, found = _check(h, broken, "--dtype", "fp16")
    named = any("decoder gave NaN or infinite" in problem for problem in found["problems"])
    h.expect(code == 1 and named, f"doctor --check fails on an overflow: {found['problems']}")
    _check_passes(h, broken, "--dtype", "fp32")


def _without_the_libraries(h, whisper):
    command = ("transcribe", SAMPLE, "-m", whisper, "--provider")
    alone = _run(h, *command, "tensorrt")
    if "Building the TensorRT engine" in alone.stderr or alone.returncode == 0:
        print("     TensorRT is installed, so it is checked in place of its absence")
        return _check_passes(h, whisper, "--provider", "tensorrt")
    explained = "libnvinfer.so.10" in alone.stderr and "pip install" in alone.stderr
    h.expect(alone.returncode == 1 and explained, f"tensorrt alone: {alone.stderr.strip()}")
    listed = _run(h, *command, "tensorrt,cuda")
    said = "Running on cuda: fell back from tensorrt" in listed.stderr
    h.expect(said and "quick brown fox" in listed.stdout, "tensorrt,cuda falls back and says so")
    code, found = _check(h, whisper, "--provider", "tensorrt,cuda")
    h.expect(code == 1, f"doctor --check fails after that fallback: {found['problems']}")


def _openvino(h, whisper):
    """Intel's plugin needs an Intel CPU, which a machine with a card often has."""
    if library := os.environ.get("VOXLET_TEST_OPENVINO"):
        flags = ("--provider", "cpu", "--placement", "encoder=plugin", "--plugin", library)
        _check_passes(h, whisper, *flags, "--assume-gpu", "auto", "--quantize", "none")


def tensorrt(h):
    whisper = os.environ.get("VOXLET_TEST_WHISPER", "whisper-tiny")
    gpa, fish = (h.shared / f"conformance/{kit}/checkpoint" for kit in ("gpa-v1.5", "fish-s2"))
    jobs = [
        lambda: h.unit_tests(["runtime::", "families::whisper"], standard_ops="on"),
        lambda: h.unit_tests(["families::gpa"], standard_ops="on"),
        lambda: h.unit_tests(["families::fish"], standard_ops="on"),
        lambda: _without_the_libraries(h, whisper),
        lambda: _openvino(h, whisper),
        lambda: _overflow_is_caught(h),
        lambda: _check_passes(h, whisper),
        lambda: _check_passes(h, whisper, "--standard-ops"),
        lambda: _check_passes(h, gpa, "--standard-ops"),
        lambda: _check_passes(h, fish, "--placement", "codec_features=cpu"),
    ]
    with ThreadPoolExecutor(len(jobs)) as pool:
        for running in [pool.submit(job) for job in jobs]:
            running.result()
