"""Which nodes the own form has. A layer that no kernel takes keeps its stock nodes in silence."""

from collections import Counter

import pytest

from voxlet_export.family import all_families
from voxlet_export.source import Folder
from voxlet_export.variant import Variant

STOCK_MATMULS = {"MatMul", "FusedMatMul", "MatMulNBits"}


def nodes(folder, name, size, quantize, device="gpu"):
    """The count of each operator in each graph, and the decoder's layers. No weight is read."""
    family = all_families()[name]
    family.write_random_configs(folder, size)
    source = Folder(folder)
    source.configs_only = True
    model = family(source)
    counts = {
        graph.role.name: Counter(
            f"voxlet.{node.op_type}" if node.domain == "voxlet" else node.op_type
            for node in graph.nodes
        )
        for graph in model.graphs(
            Variant(device, "fp16" if device == "gpu" else "fp32", quantize, "own")
        )
    }
    return counts, (cache := model.cache()) and cache.layers


@pytest.mark.parametrize("name", ["gpa", "fish"])
@pytest.mark.parametrize("size, quantize", [("tiny", "none"), ("full", "int8"), ("full", "int4")])
def test_a_decoder_layer_is_five_nodes(tmp_path, name, size, quantize):
    graphs, layers = nodes(tmp_path, name, size, quantize)
    assert graphs["decoder"] == {
        "voxlet.MatMul": 4 * layers,
        "voxlet.CachedAttention": layers,
        "SimplifiedLayerNormalization": 1,
        "Cast": 2,
    }


def test_whisper_keeps_cublas_only_in_its_encoder(tmp_path):
    graphs, layers = nodes(tmp_path, "whisper", "full", "none")
    assert not STOCK_MATMULS & graphs["decoder"].keys()
    assert graphs["decoder"]["voxlet.CrossAttention"] == layers
    encoder = graphs["encoder"]
    assert encoder["voxlet.Attention"] == encoder["voxlet.BiasGelu"] == 32
    assert encoder["voxlet.LayerNorm"] == 65 and not encoder["voxlet.MatMul"]


def test_parakeets_encoder_pads_and_splits_nothing(tmp_path):
    encoder = nodes(tmp_path, "parakeet", "full", "none")[0]["encoder"]
    own = {name: count for name, count in encoder.items() if name.startswith("voxlet.")}
    each_block = {"voxlet.Attention": 24, "voxlet.GatedConv": 24, "voxlet.Silu": 48}
    assert own == {"voxlet.Subsample": 3, "voxlet.LayerNorm": 120, **each_block}
    assert not {"Pad", "Split", "MultiHeadAttention"} & encoder.keys()


@pytest.mark.parametrize("name, codec", [("gpa", "detokenizer"), ("fish", "codec_decoder")])
def test_a_full_size_codec_has_no_stock_snake(tmp_path, name, codec):
    counts = nodes(tmp_path, name, "full", "none")[0][codec]
    assert counts["voxlet.Snake"] and not counts["Sin"]


@pytest.mark.parametrize(
    "name, graph, convolutions", [("gpa", "detokenizer", 68), ("fish", "codec_decoder", 69)]
)
def test_only_the_graph_that_makes_audio_takes_the_cpus_convolution(
    tmp_path, name, graph, convolutions
):
    graphs, _ = nodes(tmp_path, name, "full", "int8", "cpu")
    assert {name: it["voxlet.Conv"] for name, it in graphs.items() if it["voxlet.Conv"]} == {
        graph: convolutions
    }


def test_kokoro_has_no_stock_node_that_rounds_by_a_batchs_shape(tmp_path):
    graphs, _ = nodes(tmp_path, "kokoro", "full", "none")
    counts = sum(graphs.values(), Counter())
    sums = {"LSTM", "ReduceMean", "Softmax", "LayerNormalization", "SkipLayerNormalization"}
    assert not (STOCK_MATMULS | sums) & counts.keys()
    assert (counts["voxlet.Lstm"], counts["voxlet.Attention"]) == (6, 12)
