"""Piper voices through the exporter."""

import json

import numpy as np
import onnx_ir
import onnxruntime
import pytest
import toy_voice

from voxlet_export import vits
from voxlet_export.__main__ import main
from voxlet_export.families.piper import Piper
from voxlet_export.source import open_source
from voxlet_export.variant import Variant

LJSPEECH = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def export(voice, out, variant="cpu-fp32-none-math"):
    return main(["export", str(voice), "--out", str(out), "--variant", variant])


def adapted(path, speaker_count):
    model = onnx_ir.to_proto(vits.adapt(path, speaker_count))
    return onnxruntime.InferenceSession(model.SerializeToString())


def model_config(folder, **changes):
    toy_voice.write(folder, **changes)
    assert export(folder, folder / "out") == 0
    return json.loads((folder / "out/manifest.json").read_text())["model"]


def test_the_adapted_graph_makes_the_originals_audio():
    source = open_source(LJSPEECH)
    path = source.path(source.entry)
    ids = np.int64([[1, 0, 26, 0, 120, 0, 59, 0, 100, 0, 10, 0, 2]])
    feed = {"input": ids, "input_lengths": np.int64([13]), "scales": np.float32([0, 1, 0])}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feed)
    feed |= {"noise": np.float32([1, -1, 2]), "speed": np.float32([1])}
    samples, durations = adapted(path, 1).run(None, feed)
    assert durations.shape == (13,) and 256 * durations.sum() == samples.size
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(samples, expected.ravel(), atol=1e-4)


def test_noise_comes_from_the_host_and_speed_follows_rounding(tmp_path):
    session = adapted(toy_voice.write(tmp_path), 3)
    feed = {"input": [[3, 4]], "input_lengths": [2], "sid": [1], "scales": [1, 3.5, 0]}
    samples, durations = session.run(None, feed | {"noise": [10, 20, 30], "speed": [2]})
    assert durations.tolist() == [2]
    np.testing.assert_allclose(samples, [0.117, 0.127, 0.137, 0.117], rtol=1e-5)


def test_symbols_follow_the_phoneme_map_and_carry_their_pads(tmp_path):
    model = model_config(tmp_path, phoneme_map={"c": ["b", "a"]})
    assert (model["start"], model["end"]) == ([1, 0], [2])
    assert model["symbols"] == {"a": [3, 0], "b": [4, 0], "c": [4, 0, 3, 0]}
    assert model["scales"] == [0.667, 3.5, 0.8]


def test_a_cluster_is_a_symbol_only_if_the_voice_says_so(tmp_path):
    assert model_config(tmp_path, vowel_clusters=[["a", "b"]])["symbols"]["ab"] == [6, 0]


@pytest.mark.parametrize(("voice", "english"), [("en", True), ("en-us", True), ("de", False)])
def test_the_language_is_espeaks(tmp_path, voice, english):
    model = model_config(tmp_path, phoneme_type="espeak", espeak={"voice": voice})
    assert (model["espeak_voice"], model["english"]) == (voice, english)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"phoneme_type": "pinyin"}, "phoneme type 'pinyin'"),
        ({"phoneme_type": "espeak", "espeak": {"voice": "--help"}}, "not the name of an espeak"),
        ({"phoneme_id_map": {"a": [3]}}, "has no '^'"),
        ({"num_symbols": 4}, "ids below 4"),
        ({"speaker_id_map": {"ann": 3}}, "beyond its 3 speakers"),
        ({"num_speakers": 1, "speaker_id_map": {}}, "with 1 speaker(s) takes"),
        ({"inference": {"noise_w": "much"}}, "from 0 to 10"),
        ({"graph": toy_voice.GRAPH.replace("Ceil", "Abs")}, "not a VITS graph"),
    ],
)
def test_what_is_unsupported_is_named(tmp_path, capsys, changes, cause):
    assert export(toy_voice.write(tmp_path, **changes), tmp_path / "out") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_broken_and_ambiguous_files_are_named(tmp_path, capsys):
    def refusal(*arguments):
        assert export(arguments[0], tmp_path / "out", *arguments[1:]) == 2
        return capsys.readouterr().err

    one, two = (toy_voice.write(tmp_path, name) for name in ("one", "two"))
    assert "name one: one.onnx, two.onnx" in refusal(tmp_path)
    assert "fp32 and unquantized" in refusal(one, "cpu-fp32-int8-math")
    one.write_bytes(one.read_bytes()[:100])
    assert "cut short" in refusal(one)
    (tmp_path / "two.onnx.json").unlink()
    assert "has no two.onnx.json" in refusal(two)


def test_there_is_no_random_voice(tmp_path, capsys):
    assert main(["random", "piper", "--out", str(tmp_path / "out")]) == 2
    assert "random checkpoints exist for" in capsys.readouterr().err


def test_the_flow_and_the_vocoder_are_fused_and_the_durations_are_not():
    (g,) = Piper(open_source(LJSPEECH)).graphs(Variant(quantize="int8", attention="own"))
    own = [node for node in g.nodes if node.domain == "voxlet"]
    stock = [node.name for node in g.nodes if not node.domain and "Conv" in node.op_type]
    assert all(name.startswith(("/enc_p/", "/dp/")) for name in stock)
    assert len(own) == 40 + 23
    assert not any(node.op_type == "LeakyRelu" for node in g.nodes)
    # Each of three stages has six residuals, and the two sums of its mean.
    assert sum(len(node.inputs[8:]) for node in own) == 3 * 8
