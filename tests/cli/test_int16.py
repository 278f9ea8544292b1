"""Voices on voxlet's own convolution for the CPU, which is their default."""

import json
from pathlib import Path

import kokoro_files
import log_mel
import numpy as np
import pytest
import toy_voice

pytestmark = pytest.mark.skipif(
    " avx2" not in Path("/proc/cpuinfo").read_text(), reason="the processor lacks AVX2"
)

TEXT = "The quick brown fox jumps over the lazy dog."
INSTRUCTIONS = "VOXLET_CPU_INSTRUCTIONS"
LARGEST_DISTANCE = 0.06


def samples(voxlet, model, text, *flags, **env):
    flags = ("--provider", "cpu", "--seed", "1", "--format", "pcm", "-o", "-", *flags)
    code, output, messages = voxlet.run("speak", "-m", model, text, *flags, env=env)
    assert code == 0, messages
    return np.frombuffer(output, "<i2") / 32768


def kernels(voxlet, model, **env):
    plan = json.loads(voxlet("plan", "--json", "--provider", "cpu", "-m", model, env=env))
    return plan["kernels"], plan["reasons"]["kernels"]


@pytest.mark.parametrize(("family", "rate"), [("piper", 22_050), ("kokoro", 24_000)])
def test_a_voice_sounds_as_in_fp32_and_alike_on_every_instruction_set(voxlet, family, rate):
    model = "piper-ljspeech" if family == "piper" else kokoro_files.folder()
    assert kernels(voxlet, model)[0] == "own"
    exact, own = samples(voxlet, model, TEXT, "--quantize", "none"), samples(voxlet, model, TEXT)
    assert 0 < log_mel.distance(own, exact, rate) <= LARGEST_DISTANCE
    np.testing.assert_array_equal(samples(voxlet, model, TEXT, **{INSTRUCTIONS: "avx2"}), own)

    # The bound refuses 1% more gain, ten bits in place of sixteen, and one wrong row in a block.
    clicks = exact * (np.arange(len(exact)) % 960 > 0)
    for wrong in (1.01 * exact, np.round(exact * 512) / 512, clicks):
        assert log_mel.distance(wrong, exact, rate) > LARGEST_DISTANCE


def test_a_bundle_runs_on_a_processor_of_either_kind_wherever_it_was_exported(voxlet, tmp_path):
    voice, bundle = toy_voice.write(tmp_path), tmp_path / "bundle"
    voxlet("export", "-m", voice, "--provider", "cpu", "--out", bundle, env={INSTRUCTIONS: "none"})
    spoken = []
    for instructions, expected in (("avx2", "own"), ("none", "stock")):
        env = {INSTRUCTIONS: instructions}
        chosen, reason = kernels(voxlet, bundle, **env)
        assert chosen == expected and instructions in reason
        spoken.append(samples(voxlet, bundle, "abc", **env))
    np.testing.assert_allclose(*spoken, atol=1e-4)
    assert spoken[0].any()
