"""Kokoro's graphs: against the hub's own, and in each form."""

import functools
import json
import shutil

import kokoro_files
import numpy as np
import onnx
import onnxruntime
import pytest

from voxlet_export.__main__ import main
from voxlet_export.errors import DownloadError
from voxlet_export.families.kokoro import voices
from voxlet_export.source import Hub, open_source

CPU = "cpu-fp32-none-fused"
#: Values inside the hub's graph, by the node that reads each.
INNER = {
    "pitch": "/decoder/decoder/F0_conv/Conv",
    "energy": "/decoder/decoder/N_conv/Conv",
    "source": "/decoder/decoder/generator/noise_convs.1/Conv",
}


def export(checkpoint, out, *variants):
    options = [f"--out={out}", f"--cache={kokoro_files.HOME / 'hub'}"]
    return main(["export", str(checkpoint), *options, *(f"--variant={it}" for it in variants)])


@functools.lru_cache(2)
def open_session(path):
    """On one thread, since idle ones spin."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its search for buffers to reuse takes seconds in the vocoder.
    options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(path, options)


def run(bundle, graph, variant, **sentences):
    """Each input is a list of one sentence."""
    session = open_session(bundle / f"{graph}.{variant}.onnx")
    feed = {name: np.stack(rows) for name, rows in sentences.items()}
    lengths = np.int32([len(row) for row in next(iter(sentences.values()))])
    return session.run(None, feed | {"lengths": lengths})


def snr(found, expected):
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((found - expected) ** 2), 1e-30))


def assert_close(found, expected, decibels):
    assert found.shape == expected.shape
    assert snr(found, expected) > decibels
    for wrong in (found * 0, found / 2, np.roll(found, 1, axis=0)):
        assert snr(wrong, expected) < decibels


def test_the_rebuilt_graphs_give_the_hubs_audio_at_two_thirds_of_its_scale(tmp_path):
    folder = kokoro_files.folder()
    assert export(folder, tmp_path, CPU) == 0
    symbols = json.loads((tmp_path / "manifest.json").read_text())["model"]["symbols"]
    tokens = np.int32([0, *map(symbols.get, "həlˈO ðˈɛɹ."), 0])
    style = np.fromfile(folder / "voices/af_heart.bin", "<f4").reshape(-1, 256)[len(tokens) - 3]

    hub = onnx.load(folder / "onnx/model.onnx")
    reads = {node.name: node.input[0] for node in hub.graph.node if node.input}
    hub.graph.output.extend(onnx.ValueInfoProto(name=reads[node]) for node in INNER.values())
    feed = {"input_ids": [tokens], "style": [style], "speed": [1]}
    session = open_session.__wrapped__(hub.SerializeToString())
    audio, pitch, energy, source = (values[0] for values in session.run(None, feed))

    logits, prosody, phonemes = run(tmp_path, "text", CPU, tokens=[tokens], style=[style[128:]])
    frames = np.maximum(1, np.round((1 / (1 + np.exp(-logits[0]))).sum(axis=1))).astype(int)
    assert 600 * frames.sum() == audio.size
    prosody, phonemes = (np.repeat(rows[0], frames, axis=0) for rows in (prosody, phonemes))
    ((curves,),) = run(tmp_path, "prosody", CPU, prosody=[prosody], style=[style[128:]])
    assert_close(curves[:, 0], pitch[0], 80)
    assert_close(curves[:, 1], energy[0], 80)
    inputs = {"phonemes": [phonemes], "curves": [curves], "source": [source.T]}
    ((samples,),) = run(tmp_path, "vocoder", CPU, **inputs, style=[style[:128]])
    # The hub's graph scales its first ten samples by mistake.
    assert_close(samples[10:], audio[10:] / 1.5, 90)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kokoro")
    assert main(["random", "kokoro", f"--out={folder / 'checkpoint'}"]) == 0
    variants = (CPU, "gpu-fp32-none-fused", "gpu-fp32-none-standard", "gpu-fp16-none-fused")
    assert export(folder / "checkpoint", folder / "bundle", *variants) == 0
    return folder


def sentence(graph, length):
    rng = np.random.default_rng(length)
    shapes = {
        "text": {},
        "prosody": {"prosody": (length, 256)},
        "vocoder": {
            "phonemes": (length, 128),
            "curves": (2 * length, 2),
            "source": (120 * length + 1, 22),
        },
    }[graph] | {"style": (128,)}
    tokens = {"tokens": rng.integers(0, 178, length, np.int32)} if graph == "text" else {}
    return tokens | {
        name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()
    }


@pytest.mark.parametrize("graph", ["text", "prosody", "vocoder"])
@pytest.mark.parametrize(
    ("variant", "decibels"),
    [("gpu-fp32-none-fused", 80), ("gpu-fp32-none-standard", 80), ("gpu-fp16-none-fused", 35)],
)
def test_a_sentence_gives_the_same_in_any_form(tiny, graph, variant, decibels):
    """Batches need voxlet's own kernels, and are tested with the family."""
    inputs = {name: [it] for name, it in sentence(graph, 7).items()}
    results = (run(tiny / "bundle", graph, form, **inputs) for form in (variant, CPU))
    for (found,), (expected,) in zip(*results, strict=True):
        centre = expected.mean(axis=0) if graph == "text" else 0
        assert_close(found - centre, expected - centre, decibels)


