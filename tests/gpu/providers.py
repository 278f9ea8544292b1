"""The TensorRT path, as far as a GPU without TensorRT can check it, and `doctor --check`."""

import json
import os
import shutil
import struct

from harness import ROOT, WHISPER_TINY, together

SAMPLE = ROOT / "tests/data/sample.flac"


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


def _overflow_is_caught(h):
    broken = overflowing_copy(h.random("whisper", "tiny"), h.work / "whisper-overflowing")
    code, found = h.doctor(broken, "--dtype", "fp16")
    named = any("decoder gave NaN or infinite" in problem for problem in found["problems"])
    h.expect(code == 1 and named, f"doctor --check fails on an overflow: {found['problems']}")
    h.expect_doctor_passes(broken, "--dtype", "fp32")


def _without_the_libraries(h, whisper):
    command = ("transcribe", SAMPLE, "-m", whisper, "--provider")
    alone = h.attempt(*command, "tensorrt")
    if "Building the TensorRT engine" in alone.stderr or alone.returncode == 0:
        print("     TensorRT is installed, so it is checked in place of its absence")
        return h.expect_doctor_passes(whisper, "--provider", "tensorrt")
    explained = "libnvinfer.so.10" in alone.stderr and "pip install" in alone.stderr
    h.expect(alone.returncode == 1 and explained, f"tensorrt alone: {alone.stderr.strip()}")
    listed = h.attempt(*command, "tensorrt,cuda")
    said = "Running on cuda: fell back from tensorrt" in listed.stderr
    h.expect(said and "quick brown fox" in listed.stdout, "tensorrt,cuda falls back and says so")
    code, found = h.doctor(whisper, "--provider", "tensorrt,cuda")
    h.expect(code == 1, f"doctor --check fails after that fallback: {found['problems']}")


def _openvino(h, whisper):
    """Intel's plugin needs an Intel CPU, which a machine with a GPU often has."""
    if library := os.environ.get("VOXLET_TEST_OPENVINO"):
        flags = ("--provider", "cpu", "--placement", "encoder=plugin", "--plugin", library)
        h.expect_doctor_passes(whisper, *flags, "--assume-gpu", "auto", "--quantize", "none")


def tensorrt(h):
    whisper = WHISPER_TINY
    gpa, fish = (h.shared / f"conformance/{kit}/checkpoint" for kit in ("gpa-v1.5", "fish-s2"))
    jobs = [
        lambda: h.unit_tests(["runtime::decoder::tests", "families::whisper"], standard_ops="on"),
        lambda: h.unit_tests(["families::gpa"], standard_ops="on"),
        lambda: h.unit_tests(["families::fish"], standard_ops="on"),
        lambda: h.unit_tests(["families::parakeet"], standard_ops="on"),
        lambda: _without_the_libraries(h, whisper),
        lambda: _openvino(h, whisper),
        lambda: _overflow_is_caught(h),
        lambda: h.expect_doctor_passes(whisper),
        lambda: h.expect_doctor_passes(whisper, "--standard-ops"),
        lambda: h.expect_doctor_passes(gpa, "--standard-ops"),
        lambda: h.expect_doctor_passes(fish, "--placement", "codec_features=cpu"),
    ]
    together(jobs)
