"""The export of Fish Audio S2. The Rust tests run its graphs against the conformance kit."""

import json
import shutil

import numpy as np
import onnx
import pytest

from voxlet_export import bundle, safetensors
from voxlet_export.errors import ExportError
from voxlet_export.families.fish import Fish, layers
from voxlet_export.source import Folder
from voxlet_export.variant import Variant


@pytest.fixture(scope="module")
def kit(shared):
    return shared / "conformance/fish-s2"


def described(folder):
    source = Folder(folder)
    source.configs_only = True
    return Fish(source)


@pytest.fixture
def checkpoint(kit, tmp_path):
    folder = tmp_path / "checkpoint"
    folder.mkdir()
    for file in (kit / "checkpoint").iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


def test_the_real_config_asks_for_exactly_the_real_tensors(kit):
    model = described(kit / "real-size")
    model.footprint()
    model.tables()
    listed = json.loads((kit / "real-size/tensors.json").read_text())
    real = {
        name: tuple(shape)
        for part in listed.values()
        for name, (_, shape) in part.items()
        if not name.endswith(("freqs_cis", "causal_mask"))
    }
    opened = model.source.opened.values()
    assert {name: shape for file in opened for name, shape in file.asked.items()} == real


def test_a_full_random_checkpoint_has_the_real_sizes(kit, tmp_path):
    Fish.write_random_configs(tmp_path, "full")
    ours, real = described(tmp_path), described(kit / "real-size")
    assert ours.footprint() == real.footprint()
    assert Fish._token_ids(ours) == (151_645, 151_678)


@pytest.mark.parametrize(
    ("folder", "name", "positions"),
    [
        ("checkpoint", "rope.slow", list(range(384))),
        ("real-size", "rope.head128_base1e6", [0, 1, 2, 9, 100, 1000, 8191, 32767]),
    ],
)
def test_rotary_tables_are_rounded_as_the_models(kit, folder, name, positions):
    config = Folder(kit / folder).settings("config.json").section("text_config")
    rotary = layers.rotary(config, max(positions) + 1)
    table = np.stack([rotary.cos.read(), rotary.sin.read()], -1)[positions]
    expected = safetensors.read(kit / "expected.safetensors")[name].read()
    np.testing.assert_array_equal(table, expected.astype(np.float32))


def test_the_unrolled_passes_share_their_weights_at_8_bits(kit, tmp_path):
    variant = Variant("gpu", "fp16", "int4")
    bundle.export(Folder(kit / "checkpoint"), tmp_path / "bundle", [variant])

    def matmuls(name):
        path = tmp_path / f"bundle/{name}.{variant}.onnx"
        nodes = onnx.load(path, load_external_data=False).graph.node
        quantized = [node for node in nodes if node.op_type == "MatMulNBits"]
        bits = {onnx.helper.get_node_attr_value(node, "bits") for node in quantized}
        return bits, len(quantized), len({node.input[1] for node in quantized})

    # Two layers of four matmuls and a head, in nine passes; and the slow head.
    assert matmuls("frame") == ({8}, 9 * 9 + 1, 9 + 1)
    assert 4 in matmuls("decoder")[0]


def test_the_bundle_keeps_the_licence_and_a_notice(checkpoint, tmp_path):
    (checkpoint / "LICENSE.md").write_text("The terms.")
    bundle.export(Folder(checkpoint), tmp_path / "bundle", [Variant()])
    assert (tmp_path / "bundle/LICENSE.md").read_text() == "The terms."
    notice = (tmp_path / "bundle/NOTICE.txt").read_text()
    assert "Built with Fish Audio" in notice
    assert "non-commercial" in notice


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("text_config", "use_moe", True, "use_moe"),
        ("text_config", "tie_word_embeddings", False, "unties"),
        ("text_config", "n_layer", 4, r"no tensor text_model\.model\.layers\.3"),
        ("text_config", "vocab_size", 600, "beyond the 'vocab_size'"),
        ("audio_decoder_config", "dim", 64, "differ in 'dim'"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(checkpoint, section, key, value, cause):
    config = json.loads((checkpoint / "config.json").read_text())
    config[section][key] = value
    (checkpoint / "config.json").write_text(json.dumps(config))
    with pytest.raises(ExportError, match=cause):
        Fish(Folder(checkpoint))