@pytest.fixture
def checkpoint(tiny, tmp_path):
    return shutil.copytree(tiny / "checkpoint", tmp_path / "checkpoint")


def test_a_flawed_voice_is_left_out_by_name(checkpoint, tmp_path, capsys):
    voice = (checkpoint / "voices/af_sky.bin").read_bytes()
    flawed = {"cut": voice[:-4], "nan": b"\xff" * len(voice), "a+b": voice}
    for name, content in (flawed | {"mine": voice}).items():
        (checkpoint / f"voices/{name}.bin").write_bytes(content)
    assert export(checkpoint, tmp_path / "out", CPU) == 0
    names = json.loads((tmp_path / "out/manifest.json").read_text())["model"]["voices"]
    assert names == ["af_bella", "af_heart", "af_sky", "bf_emma", "bm_george", "ef_dora", "mine"]
    messages = capsys.readouterr().err
    assert all(f"{name}.bin: it" in messages for name in flawed)


def test_gold_entries_win_and_lines_are_sorted(checkpoint, tmp_path):
    gold = {"us": {"DEFAULT": "ʌs", "NOUN": None}, "Bo": "bO", "a-b": "Ab"}
    (checkpoint / "lexicons/us_gold.json").write_text(json.dumps(gold))
    (checkpoint / "lexicons/us_silver.json").write_text(
        json.dumps({"bo": "bu", "us": "u", "a": "A"})
    )
    assert export(checkpoint, tmp_path / "out", CPU) == 0
    assert (tmp_path / "out/us.lexicon").read_text() == "Bo\tbO\na\tA\na-b\tAb\nus\tʌs\tNOUN=\n"


def test_missing_lexicons_and_cut_weights_are_explained(checkpoint, tmp_path, capsys):
    shutil.rmtree(checkpoint / "lexicons")
    command = ["export", str(checkpoint), f"--out={tmp_path / 'out'}", f"--cache={tmp_path}"]
    assert main([*command, "--offline"]) == 2
    assert "misaki==0.9.4, which can't be had" in capsys.readouterr().err
    weights = checkpoint / "onnx/model.onnx"
    weights.write_bytes(weights.read_bytes()[:100_000])
    assert main(command) == 2
    assert "is cut short" in capsys.readouterr().err


def test_the_hubs_voices_come_all_or_none(tiny, monkeypatch, capsys):
    def load(refused):
        def download(self, file, cached_only):
            if refused in file:
                raise DownloadError("HTTP 403")
            return path if (path := tiny / "checkpoint" / file).exists() else None

        monkeypatch.setattr(Hub, "_download", download)
        return voices.load(open_source(kokoro_files.REPO))

    assert load("nothing")["bf_emma"] == (tiny / "checkpoint/voices/bf_emma.bin").read_bytes()
    assert load("voices/") == {} and "HTTP 403" in capsys.readouterr().err
    with pytest.raises(DownloadError, match="Try again, or give -m a folder"):
        load("bf_emma")


@pytest.mark.parametrize("file", ["kokoro-v1.0.onnx", "config.json"])
def test_another_layout_is_refused_with_the_remedy(tmp_path, capsys, file):
    (tmp_path / file).write_text('{"istftnet": {}}')
    assert main(["describe", str(tmp_path / file.removesuffix("config.json"))]) == 2
    assert "Give kokoro-82m" in capsys.readouterr().err
