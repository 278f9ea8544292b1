"""Has a release write bundles and voices, and answer with them: `make_fixtures.py BINARY NAME`."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[1]
SAMPLE = TESTS / "data/sample.flac"
OWNER, COMMIT = "random-weights", "0" * 40


def voxlet(*arguments):
    return subprocess.check_output([sys.argv[1], *map(str, arguments)])


def edit(file, change):
    settings = json.loads(file.read_text())
    change(settings)
    file.write_text(json.dumps(settings))


def shrink_random_checkpoints():
    """Make the release's `tiny` sizes smaller still. Only dimensions change."""
    from voxlet_export.families import fish, gpa, parakeet, whisper
    from voxlet_export.families.gpa import speaker

    def after_configs(family, change):
        write = family.write_random_configs
        family.write_random_configs = lambda folder, size: (
            write(folder, size),
            edit(folder / "config.json", change),
        )

    whisper._RANDOM_SIZES["tiny"] = (32, 1, 1, 80, 300)
    heads = {"encoder_attention_heads": 1, "decoder_attention_heads": 1}
    after_configs(whisper.Whisper, lambda config: config.update(heads))

    parakeet.random_configs.SIZES["tiny"] = (32, 2, 1, 8, 32, 256)

    sizes = gpa.random_configs
    sizes._SEMANTIC_COUNT, sizes._LEVELS, sizes._GLOBAL_COUNT = 64, [4] * 3, 4**3
    sizes._HEAD_SIZE = 16
    stacks = sizes.Stack(1, 64, 32), sizes.Stack(1, 16, 16), sizes.Stack(1, 8, 8)
    sizes.SIZES["tiny"] = sizes.Size(300, *stacks, 8, 8, 16)
    speaker._CHANNELS, speaker._GROUPS, speaker._SQUEEZED, speaker._HEADS = 8, 2, 4, 1
    after_configs(gpa.Gpa, lambda config: config.update(max_position_embeddings=256))

    sizes = fish.random_configs
    sizes._CODES = 256
    codec = {"encoder_width": 4, "latent_width": 64, "decoder_width": 16, "mlp_width": 16}
    codec |= {"encoder_layers": 1, "quantizer_layers": 1}
    codec |= {"semantic_codes": 256, "residual_codes": 16}
    sizes.SIZES["tiny"] = ((32, 32, 4, 2, 16), 1, 1, 300, codec)

    def shorten(config):
        config["text_config"]["max_seq_len"] = 1024
        config["audio_decoder_config"]["num_codebooks"] = 3

    after_configs(fish.Fish, shorten)


def coarsened(values):
    """A matrix rounded to five levels, so that it compresses well."""
    if values.ndim == 1 or values.min() > 0:
        return values
    wide = values.astype(np.float32)
    step = np.abs(wide).max() / 2
    return (np.rint(wide / step) * step).astype(values.dtype)


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def snapshot(cache, name, owner=OWNER):
    """A folder in a Hugging Face cache, so that a bundle names an id and no path."""
    repository = cache / f"models--{owner}--{name}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    return repository / "snapshots" / COMMIT


def main(scratch):
    home, cache, out = scratch / "home", scratch / "cache", scratch / "out"
    os.environ |= {"VOXLET_HOME": str(home), "HF_HUB_CACHE": str(cache)}
    # The first use of the exporter unpacks it from the binary.
    voxlet("random", "whisper", "--out", scratch / "unused")
    sys.path[:0] = [str(next(home.glob("exporter/[!.]*"))), str(TESTS / "support")]
    import releases
    import toy_voice

    from voxlet_export import random_checkpoint

    shrink_random_checkpoints()
    draw = random_checkpoint._draw
    random_checkpoint._draw = lambda *arguments: coarsened(draw(*arguments))
    for family in ("whisper", "parakeet", "gpa", "fish"):
        random_checkpoint.write(family, "tiny", 0, snapshot(cache, family))
        export = ("export", "-m", f"{OWNER}/{family}", "--offline", "--out", out / family)
        voxlet(*export, "--assume-gpu", "t4")

    folder = snapshot(cache, "piper")
    folder.mkdir(parents=True)
    toy_voice.write(folder)
    voxlet("export", "-m", f"{OWNER}/piper/toy.onnx", "--offline", "--out", out / "piper")
    ids = {symbol: [index] for index, symbol in enumerate("_^$ .ˈɐkæb")}
    phonemes = {"phoneme_type": "espeak", "espeak": {"voice": "en-us"}, "phoneme_id_map": ids}
    toy_voice.write(folder, "espeak", **phonemes, num_symbols=len(ids))
    voxlet("export", "-m", f"{OWNER}/piper/espeak.onnx", "--offline", "--out", out / "piper-espeak")

    # The names under which the release stores two of the catalog's models.
    random_checkpoint.write("whisper", "tiny", 0, snapshot(cache, "whisper-tiny", "openai"))
    folder = snapshot(cache, "piper-voices", "rhasspy") / "en/en_US/ljspeech/medium"
    folder.mkdir(parents=True)
    toy_voice.write(folder, "en_US-ljspeech-medium")
    names = {
        model: Path(voxlet("export", "-m", model, "--offline").decode().strip()).name
        for model in ("whisper-tiny", "piper-ljspeech")
    }

    os.environ["VOXLET_VOICES_DIR"] = str(out / "voices")
    clip = scratch / "clip.flac"
    subprocess.run(["ffmpeg", "-v", "error", "-i", SAMPLE, "-t", "1.5", clip], check=True)
    for model in ("gpa", "fish"):
        add = ("voices", "add", "Zoë", clip, "--text", "The quick brown fox", "--force")
        voxlet(*add, "-m", out / model)
    np.save(scratch / "codes.npy", np.arange(32))
    voxlet("voices", "import", scratch / "codes.npy", "--name", "codes")

    answers = {name: releases.ask(voxlet, out, name) for name in releases.REQUESTS}
    answers = {"stored names": names} | answers
    lines = (f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items())
    (releases.FOLDER / f"{sys.argv[2]}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    (out / "voices/.lock").unlink()

    with tarfile.open(releases.FOLDER / f"{sys.argv[2]}.tar.gz", "w:gz") as archive:
        for folder in sorted(out.iterdir()):
            archive.add(folder, folder.name, filter=anonymous)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
