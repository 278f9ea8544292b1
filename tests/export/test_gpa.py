"""GPA's exporter. Its numbers are checked through the runtime, in `src/families/gpa/tests`."""

import json
import re
import shutil
from dataclasses import replace

import onnx
import pytest
import yaml

from voxlet_export import bundle, safetensors
from voxlet_export.errors import ExportError
from voxlet_export.family import open_model
from voxlet_export.source import Folder
from voxlet_export.variant import Variant

CODEC = "spark_tokenizer_model"
UNUSED = re.compile(
    r"encoder\.|postnet\.|quantizer\.(in_project|cluster_size)|.*num_batches_tracked"
    r"|speaker_encoder\.speaker_encoder\.(pool|bn|linear)\.|.*embed_positions"
)


@pytest.fixture
def kit(shared):
    return shared / "conformance/gpa-v1.5"


@pytest.fixture
def checkpoint(kit, tmp_path):
    copy = shutil.copytree(kit / "checkpoint", tmp_path / "copy", copy_function=shutil.copyfile)
    for folder in (copy, copy / CODEC):
        folder.chmod(0o755)
    return copy


def change(path, **values):
    """Set keys of a JSON or YAML file; `...` removes one."""
    load, dump = (json.loads, json.dumps) if path.suffix == ".json" else (yaml.safe_load, yaml.dump)
    merged = load(path.read_text()) | values
    path.write_text(dump({key: value for key, value in merged.items() if value is not ...}))


def model_config(checkpoint):
    return open_model(Folder(checkpoint)).model_config()


def ids(rows):
    return [id_ for run in rows["ids"] for id_ in range(run["start"], run["end"])]


def test_the_real_configs_alone_ask_for_exactly_the_real_tensors(kit):
    source = Folder(kit / "real-size")
    source.configs_only = True
    footprint = open_model(source).footprint()
    for file, listed in json.loads((kit / "real-size/tensors.json").read_text()).items():
        used = {name: tuple(it[1]) for name, it in listed.items() if not UNUSED.match(name)}
        assert source.opened[file].asked == used

    speaking = [graph["name"] for graph in footprint["graphs"] if "speak" in graph["tasks"]]
    assert speaking == ["decoder", "speech_head", "speaker", "detokenizer"]
    assert footprint["cache"]["needed_len"] == 2048


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("model.safetensors", "model.layers.1.self_attn.k_proj.bias"),
        ("model.safetensors", "audio_encoder.whisper.conv2.weight"),
        (f"{CODEC}/model.safetensors", "decoder.model.2.block.1.weight_v"),
        (f"{CODEC}/model.safetensors", "speaker_encoder.perceiver_sampler.latents"),
    ],
)
@pytest.mark.parametrize("missing", [True, False])
def test_a_missing_or_misshapen_tensor_is_named(kit, checkpoint, tmp_path, file, name, missing):
    tensors = safetensors.read(kit / "checkpoint" / file)
    original = tensors.pop(name)
    if not missing:
        tensors[name] = replace(original.rows([0], ""), name=name)
    safetensors.write(checkpoint / file, list(tensors.values()))
    with pytest.raises(ExportError, match=re.escape(name)):
        bundle.export(Folder(checkpoint), tmp_path / "bundle", [Variant()])


@pytest.mark.parametrize(
    ("end", "stops"), [(820, [800, 820]), (800, [800]), ([798, 820], [798, 800, 820]), (..., [800])]
)
def test_every_end_token_ends_text_and_speech_has_three(checkpoint, end, stops):
    for file in ("config.json", "generation_config.json"):
        change(checkpoint / file, eos_token_id=end)
    tokens = model_config(checkpoint)["tokens"]
    assert tokens["text"]["stops"] == stops
    assert ids(tokens["text"]) == [*range(798), *stops]
    assert ids(tokens["speech"]) == [*range(4921, 4921 + 8192), 798, 800, 820]


def test_sampling_follows_the_generation_config(checkpoint):
    change(checkpoint / "generation_config.json", top_k=20, top_p=0.8)
    assert [model_config(checkpoint)[key] for key in ("top_k", "top_p")] == [20, 0.8]
    (checkpoint / "generation_config.json").unlink()
    assert [model_config(checkpoint)[key] for key in ("top_k", "top_p")] == [50, 1.0]


def test_the_codec_s_top_level_values_are_read_or_assumed(checkpoint):
    config, before = checkpoint / CODEC / "config.yaml", model_config(checkpoint)
    change(config, ref_segment_duration=2.5, volume_normalize=False)
    assert model_config(checkpoint)["speaker"] == before["speaker"] | {
        "samples": 40000,
        "normalize": False,
    }
    keys = ("sample_rate", "ref_segment_duration", "latent_hop_length", "volume_normalize")
    change(config, **dict.fromkeys(keys, ...))
    assert model_config(checkpoint) == before


@pytest.mark.parametrize("special", [True, False])
def test_special_flags_make_no_difference(checkpoint, special):
    def exported():
        model = open_model(Folder(checkpoint))
        return model.model_config(), model.files()

    before, path = exported(), checkpoint / "tokenizer.json"
    added = json.loads(path.read_text())["added_tokens"]
    change(path, added_tokens=[token | {"special": special} for token in added])
    assert exported() == before


def test_the_rotary_base_is_read_in_both_spellings(checkpoint):
    def table():
        graphs = open_model(Folder(checkpoint)).graphs(Variant())
        decoder = next(g for g in graphs if g.role.name == "decoder")
        return next(it for name, it in decoder.stored.items() if "cos" in name).arrays()[0]

    config, usual = checkpoint / "config.json", table()
    change(config, rope_theta=500.0)
    flat = table()
    change(config, rope_theta=..., rope_parameters={"rope_theta": 500.0, "rope_type": "default"})
    assert (table() == flat).all() and (flat != usual).any()
    change(config, rope_parameters={"rope_theta": 500.0, "rope_type": "yarn"})
    with pytest.raises(ExportError, match="yarn"):
        table()


def test_the_math_form_keeps_scores_in_fp32(kit, tmp_path):
    variant = Variant("gpu", "fp16", "none", "math")
    bundle.export(Folder(kit / "checkpoint"), tmp_path / "bundle", [variant])
    for name in ("encoder", "decoder"):
        path = tmp_path / "bundle" / f"{name}.{variant}.onnx"
        nodes = onnx.load(path, load_external_data=False).graph.node
        makers = {output: node for node in nodes for output in node.output}
        scoring = [node for node in nodes if "alpha" in {it.name for it in node.attribute}]
        factors = [makers[x] for node in scoring if "MatMul" in node.op_type for x in node.input]
        assert len(factors) == 4
        assert all(
            x.op_type == "Cast" and x.attribute[0].i == onnx.TensorProto.FLOAT for x in factors
        )
